//! Everything that the programs share with user space, which sets the sizes given as 1 here.

use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, CgroupArray, PerCpuArray, RingBuf};
use pilotlight_ebpf::config::{Config, MAX_PIDS};
use pilotlight_ebpf::record::counter;

const BPF_F_MMAPABLE: u32 = 1 << 10;

#[unsafe(no_mangle)]
// SAFETY: `Config` is plain integers.
pub static CONFIG: Config = unsafe { core::mem::zeroed() };

#[map]
pub static SAMPLES: RingBuf = RingBuf::with_byte_size(1, 0);

#[map]
static COUNTERS: PerCpuArray<u64> = PerCpuArray::with_max_entries(counter::COUNT, 0);

/// One bit a PID.
#[map]
pub static TARGETS: Array<u64> = Array::with_max_entries(MAX_PIDS / 64, BPF_F_MMAPABLE);

#[map]
pub static CGROUP: CgroupArray = CgroupArray::with_max_entries(1, 0);

#[inline(always)]
pub fn count(counter: u32, amount: u64) {
    if let Some(value) = COUNTERS.get_ptr_mut(counter) {
        atomic_add(value, amount);
    }
}

/// Adds without fetching, the one atomic operation that kernels before 5.12 have.
#[inline(always)]
pub fn atomic_add(word: *mut u64, amount: u64) {
    // SAFETY: callers pass an aligned word of a map value, which the verifier checks.
    unsafe { core::arch::asm!("lock *(u64 *)({0} + 0) += {1}", in(reg) word, in(reg) amount) }
}
