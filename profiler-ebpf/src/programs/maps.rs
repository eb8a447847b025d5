//! Everything that the programs share with user space, which sets the sizes given as 1 here.

use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, CgroupArray, PerCpuArray, RingBuf};
use pilotlight_ebpf::config::{Config, MAX_PIDS};
use pilotlight_ebpf::record::Counters;

pub const BPF_F_MMAPABLE: u32 = 1 << 10;

#[unsafe(no_mangle)]
// SAFETY: `Config` is plain integers.
pub static CONFIG: Config = unsafe { core::mem::zeroed() };

#[map]
pub static SAMPLES: RingBuf = RingBuf::with_byte_size(1, 0);

#[map]
static COUNTERS: PerCpuArray<Counters> = PerCpuArray::with_max_entries(1, 0);

/// One bit a PID.
#[map]
pub static TARGETS: Array<u64> = Array::with_max_entries(MAX_PIDS / 64, BPF_F_MMAPABLE);

#[map]
pub static CGROUP: CgroupArray = CgroupArray::with_max_entries(1, 0);

/// Inlined, it would take the stack of `off-cpu` past the 512 bytes that old kernels allow.
#[cfg_attr(feature = "walk", inline(always))]
#[cfg_attr(not(feature = "walk"), inline(never))]
pub fn count(counter: u32, amount: u64) {
    if let Some(all) = COUNTERS.get_ptr_mut(0) {
        atomic_add(all.cast::<u64>().wrapping_add(counter as usize), amount);
    }
}

#[inline(always)]
pub fn bit(bits: &Array<u64>, id: u32) -> bool {
    bits.get(id / 64).is_some_and(|word| word >> (id % 64) & 1 != 0)
}

/// Only one CPU at a time has reason to change a given bit.
#[inline(always)]
pub fn set_bit(bits: &Array<u64>, id: u32, value: bool) {
    let change = u64::from(value).wrapping_sub(bit(bits, id).into());
    if let Some(word) = bits.get_ptr_mut(id / 64) {
        atomic_add(word, change << (id % 64));
    }
}

/// Adds without fetching, the one atomic operation that kernels before 5.12 have.
#[inline(always)]
pub fn atomic_add(word: *mut u64, amount: u64) {
    // SAFETY: callers pass an aligned word of a map value, which the verifier checks.
    unsafe { core::arch::asm!("lock *(u64 *)({0} + 0) += {1}", in(reg) word, in(reg) amount) }
}
