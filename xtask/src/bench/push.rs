//! What pushing costs: bytes, series and CPU beside the rest of the agent, and memory while a
//! backlog of six hours goes out. The back end is a sink on loopback that takes everything.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::history::PROGRAMS;
use super::process::Process;
use super::report::Figure;
use super::setup::{Bench, HERTZ, MEBIBYTE};
use super::sink;
use crate::command::Checked;

const BACKENDS: [&str; 2] = ["pyroscope", "otlp"];
const WINDOWS_A_DAY: f64 = 8640.0;
const WARM_UP_WINDOWS: u64 = 2;
const MEASURED_WINDOWS: u64 = 4;
const BACKLOG_WINDOWS: u64 = 6 * 360;

/// Adds six hours to the first store: copies of its last window, and each tenth of the second's.
/// They have no seals, so the agent rebuilds the store when it starts.
const COPY_WINDOWS: &str = "
import sqlite3, sys, time
stores = [sqlite3.connect(folder + '/history.sqlite') for folder in sys.argv[2:]]
last = 'SELECT bytes, summary, stacks FROM blocks JOIN contents ON block = id WHERE tier = 0 ORDER BY id DESC'
windows, store, length = [it.execute(last).fetchone() for it in stores], stores[0], 10**10
for age in range(int(sys.argv[1]), 0, -1):
    (size, *contents), start = windows[age % 10 == 0], time.time_ns() - age * length
    row = 'INSERT INTO blocks VALUES (NULL, 0, ?, ?, ?, 0, NULL, 0, ?, 0)'
    block = store.execute(row, (start, start + length, length, size)).lastrowid
    store.execute('INSERT INTO contents VALUES (?, ?, ?)', (block, *contents))
    store.execute('INSERT INTO windows VALUES (NULL, ?)', (block,))
store.commit()
";

pub fn measure(bench: &Bench) -> Result<Vec<Figure>> {
    let loops = PROGRAMS.map(|(_, script)| format!("while :; do {script}; done &"));
    let seconds = (WARM_UP_WINDOWS + MEASURED_WINDOWS + 2) * 10;
    let mut workload = Command::new("sh");
    workload.args(["-c", &format!("timeout {seconds} sh -c \"$0 wait\" 2>/dev/null; true")]);
    let workload = Process::spawn(workload.arg(loops.concat()).current_dir(&bench.folder))?;

    // The second agent takes as many samples as one at 19 Hz would on 64 busy cores.
    let recording = ["-d", "4", "--stats", "stats.json"];
    Process::run(bench.record(&workload, HERTZ).args(recording))?;
    let stats: Value = serde_json::from_slice(&fs::read(bench.folder.join("stats.json"))?)?;
    let cores = stats["samples"].as_f64().context("no samples")? / 4.0 / f64::from(HERTZ);
    let frequency = format!("{:.0}", 64.0 * 19.0 / cores);
    let small = Pushing::start(bench, "small", &workload, &[])?;
    let large = Pushing::start(bench, "large", &workload, &["-F", &frequency])?;
    let totals_at =
        |windows| -> Result<_> { Ok([small.totals_at(windows)?, large.totals_at(windows)?]) };
    let [before, after] =
        [totals_at(WARM_UP_WINDOWS)?, totals_at(WARM_UP_WINDOWS + MEASURED_WINDOWS)?];

    let names = ["at 19 Hz: samples in a window", "as on 64 cores: samples in a window"];
    let mut figures = Vec::new();
    for (index, agent) in [&small, &large].into_iter().enumerate() {
        let (before, after) = (&before[index], &after[index]);
        let rest = after.other_seconds - before.other_seconds;
        figures.push(Figure::one(names[index], "", agent.samples_in_a_window(bench)?));
        // Pyroscope makes one of each sample type: samples, and CPU time.
        let series = 2.0 * agent.sinks[0].seen().label_sets.len() as f64;
        figures.push(Figure::one("  Pyroscope series", "", series));
        let rest_percent = rest * 10.0 / MEASURED_WINDOWS as f64;
        figures.push(Figure::one("  the agent's CPU without pushing", "%", rest_percent));
        for (backend, name) in ["  Pyroscope, a day", "  OTLP, a day"].into_iter().enumerate() {
            let sent = (after.bytes[backend] - before.bytes[backend]) / MEASURED_WINDOWS as f64;
            figures.push(Figure::one(name, "MiB", sent * WINDOWS_A_DAY / MEBIBYTE));
            let added = after.push_seconds[backend] - before.push_seconds[backend];
            let added = Figure::one("    adds to that CPU", "%", 100.0 * added / rest);
            figures.push(added.at_most(10.0));
        }
    }
    let stores = [small, large].map(|agent| agent.folder);
    workload.finish()?;
    figures.extend(catch_up(bench, &stores)?);
    Ok(figures)
}

fn catch_up(bench: &Bench, stores: &[PathBuf]) -> Result<Vec<Figure>> {
    let mut copy = Command::new("/usr/bin/python3");
    copy.args(["-c", COPY_WINDOWS, &BACKLOG_WINDOWS.to_string()]).args(stores).run()?;
    let (idle, start) = (Process::spawn(Command::new("sleep").arg("1h"))?, Instant::now());
    let agent = Pushing::start(bench, "small", &idle, &["--window", "1h"])?;
    let peak_at = |windows| -> Result<f64> {
        agent.totals_at(windows)?;
        agent.process.mebibytes("VmHWM:")
    };
    // Starting up has a higher peak, which would hide growth.
    agent.totals_at(BACKLOG_WINDOWS / 100)?;
    fs::write(format!("/proc/{}/clear_refs", agent.process.pid()), "5")?;
    let [early, late] = [peak_at(BACKLOG_WINDOWS / 12)?, peak_at(BACKLOG_WINDOWS)?];
    Ok(vec![
        Figure::one("six hours to both back ends", "s", start.elapsed().as_secs_f64()),
        Figure::one("  peak RSS after half an hour of them", "MiB", early),
        Figure::one("  peak RSS after all", "MiB", late).at_most(early * 1.1),
    ])
}

/// An agent with a sink for each back end.
struct Pushing {
    process: Process,
    folder: PathBuf,
    sinks: [Sink; 2],
}

struct Totals {
    bytes: [f64; 2],
    push_seconds: [f64; 2],
    other_seconds: f64,
}

impl Pushing {
    fn start(bench: &Bench, name: &str, target: &Process, options: &[&str]) -> Result<Self> {
        let (folder, sinks) = (bench.folder.join(name), [Sink::start()?, Sink::start()?]);
        let mut agent = Command::new(&bench.pilotlight);
        agent.args(["agent", "--listen", "127.0.0.1:0", "-p", &target.pid().to_string()]);
        agent.args(["--max-cpu", "100%", "--pyroscope", &sinks[0].address]);
        agent.args(["--otlp", &sinks[1].address]).args(options);
        Ok(Self { process: Process::spawn(agent.arg("--data-dir").arg(&folder))?, folder, sinks })
    }

    /// Waits until both back ends have this many windows.
    fn totals_at(&self, windows: u64) -> Result<Totals> {
        let cursor = |backend: &str| {
            let text = fs::read(self.folder.join(format!("{backend}.cursor"))).ok()?;
            serde_json::from_slice::<Value>(&text).ok()?["window"].as_u64()
        };
        let start = Instant::now();
        while !BACKENDS.iter().all(|backend| cursor(backend) >= Some(windows)) {
            ensure!(start.elapsed() < Duration::from_mins(5), "the agent has stopped pushing");
            sleep(Duration::from_millis(50));
        }
        let bytes = self.sinks.each_ref().map(|sink| sink.seen().bytes as f64);
        let mut totals = Totals { bytes, push_seconds: [0.0; 2], other_seconds: 0.0 };
        for thread in fs::read_dir(format!("/proc/{}/task", self.process.pid()))? {
            let thread = thread?.path();
            let read = |file| fs::read_to_string(thread.join(file)).unwrap_or_default();
            let (name, times) = (read("comm"), read("schedstat"));
            let seconds =
                times.split(' ').next().and_then(|ns| ns.parse().ok()).unwrap_or(0.0) / 1e9;
            match BACKENDS.iter().position(|backend| name.trim().ends_with(backend)) {
                Some(backend) => totals.push_seconds[backend] += seconds,
                None => totals.other_seconds += seconds,
            }
        }
        Ok(totals)
    }

    fn samples_in_a_window(&self, bench: &Bench) -> Result<f64> {
        let end = std::time::UNIX_EPOCH.elapsed()?.as_secs() / 10 * 10;
        let [since, until] = [end - 10 * MEASURED_WINDOWS + 1, end - 1].map(|it| it.to_string());
        let mut query = Command::new(&bench.pilotlight);
        query.args(["query", "--since", &since, "--until", &until, "-o", "-", "--data-dir"]);
        let folded = query.arg(&self.folder).read()?;
        let counts = folded.lines().filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok());
        Ok(counts.sum::<f64>() / MEASURED_WINDOWS as f64)
    }
}

#[derive(Clone, Default)]
struct Seen {
    /// With HTTP's headers.
    bytes: usize,
    label_sets: BTreeSet<Vec<u8>>,
}

struct Sink {
    address: String,
    seen: Arc<Mutex<Seen>>,
}

impl Sink {
    fn start() -> Result<Self> {
        let seen = Arc::new(Mutex::new(Seen::default()));
        let shared = seen.clone();
        let address = sink::start(move |head, body| {
            let mut seen = shared.lock().expect("the sink does not panic");
            seen.bytes += head.len() + body.len();
            if head.contains("PusherService") {
                // A request's first fields are its series, and theirs are their labels.
                let series = first_fields(&body);
                seen.label_sets.extend(series.iter().map(|it| first_fields(it).concat()));
            }
        })?;
        Ok(Self { address, seen })
    }

    fn seen(&self) -> Seen {
        self.seen.lock().expect("the sink does not panic").clone()
    }
}

/// The values of field 1 with which a protobuf message begins.
fn first_fields(mut message: &[u8]) -> Vec<&[u8]> {
    let mut values = Vec::new();
    while let [0x0a, rest @ ..] = message {
        let (digits, rest) = rest.split_at(rest.iter().take_while(|&&it| it >= 0x80).count() + 1);
        let length = digits.iter().rfold(0, |length, &it| length << 7 | usize::from(it & 0x7f));
        values.push(&rest[..length]);
        message = &rest[length..];
    }
    values
}
