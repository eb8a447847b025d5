//! What is known of this node's pods, by the UID in their cgroups.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, PoisonError, RwLock};

use foldhash::HashMap;
use host::clock::monotonic_ns;
use model::SECOND_NS;

/// Many times what a node runs. Past it, those that ended first are forgotten.
const MAX_PODS: usize = 2048;
/// Longer than the longest window, whose samples get their labels when it closes.
const REMEMBERED_NS: u64 = 3900 * SECOND_NS;

struct Known {
    facts: Arc<Facts>,
    gone_at_ns: Option<u64>,
}

#[derive(Default)]
pub struct Pods {
    /// By the UID that their cgroups are named after.
    by_uid: RwLock<HashMap<String, Known>>,
    changes: AtomicU64,
}

impl Pods {
    pub fn find(&self, uid: &str) -> Option<Arc<Facts>> {
        let pods = self.by_uid.read().unwrap_or_else(PoisonError::into_inner);
        pods.get(uid).map(|known| known.facts.clone())
    }

    /// Differs after anything that [`Self::find`] gives has changed.
    pub fn generation(&self) -> u64 {
        self.changes.load(Ordering::Acquire)
    }

    /// Returns how many pods are running.
    fn change(&self, change: impl FnOnce(&mut HashMap<String, Known>)) -> usize {
        let mut pods = self.by_uid.write().unwrap_or_else(PoisonError::into_inner);
        change(&mut pods);
        let now = monotonic_ns();
        pods.retain(|_, known| known.gone_at_ns.is_none_or(|gone| now - gone < REMEMBERED_NS));
        while pods.len() > MAX_PODS {
            let first_gone =
                pods.iter().min_by_key(|(_, known)| known.gone_at_ns.unwrap_or(u64::MAX));
            let uid = first_gone.map(|(uid, _)| uid.clone()).unwrap_or_default();
            pods.remove(&uid);
        }
        self.changes.fetch_add(1, Ordering::Release);
        pods.values().filter(|known| known.gone_at_ns.is_none()).count()
    }

    pub fn update(&self, uid: String, mut facts: Facts, is_gone: bool) -> usize {
        self.change(|pods| {
            if let Some(known) = pods.get(&uid) {
                facts.remember_containers_of(&known.facts);
            }
            pods.insert(uid, Known { facts: facts.into(), gone_at_ns: is_gone.then(monotonic_ns) });
        })
    }

    /// A fresh list does not say which pods ended while nobody watched.
    pub fn end_all_but(&self, listed: &foldhash::HashSet<String>) -> usize {
        self.change(|pods| {
            for (_, known) in pods.iter_mut().filter(|(uid, _)| !listed.contains(*uid)) {
                known.gone_at_ns.get_or_insert_with(monotonic_ns);
            }
        })
    }
}

pub const MAX_CONTAINERS: usize = 64;

pub type PodLabels = Vec<(String, String)>;

#[derive(Debug, Default)]
pub struct Facts {
    pub labels: PodLabels,
    pub opts_out: bool,
    /// By ID, newest first.
    pub containers: Vec<(String, PodLabels)>,
}

impl Facts {
    /// Absent until the kubelet has reported the container, a moment after its start.
    pub fn labels_of_container(&self, id: &str) -> Option<&PodLabels> {
        self.containers.iter().find(|(known, _)| known == id).map(|(_, labels)| labels)
    }

    /// A container that was restarted still has samples in the open window.
    fn remember_containers_of(&mut self, earlier: &Self) {
        for container in &earlier.containers {
            if self.labels_of_container(&container.0).is_none() {
                self.containers.push(container.clone());
            }
        }
        self.containers.truncate(MAX_CONTAINERS);
    }
}
