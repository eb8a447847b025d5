//! `replay KIND FOLDER RECORDING...`: builds the history of a busy host from recorded stacks, for
//! `cargo xtask bench`. It writes the stores `week` and `tenth`, and prints figures as JSON.
//! `--plain` has 64 cores. With `--traced=CORES`, each sample has a new trace, one of 20 endpoints
//! and one of 5,000 tenants. `--hosts=COUNT` writes the last hour of so many hosts of 4 busy cores.
//!
//! The week's first hour and its last two go through the store window by window. A block shares
//! nothing with any other, so the hours between are copies of the first hour's rows.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use agent::{CpuTotals, Limits, Store};
use anyhow::{Context, Result};
use formats::{Format, View, input};
use model::{Event, Importer, Profile, SampleKey, Span, StackId, Value};
use rusqlite::Connection;
use serde_json::json;

const HERTZ: u64 = 19;
const WINDOW_SECONDS: u64 = 10;
const SERVICES: usize = 16;
const THREADS: u64 = 4;
const WINDOW_NS: i64 = WINDOW_SECONDS as i64 * 1_000_000_000;
const WINDOWS_AN_HOUR: i64 = 3600 / WINDOW_SECONDS as i64;
const HOUR_NS: i64 = WINDOWS_AN_HOUR * WINDOW_NS;
const WEEK_HOURS: i64 = 7 * 24;
const LIMITS: Limits = Limits {
    retention: Duration::from_hours(WEEK_HOURS as u64),
    max_bytes: 1 << 30,
    memory_bytes: 256 << 20,
};

/// A recorded program.
struct Program {
    profile: Profile,
    /// One entry a sample.
    stacks: Vec<StackId>,
}

struct Host {
    programs: Vec<Program>,
    random: u64,
    name: String,
    cores: u64,
    /// Of the last sample of each window; absent without traces.
    traces: Option<Vec<String>>,
    metric: CpuTotals,
}

fn draw(random: &mut u64) -> u64 {
    *random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
    *random >> 32
}

impl Host {
    fn load(recordings: &[PathBuf], traced_cores: Option<u64>) -> Result<Self> {
        let load = |path: &PathBuf| {
            let profile = input::parse(&fs::read(path)?)?;
            let samples = profile.samples();
            let stacks =
                samples.flat_map(|(key, value)| (0..value.samples).map(move |_| key.stack));
            Ok(Program { stacks: stacks.collect(), profile })
        };
        Ok(Self {
            programs: recordings.iter().map(load).collect::<Result<_>>()?,
            random: 7411,
            name: "replayed".into(),
            cores: traced_cores.unwrap_or(64),
            traces: traced_cores.map(|_| Vec::new()),
            metric: CpuTotals::new(100, 100, Vec::new()).split_by(vec!["tenant".into()], 100),
        })
    }

    /// Every core is busy. The services share them evenly, and each runs one of the programs.
    fn window(&mut self, start_ns: i64) -> Profile {
        let mut window = Profile::default();
        window.span = Some(Span { start_ns, end_ns: start_ns + WINDOW_NS });
        let cpu = Event::cpu(HERTZ);
        let (event, value) = (window.intern_event(&cpu), Value { samples: 1, weight: cpu.period });
        let mut importers: Vec<_> =
            self.programs.iter().map(|program| Importer::new(&program.profile)).collect();
        let mut trace = String::new();
        for service in 0..SERVICES {
            let program = service % self.programs.len();
            let (name, stacks) = (format!("service-{service}"), &self.programs[program].stacks);
            for thread in 0..THREADS {
                let of_thread = [
                    ("host", &*self.name),
                    ("service_name", &name),
                    ("service_version", "0123456789ab"),
                    ("comm", &name),
                    ("unit", &format!("{name}.service")),
                    ("cgroup", &format!("/system.slice/{name}.service")),
                    ("pid", &(1000 + service).to_string()),
                    ("thread", &format!("worker-{thread}")),
                ];
                let mut labels = window.intern_labels(of_thread);
                for _ in
                    0..(self.cores * HERTZ * WINDOW_SECONDS).div_ceil(SERVICES as u64 * THREADS)
                {
                    if self.traces.is_some() {
                        let mut hex = |words| {
                            String::from_iter(
                                (0..words).map(|_| format!("{:08x}", draw(&mut self.random))),
                            )
                        };
                        let span;
                        (trace, span) = (hex(4), hex(2));
                        let [endpoint, tenant] =
                            [20, 5000].map(|count| (draw(&mut self.random) % count).to_string());
                        let of_request = [
                            ("trace_id", &*trace),
                            ("span_id", &span),
                            ("endpoint", &endpoint),
                            ("tenant", &tenant),
                        ];
                        labels = window.intern_labels(of_thread.into_iter().chain(of_request));
                    }
                    let drawn = stacks[(draw(&mut self.random) >> 1) as usize % stacks.len()];
                    let stack = importers[program].stack(&mut window, drawn);
                    window.add(SampleKey { event, labels, stack }, value);
                }
            }
        }
        if let Some(traces) = &mut self.traces {
            traces.push(trace);
            self.metric.add(&window);
        }
        window
    }

    /// Returns the most that the store took on disk.
    fn run_hour(&mut self, store: &mut Store, start_ns: i64) -> Result<u64> {
        let mut peak_bytes = 0;
        for number in 0..WINDOWS_AN_HOUR {
            store.append(&self.window(start_ns + number * WINDOW_NS))?;
            peak_bytes = store.usage().bytes.max(peak_bytes);
        }
        Ok(peak_bytes)
    }
}

/// Makes a store of the hour in `seed` and its copies, each `hours` later. A tier is copied for only
/// the newest hours, but for more than its share of the disk: the store itself trims it to that.
fn copy_hours(seed: &Path, folder: &Path, hours: std::ops::Range<i64>) -> Result<()> {
    const MORE_THAN_ANY_SHARE: i64 = LIMITS.max_bytes as i64 / 10 * 3;
    drop(Store::open(folder, LIMITS)?);
    let database = Connection::open(folder.join("history.sqlite"))?;
    database.execute("ATTACH ? AS seed", [seed.join("history.sqlite").to_string_lossy()])?;
    for hour in hours.clone() {
        let (shift_ns, ids, age) = (hour * HOUR_NS, hour * 1000, hours.end - hour - 1);
        database.execute_batch(&format!(
            "BEGIN; PRAGMA defer_foreign_keys = ON;
             INSERT INTO blocks SELECT id + {ids}, tier, start_ns + {shift_ns}, end_ns + {shift_ns},
                 sampled_ns, clock_ns + {shift_ns}, parent + {ids}, children, bytes, 0
                 FROM seed.blocks WHERE tier IN (SELECT tier FROM seed.blocks GROUP BY tier
                     HAVING sum(bytes) * {age} < {MORE_THAN_ANY_SHARE});
             INSERT INTO contents SELECT block + {ids}, summary, stacks FROM seed.contents
                 WHERE block + {ids} IN (SELECT id FROM main.blocks);
             COMMIT"
        ))?;
    }
    // The rows have no seals, so the store rebuilds itself from them.
    drop(database);
    Store::open(folder, LIMITS).map(drop)
}

/// A line of `/proc/self/status`, in bytes.
fn memory(name: &str) -> Result<u64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find(|line| line.starts_with(name)).context("no memory figures")?;
    Ok(line.split_whitespace().nth(1).context("no memory figures")?.parse::<u64>()? * 1024)
}

fn cpu_seconds() -> f64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn main() -> Result<()> {
    let arguments: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let ([kind, folder], recordings) =
        arguments.split_first_chunk().context("usage: replay KIND FOLDER RECORDING...")?;
    let traced_cores = kind.to_str().and_then(|kind| kind.strip_prefix("--traced=")?.parse().ok());
    host::memory::tune_allocator();
    let mut host = Host::load(recordings, traced_cores)?;
    if let Some(count) = kind.to_str().and_then(|kind| kind.strip_prefix("--hosts=")) {
        let start_ns = host::clock::unix_ns() / WINDOW_NS * WINDOW_NS - HOUR_NS;
        for number in 0..count.parse()? {
            (host.name, host.cores) = (format!("host-{number}"), 4);
            host.run_hour(&mut Store::open(&folder.join(&host.name), LIMITS)?, start_ns)?;
        }
        return Ok(());
    }
    let end_ns = host::clock::unix_ns() / HOUR_NS * HOUR_NS;
    let start_of = |hour: i64| end_ns - (WEEK_HOURS - hour) * HOUR_NS;
    let [seed, week, tenth] = ["seed", "week", "tenth"].map(|name| folder.join(name));

    let (window, mut pprof) = (host.window(0), Vec::new());
    Format::Pprof.write(&window, &View::default(), &mut pprof)?;
    fs::write("/proc/self/clear_refs", "5")?;
    let (loaded_bytes, started) = (memory("VmRSS")?, cpu_seconds());

    let mut store = Store::open(&seed, LIMITS)?;
    host.run_hour(&mut store, start_of(0))?;
    store.maintain(start_of(1))?;
    let (first_peak_bytes, hour_cpu_seconds) = (memory("VmHWM")?, cpu_seconds() - started);
    drop(store);

    copy_hours(&seed, &tenth, WEEK_HOURS - WEEK_HOURS / 10..WEEK_HOURS)?;
    copy_hours(&seed, &week, 0..WEEK_HOURS - 2)?;
    let mut store = Store::open(&week, LIMITS)?;
    host.run_hour(&mut store, start_of(WEEK_HOURS - 2))?;
    fs::write("/proc/self/clear_refs", "5")?;
    let peak_disk_bytes = host.run_hour(&mut store, start_of(WEEK_HOURS - 1))?;
    store.maintain(end_ns)?;
    let last_peak_bytes = memory("VmHWM")?;

    let database = Connection::open(week.join("history.sqlite"))?;
    let mut tiers = database.prepare(
        "SELECT sum(sampled_ns) / 3.6e12, avg(length(summary) + length(stacks))
         FROM blocks JOIN contents ON block = id GROUP BY tier ORDER BY tier",
    )?;
    let tiers = tiers.query_map([], |row| <(f64, f64)>::try_from(row))?;
    let (tier_hours, block_bytes): (Vec<_>, Vec<_>) = tiers.collect::<Result<_, _>>()?;
    let figures = json!({
        "end": end_ns / 1_000_000_000,
        "recorded_stacks": host.programs.iter().map(|it| it.profile.stack_count()).sum::<usize>(),
        "window_stacks": window.stack_count(),
        "pprof_bytes": pprof.len(),
        "windows": WEEK_HOURS * WINDOWS_AN_HOUR,
        "disk_bytes": peak_disk_bytes,
        "tier_hours": tier_hours,
        "block_bytes": block_bytes,
        "series": host.metric.by_mode().count(),
        "traces": Vec::from_iter(host.traces.iter().flatten().rev().step_by(20).take(9)),
        "hour_cpu_seconds": hour_cpu_seconds,
        "writer_bytes": ([first_peak_bytes, last_peak_bytes].map(|peak| peak - loaded_bytes)),
    });
    println!("{figures}");
    Ok(())
}
