//! Half an hour of the agent over 100,000 short processes from 2,000 distinct binaries.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

use super::agent::{Agent, BUDGET_MEBIBYTES, Holdings};
use super::process::Process;
use super::report::Figure;
use super::setup::Bench;
use crate::gcc;

const MINUTES: usize = 30;
const PROCESSES: usize = 100_000;
const BINARIES: u32 = 2_000;
const BUILD_ID: &[u8; 20] = b"a build ID to number";

pub fn measure(bench: &Bench) -> Result<Vec<Figure>> {
    let folder = bench.folder.join("binaries");
    write_binaries(&folder)?;
    let agent = Agent::start(bench, "soak", &[])?;
    let mut churn = agent.cgroup.command(folder.join("0"));
    churn.arg(&folder).arg(BINARIES.to_string());
    let churn = Process::spawn(churn.args([PROCESSES, MINUTES * 60_000].map(|n| n.to_string())))?;

    let (mut minutes, mut peak) = (Vec::new(), 0.0_f64);
    for minute in 1..=MINUTES {
        peak = peak.max(agent.peak_mebibytes(Duration::from_secs(60))?);
        let held @ Holdings { own, maps, descriptors } = agent.holdings()?;
        minutes.push(held);
        eprintln!("  minute {minute}: own {own:.1} MiB, maps {maps:.1} MiB, {descriptors} open");
    }
    churn.finish()?;
    let named = agent.share(";main;brief")?;
    let end = agent.holdings()?;
    let (early, midway) = (&minutes[2], &minutes[MINUTES / 2 - 1]);
    let kept = agent.metric("pilotlight_samples_total")?;
    let lost = agent.metric("pilotlight_samples_lost_total")?;

    Ok(vec![
        Figure::one("own memory, early", "MiB", early.own),
        Figure::one("own memory, midway", "MiB", midway.own),
        Figure::one("own memory, at the end", "MiB", end.own),
        Figure::one("descriptors, early", "", early.descriptors),
        Figure::one("descriptors, midway", "", midway.descriptors),
        Figure::one("descriptors, at the end", "", end.descriptors),
        Figure::one("BPF maps, early", "MiB", early.maps),
        Figure::one("BPF maps, midway", "MiB", midway.maps),
        Figure::one("BPF maps, at the end", "MiB", end.maps),
        Figure::one("peak memory", "MiB", peak).at_most(BUDGET_MEBIBYTES),
        Figure::one("samples kept", "", kept),
        Figure::one("samples named main;brief", "%", named),
        Figure::one("samples lost", "%", 100.0 * lost / (kept + lost)).at_most(0.1),
    ])
}

/// Copies of one program that differ in their build IDs, so that they share nothing in the agent.
fn write_binaries(folder: &Path) -> Result<()> {
    fs::create_dir(folder)?;
    let hex: String = BUILD_ID.iter().map(|byte| format!("{byte:02x}")).collect();
    let flags = ["-g", &format!("-Wl,--build-id=0x{hex}")];
    gcc::compile("profiler-user/tests/workloads/churn.c", &flags, &folder.join("0"))?;
    let mut bytes = fs::read(folder.join("0"))?;
    let at = bytes.windows(BUILD_ID.len()).position(|window| window == BUILD_ID);
    let at = at.context("the linker wrote no build ID")?;
    for number in 1..BINARIES {
        bytes[at..at + 4].copy_from_slice(&number.to_le_bytes());
        let path = folder.join(number.to_string());
        fs::write(&path, &bytes)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755))?;
    }
    Ok(())
}
