//! Registers and the unwind step of arm64.

use bytemuck::{Pod, Zeroable};

use crate::rule::{Cursor, INTERRUPTED, Rule, Step};
use crate::stepping::Stepping;

pub const FUTEX_CALL: u64 = 98;
pub const REGISTER_COUNT: usize = 34;
/// The ABI has none, but Go keeps its frame pointer there, and an epilogue's rules may point there.
pub const RED_ZONE: u64 = 16;
/// Where Go keeps the running goroutine while C runs, from the thread pointer.
pub const GO_TLS_SLOT: i64 = 16;
pub const GLIBC_TLS_TABLE: i64 = 0;
pub const MUSL_TLS_TABLE: i64 = -8;
pub const GO_REGISTER: usize = 28;
/// Where Java code keeps its thread.
pub const JAVA_THREAD_REGISTER: usize = 28;
/// Where PHP keeps the instruction that it runs.
pub const PHP_INSTRUCTION_REGISTER: usize = 28;
/// Where LuaJIT's interpreter keeps its frame and its instruction, and the first while it calls a helper.
pub const LUA_REGISTERS: [usize; 3] = [19, 21, 19];
/// Which words of its native frame have the instruction and the frame before, and how many it has.
pub const LUA_FRAME_WORDS: [usize; 3] = [1, 0, 26];
/// Among the registers: the first arguments of a C function, what it returns, and Go's second argument.
pub const C_ARGUMENTS: [usize; 6] = [0, 1, 2, 3, 4, 5];
pub const C_RESULT: usize = 0;
pub const GO_SECOND_ARGUMENT: usize = 1;
/// Where the running goroutine is, from the stack pointer at which Go calls C.
pub const GO_FRAME_SLOTS: [u64; 1] = [0];
/// The end of user memory with 52-bit addresses.
pub const USER_END: u64 = 1 << 52;
/// No real frame is larger; a frame pointer that says otherwise holds something else.
const MAX_FRAME_BYTES: u64 = 8 << 20;

/// The kernel's `struct user_pt_regs`, with which `struct pt_regs` starts.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Registers(pub [u64; REGISTER_COUNT]);

impl Default for Registers {
    fn default() -> Self {
        Self([0; REGISTER_COUNT])
    }
}

impl Registers {
    /// Of a system call.
    pub const FIRST_ARGUMENT: usize = 0;
    pub const SECOND_ARGUMENT: usize = 1;
    pub const BP: usize = 29;
    pub const LINK: usize = 30;
    pub const SP: usize = 31;
    pub const IP: usize = 32;
    /// The word that tells the CPU's mode: `pstate`.
    pub const MODE: usize = 33;
    const MODE_32_BIT: u64 = 0x10;

    /// With perf's names. It does not sample `pstate`.
    pub fn named(&self) -> impl Iterator<Item = (&'static str, u64)> {
        const NAMES: [&str; REGISTER_COUNT - 1] = [
            "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13",
            "x14", "x15", "x16", "x17", "x18", "x19", "x20", "x21", "x22", "x23", "x24", "x25",
            "x26", "x27", "x28", "x29", "lr", "sp", "pc",
        ];
        NAMES.into_iter().zip(self.0)
    }

    #[inline(always)]
    pub const fn link(&self) -> Option<u64> {
        Some(self.0[Self::LINK])
    }

    /// Registers that could not be read are all 0, which is also user mode's number.
    #[inline(always)]
    pub const fn in_user_mode(&self) -> bool {
        is_user_mode(self.0[Self::MODE]) && self.0[Self::IP] != 0
    }

    #[inline(always)]
    pub const fn is_32_bit(&self) -> bool {
        self.0[Self::MODE] & Self::MODE_32_BIT != 0
    }

    #[inline(always)]
    pub const fn cursor(&self) -> Cursor {
        let Self(words) = self;
        Cursor {
            ip: words[Self::IP] | INTERRUPTED,
            sp: words[Self::SP],
            bp: words[Self::BP],
            bp_is_chained: 0,
            link: words[Self::LINK],
        }
    }
}

#[inline(always)]
pub const fn is_user_mode(mode: u64) -> bool {
    mode & 0xf == 0
}

/// Where `struct rt_sigframe` keeps `x29`, from the signal trampoline's stack pointer.
/// The link register, the stack pointer and the program counter follow.
const SIGNAL_FRAME_BP: u64 = 544;

#[derive(Debug)]
pub struct Aarch64;

impl Stepping for Aarch64 {
    const CALL_BYTES: u64 = 0;

    #[inline(always)]
    fn step(
        rule: Rule,
        cursor: &mut Cursor,
        address_mask: u64,
        mut read: impl FnMut(u64) -> Option<u64>,
    ) -> Step {
        let Cursor { sp, bp, link, bp_is_chained, .. } = *cursor;
        let (cfa, link_at, saves_bp) = match rule {
            Rule::Linked { is_from_bp, cfa_offset, link_slot, saves_bp } => {
                let below = 8 * u64::from(link_slot);
                // A chain of frame pointers gives no stack pointer, but leads to this frame's record.
                let cfa = match (bp_is_chained != 0, saves_bp) {
                    (true, true) => bp.wrapping_add(8 + below),
                    (true, false) => return Step::Implausible,
                    (false, _) => if is_from_bp { bp } else { sp }.wrapping_add(cfa_offset.into()),
                };
                (cfa, (link_slot != 0).then(|| cfa.wrapping_sub(below)), saves_bp)
            }
            Rule::FramePointer if bp == 0 && bp_is_chained != 0 => return Step::Root,
            Rule::FramePointer if bp % 8 != 0 || bp.wrapping_sub(sp) > MAX_FRAME_BYTES => {
                return Step::Implausible;
            }
            Rule::FramePointer => (bp.wrapping_add(16), Some(bp.wrapping_add(8)), true),
            Rule::Signal => return step_over_signal(cursor, read),
            Rule::Root => return Step::Root,
            _ => return Step::Unsupported,
        };
        if cfa < sp || (cfa == sp && link_at.is_some()) {
            return Step::Implausible;
        }
        let bp_at = if saves_bp { link_at.map(|link_at| link_at.wrapping_sub(8)) } else { None };
        let Some(caller_bp) = bp_at.map_or(Some(bp), &mut read) else { return Step::Unreadable };
        let Some(return_address) = link_at.map_or(Some(link), &mut read) else {
            return Step::Unreadable;
        };
        let by_frame_pointer = matches!(rule, Rule::FramePointer);
        match return_address & address_mask {
            0 if link_at.is_some() && !by_frame_pointer => Step::Root,
            0 => Step::Implausible,
            ip => {
                *cursor = Cursor {
                    ip,
                    sp: cfa,
                    bp: caller_bp,
                    bp_is_chained: by_frame_pointer.into(),
                    link: 0,
                };
                Step::Moved
            }
        }
    }

    /// At the bottom of the frame are the link register and, just under it, the frame pointer.
    #[inline(always)]
    fn go_rule(frame_bytes: u32) -> Rule {
        if frame_bytes / 8 > u16::MAX as u32 {
            return Rule::Unsupported;
        }
        let (link_slot, saves_bp) = ((frame_bytes / 8) as u16, frame_bytes > 0);
        Rule::Linked { is_from_bp: false, cfa_offset: frame_bytes, link_slot, saves_bp }
    }

    #[inline(always)]
    fn go_frame_bottom(bp: u64, _frame_bytes: u32) -> u64 {
        bp.wrapping_add(8)
    }

    /// The handler pushed the link register for it.
    #[inline(always)]
    fn leave_injected_call(cursor: &mut Cursor, mut read: impl FnMut(u64) -> Option<u64>) -> Step {
        let Some(link) = read(cursor.sp) else { return Step::Unreadable };
        (cursor.ip, cursor.sp, cursor.link) =
            (cursor.ip | INTERRUPTED, cursor.sp.wrapping_add(16), link);
        Step::Moved
    }

    #[inline(always)]
    fn rule_at_instruction(bytes: u64) -> Rule {
        let word = bytes as u32;
        // `ret`, and `stp x29, x30, [sp, #-N]!`
        if word == 0xd65f_03c0 || word & 0xffe0_7fff == 0xa9a0_7bfd {
            return Rule::Linked {
                is_from_bp: false,
                cfa_offset: 0,
                link_slot: 0,
                saves_bp: false,
            };
        }
        Rule::FramePointer
    }
}

#[inline(always)]
fn step_over_signal(cursor: &mut Cursor, mut read: impl FnMut(u64) -> Option<u64>) -> Step {
    if cursor.bp_is_chained != 0 {
        return Step::Implausible;
    }
    let mut saved = |word: u64| read(cursor.sp.wrapping_add(SIGNAL_FRAME_BP + 8 * word));
    let Some(bp) = saved(0) else { return Step::Unreadable };
    let Some(link) = saved(1) else { return Step::Unreadable };
    let Some(sp) = saved(2) else { return Step::Unreadable };
    let Some(ip) = saved(3) else { return Step::Unreadable };
    if ip >= USER_END {
        return Step::Implausible;
    }
    *cursor = Cursor { ip: ip | INTERRUPTED, sp, bp, bp_is_chained: 0, link };
    Step::Moved
}
