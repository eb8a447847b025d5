//! Which processes may be read, and what Kubernetes adds to their labels.

use std::sync::Arc;

use host::Cgroup;
use model::{Matchers, Profile, label};

use super::pods::{PodLabels, Pods};

/// Carries [`super::Labels::declared`] until the window closes.
pub const DECLARED: &str = "__declared";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The pod or container is not known yet.
    Open,
    Included,
    Excluded,
}

/// What a process is called. Those that are not known are empty.
#[derive(Clone, Copy, Default)]
pub struct Names<'a> {
    pub comm: &'a str,
    /// Of its executable's file.
    pub program: &'a str,
    /// The rest take a read of its arguments and its environment.
    pub declared: &'a str,
    pub own: &'a str,
    pub aliases: &'a [String],
}

/// A process's labels but for `service_name`, and each name that a rule may know its service by.
struct Described<'a> {
    labels: Vec<(&'a str, &'a str)>,
    services: Vec<&'a str>,
    /// These only ever exclude it.
    aliases: &'a [String],
}

impl<'a> Described<'a> {
    fn of(cgroup: &'a Cgroup, names: Names<'a>, of_pod: &'a PodLabels) -> Self {
        let own = [
            (label::CGROUP, &*cgroup.path),
            (label::COMM, names.comm),
            (label::CONTAINER_ID, cgroup.container_id.as_deref().unwrap_or_default()),
            (label::UNIT, cgroup.unit.as_deref().unwrap_or_default()),
        ];
        let labels: Vec<_> =
            of_pod.iter().map(|(name, value)| (&**name, &**value)).chain(own).collect();
        let workload =
            labels.iter().find(|(name, _)| *name == label::WORKLOAD).map(|(_, value)| *value);
        let given = workload.or(cgroup.systemd_service());
        let mut services = vec![given.or(cgroup.short_name()).unwrap_or(names.program)];
        let more = [if given.is_none() { names.own } else { "" }, names.declared];
        services.extend(more.into_iter().filter(|name| !name.is_empty()));
        Self { labels, services, aliases: names.aliases }
    }

    fn matches_as(&self, service: &str, rule: &Matchers) -> bool {
        rule.accept([(label::SERVICE_NAME, service)].into_iter().chain(self.labels.iter().copied()))
    }

    fn is_excluded_by(&self, rule: &Matchers) -> bool {
        let mut names =
            self.services.iter().copied().chain(self.aliases.iter().map(String::as_str));
        names.any(|name| self.matches_as(name, rule))
    }

    /// No further name gets a process past "all but this one".
    fn is_included_by(&self, rule: &Matchers) -> bool {
        let (mut names, matches) =
            (self.services.iter(), |name: &&str| self.matches_as(name, rule));
        if rule.negates(label::SERVICE_NAME) { names.all(matches) } else { names.any(matches) }
    }

    /// Whether a further name of the service could make the rule hold, or not.
    fn leaves_open(&self, rule: &Matchers) -> bool {
        rule.comparisons().any(|(name, _)| name == label::SERVICE_NAME)
            && rule.accept_all_but(label::SERVICE_NAME, self.labels.iter().copied())
    }
}

#[derive(Default)]
pub struct Scope {
    pub pods: Option<Arc<Pods>>,
    /// With any, one must match.
    pub include: Vec<Matchers>,
    pub exclude: Vec<Matchers>,
}

impl Scope {
    /// The labels that rules may test, beside those of pods' own.
    pub const OF_PROCESSES: [&str; 5] =
        [label::CGROUP, label::COMM, label::CONTAINER_ID, label::SERVICE_NAME, label::UNIT];
    pub const OF_PODS: [&str; 4] =
        [label::CONTAINER, label::NAMESPACE, label::POD, label::WORKLOAD];

    pub fn tested_labels(&self) -> impl Iterator<Item = &str> {
        let rules = self.include.iter().chain(&self.exclude);
        rules.flat_map(Matchers::comparisons).map(|(name, _)| name)
    }

    pub fn tests(&self, wanted: &str) -> bool {
        self.tested_labels().any(|name| name == wanted)
    }

    /// Differs after a verdict may have changed.
    pub fn generation(&self) -> u64 {
        self.pods.as_ref().map_or(0, |pods| pods.generation())
    }

    /// Whether the processes of one cgroup can have different verdicts.
    pub fn needs_names(&self, cgroup: &Cgroup) -> bool {
        self.tests(label::COMM)
            || (self.tests(label::SERVICE_NAME) && cgroup.short_name().is_none())
            || self.needs_identity(cgroup, Names::default())
    }

    pub fn has_opted_out(&self, cgroup: &Cgroup) -> bool {
        self.of_pod(cgroup).0 == Some(Verdict::Excluded)
    }

    /// Whether the verdict depends on what the process calls itself. Only then may that be read.
    pub fn needs_identity(&self, cgroup: &Cgroup, names: Names) -> bool {
        if !self.tests(label::SERVICE_NAME) {
            return false;
        }
        let (None, of_pod) = self.of_pod(cgroup) else { return false };
        let process = Described::of(cgroup, names, &of_pod);
        let is_surely_in =
            |rule: &Matchers| process.is_included_by(rule) && !rule.negates(label::SERVICE_NAME);
        let is_open = |rules: &[Matchers]| rules.iter().any(|rule| process.leaves_open(rule));
        let is_in = self.include.is_empty() || self.include.iter().any(is_surely_in);
        !self.exclude.iter().any(|rule| process.is_excluded_by(rule))
            && is_open(if is_in { &self.exclude } else { &self.include })
    }

    /// Also gives the labels of the cgroup's pod and container.
    pub fn judge(&self, cgroup: &Cgroup, names: Names) -> (Verdict, PodLabels) {
        let (verdict, of_pod) = self.of_pod(cgroup);
        let verdict = verdict.unwrap_or_else(|| {
            let process = Described::of(cgroup, names, &of_pod);
            let is_included = (self.include.is_empty()
                || self.include.iter().any(|rule| process.is_included_by(rule)))
                && !self.exclude.iter().any(|rule| process.is_excluded_by(rule));
            if is_included { Verdict::Included } else { Verdict::Excluded }
        });
        (verdict, of_pod)
    }

    /// The labels of the cgroup's pod and container, and the verdict if they settle it.
    fn of_pod(&self, cgroup: &Cgroup) -> (Option<Verdict>, PodLabels) {
        let mut of_pod = Vec::new();
        if let Some((pods, uid)) = self.pods.as_ref().zip(cgroup.pod_uid()) {
            let Some(pod) = pods.find(&uid) else { return (Some(Verdict::Open), of_pod) };
            let of_container = cgroup.container_id.as_ref().map(|id| pod.labels_of_container(id));
            of_pod.extend_from_slice(&pod.labels);
            of_pod.extend(of_container.flatten().into_iter().flatten().cloned());
            if pod.opts_out {
                return (Some(Verdict::Excluded), of_pod);
            } else if of_container == Some(None) && self.tests(label::CONTAINER) {
                return (Some(Verdict::Open), of_pod);
            }
        }
        (None, of_pod)
    }

    /// Done as late as possible, since a pod's news comes after its first samples. Those that
    /// were counted while it was unknown are dropped if it turns out to be excluded.
    pub fn label(&self, mut profile: Profile, fixed: &[(String, String)]) -> Profile {
        if self.pods.is_none() {
            return profile;
        }
        profile.relabel(|profile, labels| {
            let [path, comm, service, declared] =
                [label::CGROUP, label::COMM, label::SERVICE_NAME, DECLARED]
                    .map(|name| profile.label(labels, name).unwrap_or_default());
            let is_declared = |name: &str| declared.split(' ').any(|declared| declared == name);
            let declared = if is_declared(label::SERVICE_NAME) { service } else { "" };
            let (verdict, mut of_pod) =
                self.judge(&Cgroup::at(path), Names { comm, declared, ..Names::default() });
            let is_kept = verdict != Verdict::Excluded || of_pod.is_empty();
            of_pod.retain(|(name, _)| !is_declared(name));
            is_kept.then(|| [fixed, &of_pod].concat())
        });
        let mut labelled = Profile::default();
        labelled.merge_where(&profile, |_| true, |name| name != DECLARED);
        labelled
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_gets_a_process_past_a_rule_and_only_an_open_verdict_reads_it() {
        let outside = Names { comm: "python3", program: "python3.11", ..Names::default() };
        let inside = Names { declared: "cart", own: "shop", aliases: &["dog".into()], ..outside };
        for (path, include, exclude, is_read, expected) in [
            ("/", "", "service_name=cart", true, Verdict::Excluded),
            ("/", "", "service_name=dog", true, Verdict::Excluded),
            ("/", "", "service_name=shop", true, Verdict::Excluded),
            ("/", "", "service_name=python3.11", false, Verdict::Excluded),
            ("/", "", "service_name!=cart", false, Verdict::Excluded),
            ("/", "", "service_name=mail", true, Verdict::Included),
            ("/", "", "service_name=cart,comm=java", false, Verdict::Included),
            ("/vault.service", "", "service_name=vault", false, Verdict::Excluded),
            ("/", "service_name=cart", "", true, Verdict::Included),
            ("/", "service_name=cart", "comm=python3", false, Verdict::Excluded),
            ("/", "service_name=cart,comm=java", "", false, Verdict::Excluded),
            ("/", "service_name!=shop", "", true, Verdict::Excluded),
            ("/api.service", "service_name=api", "", false, Verdict::Included),
        ] {
            let rules =
                |text: &str| text.split_whitespace().map(|rule| rule.parse().unwrap()).collect();
            let scope = Scope { pods: None, include: rules(include), exclude: rules(exclude) };
            let cgroup = Cgroup::at(path);
            let found = (scope.needs_identity(&cgroup, outside), scope.judge(&cgroup, inside).0);
            assert_eq!(found, (is_read, expected), "include {include}, exclude {exclude}");
        }
    }
}
