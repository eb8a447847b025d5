//! Which processes may be read, and what Kubernetes adds to their labels.

use std::sync::Arc;

use host::Cgroup;
use model::{Filter, Matchers, Profile, label};

use super::pods::{PodLabels, Pods};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The pod or container is not known yet.
    Open,
    Included,
    Excluded,
}

/// A process's name, and its executable's.
pub type Names<'a> = [&'a str; 2];

#[derive(Default)]
pub struct Scope {
    pub pods: Option<Arc<Pods>>,
    /// With any, one must match.
    pub include: Vec<Matchers>,
    pub exclude: Vec<Matchers>,
}

impl Scope {
    /// The labels that rules may test, beside those of pods' own. All are known without reading a process.
    pub const OF_PROCESSES: [&str; 5] =
        [label::CGROUP, label::COMM, label::CONTAINER_ID, label::SERVICE_NAME, label::UNIT];
    pub const OF_PODS: [&str; 4] =
        [label::CONTAINER, label::NAMESPACE, label::POD, label::WORKLOAD];

    pub fn tested_labels(&self) -> impl Iterator<Item = &str> {
        let rules = self.include.iter().chain(&self.exclude);
        rules.flat_map(Matchers::comparisons).map(|(name, _)| name)
    }

    fn tests(&self, wanted: &str) -> bool {
        self.tested_labels().any(|name| name == wanted)
    }

    /// Differs after a verdict may have changed.
    pub fn generation(&self) -> u64 {
        self.pods.as_ref().map_or(0, |pods| pods.generation())
    }

    /// Whether the processes of one cgroup can have different verdicts.
    pub fn needs_names(&self, cgroup: &Cgroup) -> bool {
        self.tests(label::COMM)
            || (self.tests(label::SERVICE_NAME) && cgroup.service_name().is_none())
    }

    /// Also gives the labels of the cgroup's pod and container.
    pub fn judge(&self, cgroup: &Cgroup, [name, program]: Names) -> (Verdict, PodLabels) {
        let mut of_pod = Vec::new();
        if let Some((pods, uid)) = self.pods.as_ref().zip(cgroup.pod_uid()) {
            let Some(pod) = pods.find(&uid) else { return (Verdict::Open, of_pod) };
            let of_container = cgroup.container_id.as_ref().map(|id| pod.labels_of_container(id));
            of_pod.extend_from_slice(&pod.labels);
            of_pod.extend(of_container.flatten().into_iter().flatten().cloned());
            if pod.opts_out {
                return (Verdict::Excluded, of_pod);
            } else if of_container == Some(None) && self.tests(label::CONTAINER) {
                return (Verdict::Open, of_pod);
            }
        }
        let own = [
            &cgroup.path,
            name,
            cgroup.container_id.as_deref().unwrap_or_default(),
            cgroup.service_name().unwrap_or(program),
            cgroup.unit.as_deref().unwrap_or_default(),
        ];
        let labels = || {
            let of_pod = of_pod.iter().map(|(name, value)| (&**name, &**value));
            of_pod.chain(Self::OF_PROCESSES.into_iter().zip(own))
        };
        let matches = |rules: &[Matchers]| rules.iter().any(|rule| rule.accept(labels()));
        let is_included =
            (self.include.is_empty() || matches(&self.include)) && !matches(&self.exclude);
        (if is_included { Verdict::Included } else { Verdict::Excluded }, of_pod)
    }

    /// Done as late as possible, since a pod's news comes after its first samples. Those that
    /// were counted while it was unknown are dropped if it turns out to be excluded.
    pub fn label(&self, mut profile: Profile, fixed: &[(String, String)]) -> Profile {
        if self.pods.is_none() {
            return profile;
        }
        profile.relabel(|profile, labels| {
            let [path, name, program] = [label::CGROUP, label::COMM, label::SERVICE_NAME]
                .map(|name| profile.label(labels, name).unwrap_or_default());
            let (verdict, of_pod) = self.judge(&Cgroup::at(path), [name, program]);
            (verdict != Verdict::Excluded || of_pod.is_empty()).then(|| [fixed, &of_pod].concat())
        });
        profile.filtered(&Filter::default())
    }
}
