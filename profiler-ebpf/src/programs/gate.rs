//! Keeps out what user space excludes. No stack is read of what it has yet to judge.

use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use pilotlight_ebpf::config::{MAX_VERDICTS, verdict};
use pilotlight_ebpf::record::ProcessKey;

use crate::task::Task;

#[map]
static VERDICTS: HashMap<u64, u32> = HashMap::with_max_entries(MAX_VERDICTS, 0);

#[inline(always)]
fn verdict_on(key: u64) -> u32 {
    // SAFETY: the value is one word, which is read at once.
    unsafe { VERDICTS.get(key) }.copied().unwrap_or(verdict::OPEN)
}

#[inline(always)]
pub fn excludes_current_cgroup() -> bool {
    // SAFETY: the helper takes no arguments.
    setting!(has_gate) != 0
        && verdict_on(unsafe { helpers::bpf_get_current_cgroup_id() }) == verdict::EXCLUDED
}

#[inline(always)]
pub fn excludes_cgroup_of(task: Task) -> bool {
    setting!(has_gate) != 0 && verdict_on(task.cgroup().id()) == verdict::EXCLUDED
}

#[inline(always)]
pub fn verdict_on_process(cgroup_id: &u64, process: &ProcessKey) -> u32 {
    if setting!(has_gate) == 0 {
        return verdict::INCLUDED;
    }
    match verdict_on(*cgroup_id) {
        verdict::BY_PROCESS => verdict_on(verdict::key_of(*process)),
        of_cgroup => of_cgroup,
    }
}

#[inline(always)]
pub fn may_read(cgroup_id: &u64, process: &ProcessKey) -> bool {
    verdict_on_process(cgroup_id, process) == verdict::INCLUDED
}
