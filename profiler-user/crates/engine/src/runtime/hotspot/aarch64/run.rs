//! Runs code on a copy of the sample's registers, as far as whole words in registers and on the
//! stack go. Any other result is unknown.

use foldhash::HashSet;
use pilotlight_ebpf::aarch64::Aarch64;

use crate::arch::arm64_word::{Access, field};
use crate::arch::{Code, Flow, Outline, Processor};
use crate::runtime::hotspot::frame::{Caller, Frame, Stuck};
use crate::runtime::hotspot::machine::MAX_PUSHED_BYTES;
use crate::runtime::hotspot::machine_code::MachineCode;
use crate::runtime::hotspot::trial_stack::{TrialStack, UNKNOWN, Value};

pub const BP: u8 = 29;
pub const LINK: u8 = 30;
/// In most instructions this number is the zero register.
pub const SP: u8 = 31;

/// Where the interpreter's intrinsics keep their return address over a call: before JDK 20, and since.
const OTHER_LINKS: [u8; 2] = [19, 23];

/// Ciphers and hashes are unrolled.
const MAX_INSTRUCTIONS: usize = 8192;

pub fn word_at(code: &mut MachineCode, address: u64) -> Option<u32> {
    Some(u32::from_le_bytes(*code.bytes(address, 4)?.first_chunk()?))
}

/// In address order, whatever they do.
pub fn words_from(code: &mut MachineCode, start: u64) -> impl Iterator<Item = (u64, u32)> {
    (start..).step_by(4).map_while(move |address| Some((address, word_at(code, address)?)))
}

pub fn outline(address: u64, word: u32) -> Option<Outline> {
    Aarch64.outline(Code { address, bytes: &word.to_le_bytes() }).pop()
}

/// The register of a `br`.
pub fn jumps_to(word: u32) -> Option<u8> {
    (word & 0xffff_fc1f == 0xd61f_0000).then(|| field(word, 5, 5) as u8)
}

/// A `br` to an address that is built from numbers: `adrp` and `add`, or `movk`.
pub fn is_far_jump(code: &mut MachineCode, address: u64) -> bool {
    word_at(code, address).and_then(jumps_to).is_some()
        && word_at(code, address.wrapping_sub(4))
            .is_some_and(|word| matches!(word >> 24, 0x91 | 0xf2))
}

/// A `br` into the instructions that follow it, after an `adr`.
fn is_table_jump(code: &mut MachineCode, address: u64) -> bool {
    let Some(register) = word_at(code, address).and_then(jumps_to) else { return false };
    let takes_address = |word: u32| word & 0x9f00_001f == 0x1000_0000 | u32::from(register);
    (1..=4).any(|back| word_at(code, address.wrapping_sub(4 * back)).is_some_and(takes_address))
}

#[derive(Clone)]
pub struct Run<'a> {
    stack: TrialStack<'a>,
    registers: [Value; 32],
}

impl<'a> Run<'a> {
    pub fn at(frame: Frame<'a>) -> Self {
        let mut registers = std::array::from_fn(|number| frame.register(number as u8));
        // After a call, the link register has the address of this very frame.
        if !frame.is_interrupted {
            registers[usize::from(LINK)] = UNKNOWN;
        }
        Self { stack: TrialStack::of(frame), registers }
    }

    /// To the end of a stub, or up to the instruction `last`. Any path will do, as all leave the
    /// stack as they found it.
    pub fn until_end(self, code: &mut MachineCode, last: Option<u32>) -> Result<Caller, Stuck> {
        let (mut paths, mut seen) = (vec![(self.stack.frame.pc, self)], HashSet::default());
        while let Some((mut address, mut run)) = paths.pop() {
            while seen.len() < MAX_INSTRUCTIONS && run.stack.has_room() {
                let word = word_at(code, address);
                if is_table_jump(code, address) {
                    address += 4;
                    continue;
                }
                let ends = !code.contains(address)
                    || word.is_some_and(|it| Some(it) == last || jumps_to(it).is_some());
                let this = word.and_then(|word| outline(address, word));
                if ends || this.is_some_and(|this| this.flow == Flow::Return) {
                    if let Some(link) =
                        word.and_then(jumps_to).filter(|it| OTHER_LINKS.contains(it))
                    {
                        run.set(LINK, run.get(link));
                    }
                    // A path that has called with no frame cannot be the one that goes on.
                    match run.caller() {
                        Err(Stuck::Unsure) => break,
                        found => return found,
                    }
                }
                let (Some(word), Some(this), true) = (word, this, seen.insert(address)) else {
                    break;
                };
                address = this.end;
                match this.flow {
                    Flow::Jump(target) => address = target,
                    Flow::Either(target) => paths.push((target, run.clone())),
                    Flow::Call => run.call(),
                    Flow::Next => run.step(word),
                    _ => break,
                }
            }
        }
        Err(Stuck::Unsure)
    }

    /// Absent unless it leaves within so many instructions, taking no branch and making no call.
    pub fn straight_out(
        mut self,
        code: &mut MachineCode,
        limit: usize,
    ) -> Option<Result<Caller, Stuck>> {
        let (mut has_restored, mut is_sure) = (false, true);
        for address in (self.stack.frame.pc..).step_by(4).take(limit) {
            let word = word_at(code, address)?;
            match outline(address, word)?.flow {
                Flow::Return => return Some(self.caller()),
                // As a method that throws leaves.
                Flow::Jump(_) | Flow::Unknown if has_restored => return Some(self.caller()),
                // It may have done so already, or never.
                Flow::Jump(target) if is_sure && !code.contains(target) => {
                    return Some(Err(Stuck::Unsure));
                }
                Flow::Unknown if is_sure && is_far_jump(code, address) => {
                    return Some(Err(Stuck::Unsure));
                }
                Flow::Next => self.step(word),
                Flow::Either(_) => is_sure = false,
                _ => return None,
            }
            has_restored |= Access::of(word)
                .is_some_and(|it| it.is_load && it.registers == [Some(BP), Some(LINK)]);
        }
        None
    }

    pub fn popped_before_jump_back(mut self, code: &mut MachineCode) -> Option<u64> {
        const MAX_DETOUR_INSTRUCTIONS: usize = 128;
        let Frame { pc, sp, .. } = self.stack.frame;
        for address in (pc..).step_by(4).take(MAX_DETOUR_INSTRUCTIONS) {
            let word = word_at(code, address)?;
            match outline(address, word)?.flow {
                Flow::Next => self.step(word),
                Flow::Call => self.call(),
                Flow::Jump(target) if target < pc && code.contains(target) => {
                    return self.get(SP).ok()?.checked_sub(sp).filter(|&it| it <= MAX_PUSHED_BYTES);
                }
                _ => return None,
            }
        }
        None
    }

    pub fn caller(&self) -> Result<Caller, Stuck> {
        // Compiled callers have no use for it, and an interpreted one fails its check.
        let bp = self.get(BP).unwrap_or(0);
        let kept = OTHER_LINKS.map(|number| Some((number, self.get(number).ok()?)));
        Ok(Caller { pc: self.get(LINK)?, sp: self.get(SP)?, bp, kept })
    }

    fn call(&mut self) {
        for number in (0..=18).chain([LINK]) {
            self.set(number, UNKNOWN);
        }
    }

    pub fn get(&self, register: u8) -> Value {
        self.registers[usize::from(register)]
    }

    fn set(&mut self, register: u8, value: Value) {
        self.registers[usize::from(register)] = value;
    }

    fn or_zero(&self, register: u8) -> Value {
        if register == SP { Ok(0) } else { self.get(register) }
    }

    pub fn step(&mut self, word: u32) {
        if let Some(access) = Access::of(word) {
            return self.transfer(access);
        }
        let [target, source, other] = [0, 5, 16].map(|lowest| field(word, lowest, 5) as u8);
        let moved = |by: Value| {
            let (from, by) = (self.get(source)?, by?);
            Ok(if field(word, 30, 1) == 1 { from.wrapping_sub(by) } else { from.wrapping_add(by) })
        };
        match word {
            // add and sub of a number, which is also how the stack pointer is copied
            _ if word & 0xbf80_0000 == 0x9100_0000 => self.set(
                target,
                moved(Ok(u64::from(field(word, 10, 12)) << (12 * field(word, 22, 1)))),
            ),
            // add and sub of a register, as it is
            _ if word & 0xbfe0_0000 == 0x8b20_0000 => {
                let by = if field(word, 10, 6) == 0x18 { self.or_zero(other) } else { UNKNOWN };
                self.set(target, moved(by))
            }
            // and with -16, which aligns the stack
            _ if word & 0xffff_fc00 == 0x927c_ec00 => {
                self.set(target, self.or_zero(source).map(|it| it & !15))
            }
            // any other and, or and xor with a number
            _ if word & 0x1f80_0000 == 0x1200_0000 && field(word, 29, 2) != 3 => {
                self.set(target, UNKNOWN)
            }
            _ if target == SP => {}
            // mov of a register
            _ if word & 0xffe0_ffe0 == 0xaa00_03e0 => self.set(target, self.or_zero(other)),
            // mov of a number
            _ if word & 0xffe0_0000 == 0xd280_0000 => {
                self.set(target, Ok(field(word, 5, 16).into()))
            }
            // ccmp, which has flags where others have their target
            _ if word & 0x1fe0_0000 == 0x1a40_0000 => {}
            _ if writes_general_register(word) => self.set(target, UNKNOWN),
            _ => {}
        }
    }

    fn transfer(&mut self, access: Access) {
        let base = self.get(access.base);
        let moved =
            base.and_then(|base| Ok(base.wrapping_add_signed(access.offset.ok_or(Stuck::Unsure)?)));
        let first = if access.is_at_base { base } else { moved };
        for (register, distance) in access.registers.into_iter().flatten().zip([0, 8]) {
            let address =
                if access.is_whole { first.map(|it| it.wrapping_add(distance)) } else { UNKNOWN };
            if !access.is_load {
                self.stack.store(address, self.or_zero(register));
            } else if register != SP {
                self.set(register, self.stack.load(address));
            }
        }
        if access.moves_base {
            self.set(access.base, moved);
        }
    }
}

/// Of instructions other than loads.
fn writes_general_register(word: u32) -> bool {
    let is_arithmetic = word & 0x1c00_0000 == 0x1000_0000 || word & 0x0e00_0000 == 0x0a00_0000;
    let is_from_lane = word & 0xbfe0_ec00 == 0x0e00_2c00;
    let is_from_float =
        word & 0x5f20_fc00 == 0x1e20_0000 && !matches!(field(word, 16, 3), 2 | 3 | 7);
    let is_from_system = word & 0xfff0_0000 == 0xd530_0000;
    is_arithmetic || is_from_lane || is_from_float || is_from_system
}

#[cfg(test)]
pub mod tests {
    use model::StackMemory;
    use proptest::prelude::*;

    use super::*;
    use crate::runtime::hotspot::machine_code::tests::{START, with_code};

    pub const CALLER: (u64, u64, u64) = (0xca10, 0x9000, 0xbbb0);

    /// Runs `words` from a call, and asks at each instruction. `bl` only spoils the link register.
    pub fn at_each(words: &[u32], mut ask: impl FnMut(&mut MachineCode, Frame, usize)) {
        let (mut registers, empty) = ([Some(7); 33], StackMemory::default());
        for (number, value) in [(LINK, CALLER.0), (SP, CALLER.1), (BP, CALLER.2)] {
            registers[usize::from(number)] = Some(value);
        }
        let mut run = Run::at(Frame::new(Aarch64.abi(), START, true, &registers, &empty).unwrap());
        for (index, &word) in words.iter().enumerate() {
            let (mut page, mut stack) = (vec![0; 0x2000], StackMemory::default());
            for (address, value) in &run.stack.stores {
                page[(address - 0x8000) as usize..][..8]
                    .copy_from_slice(&value.unwrap().to_le_bytes());
            }
            stack.push(0x8000, page);
            let now = run.registers.map(|value| Some(value.unwrap_or(1)));
            let frame =
                Frame::new(Aarch64.abi(), START + 4 * index as u64, true, &now, &stack).unwrap();
            with_code(bytemuck::cast_slice(words), |code| ask(code, frame, index));
            if word >> 26 == 0x25 { run.call() } else { run.step(word) }
        }
    }

    #[test]
    fn a_stub_that_aligns_its_stack_and_calls_has_its_caller_at_each_instruction() {
        let stub = [
            0xa9bf_7bfd, // stp x29, x30, [sp, #-16]!
            0x9100_03fd, // mov x29, sp
            0xd101_23e8, // sub x8, sp, #72
            0x927c_ed1f, // and sp, x8, #-16
            0x4ebd_1fbd, // mov v29.16b, v29.16b
            0x9400_1000, // bl
            0x9100_03bf, // mov sp, x29
            0xa8c1_7bfd, // ldp x29, x30, [sp], #16
            0xd65f_03c0, // ret
        ];
        at_each(&stub, |code, frame, index| {
            let caller = Run::at(frame).until_end(code, None).map(|it| (it.pc, it.sp, it.bp));
            assert_eq!(caller, Ok(CALLER), "{index}");
        });
    }

    #[test]
    fn a_stub_that_saves_vectors_and_returns_by_another_register_has_its_caller_too() {
        let stub = [
            0xaa1e_03f7, // mov x23, x30
            0xd101_03ff, // sub sp, sp, #64
            0x4c00_23e8, // st1 {v8.16b-v11.16b}, [sp]
            0x9400_1000, // bl
            0x4cdf_23e8, // ld1 {v8.16b-v11.16b}, [sp], #64
            0xd61f_02e0, // br x23
        ];
        at_each(&stub, |code, frame, index| {
            let caller = Run::at(frame).until_end(code, None).map(|it| (it.pc, it.sp, it.bp));
            assert_eq!(caller, Ok(CALLER), "{index}");
        });
    }

    proptest! {
        #[test]
        fn any_words_are_run_only_within_their_blob_and_never_past_a_trap(words: Vec<u32>) {
            let (registers, stack) = ([Some(0x8000); 33], StackMemory::default());
            let frame = Frame::new(Aarch64.abi(), START, true, &registers, &stack).unwrap();
            let end = |words: &[u32]| with_code(bytemuck::cast_slice(words), |code| {
                Run::at(frame).straight_out(code, 99);
                Run::at(frame).until_end(code, None)
            });
            _ = end(&words);
            let trapped = [&[0xd420_0000], &*words].concat();
            prop_assert!(end(&trapped).is_err());
        }
    }
}
