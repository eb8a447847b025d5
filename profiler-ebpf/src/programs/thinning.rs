//! Lowers the rate of samples while the agent is over its budget. A sample that is taken carries
//! the periods of those that were passed over, so totals stay exact.

use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, PerCpuArray};
use pilotlight_ebpf::config::{MAX_EVENTS, THINNING_SCALE};

/// How many of `THINNING_SCALE` samples to pass over.
#[map]
static THINNING: Array<u64> = Array::with_max_entries(1, 0);
#[map]
static CARRIES: PerCpuArray<Carry> = PerCpuArray::with_max_entries(MAX_EVENTS as u32, 0);

#[repr(C)]
struct Carry {
    credit: u64,
    period: u64,
}

/// The period of this sample, if it is to be taken.
#[inline(always)]
pub fn period_if_taken(event: u8, period: u64) -> Option<u64> {
    if setting!(has_budget) == 0 {
        return Some(period);
    }
    // SAFETY: the value is this CPU's own, and an event does not interrupt itself.
    let carry = unsafe { &mut *CARRIES.get_ptr_mut(event.into())? };
    carry.period += period;
    carry.credit += THINNING_SCALE - THINNING.get(0)?;
    carry.credit = carry.credit.checked_sub(THINNING_SCALE)?;
    Some(core::mem::take(&mut carry.period))
}
