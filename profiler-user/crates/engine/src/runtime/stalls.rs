//! Whose memory is not read, because a read of it has stalled.
//!
//! Each stall delays all other samples for a moment, and holds a thread until it ends. A program
//! could cause one with each new process, so its stalls also count against its file and its cgroup.

use std::sync::Arc;

use model::{Pid, SECOND_NS};

use crate::binary::BinaryId;

/// After a stall has ended: how long its process is left alone, and how long it is remembered.
const REST_NS: u64 = SECOND_NS;
const MEMORY_NS: u64 = 60 * SECOND_NS;
const MAX_OF_FILE_IN_CGROUP: usize = 3;
const MAX_OF_CGROUP: usize = 8;
const MAX_STALLS: usize = 64;

/// A process whose runtime is being read.
#[derive(Debug)]
pub struct Suspect {
    pub pid: Pid,
    pub file: BinaryId,
    pub cgroup_id: u64,
}

struct Stall {
    /// The thread that waits holds the only other reference.
    suspect: Arc<Suspect>,
    ended_ns: Option<u64>,
}

#[derive(Default)]
pub struct Stalls(Vec<Stall>);

impl Stalls {
    pub fn begin(&mut self, suspect: Arc<Suspect>) {
        self.0.push(Stall { suspect, ended_ns: None });
    }

    pub fn bars(&mut self, suspect: &Suspect, now_ns: u64) -> bool {
        for stall in self.0.iter_mut().filter(|stall| Arc::strong_count(&stall.suspect) == 1) {
            stall.ended_ns.get_or_insert(now_ns);
        }
        let is_within = |stall: &Stall, ns| stall.ended_ns.is_none_or(|ended| now_ns < ended + ns);
        self.0.retain(|stall| is_within(stall, MEMORY_NS));
        let of_cgroup = || self.0.iter().filter(|it| it.suspect.cgroup_id == suspect.cgroup_id);
        let of_file = of_cgroup().filter(|stall| stall.suspect.file == suspect.file);
        self.0.iter().any(|stall| stall.suspect.pid == suspect.pid && is_within(stall, REST_NS))
            || of_file.count() >= MAX_OF_FILE_IN_CGROUP
            || of_cgroup().count() >= MAX_OF_CGROUP
            || self.0.len() >= MAX_STALLS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn suspect(pid: Pid, file: u32, cgroup_id: u64) -> Arc<Suspect> {
        Arc::new(Suspect { pid, file: BinaryId(file), cgroup_id })
    }

    #[test]
    fn a_process_is_read_again_soon_after_its_stall_ends() {
        let (mut stalls, waiting) = (Stalls::default(), suspect(1, 1, 1));
        stalls.begin(waiting.clone());
        assert!(stalls.bars(&waiting, 1000 * SECOND_NS));
        assert!(!stalls.bars(&suspect(2, 1, 1), 1000 * SECOND_NS));
        drop(waiting);
        let barred = [1001, 1002].map(|time| stalls.bars(&suspect(1, 1, 1), time * SECOND_NS));
        assert_eq!(barred, [true, false]);
    }

    #[test]
    fn ever_new_processes_and_files_cause_few_stalls_and_bar_no_other_cgroup() {
        for (files, expected) in [(1, MAX_OF_FILE_IN_CGROUP), (1000, MAX_OF_CGROUP)] {
            let mut stalls = Stalls::default();
            for hostile in (0..1000).map(|pid| suspect(pid, pid % files, 1)) {
                if !stalls.bars(&hostile, 0) {
                    stalls.begin(hostile);
                }
            }
            assert_eq!(stalls.0.len(), expected);
            assert!(!stalls.bars(&suspect(5000, 0, 2), 0));
            assert!(!stalls.bars(&suspect(5000, 0, 1), MEMORY_NS));
        }
    }
}
