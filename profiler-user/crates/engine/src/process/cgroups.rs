//! Finds the cgroup of a process, also of one that has ended.

use std::sync::Arc;

use foldhash::HashMap;
use host::{Cgroup, Host, has_version_1};
use model::Pid;

const ROOT_ID: u64 = 1;
const MAX_REMEMBERED: usize = 4096;
pub struct Cgroups {
    host: &'static dyn Host,
    /// By version 2 ID, which BPF records with each sample.
    by_id: HashMap<u64, Arc<Cgroup>>,
}

impl Cgroups {
    pub fn new(host: &'static dyn Host) -> Self {
        Self { host, by_id: HashMap::default() }
    }

    pub fn with_id(&mut self, id: u64) -> Option<Arc<Cgroup>> {
        if self.by_id.len() >= MAX_REMEMBERED {
            self.by_id.clear();
        }
        if let Some(known) = self.by_id.get(&id) {
            return Some(known.clone());
        }
        let cgroup = if id > ROOT_ID { self.host.cgroup_with_id(id)? } else { Cgroup::at("/") };
        Some(self.by_id.entry(id).or_insert(cgroup.into()).clone())
    }

    pub fn find(&mut self, id: u64, tid: Pid, relatives: &[Pid]) -> Arc<Cgroup> {
        let host = self.host;
        let read = |pid| host.cgroup_of(pid);
        let by_id = if id > ROOT_ID { self.with_id(id) } else { None };
        // The ID is of the sample's own moment, so it wins unless only version 1 knows of a container.
        if let Some(known) =
            by_id.as_ref().filter(|it| it.container_id.is_some() || !has_version_1())
        {
            return known.clone();
        }
        // An exiting task shows the root of each version 1 hierarchy.
        let own = read(tid).filter(|own| own.path != "/" || !host.has_ended(tid));
        let found = own.or_else(|| relatives.iter().find_map(|&pid| read(pid)));
        let is_in_container = found.as_ref().is_some_and(|found| found.container_id.is_some());
        match by_id {
            Some(known) if !is_in_container => known,
            _ => Arc::new(found.unwrap_or_default()),
        }
    }
}
