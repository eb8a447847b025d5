//! HotSpot's code for arm64. A whole frame is laid out as on x86-64, but until it is, the return
//! address is in the link register.

mod edges;
mod run;

use std::ops::Range;

use pilotlight_ebpf::aarch64::Aarch64;

use super::frame::{Caller, Frame, Stuck};
use super::machine::{Edges, Machine};
use super::machine_code::MachineCode;
use crate::arch::arm64_word::{Access, field};
use crate::arch::{Flow, Outline};
use run::{BP, LINK, Run, SP, outline, word_at, words_from};

const THREAD: u8 = 28;
/// With a check of the class's initialization and a touch of each page of a large frame.
const MAX_PROLOGUE_INSTRUCTIONS: usize = 48;
const MAX_EPILOGUE_INSTRUCTIONS: usize = 12;

impl Machine for Aarch64 {
    fn outline(&self, code: &mut MachineCode, address: u64) -> Option<Outline> {
        outline(address, word_at(code, address)?)
    }

    /// `ldr wzr, [REGISTER]`
    fn is_poll(&self, code: &mut MachineCode, address: u64) -> bool {
        word_at(code, address).is_some_and(|word| word & 0xffff_fc1f == 0xb940_001f)
    }

    fn follows_a_call(&self, code: &mut MachineCode, address: u64) -> bool {
        Machine::outline(self, code, address.wrapping_sub(4))
            .is_some_and(|it| it.flow == Flow::Call)
    }

    fn frameless_caller(&self, frame: Frame) -> Result<Caller, Stuck> {
        Run::at(frame).caller()
    }

    fn partial_caller(
        &self,
        code: &mut MachineCode,
        frame: Frame,
        entry: u64,
        frame_bytes: u64,
    ) -> Option<Result<Caller, Stuck>> {
        if let Some(caller) = in_prologue(code, frame, entry, frame_bytes) {
            return Some(caller);
        }
        let caller = Run::at(frame).straight_out(code, MAX_EPILOGUE_INSTRUCTIONS)?;
        // Once the two registers are back, their slots still hold them.
        let is_whole = caller.is_ok_and(|it| it.sp.wrapping_sub(frame.sp) == frame_bytes);
        (!is_whole).then_some(caller)
    }

    /// Any such call may also push its return address or two registers, and take them off at once.
    fn pushed_bytes(&self, code: &mut MachineCode, frame: Frame) -> u64 {
        /// `add sp, sp, #16`, and `ldp x8, x12, [sp], #16`
        const POPS: [u32; 2] = [0x9100_43ff, 0xa8c1_33e8];
        /// `nop`, and `movk xzr`, in which the JVM keeps notes.
        fn is_filler(word: u32) -> bool {
            word == 0xd503_201f || word & 0xff80_001f == 0xf280_001f
        }
        if let Some(popped) = Run::at(frame).popped_before_jump_back(code) {
            return popped;
        }
        let follows_a_call = self.follows_a_call(code, frame.pc);
        let next = words_from(code, frame.pc).take(4).find(|&(_, word)| !is_filler(word));
        if follows_a_call && next.is_some_and(|(_, word)| POPS.contains(&word)) { 16 } else { 0 }
    }

    fn stub_caller(&self, code: &mut MachineCode, frame: Frame) -> Result<Caller, Stuck> {
        Run::at(frame).until_end(code, None)
    }

    /// It goes through a register.
    fn field_that_becomes_sp(&self, code: &mut MachineCode, address: u64) -> Option<u16> {
        let load =
            Access::of(word_at(code, address)?).filter(|it| it.is_load && it.base == THREAD)?;
        let copy = 0x9100_001f | u32::from(load.registers[0]?) << 5;
        (word_at(code, address + 4)? == copy).then_some(load.offset?.try_into().ok()?)
    }

    fn pool_cache_slot(&self) -> i64 {
        -7
    }

    fn edges(
        &self,
        code: &mut MachineCode,
        whole: Range<u64>,
        entries: &[Range<u64>],
    ) -> Option<Box<dyn Edges>> {
        Some(Box::new(edges::Found::in_code(code, whole, entries)?))
    }
}

/// If the code from `entry` has not finished its frame by the frame's instruction.
fn in_prologue(
    code: &mut MachineCode,
    frame: Frame,
    entry: u64,
    frame_bytes: u64,
) -> Option<Result<Caller, Stuck>> {
    let (mut depth, mut has_saved) = (0, false);
    (frame.pc.checked_sub(entry)? < 4 * MAX_PROLOGUE_INSTRUCTIONS as u64).then_some(())?;
    for (address, word) in words_from(code, entry) {
        if has_saved && depth >= frame_bytes.cast_signed() {
            return None;
        } else if address >= frame.pc {
            break;
        }
        match Access::of(word) {
            Some(access @ Access { base: SP, registers: [Some(BP), Some(LINK)], .. }) => {
                has_saved = true;
                depth -= if access.moves_base { access.offset? } else { 0 };
            }
            // sub sp, sp, #N
            _ if word & 0xff80_03ff == 0xd100_03ff => {
                depth += i64::from(field(word, 10, 12) << (12 * field(word, 22, 1)))
            }
            // sub sp, sp, REGISTER: the rest of a large frame
            _ if word & 0xffe0_03ff == 0xcb20_03ff => depth = frame_bytes.cast_signed(),
            _ => {}
        }
    }
    let caller = || {
        let sp = frame.sp.wrapping_add_signed(depth);
        let bp = if has_saved { frame.stack.word(sp.wrapping_sub(16)) } else { Some(frame.bp) };
        Ok(Caller {
            pc: frame.register(LINK)?,
            sp,
            bp: bp.ok_or(Stuck::BeyondSnapshot)?,
            ..Caller::default()
        })
    };
    Some(caller())
}

#[cfg(test)]
mod tests {
    use super::run::tests::{CALLER, at_each};
    use super::*;
    use crate::runtime::hotspot::frame::Shape;
    use crate::runtime::hotspot::machine_code::tests::START;

    #[test]
    fn each_instruction_of_a_method_and_of_a_wrapper_has_its_caller() {
        let method: &[u32] = &[
            0xd503_201f, // nop
            0xd140_53e9, // sub x9, sp, #0x14000
            0xd100_c3ff, // sub sp, sp, #48
            0xa902_7bfd, // stp x29, x30, [sp, #32]
            0xaa01_03fd, // mov x29, x1
            0x9400_1000, // bl
            0xa942_7bfd, // ldp x29, x30, [sp, #32]
            0x9100_c3ff, // add sp, sp, #48
            0xeb28_63ff, // cmp sp, x8
            0x5400_0048, // b.hi
            0xd65f_03c0, // ret
        ];
        let wrapper: &[u32] = &[
            0xa9bf_7bfd, // stp x29, x30, [sp, #-16]!
            0x9100_03fd, // mov x29, sp
            0xd100_83ff, // sub sp, sp, #32
            0x9400_1000, // bl
            0x9100_03bf, // mov sp, x29
            0xa8c1_7bfd, // ldp x29, x30, [sp], #16
            0xd65f_03c0, // ret
        ];
        for words in [method, wrapper] {
            at_each(words, |code, frame, index| {
                let partial = Aarch64.partial_caller(code, frame, START, 48);
                let caller = partial.unwrap_or_else(|| frame.caller(Shape::whole(48)));
                assert_eq!(caller.map(|it| (it.pc, it.sp, it.bp)), Ok(CALLER), "{index}");
            });
        }
    }
}
