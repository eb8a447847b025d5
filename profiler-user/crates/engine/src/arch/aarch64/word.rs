//! The fields of an instruction, as far as stacks and the flow of control need them.

pub fn field(word: u32, lowest: u32, width: u32) -> u32 {
    word >> lowest & ((1 << width) - 1)
}

pub fn signed(word: u32, lowest: u32, width: u32) -> i64 {
    ((word << (32 - lowest - width)) as i32 >> (32 - width)).into()
}

/// A load or a store.
pub struct Access {
    pub base: u8,
    /// The general registers that it moves. Number 31 is the zero register here.
    pub registers: [Option<u8>; 2],
    pub is_load: bool,
    /// It moves all 64 bits of each.
    pub is_whole: bool,
    /// From the base. Absent unless it is a number in the instruction.
    pub offset: Option<i64>,
    pub moves_base: bool,
    /// The base moves after the access.
    pub is_at_base: bool,
}

impl Access {
    pub fn of(word: u32) -> Option<Self> {
        (word & 0x0a00_0000 == 0x0800_0000).then_some(())?;
        let [first, base, second] = [0, 5, 10].map(|lowest| field(word, lowest, 5) as u8);
        let (size, class) = (field(word, 30, 2), field(word, 27, 3));
        let (is_vector, is_pair) = (field(word, 26, 1) == 1, class == 0b101);
        // `indexing` is 1 where the base moves after the access, and 3 where it moves before.
        let (offset, indexing) = match (class, field(word, 24, 1), field(word, 21, 1)) {
            (0b101, ..) => {
                let scale = if is_vector { 2 + size } else { 2 + size / 2 };
                (Some(signed(word, 15, 7) << scale), field(word, 23, 2))
            }
            (0b111, 1, _) => (Some(i64::from(field(word, 10, 12)) << size), 0),
            (0b111, 0, 0) => (Some(signed(word, 12, 9)), field(word, 10, 2)),
            // Several vectors at once.
            (0b001, ..) if is_vector => (bytes_of_vectors(word), field(word, 23, 1)),
            _ => (None, 0),
        };
        Some(Self {
            base,
            registers: [(!is_vector).then_some(first), (!is_vector && is_pair).then_some(second)],
            is_load: if is_pair {
                field(word, 22, 1) == 1
            } else {
                field(word, 22, 2) != 0 || class == 0b011
            },
            is_whole: size == if is_pair { 2 } else { 3 },
            offset,
            moves_base: indexing % 2 == 1,
            is_at_base: indexing == 1,
        })
    }
}

/// By which `ld1` and its kin move their base, unless a register says that, or they move lanes.
fn bytes_of_vectors(word: u32) -> Option<i64> {
    let count = match field(word, 12, 4) {
        0 | 2 => 4,
        4 | 6 => 3,
        8 | 10 => 2,
        _ => 1,
    };
    (field(word, 16, 5) == 31 && field(word, 24, 1) == 0).then(|| count << (3 + field(word, 30, 1)))
}
