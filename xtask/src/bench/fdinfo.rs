//! What the kernel says of a process's BPF programs and maps.

use std::collections::BTreeMap;
use std::fs;

use anyhow::Result;

/// The time that its programs have run. It grows only while BPF statistics are on.
pub fn program_nanoseconds(pid: u32) -> Result<u64> {
    sum(pid, "prog_id", "run_time_ns")
}

pub fn program_runs(pid: u32) -> Result<u64> {
    sum(pid, "prog_id", "run_cnt")
}

pub fn map_bytes(pid: u32) -> Result<u64> {
    sum(pid, "map_id", "memlock")
}

/// Sums a field over objects. Several descriptors may be open on one, so they are told apart by ID.
fn sum(pid: u32, id_field: &str, field: &str) -> Result<u64> {
    let mut objects = BTreeMap::new();
    for entry in fs::read_dir(format!("/proc/{pid}/fdinfo"))? {
        // It may have been closed since the listing.
        let Ok(info) = fs::read_to_string(entry?.path()) else { continue };
        let number = |name: &str| -> Option<u64> {
            let value = info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
            value.trim().parse().ok()
        };
        objects.extend(number(id_field).zip(number(field)));
    }
    Ok(objects.values().sum())
}
