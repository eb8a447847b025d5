//! `cargo xtask bench`: pilotlight's costs, as ratios to peers. Each file here is one benchmark,
//! or a tool of theirs. Contenders take turns, so that a busy machine slows them alike.

mod agent;
mod always_on;
mod attached;
mod bpf_time;
mod buckets;
mod cgroup;
mod compilers;
mod convert;
mod far_agent;
mod fdinfo;
mod fleet;
mod history;
mod intake;
mod languages;
mod large_debug_info;
mod mixed_host;
mod page;
mod peer;
mod ping_pong;
mod process;
mod push;
mod python;
mod report;
mod requests;
mod sampler;
mod setup;
mod sink;
mod sleepers;
mod soak;
mod table;
mod workloads;

use std::fs;

use anyhow::{Context, Result, ensure};

use self::report::Figure;
use self::setup::Bench;
use crate::command::{Checked, as_root, is_root};
use crate::{cargo, install};

type Benchmark = fn(&Bench) -> Result<Vec<Figure>>;

const BENCHMARKS: [(&str, Benchmark); 26] = [
    ("mixed", always_on::mixed),
    ("peer", peer::measure),
    ("attached", attached::measure),
    ("table", table::measure),
    ("agent", always_on::steady_and_build),
    ("storm", always_on::storm_and_crowd),
    ("bpf-time", bpf_time::measure),
    ("buckets", buckets::measure),
    ("budget", always_on::under_budget),
    ("compilers", compilers::measure),
    ("convert", convert::measure),
    ("fleet", fleet::measure),
    ("history", history::measure),
    ("intake", intake::measure),
    ("languages", languages::measure),
    ("large-debug-info", large_debug_info::measure),
    ("off-cpu", ping_pong::with_off_cpu),
    ("page", page::measure),
    ("ping-pong", ping_pong::at_defaults),
    ("push", push::measure),
    ("python", python::measure),
    ("requests", requests::of_samples),
    ("sampler", sampler::measure),
    ("sleepers", sleepers::measure),
    ("soak", soak::measure),
    ("traces", requests::of_week),
];

/// These run only when named: one needs a peer, and one takes half an hour.
const ONLY_BY_NAME: [&str; 2] = ["peer", "soak"];

/// Hands the binary to the run under sudo, which has no cargo.
const BUILT_VARIABLE: &str = "XTASK_BENCH_PILOTLIGHT";

pub fn main(arguments: &[String]) -> Result<()> {
    let (names, peer) = match arguments {
        [flag, peer] if flag == "--in-guest" => return check(print(&peer::take_turns(peer)?)),
        [names @ .., flag, peer] if flag == "--peer" => (names, Some(peer.clone())),
        names => (names, None),
    };
    let known = BENCHMARKS.map(|(name, _)| name);
    for name in names {
        let advice = known.join(", ");
        ensure!(known.contains(&name.as_str()), "there is no benchmark {name}\n  try: {advice}");
    }
    install::packages(&["g++", "linux-perf", "perl", "python3", "xz-utils"])?;
    let pilotlight = match std::env::var_os(BUILT_VARIABLE) {
        Some(path) => path.into(),
        None => {
            let build = ["build", "--release", "--bin", "pilotlight", "--examples"];
            let [pilotlight] =
                cargo::executables(cargo::command().args(build), [cargo::Product::Binary])?;
            pilotlight
        }
    };
    if names.is_empty() || names.iter().any(|name| name == "fleet") {
        crate::machine::released()?;
    }
    if !is_root() {
        return as_root("env")
            .arg(format!("{BUILT_VARIABLE}={}", pilotlight.display()))
            .args(callers_tools()?)
            .arg(std::env::current_exe()?)
            .arg("bench")
            .args(arguments)
            .run();
    }

    let bench = Bench::new(pilotlight, peer)?;
    let mut missed = 0;
    for (name, measure) in BENCHMARKS {
        let is_usual = names.is_empty() && !ONLY_BY_NAME.contains(&name);
        if is_usual || names.iter().any(|wanted| wanted == name) {
            forget_peak_memory()?;
            println!("{name}: median (least to most)");
            missed += print(&measure(&bench).context(name)?);
        }
    }
    check(missed)
}

/// Returns how many miss their goals.
fn print(figures: &[Figure]) -> usize {
    figures.iter().for_each(|figure| println!("  {figure}"));
    figures.iter().filter(|figure| figure.misses_goal()).count()
}

fn check(missed: usize) -> Result<()> {
    ensure!(missed == 0, "{missed} of the goals were missed");
    Ok(())
}

/// A child's peak RSS starts at its parent's, which an earlier benchmark may have raised.
fn forget_peak_memory() -> Result<()> {
    // SAFETY: it only returns free pages to the kernel.
    unsafe { libc::malloc_trim(0) };
    fs::write("/proc/self/clear_refs", "5").context("cannot reset the peak RSS")
}

/// Variables with which root finds the caller's cargo and node.
fn callers_tools() -> Result<Vec<String>> {
    let rustup = std::env::var("RUSTUP_HOME").map(|home| format!("RUSTUP_HOME={home}"));
    let path = format!("PATH={}", std::env::var("PATH")?);
    let cargo = format!("CARGO_HOME={}", cargo::home()?.display());
    Ok([path, cargo].into_iter().chain(rustup).collect())
}
