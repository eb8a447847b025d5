//! History made to order through the library, and read back as a user reads it.

use std::fs;
use std::path::Path;
use std::time::Duration;

use agent::{Limits, Store};
use model::{Event, FrameKind, Profile, SampleKey, Span, Value};

use super::host::pilotlight;
use super::process::{Finished, run};

/// 2024-03-01 00:00:00 UTC, in Unix seconds, as all times here are.
pub const MIDNIGHT: i64 = 1_709_251_200;
pub const MINUTE: i64 = 60;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

pub const ROOMY: Limits = Limits {
    retention: Duration::from_hours(24 * 3650),
    max_bytes: 1 << 30,
    memory_bytes: 256 << 20,
};

pub fn open(folder: &str, limits: Limits) -> Store {
    Store::open(Path::new(folder), limits).unwrap()
}

/// A window at 100 Hz. Each line is a folded stack, whose first frame names the service too.
pub fn window(start: i64, length: i64, folded: &str) -> Profile {
    let mut profile = Profile::default();
    let [start_ns, end_ns] = [start, start + length].map(|time| time * 1_000_000_000);
    profile.span = Some(Span { start_ns, end_ns });
    let event = profile.intern_event(&Event::cpu(100));
    for (stack, samples) in rows(folded) {
        let (service, names) = stack.split_once(';').unwrap();
        let labels = [("service_name", service), ("comm", service), ("pid", "7"), ("host", "box")];
        let labels = profile.intern_labels(labels);
        let frames: Vec<_> =
            names.split(';').map(|name| profile.named_frame(name, FrameKind::Native)).collect();
        let stack = profile.intern_stack(&frames);
        let value = Value { samples, weight: samples * 10_000_000 };
        profile.add(SampleKey { event, labels, stack }, value);
    }
    profile
}

pub fn rows(folded: &str) -> impl Iterator<Item = (&str, u64)> {
    let rows = folded.lines().map(|line| line.trim().rsplit_once(' ').unwrap());
    rows.map(|(stack, count)| (stack, count.parse().unwrap()))
}

pub fn total(folded: &str) -> u64 {
    rows(folded).map(|(_, count)| count).sum()
}

pub fn query(folder: &str, arguments: &[&str]) -> Finished {
    run(pilotlight().env("TZ", "UTC").args(["query", "--data-dir", folder]).args(arguments))
}

/// The folded text of a range.
#[track_caller]
pub fn folded(folder: &str, since: i64, until: i64) -> String {
    let [since, until] = [since, until].map(|time| time.to_string());
    let output = query(folder, &["--since", &since, "--until", &until, "-o", "-"]);
    output.assert_status(0);
    output.stdout
}

/// The folded text of all that a store holds.
#[track_caller]
pub fn everything(folder: &str) -> String {
    folded(folder, MIDNIGHT - 3000 * DAY, MIDNIGHT + 30_000 * DAY)
}

/// Of the files in a folder.
pub fn bytes_in(folder: &str) -> u64 {
    let files = fs::read_dir(folder).unwrap().filter_map(|entry| entry.ok()?.metadata().ok());
    files.filter(|file| file.is_file()).map(|file| file.len()).sum()
}
