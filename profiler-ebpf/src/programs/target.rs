//! Decides whether a task is profiled, before anything else about it is read.

use pilotlight_ebpf::config::target;
use pilotlight_ebpf::table::turns;

use crate::maps::{CGROUP, TARGETS, bit, set_bit};
use crate::task::{self, Cgroup, Task};

#[inline(always)]
pub fn includes_current(pid: u32) -> bool {
    follows_current(pid) && !crate::gate::excludes_current_cgroup()
}

/// For a task that is not the current one.
#[inline(always)]
pub fn includes(task: Task, pid: u32) -> bool {
    let is_followed = match setting!(target) {
        target::PROCESSES => bit(&TARGETS, pid),
        target::CGROUP => is_under_target(task.cgroup().0) != 0,
        _ => true,
    };
    pid != 0 && is_followed && !crate::gate::excludes_cgroup_of(task)
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn is_under_target(cgroup: u64) -> i32 {
    const MAX_DEPTH: u64 = 32;
    let ([low, high], mut cgroup) = (setting!(cgroup_id), Cgroup(cgroup));
    for _ in turns(MAX_DEPTH) {
        if cgroup.0 == 0 {
            break;
        }
        if cgroup.id() == u64::from(high) << 32 | u64::from(low) {
            return 1;
        }
        cgroup = cgroup.parent();
    }
    0
}

/// Whether this is a CPU's idle task, and the whole host is profiled.
#[inline(always)]
pub fn includes_idle(pid: u32) -> bool {
    pid == 0
        && setting!(target) == target::ALL
        && setting!(pid_namespace) == 0
        && !crate::gate::excludes_current_cgroup()
}

/// A process that is excluded can move to a cgroup that is not, or start a child there.
#[inline(always)]
fn follows_current(pid: u32) -> bool {
    // 0 is the idle task, or a process outside our PID namespace.
    pid != 0
        && match setting!(target) {
            target::PROCESSES => bit(&TARGETS, pid),
            target::CGROUP => CGROUP.current_task_under_cgroup(0) == Ok(true),
            _ => true,
        }
}

/// Marks a new process if its parent is a target. That also clears the mark of a dead process with
/// the same PID, so no program has to watch exits.
///
/// For a cgroup, marks tell only whose mappings user space should follow.
#[inline(always)]
pub fn inherit(child: Task) {
    if setting!(target) != target::ALL && child.is_leader() {
        set_bit(&TARGETS, child.visible_id(), follows_current(task::current_ids().0));
    }
}

/// Marks a process that was moved into the cgroup, before its `exec` maps the new program.
#[inline(always)]
pub fn adopt() {
    let (pid, tid) = task::current_ids();
    if pid == tid && follows_current(pid) {
        set_bit(&TARGETS, pid, true);
    }
}
