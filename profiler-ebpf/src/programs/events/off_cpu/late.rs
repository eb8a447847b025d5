//! The stack of a long wait that got none as it began: from outside while it lasts, or as it ends.

use core::ffi::c_void;

use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::PerCpuArray;
use aya_ebpf::programs::RawTracePointContext;
use pilotlight_ebpf::record::{area, kind};

use super::state::{WAITING, age_ns, cause, sure_ns};
use crate::maps::{bit, set_bit};
use crate::scratch::Scratch;
use crate::survey::{Claim, Context, Visit};
use crate::task::{self, Task};
use crate::{sample, target};

const PLACE: u32 = 1;

#[map]
static OWED: PerCpuArray<Owed> = PerCpuArray::with_max_entries(1, 0);

/// The sample of the task that this CPU is switching to.
#[repr(C)]
struct Owed {
    /// 0 when none is owed.
    task: u64,
    length_ns: u64,
    is_preempted: u16,
    /// [`on_return`] has run. Its tracepoint came with Linux 6.16.
    can_pay: u16,
}

#[inline(always)]
fn owed<'a>() -> Option<&'a mut Owed> {
    // SAFETY: the value is this CPU's own, and only its scheduler touches it.
    OWED.get_ptr_mut(0).map(|owed| unsafe { &mut *owed })
}

/// Returns whether the task's sample will be sent once it has the CPU.
#[inline(always)]
pub fn owe(task: Task, length_ns: u64, is_preempted: u16) -> bool {
    let Some(owed) = owed() else { return false };
    (owed.task, owed.length_ns, owed.is_preempted) = (task.address(), length_ns, is_preempted);
    owed.can_pay != 0
}

/// The task is back, and its user stack is still that of its wait.
#[raw_tracepoint(tracepoint = "sched_exit_tp")]
fn on_return(context: RawTracePointContext) {
    let Some(owed) = owed() else { return };
    let (address, was_promised) = (core::mem::take(&mut owed.task), owed.can_pay != 0);
    owed.can_pay = 1;
    if address != 0 && was_promised && address == Task::current().address() {
        send_whole(&context, owed);
    }
}

#[inline(never)]
fn send_whole(context: &RawTracePointContext, owed: &Owed) {
    let ids = task::current_ids();
    if !target::includes_current(ids.0) || !sample::is_admitted() {
        return;
    }
    Scratch::with(area::SCHEDULER, |scratch| {
        let cause = cause(area::SCHEDULER, owed.is_preempted, owed.length_ns);
        sample::begin(scratch, cause, Task::current(), ids);
        scratch.header.kind = kind::WHOLE;
        sample::take_stacks(context, scratch);
        sample::finish(context, scratch);
    });
}

#[unsafe(link_section = "iter/task")]
#[unsafe(no_mangle)]
fn survey_waits(context: *const Context) -> u32 {
    if let Some(visit) = Visit::of(context) {
        look(&visit);
    }
    0
}

#[inline(always)]
fn look(visit: &Visit) -> Option<()> {
    let (task, switches) = (visit.task, visit.task.switches());
    if bit(&WAITING, visit.tid) || task.is_on_cpu() {
        return None;
    }
    // SAFETY: the helper takes no arguments.
    let age_ns = age_ns(task.address(), visit.tid, unsafe { helpers::bpf_ktime_get_ns() });
    // There must be time to read it before it is long.
    if age_ns.is_some_and(|age_ns| age_ns < sure_ns() / 4) {
        return None;
    }
    let sighting = visit.identify(PLACE)?;
    (sighting.age_ns, sighting.switches) = (age_ns.unwrap_or(0), switches);
    sighting.is_runnable = task.is_runnable().into();
    visit.report(sighting);
    Some(())
}

/// As `is_still`. The end of a wait that goes on will then be reported.
#[unsafe(link_section = "raw_tp/confirm")]
#[unsafe(no_mangle)]
fn adopt_wait(context: *const c_void) -> u32 {
    let claim = Claim::of(context);
    if !claim.holds() {
        return 0;
    }
    // It may come back at any moment, and must then find the bit.
    set_bit(&WAITING, claim.tid as u32, true);
    let holds = claim.holds();
    if !holds {
        set_bit(&WAITING, claim.tid as u32, false);
    }
    holds.into()
}
