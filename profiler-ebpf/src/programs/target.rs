//! Decides whether a task is profiled, before anything else about it is read.

use pilotlight_ebpf::config::target;

use crate::maps::{CGROUP, TARGETS, atomic_add};
use crate::task::{self, Task};

#[inline(always)]
pub fn includes_current(pid: u32) -> bool {
    // 0 is the idle task, or a process outside our PID namespace.
    pid != 0
        && match setting!(target) {
            target::PROCESSES => is_marked(pid),
            target::CGROUP => CGROUP.current_task_under_cgroup(0) == Ok(true),
            _ => true,
        }
}

#[inline(always)]
fn is_marked(pid: u32) -> bool {
    TARGETS.get(pid / 64).is_some_and(|word| word >> (pid % 64) & 1 != 0)
}

/// Gives a new process its parent's mark. That also clears the mark of a dead process with the
/// same PID, so no program has to watch exits.
#[inline(always)]
pub fn inherit(child: Task) {
    if !child.is_leader() {
        return;
    }
    let pid = child.visible_id();
    let change = u64::from(is_marked(task::current_ids().0)).wrapping_sub(is_marked(pid).into());
    if let Some(word) = TARGETS.get_ptr_mut(pid / 64) {
        atomic_add(word, change << (pid % 64));
    }
}
