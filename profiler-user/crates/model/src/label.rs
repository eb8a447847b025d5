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
    TRACE_ID = "trace_id", Request, is_id: true, [];
    SPAN_ID = "span_id", Request, is_id: true, [];
}

/// In `view`: the file that a sample came from.
pub const FILE: &str = "file";
/// From `record --repeat`: which run of the command, from 1.
pub const RUN: &str = "run";
/// How the names of a pod's own labels start.
pub const OF_PODS: &str = "pod_label_";

/// Stands for the values that are past a cap.
pub const OTHER: &str = "[other]";

/// Absent for those that the user, a pod or a program has named.
pub fn find(name: &str) -> Option<&'static Label> {
    ALL.iter().find(|label| label.name == name)
}

/// Whether a program may have given it. So may the operator, but then it has only one value.
pub fn is_of_request(name: &str) -> bool {
    match find(name) {
        Some(label) => label.is_id && label.scope == Scope::Request,
        None => {
            name != FILE && name != RUN && !name.starts_with(OF_PODS) && !name.starts_with("__")
        }
    }
}

/// Whether it has a new value for each request, as `trace_id` and `local_root_span_id` have.
pub fn is_request_id(name: &str) -> bool {
    let letters =
        name.bytes().rev().filter(u8::is_ascii_alphanumeric).map(|it| it.to_ascii_lowercase());
    let ends_in = |ending: &str| letters.clone().take(ending.len()).eq(ending.bytes().rev());
    let is = |whole: &str| letters.clone().eq(whole.bytes().rev());
    (["traceid", "spanid"].into_iter().any(ends_in)
        || ["requestid", "xrequestid", "httprequestid", "correlationid"].into_iter().any(is))
        && is_of_request(name)
}

pub fn survives_roll_ups(name: &str) -> bool {
    find(name).map_or_else(|| !is_request_id(name), |label| !label.is_id)
}

/// Programs also use `.` and `-`, which back ends write as `_`.
pub fn is_name_char(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '_' | '.' | '-')
}

/// Whether both name one label, as `http.route` and `http_route` do.
pub fn is_same(one: &str, other: &str) -> bool {
    let plain = |byte| if byte == b'.' || byte == b'-' { b'_' } else { byte };
    one.len() == other.len() && one.bytes().map(plain).eq(other.bytes().map(plain))
}

/// Whether a back end may keep a series for each of its values.
pub fn makes_series(name: &str) -> bool {
    survives_roll_ups(name) && find(name).is_none_or(|label| label.scope < Scope::Request)
}

/// A value of `trace_id` or `span_id` as W3C writes it: in lower-case hex, with its leading zeros.
pub fn plain_id(name: &str, value: &str) -> Option<String> {
    let digits = match name {
        TRACE_ID => 32,
        SPAN_ID => 16,
        _ => return None,
    };
    let hex = value.replace('-', "").to_ascii_lowercase();
    ((1..=digits).contains(&hex.len()) && hex.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .then(|| format!("{hex:0>digits$}"))
}
