//! arm64.

mod cfi;
mod scan;

use pilotlight_ebpf::rule::Rule;

pub use cfi::*;
pub use scan::{infer_rules, is_padding, jump_targets, outline, plt_entries, plt_slot};

pub static WALKING_OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/aarch64-walk.o");
pub static COPYING_OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/aarch64-copy.o");

/// In `task_struct`. It is as of the thread's last switch.
pub const THREAD_POINTER_FIELD: &str = "thread.uw.tp_value";

/// Not looked for here, which only costs Python before 3.13 more reads.
pub fn variables(_: super::Code) -> Vec<super::Variable> {
    Vec::new()
}

/// Each of perf's bits, with the register's place in `pt_regs` and the part of it that is the register.
pub fn perf_registers() -> impl Iterator<Item = (u32, usize, u64)> {
    (0..=IP).map(|number| (number.into(), number.into(), u64::MAX))
}

pub const PERF_ALL: u64 = (1 << 33) - 1;
/// `lr`, `sp` and `pc`.
pub const PERF_TO_UNWIND: u64 = 0b111 << 30;

/// The bits above these may hold a signature. The kernel puts each program's first stack at the
/// top of its addresses, 39 to 48 bits of them, and uses more only for those who ask.
pub fn address_bits() -> u32 {
    static BITS: std::sync::LazyLock<u32> = std::sync::LazyLock::new(|| {
        // SAFETY: it takes no pointers. This entry points into the first stack.
        64 - unsafe { libc::getauxval(libc::AT_RANDOM) }.leading_zeros()
    });
    *BITS
}

/// For the Go function that C calls, which keeps its frame's record at the top, as C does.
pub fn go_rule_for_c_caller(frame_bytes: u32) -> Rule {
    let saves_bp = frame_bytes > 0;
    Rule::Linked {
        is_from_bp: false,
        cfa_offset: frame_bytes,
        link_slot: saves_bp.into(),
        saves_bp,
    }
}
