//! Lowers the rate of samples while the agent is over its budget. A sample that is taken carries
//! the periods of those that were passed over, so totals stay exact.

use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, PerCpuArray};
use pilotlight_ebpf::config::{MAX_EVENTS, THINNING_SCALE};

/// For each event, how many of `THINNING_SCALE` samples to pass over.
#[map]
static THINNING: Array<u64> = Array::with_max_entries(MAX_EVENTS as u32, 0);
#[map]
static CARRIES: PerCpuArray<Carry> = PerCpuArray::with_max_entries(MAX_EVENTS as u32, 0);

#[repr(C)]
struct Carry {
    credit: i64,
    /// The credit that the next sample must exceed. Were it fixed, work that takes turns could
    /// have all of the samples or none.
    bar: i64,
    period: u64,
}

/// `amount`, divided by the share of the event's samples that are taken.
#[inline(always)]
pub fn stretched(event: u8, amount: u64) -> u64 {
    match THINNING.get(event.into()) {
        Some(&passed_over) if setting!(has_budget) != 0 => {
            amount.wrapping_mul(THINNING_SCALE) / THINNING_SCALE.wrapping_sub(passed_over).max(1)
        }
        _ => amount,
    }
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
    let passed_over = *THINNING.get(event.into())?;
    carry.credit += THINNING_SCALE.wrapping_sub(passed_over) as i64;
    if passed_over != 0 && carry.credit <= carry.bar {
        return None;
    }
    carry.credit -= THINNING_SCALE as i64;
    // SAFETY: the helper takes no arguments.
    carry.bar = (u64::from(unsafe { helpers::bpf_get_prandom_u32() }) % THINNING_SCALE) as i64;
    Some(core::mem::take(&mut carry.period))
}
