//! Registers and the unwind step of x86-64.

use bytemuck::{Pod, Zeroable};

use crate::rule::{Cursor, INTERRUPTED, Rule, Step};
use crate::stepping::Stepping;

pub const FUTEX_CALL: u64 = 202;
pub const REGISTER_COUNT: usize = 21;
/// Bytes under the stack pointer that a function may use, and signals leave alone.
pub const RED_ZONE: u64 = 128;
/// Where Go keeps the running goroutine, from the thread pointer.
pub const GO_TLS_SLOT: i64 = -8;
/// From the thread pointer, where each C library has the table of a thread's blocks of variables.
pub const GLIBC_TLS_TABLE: i64 = 8;
pub const MUSL_TLS_TABLE: i64 = 8;
/// The same, among the registers: `r14`.
pub const GO_REGISTER: usize = 1;
/// Where Java code keeps its thread: `r15`.
pub const JAVA_THREAD_REGISTER: usize = 0;
/// Where PHP keeps the instruction that it runs: `r15`.
pub const PHP_INSTRUCTION_REGISTER: usize = 0;
/// Where LuaJIT's interpreter keeps its frame and its instruction, and the first while it calls a
/// helper: `rdx`, `rbx` and `rbp`.
pub const LUA_REGISTERS: [usize; 3] = [12, 5, 4];
/// Which words of its native frame have the instruction and the frame before, and how many it has.
pub const LUA_FRAME_WORDS: [usize; 3] = [3, 4, 10];
/// Among the registers: the first arguments of a C function, what it returns, and Go's second argument.
pub const C_ARGUMENTS: [usize; 6] = [14, 13, 12, 11, 9, 8];
pub const C_RESULT: usize = 10;
pub const GO_SECOND_ARGUMENT: usize = 5;
/// Where the running goroutine is, from the stack pointer at which Go calls C: in newer versions, and in older ones.
pub const GO_FRAME_SLOTS: [u64; 2] = [8, 48];
/// The end of user memory with five-level page tables.
pub const USER_END: u64 = 1 << 56;
/// No real frame is larger; a frame pointer that says otherwise holds something else.
const MAX_FRAME_BYTES: u64 = 8 << 20;

/// The kernel's `struct pt_regs`.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Registers(pub [u64; REGISTER_COUNT]);

impl Registers {
    pub const BP: usize = 4;
    /// Of a system call.
    pub const FIRST_ARGUMENT: usize = 14;
    pub const SECOND_ARGUMENT: usize = 13;
    pub const IP: usize = 16;
    /// The word that tells the CPU's mode: `cs`.
    pub const MODE: usize = 17;
    pub const SP: usize = 19;
    const USER32_CS: u64 = 0x23;

    /// With perf's names. `orig_ax` is the kernel's note, not a register.
    pub fn named(&self) -> impl Iterator<Item = (&'static str, u64)> {
        const NAMES: [&str; REGISTER_COUNT] = [
            "r15", "r14", "r13", "r12", "bp", "bx", "r11", "r10", "r9", "r8", "ax", "cx", "dx",
            "si", "di", "", "ip", "cs", "flags", "sp", "ss",
        ];
        // With FRED, the upper bits of a segment's slot describe the event.
        let cleaned = |(name, value)| {
            (name, if name == "cs" || name == "ss" { value & 0xffff } else { value })
        };
        NAMES.into_iter().zip(self.0).filter(|(name, _)| !name.is_empty()).map(cleaned)
    }

    /// A call leaves its return address on the stack.
    #[inline(always)]
    pub const fn link(&self) -> Option<u64> {
        None
    }

    #[inline(always)]
    pub const fn in_user_mode(&self) -> bool {
        is_user_mode(self.0[Self::MODE])
    }

    #[inline(always)]
    pub const fn is_32_bit(&self) -> bool {
        self.0[Self::MODE] & 0xffff == Self::USER32_CS
    }

    #[inline(always)]
    pub const fn cursor(&self) -> Cursor {
        let Self(words) = self;
        Cursor {
            ip: words[Self::IP] | INTERRUPTED,
            sp: words[Self::SP],
            bp: words[Self::BP],
            bp_is_chained: 0,
            link: 0,
        }
    }
}

#[inline(always)]
pub const fn is_user_mode(mode: u64) -> bool {
    mode & 3 == 3
}

/// Where `struct ucontext` keeps registers, from the signal trampoline's stack pointer.
pub mod signal_frame {
    pub const BP: u64 = 120;
    pub const SP: u64 = 160;
    pub const IP: u64 = 168;
}

#[derive(Debug)]
pub struct X86_64;

impl Stepping for X86_64 {
    const CALL_BYTES: u64 = 8;

    /// All shapes share one pair of reads, which keeps the BPF program small.
    #[inline(always)]
    fn step(
        rule: Rule,
        cursor: &mut Cursor,
        _address_mask: u64,
        mut read: impl FnMut(u64) -> Option<u64>,
    ) -> Step {
        let Cursor { sp, bp, .. } = *cursor;
        let saved_at =
            |cfa: u64, slot: u8| (slot != 0).then(|| cfa.wrapping_sub(8 * u64::from(slot)));
        let (cfa, bp_at) = match rule {
            Rule::FromSp { cfa_offset, bp_slot } => {
                let cfa = sp.wrapping_add(cfa_offset.into());
                (cfa, saved_at(cfa, bp_slot))
            }
            Rule::FromBp { cfa_offset, bp_slot } => {
                let cfa = bp.wrapping_add(cfa_offset.into());
                (cfa, saved_at(cfa, bp_slot))
            }
            Rule::FramePointer if bp == 0 && cursor.bp_is_chained != 0 => return Step::Root,
            Rule::FramePointer if bp % 8 != 0 || bp.wrapping_sub(sp) > MAX_FRAME_BYTES => {
                return Step::Implausible;
            }
            Rule::FramePointer => (bp.wrapping_add(16), Some(bp)),
            Rule::Plt { pushed_at } => {
                (sp.wrapping_add(if cursor.ip & 15 >= pushed_at.into() { 16 } else { 8 }), None)
            }
            Rule::Realigned { cfa_below_bp } => match read(bp.wrapping_sub(cfa_below_bp.into())) {
                Some(cfa) => (cfa, Some(bp)),
                None => return Step::Unreadable,
            },
            Rule::Signal => return step_over_signal(cursor, read),
            Rule::Root => return Step::Root,
            Rule::Unsupported | Rule::Linked { .. } | Rule::Go { .. } | Rule::OfRuntime => {
                return Step::Unsupported;
            }
        };
        if cfa <= sp {
            return Step::Implausible;
        }
        let Some(caller_bp) = bp_at.map_or(Some(bp), &mut read) else { return Step::Unreadable };
        let Some(return_address) = read(cfa.wrapping_sub(8)) else { return Step::Unreadable };
        let by_frame_pointer = matches!(rule, Rule::FramePointer);
        match return_address {
            0 if !by_frame_pointer => Step::Root,
            1..USER_END => {
                *cursor = Cursor {
                    ip: return_address,
                    sp: cfa,
                    bp: caller_bp,
                    bp_is_chained: by_frame_pointer.into(),
                    link: 0,
                };
                Step::Moved
            }
            _ => Step::Implausible,
        }
    }

    #[inline(always)]
    fn go_rule(frame_bytes: u32) -> Rule {
        // A function with a frame keeps its caller's frame pointer just under the return address.
        let bp_slot = if frame_bytes > 0 { 2 } else { 0 };
        Rule::FromSp { cfa_offset: frame_bytes.wrapping_add(8), bp_slot }
    }

    #[inline(always)]
    fn go_frame_bottom(bp: u64, frame_bytes: u32) -> u64 {
        bp.wrapping_add(8).wrapping_sub(frame_bytes as u64)
    }

    #[inline(always)]
    fn leave_injected_call(cursor: &mut Cursor, _read: impl FnMut(u64) -> Option<u64>) -> Step {
        cursor.ip |= INTERRUPTED;
        Step::Moved
    }

    #[inline(always)]
    fn rule_at_instruction(bytes: u64) -> Rule {
        // `mov %rsp,%rbp` has two encodings, and follows `push %rbp`.
        const fn sets_bp(bytes: u64) -> bool {
            matches!(bytes & 0xff_ffff, 0xe5_8948 | 0xec_8b48)
        }
        match bytes as u8 {
            // ret
            0xc2 | 0xc3 => Rule::FromSp { cfa_offset: 8, bp_slot: 0 },
            0x55 if sets_bp(bytes >> 8) => Rule::FromSp { cfa_offset: 8, bp_slot: 0 },
            _ if sets_bp(bytes) => Rule::FromSp { cfa_offset: 16, bp_slot: 0 },
            _ => Rule::FramePointer,
        }
    }
}

#[inline(always)]
fn step_over_signal(cursor: &mut Cursor, mut read: impl FnMut(u64) -> Option<u64>) -> Step {
    let mut saved = |offset| read(cursor.sp.wrapping_add(offset));
    let Some(bp) = saved(signal_frame::BP) else { return Step::Unreadable };
    let Some(sp) = saved(signal_frame::SP) else { return Step::Unreadable };
    let Some(ip) = saved(signal_frame::IP) else { return Step::Unreadable };
    if ip >= USER_END {
        return Step::Implausible;
    }
    *cursor = Cursor { ip: ip | INTERRUPTED, sp, bp, bp_is_chained: 0, link: 0 };
    Step::Moved
}
