//! The labels that pilotlight gives, each with its scope. Roll-ups and back ends go by this list.

/// What a label says something about, from the widest to the narrowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Host,
    /// The processes that were deployed as one.
    Service,
    Process,
    Thread,
    /// One piece of work, or one incident.
    Request,
}

pub struct Label {
    pub name: &'static str,
    pub scope: Scope,
    /// Each short-lived thing has a value of its own, so the values multiply without bound.
    pub is_id: bool,
    /// Its attributes in OTLP.
    pub attributes: &'static [&'static str],
}

macro_rules! labels {
    ($($constant:ident = $name:literal, $scope:ident, is_id: $is_id:literal, $attributes:expr;)+) => {
        $(pub const $constant: &str = $name;)+

        pub const ALL: &[Label] =
            &[$(Label { name: $name, scope: Scope::$scope, is_id: $is_id, attributes: &$attributes }),+];
    };
}

labels! {
    HOST = "host", Host, is_id: false, ["host.name"];
    SERVICE_NAME = "service_name", Service, is_id: false, ["service.name"];
    SERVICE_VERSION = "service_version", Service, is_id: false, ["service.version"];
    CONTAINER = "container", Service, is_id: false, ["k8s.container.name"];
    CONTAINER_ID = "container_id", Service, is_id: false, ["container.id"];
    NAMESPACE = "namespace", Service, is_id: false, ["service.namespace", "k8s.namespace.name"];
    POD = "pod", Service, is_id: false, ["k8s.pod.name"];
    WORKLOAD = "workload", Service, is_id: false, ["k8s.workload.name"];
    PID = "pid", Process, is_id: true, ["process.pid"];
    COMM = "comm", Process, is_id: false, ["process.title"];
    CGROUP = "cgroup", Process, is_id: false, ["process.linux.cgroup"];
    UNIT = "unit", Process, is_id: false, ["systemd.unit"];
    THREAD = "thread", Thread, is_id: true, ["thread.name"];
    STATE = "state", Thread, is_id: false, ["state"];
    REASON = "reason", Thread, is_id: false, ["reason"];
    MEMORY = "memory", Process, is_id: false, ["memory"];
    KILLED_AT = "killed_at", Request, is_id: false, ["killed_at"];
    KILLED_BYTES = "killed_bytes", Request, is_id: false, ["killed_bytes"];
}

/// In `view`: the file that a sample came from.
pub const FILE: &str = "file";
/// From `record --repeat`: which run of the command, from 1.
pub const RUN: &str = "run";
/// How the names of a pod's own labels start.
pub const OF_PODS: &str = "pod_label_";

/// Absent for those that the user or a pod has named.
pub fn find(name: &str) -> Option<&'static Label> {
    ALL.iter().find(|label| label.name == name)
}

pub fn survives_roll_ups(name: &str) -> bool {
    find(name).is_none_or(|label| !label.is_id)
}

/// Whether a back end may keep a series for each of its values.
pub fn makes_series(name: &str) -> bool {
    find(name).is_none_or(|label| !label.is_id && label.scope < Scope::Request)
}
