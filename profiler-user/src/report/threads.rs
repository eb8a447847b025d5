//! What each thread and task is doing, with those that are alike together.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use model::text::{grouped, printable};
use model::{FrameId, FrameKind, Profile, Reason, label};
use serde_json::{Value as Json, json};

use super::naming::name;

const MAX_NAMES: usize = 4;

/// A frame as it is shown: its function, file and line.
type Place<'a> = (String, &'a str, u32);

struct Group<'a> {
    pid: &'a str,
    service: &'a str,
    reason: &'a str,
    /// Innermost first.
    stack: Vec<Place<'a>>,
    count: u64,
    names: BTreeSet<&'a str>,
}

/// By process. Idle ones come last, and larger groups first.
fn groups(census: &Profile) -> Vec<Group<'_>> {
    let place = |&id: &FrameId| {
        let frame = census.frame(id);
        let kind = if frame.kind == FrameKind::Kernel { frame.kind } else { FrameKind::Native };
        (kind.label(census.string(frame.name)), census.string(frame.file), frame.line)
    };
    let mut alike = BTreeMap::<_, (u64, BTreeSet<_>)>::new();
    for (key, value) in census.samples() {
        let [pid, service, reason, thread] =
            [label::PID, label::SERVICE_NAME, label::REASON, label::THREAD]
                .map(|name| census.label(key.labels, name).unwrap_or_default());
        let stack = Vec::from_iter(census.stack(key.stack).iter().rev().map(place));
        let (count, names) = alike.entry((pid, service, reason, stack)).or_default();
        *count += value.weight;
        names.insert(thread);
    }
    let group = |((pid, service, reason, stack), (count, names))| Group {
        pid,
        service,
        reason,
        stack,
        count,
        names,
    };
    let mut groups = Vec::from_iter(alike.into_iter().map(group));
    groups.sort_by_key(|it| {
        (it.pid.len(), it.pid, it.reason == Reason::Idle.label(), Reverse(it.count))
    });
    groups
}

pub fn threads_text(census: &Profile) -> String {
    let mut text = String::new();
    for process in groups(census).chunk_by(|a, b| a.pid == b.pid) {
        let count = grouped(process.iter().map(|group| group.count).sum());
        let _ = writeln!(
            text,
            "process {} ({}): {count} threads and tasks\n",
            process[0].pid,
            name(process[0].service)
        );
        for Group { reason, stack, count, names, .. } in process {
            let listed = Vec::from_iter(names.iter().take(MAX_NAMES).map(|it| name(it))).join(", ");
            let more = if names.len() > MAX_NAMES { ", …" } else { "" };
            let _ = writeln!(text, "{} × {reason}: {listed}{more}", grouped(*count));
            for (function, file, line) in stack {
                let place = if *line == 0 {
                    String::new()
                } else {
                    format!("  {}:{line}", printable(file))
                };
                let _ = writeln!(text, "    {}{place}", name(function));
            }
            text.push('\n');
        }
    }
    text
}

pub fn threads_json(census: &Profile) -> Json {
    let described = |Group { pid, service, reason, stack, count, names }| {
        let frame = |(function, file, line): &Place| json!({ "name": function, "file": file, "line": line });
        let stack = Json::from_iter(stack.iter().map(frame));
        json!({ "pid": pid.parse::<u32>().ok(), "service_name": service, "reason": reason, "count": count, "threads": names, "stack": stack })
    };
    json!({ "groups": Json::from_iter(groups(census).into_iter().map(described)) })
}
