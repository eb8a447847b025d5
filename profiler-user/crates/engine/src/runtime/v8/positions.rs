//! Decodes the tables that lead from an offset in code to a position in a script.

/// How an entry of a position table gives its distance from the last, with flags that we ignore.
#[derive(Clone, Copy, Debug)]
pub enum Encoding {
    /// The one flag is the sign.
    Signed,
    /// Two flags are the low bits.
    Flagged,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position(pub u64);

impl Position {
    /// In UTF-16 units from the start of the script.
    pub fn script_offset(self) -> Option<u32> {
        let is_in_cpp = self.0 & 1 != 0;
        if is_in_cpp { None } else { (self.0 as u32 >> 1 & 0x3fff_ffff).checked_sub(1) }
    }

    /// Which of the code's inlined calls it is in.
    pub fn inlining(self) -> Option<u16> {
        ((self.0 >> 31) as u16).checked_sub(1)
    }
}

/// Seven bits a byte, lowest first.
pub fn number(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

/// The position of the last entry at or before `offset`.
pub fn position_at(mut table: &[u8], encoding: Encoding, offset: u64) -> Option<Position> {
    // Entries count from one byte before the code, which stands for the call itself.
    let (mut reached, mut position) = (0u64, None);
    while let Some((distance, change)) = number(&mut table).zip(number(&mut table)) {
        reached = reached.checked_add(match encoding {
            Encoding::Signed => distance >> 1,
            Encoding::Flagged => distance >> 2,
        })?;
        if reached > offset.saturating_add(1) {
            break;
        }
        let change = change >> 1 ^ (change & 1).wrapping_neg();
        position = Some(Position(position.map_or(0, |Position(last)| last).wrapping_add(change)));
    }
    position
}

/// The bytecode that Sparkplug made the instruction at `offset` from. Its table has the length of
/// the prologue, and then that of each bytecode's instructions.
pub fn bytecode_at(mut table: &[u8], bytecode: &[u8], sizes: &[u8], offset: u64) -> Option<u64> {
    let (mut end, mut at) = (number(&mut table)?, 0);
    loop {
        end = end.checked_add(number(&mut table)?)?;
        if offset < end {
            return Some(at as u64);
        }
        // The first two bytecodes are prefixes that widen the operands of the next.
        let (width, prefix_bytes) = match *bytecode.get(at)? {
            prefix @ (0 | 1) => (usize::from(prefix) + 1, 1),
            _ => (0, 0),
        };
        let operation = usize::from(*bytecode.get(at + prefix_bytes)?);
        at += prefix_bytes + usize::from(*sizes.get(width * (sizes.len() / 3) + operation)?);
    }
}
