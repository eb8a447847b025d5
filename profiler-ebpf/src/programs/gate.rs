//! Keeps out the cgroups that user space excludes. Nothing is read of one that it has yet to judge.

use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use pilotlight_ebpf::config::{MAX_JUDGED_CGROUPS, verdict};

#[map]
static VERDICTS: HashMap<u64, u32> = HashMap::with_max_entries(MAX_JUDGED_CGROUPS, 0);

#[inline(always)]
pub fn verdict_on_current() -> u32 {
    if setting!(has_gate) == 0 {
        return verdict::INCLUDED;
    }
    // SAFETY: the helper takes no arguments, and the value is one word that is read at once.
    unsafe { VERDICTS.get(helpers::bpf_get_current_cgroup_id()) }.copied().unwrap_or(verdict::OPEN)
}
