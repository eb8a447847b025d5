//! Works out unwind rules for arm64 code that has no CFI, such as the vDSO, PLT stubs and musl, by
//! following each function's instructions from its start and tracking the stack pointer.
//! A function whose returns do not balance gets no rules.

use std::collections::VecDeque;

use model::ElfAddress;
use pilotlight_ebpf::rule::Rule;

use super::cfi::{BP, RETURN_ADDRESS as LINK, SP};
use super::word::{Access, field, signed};
use crate::arch::code::{self, Code, Outline, Rules};

const NOP: u32 = 0xd503_201f;
const BTI_CALL: u32 = 0xd503_245f;
const BRANCH_TO_X17: u32 = 0xd61f_0220;
const SYSTEM_CALL: u32 = 0xd400_0001;
/// `mov x8, #139`, the number of `rt_sigreturn`.
const SIGNAL_RETURN: u32 = 0xd280_1168;
/// Compilers keep large frame sizes in these.
const SCRATCH: [u8; 4] = [12, 13, 16, 17];

fn words(bytes: &[u8]) -> impl ExactSizeIterator<Item = u32> {
    bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word))
}

pub fn is_padding(bytes: &[u8]) -> bool {
    words(bytes).all(|word| word == 0 || word == NOP)
}

/// The index of each stub's first instruction and of its last.
pub fn stubs(plt: Code) -> impl Iterator<Item = (usize, usize)> {
    let ends = words(plt.bytes).enumerate().filter(|(_, word)| *word == BRANCH_TO_X17);
    ends.scan(0, move |next, (end, _)| {
        let padding = words(&plt.bytes[4 * *next..]).take_while(|&word| word == NOP).count();
        Some((std::mem::replace(next, end + 1) + padding, end))
    })
}

pub fn plt_slot(plt: Code, address: u64) -> Option<u64> {
    let (start, _) = stubs(plt).find(|(_, end)| plt.address + 4 * *end as u64 >= address & !3)?;
    let mut stub =
        (start..).zip(words(&plt.bytes[4 * start..])).skip_while(|(_, word)| *word == BTI_CALL);
    // `adrp x16, PAGE` and `ldr x17, [x16, #OFFSET]`
    let ((at, page), (_, load)) = (stub.next()?, stub.next()?);
    let page_address = page_of(page, plt.address + 4 * at as u64);
    (page & 0x9f00_001f == 0x9000_0010 && load & 0xffc0_03ff == 0xf940_0211)
        .then(|| page_address.wrapping_add(8 * u64::from(field(load, 10, 12))))
}

/// What an `adrp` at `address` gives.
fn page_of(word: u32, address: u64) -> u64 {
    (address & !0xfff)
        .wrapping_add_signed((signed(word, 5, 19) << 2 | i64::from(field(word, 29, 2))) << 12)
}

/// Each `adrp` that is followed at once by an `add` to its page, or by a load or store of a word in it.
pub fn addresses_named(code: Code) -> impl Iterator<Item = u64> {
    let pairs = words(code.bytes).zip(words(code.bytes).skip(1)).zip((code.address..).step_by(4));
    pairs.filter_map(|((page, next), address)| {
        let scale = match next & 0xffc0_0000 {
            _ if page & 0x9f00_0000 != 0x9000_0000 || field(next, 5, 5) != field(page, 0, 5) => {
                return None;
            }
            0x9100_0000 => 1,
            0xf940_0000 | 0xf900_0000 => 8,
            _ => return None,
        };
        Some(page_of(page, address).wrapping_add(scale * u64::from(field(next, 10, 12))))
    })
}

/// What is known before an instruction runs. Offsets count down from the CFA.
#[derive(Clone, Copy)]
struct State {
    sp: Option<i64>,
    /// Where the frame pointer points, once it is one.
    frame: Option<i64>,
    /// Of the frame pointer and the link register: where the caller's value is saved, and whether
    /// the register has lost it.
    saved: [Option<i64>; 2],
    is_changed: [bool; 2],
    constant: Option<(u8, i64)>,
    is_root: bool,
}

impl State {
    const AT_ENTRY: Self = Self {
        sp: Some(0),
        frame: None,
        saved: [None; 2],
        is_changed: [false; 2],
        constant: None,
        is_root: false,
    };

    fn rule(self) -> Option<Rule> {
        if self.is_root {
            return Some(Rule::Root);
        }
        let [bp, link] = self.saved;
        let saves_bp = link.is_some() && bp == link.map(|link| link + 8);
        if (self.is_changed[0] && !saves_bp) || (self.is_changed[1] && link.is_none()) {
            return None;
        }
        let cfa_offset = self.sp.or(self.frame)?.try_into().ok()?;
        let link_slot = (link.unwrap_or(0) / 8).try_into().ok()?;
        Some(Rule::Linked { is_from_bp: self.sp.is_none(), cfa_offset, link_slot, saves_bp })
    }

    fn place(&self, base: u8) -> Option<i64> {
        match base {
            SP => self.sp,
            BP => self.frame,
            _ => None,
        }
    }

    /// `register` gets an address in the frame, or else something unknown.
    fn set(&mut self, register: u8, place: Option<i64>) {
        match register {
            SP => self.sp = place,
            BP => (self.frame, self.is_changed[0]) = (place, true),
            LINK => self.is_changed[1] = true,
            _ => drop(self.constant.take_if(|(holder, _)| *holder == register)),
        }
    }

    /// Only whole, general registers can be ours.
    fn after_memory_access(mut self, access: Access) -> Self {
        let Access { base, is_load, is_whole, .. } = access;
        let moved = self.place(base).zip(access.offset).map(|(place, offset)| place - offset);
        let at = if access.is_at_base { self.place(base) } else { moved };
        let places = access.registers.into_iter().flatten().zip([at, at.map(|at| at - 8)]);
        for (register, place) in places.filter(|(register, _)| *register != SP) {
            let ours = [BP, LINK].iter().position(|&ours| ours == register);
            let place = place.filter(|&place| is_whole && place > 0 && place % 8 == 0);
            if is_load {
                self.set(register, None);
            }
            match place.and(ours) {
                Some(ours) if is_load && self.saved[ours] == place => {
                    (self.saved[ours], self.is_changed[ours]) = (None, false)
                }
                Some(ours) if !is_load && !self.is_changed[ours] => {
                    self.saved[ours] = self.saved[ours].or(place)
                }
                _ => {}
            }
        }
        if access.moves_base {
            self.set(base, moved);
        }
        self
    }

    fn after(mut self, word: u32) -> Self {
        if let Some(access) = Access::of(word) {
            return self.after_memory_access(access);
        }
        let [target, source, other] = [0, 5, 16].map(|lowest| field(word, lowest, 5) as u8);
        let sign = if field(word, 30, 1) == 1 { 1 } else { -1 };
        let moved = |by: Option<i64>| Some(self.place(source)? + sign * by?);
        match word {
            // add and sub of a number, which is also how the stack pointer is copied
            _ if word & 0xbf80_0000 == 0x9100_0000 => self.set(
                target,
                moved(Some(i64::from(field(word, 10, 12)) << (12 * field(word, 22, 1)))),
            ),
            // add and sub of a register
            _ if word & 0xbfe0_0000 == 0x8b20_0000 => {
                let is_whole = field(word, 10, 6) == 0x18;
                let by = self.constant.filter(|(holder, _)| *holder == other && is_whole);
                self.set(target, moved(by.map(|(_, number)| number)))
            }
            // mov of a number
            _ if word & 0xffe0_0000 == 0xd280_0000 && SCRATCH.contains(&target) => {
                self.constant = Some((target, field(word, 5, 16).into()))
            }
            // and, or and xor with a number, as when the stack is aligned
            _ if word & 0x1f80_0000 == 0x1200_0000 && field(word, 29, 2) != 3 => {
                self.set(target, None)
            }
            // bl and blr
            _ if word & 0xfc00_0000 == 0x9400_0000 || word & 0xfeff_f000 == 0xd63f_0000 => {
                (self.is_changed[1], self.constant) = (true, None)
            }
            // Other arithmetic, in which number 31 is the zero register.
            _ if (word & 0x1c00_0000 == 0x1000_0000 || word & 0x0e00_0000 == 0x0a00_0000)
                && target != SP =>
            {
                self.set(target, None)
            }
            _ => {}
        }
        self
    }
}

/// Where control goes from an instruction, in instructions from it.
enum Flow {
    Next,
    Call(i64),
    Jump(i64),
    Either(i64),
    Return,
    Unknown,
}

fn flow(word: u32) -> Flow {
    match word {
        _ if word & 0xfc00_0000 == 0x9400_0000 => Flow::Call(signed(word, 0, 26)),
        _ if word & 0xfc00_0000 == 0x1400_0000 => Flow::Jump(signed(word, 0, 26)),
        _ if word & 0xff00_0000 == 0x5400_0000 || word & 0x7e00_0000 == 0x3400_0000 => {
            Flow::Either(signed(word, 5, 19))
        }
        _ if word & 0x7e00_0000 == 0x3600_0000 => Flow::Either(signed(word, 5, 14)),
        _ if word & 0xffff_f000 == 0xd65f_0000 => Flow::Return,
        // br, brk and udf
        _ if word & 0xfeff_f000 == 0xd61f_0000
            || word & 0xffe0_001f == 0xd420_0000
            || word >> 16 == 0 =>
        {
            Flow::Unknown
        }
        _ => Flow::Next,
    }
}

pub fn outline(code: Code) -> Vec<Outline> {
    let outline = |(index, word): (usize, u32)| {
        let near = |by: i64| code.address.wrapping_add_signed(4 * (index as i64 + by));
        let after = State::AT_ENTRY.after(word);
        let flow = match flow(word) {
            Flow::Call(_) => code::Flow::Call,
            // blr
            Flow::Next if word & 0xfeff_f000 == 0xd63f_0000 => code::Flow::Call,
            Flow::Next => code::Flow::Next,
            Flow::Jump(by) => code::Flow::Jump(near(by)),
            Flow::Either(by) => code::Flow::Either(near(by)),
            Flow::Return => code::Flow::Return,
            Flow::Unknown => code::Flow::Unknown,
        };
        Outline { address: near(0), end: near(1), writes_sp: after.sp != State::AT_ENTRY.sp, flow }
    };
    words(code.bytes).enumerate().map(outline).collect()
}

pub fn jump_targets(code: Code) -> impl Iterator<Item = u64> {
    let instructions = (code.address..).step_by(4).zip(words(code.bytes));
    instructions.filter_map(|(address, word)| match flow(word) {
        Flow::Jump(by) | Flow::Either(by) => Some(address.wrapping_add_signed(4 * by)),
        _ => None,
    })
}

pub fn call_targets(code: Code) -> impl Iterator<Item = u64> {
    let instructions = (code.address..).step_by(4).zip(words(code.bytes));
    instructions.filter_map(|(address, word)| match flow(word) {
        Flow::Call(by) => Some(address.wrapping_add_signed(4 * by)),
        _ => None,
    })
}

pub fn infer_rules(code: Code, starts: Vec<u64>, entry: Option<u64>) -> Rules {
    let words: Vec<u32> = words(code.bytes).collect();
    let index_of = |address: u64| {
        Some((address.checked_sub(code.address)? / 4) as usize).filter(|&index| index < words.len())
    };
    let near = |index: usize, by: i64| {
        index.checked_add_signed(by as isize).filter(|&index| index < words.len())
    };
    let called = words.iter().enumerate().filter_map(|(index, &word)| match flow(word) {
        Flow::Call(by) => near(index, by),
        _ => None,
    });
    let mut is_start = vec![false; words.len()];
    for index in starts.into_iter().chain(entry).filter_map(index_of).chain(called) {
        is_start[index] = true;
    }

    // Each instruction is followed once: by the first function to reach it, with nothing else's state.
    let (mut rules, mut is_seen) = (vec![Rule::Unsupported; words.len()], vec![false; words.len()]);
    for start in (0..words.len()).filter(|&index| is_start[index]) {
        let is_root = entry.and_then(index_of) == Some(start);
        let mut paths = VecDeque::from([(start, State { is_root, ..State::AT_ENTRY })]);
        let (mut found, mut is_balanced) = (Vec::new(), true);
        while let Some((index, state)) = paths.pop_back() {
            if (is_start[index] && index != start) || std::mem::replace(&mut is_seen[index], true) {
                continue;
            }
            found.push((index, state.rule().unwrap_or(Rule::Unsupported)));
            let (next, after) = (near(index, 1), state.after(words[index]));
            let goals = match flow(words[index]) {
                // What follows a call that never returns belongs to another path, so those go first.
                Flow::Call(_) => {
                    next.into_iter().for_each(|next| paths.push_front((next, after)));
                    [None, None]
                }
                Flow::Next => [next, None],
                Flow::Jump(by) => [near(index, by), None],
                Flow::Either(by) => [near(index, by), next],
                Flow::Return => {
                    is_balanced &= state.sp == Some(0) && !state.is_changed[1];
                    [None, None]
                }
                Flow::Unknown => [None, None],
            };
            paths.extend(goals.into_iter().flatten().map(|goal| (goal, after)));
        }
        if is_balanced {
            found.into_iter().for_each(|(index, rule)| rules[index] = rule);
        }
    }

    // A handler returns to the trampoline's first instruction, and the kernel from its second.
    let is_trampoline = |&index: &usize| words[index..].starts_with(&[SIGNAL_RETURN, SYSTEM_CALL]);
    for index in (1..words.len()).filter(is_trampoline) {
        let end = index + 2 + usize::from(is_start.get(index + 2) == Some(&false));
        rules[index - usize::from(words[index - 1] == NOP)..end].fill(Rule::Signal);
    }
    let addresses = (code.address..).step_by(4).map(ElfAddress);
    let mut rules: Vec<_> = addresses.zip(rules).collect();
    rules.dedup_by_key(|(_, rule)| *rule);
    rules
}

#[cfg(test)]
mod tests {
    use pilotlight_ebpf::aarch64::Aarch64;
    use pilotlight_ebpf::rule::{Cursor, PackedRule, Step};
    use pilotlight_ebpf::stepping::Stepping;
    use proptest::prelude::*;

    use super::*;

    fn rules_of(words: &[u32]) -> Vec<Rule> {
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        let rules = infer_rules(Code { address: 0x1000, bytes: &bytes }, vec![0x1000], None);
        let rule_at = |address| rules.iter().rfind(|(start, _)| start.0 <= address).unwrap().1;
        (0x1000..).step_by(4).take(words.len()).map(rule_at).collect()
    }

    fn linked(is_from_bp: bool, cfa_offset: u32, link_slot: u16) -> Rule {
        Rule::Linked { is_from_bp, cfa_offset, link_slot, saves_bp: link_slot != 0 }
    }

    #[test]
    fn rules_follow_a_prologue_an_alloca_and_an_epilogue() {
        let (words, expected): (Vec<_>, Vec<_>) = [
            (0xd503_233f, linked(false, 0, 0)),  // paciasp
            (0xa9be_7bfd, linked(false, 0, 0)),  // stp x29, x30, [sp, #-32]!
            (0x9100_03fd, linked(false, 32, 3)), // mov x29, sp
            (0xcb21_63ff, linked(false, 32, 3)), // sub sp, sp, x1
            (0x9400_1000, linked(true, 32, 3)),  // bl
            (0x9100_03bf, linked(true, 32, 3)),  // mov sp, x29
            (0xa8c2_7bfd, linked(false, 32, 3)), // ldp x29, x30, [sp], #32
            (0xd65f_03c0, linked(false, 0, 0)),  // ret
            (NOP, Rule::Signal),
            (SIGNAL_RETURN, Rule::Signal),
            (SYSTEM_CALL, Rule::Signal),
        ]
        .into_iter()
        .unzip();
        assert_eq!(rules_of(&words), expected);
        assert_eq!(rules_of(&[0xa9be_7bfd, 0xd65f_03c0]), [Rule::Unsupported; 2]);
    }

    #[test]
    fn a_leaf_returns_by_its_link_register_and_a_signature_is_stripped() {
        const MASK: u64 = (1 << 48) - 1;
        let mut cursor =
            Cursor { sp: 0x7000, bp: 0x7000, link: 0x003a_0000_0040_1234, ..Cursor::default() };
        let read = |address| {
            [(0x7000, 0x7100), (0x7008, 0x0051_0000_0040_5678)]
                .into_iter()
                .find(|(at, _)| *at == address)
                .map(|(_, word)| word)
        };
        for (rule, expected) in [
            (linked(false, 0, 0), (0x40_1234, 0x7000, 0x7000)),
            (linked(false, 32, 3), (0x40_5678, 0x7020, 0x7100)),
        ] {
            assert_eq!(
                Aarch64::step(PackedRule::new(rule).unpack(), &mut cursor, MASK, read),
                Step::Moved
            );
            assert_eq!((cursor.ip, cursor.sp, cursor.bp), expected);
        }
        assert_eq!(Aarch64::step(linked(false, 0, 0), &mut cursor, MASK, read), Step::Implausible);
    }

    proptest! {
        #[test]
        fn any_bytes_give_sorted_rules(bytes in prop::collection::vec(any::<u8>(), 0..400)) {
            let code = Code { address: 0x1000, bytes: &bytes };
            let starts = (0x1000..0x1200).step_by(24).chain(crate::arch::Processor::plt_entries(&Aarch64, code, true)).collect();
            prop_assert!(infer_rules(code, starts, Some(0x1004)).is_sorted_by(|a, b| a.0 < b.0));
            prop_assert!(plt_slot(code, 0x1008).is_none_or(|slot| slot % 8 == 0));
        }
    }
}
