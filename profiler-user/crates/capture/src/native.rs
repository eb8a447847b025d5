//! What differs between the processors that we run on.

use engine::NATIVE;

pub use own::{CALL_FIELD, COPYING_OBJECT, THREAD_POINTER_FIELD, WALKING_OBJECT};

#[cfg(target_arch = "x86_64")]
mod own {
    pub static WALKING_OBJECT: &[u8] = aya::include_bytes_aligned!("../bpf/x86_64-walk.o");
    pub static COPYING_OBJECT: &[u8] = aya::include_bytes_aligned!("../bpf/x86_64-copy.o");
    /// In `task_struct`.
    pub const THREAD_POINTER_FIELD: &str = "thread.fsbase";
    /// In `pt_regs`: the number of the system call, which is negative after an interrupt.
    pub const CALL_FIELD: &str = "orig_ax";
}

#[cfg(target_arch = "aarch64")]
mod own {
    pub static WALKING_OBJECT: &[u8] = aya::include_bytes_aligned!("../bpf/aarch64-walk.o");
    pub static COPYING_OBJECT: &[u8] = aya::include_bytes_aligned!("../bpf/aarch64-copy.o");
    /// It is as of the thread's last switch.
    pub const THREAD_POINTER_FIELD: &str = "thread.uw.tp_value";
    pub const CALL_FIELD: &str = "syscallno";
}

/// The bits above these may hold a signature. The kernel puts each program's first stack at the
/// top of its addresses, and uses more only for those who ask.
pub fn address_bits() -> u32 {
    // SAFETY: it takes no pointers. This entry points into the first stack.
    NATIVE.address_mask(unsafe { libc::getauxval(libc::AT_RANDOM) }).count_ones().min(63)
}
