//! The victims of the OOM killer. It sends its signal, and then marks the victim on the same CPU.
//! Before Linux 6.9 the mark tells only an ID, and a task that was ending anyway is marked too.

use aya_ebpf::bindings::BPF_RB_FORCE_WAKEUP;
use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::PerCpuArray;
use aya_ebpf::programs::RawTracePointContext;
use pilotlight_ebpf::config::verdict;
use pilotlight_ebpf::events::memory::Kill;
use pilotlight_ebpf::record::{ProcessKey, counter, kind};

use super::sites::MEMORY;
use crate::maps::{SAMPLES, count};
use crate::task::{self, Task};
use crate::{gate, target};

const SIGKILL: u32 = 9;
/// `SEND_SIG_PRIV`.
const FROM_KERNEL: u64 = 1;

/// The task that the kernel has last killed from this CPU.
#[map]
static DOOMED: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);

#[raw_tracepoint(tracepoint = "signal_generate")]
fn on_signal(context: RawTracePointContext) {
    if context.arg::<u64>(0) as u32 == SIGKILL
        && context.arg::<u64>(1) == FROM_KERNEL
        && let Some(doomed) = DOOMED.get_ptr_mut(0)
    {
        // SAFETY: the value is this CPU's own.
        unsafe { *doomed = task::address_of(context.arg::<u64>(2) as *const u8) };
    }
}

#[raw_tracepoint(tracepoint = "mark_victim")]
fn on_victim(context: RawTracePointContext) {
    let Some(doomed) = DOOMED.get_ptr_mut(0) else { return };
    // SAFETY: the value is this CPU's own.
    let (task, marked) = (Task::at(unsafe { doomed.replace(0) }), context.arg::<u64>(0));
    let (pid, _) = task.visible_ids();
    if (marked != task.address() && marked != task.global_id().into())
        || !target::includes(task, pid)
    {
        return;
    }
    let mut kill = Kill {
        kind: kind::KILL,
        event: setting!(MEMORY => event) as u16,
        is_withheld: 0,
        // SAFETY: the helper takes no arguments.
        time_ns: unsafe { helpers::bpf_ktime_get_ns() },
        cgroup_id: task.cgroup().id(),
        process: ProcessKey { pid, exec_id: task.exec_id(), start_stack: task.start_stack() },
        pages: task.resident_pages(),
        process_name: [0; 16],
    };
    task.leader().name_into(&mut kill.process_name);
    let verdict = gate::verdict_on_process(&kill.cgroup_id, &kill.process);
    kill.is_withheld = (verdict != verdict::INCLUDED).into();
    if verdict != verdict::EXCLUDED
        && SAMPLES.output::<Kill>(&kill, BPF_RB_FORCE_WAKEUP.into()).is_err()
    {
        count(counter::KILLS_LOST, 1);
    }
}
