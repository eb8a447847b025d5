//! A week of a busy 64-core host, replayed from recorded stacks by the example `replay`: its size,
//! the time of queries, and the memory that writing and answering take.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::Result;
use serde_json::Value;

use super::agent;
use super::process::Process;
use super::report::Figure;
use super::setup::{Bench, MEBIBYTE};
use crate::command::Checked;

const REPEATS: usize = 9;
const HOUR: i64 = 3600;
/// Ranges end this long before the week does, so that they need blocks of every tier.
const OFFSET: i64 = 7 * 60 + 20;

/// Each runs for about five seconds.
pub const PROGRAMS: [(&str, &str); 4] = [
    (
        "g++",
        r#"printf '#include <regex>\nbool has(char *t) { return regex_search(t, std::regex("a+")); }' |
           g++ -O2 -x c++ -c - -o search.o"#,
    ),
    (
        "python3",
        "/usr/bin/python3 -c 'import ast, glob, json, os, re, time, zlib
for name in glob.glob(os.path.dirname(os.__file__) + \"/*.py\") * 9:
    if time.process_time() > 5: break
    tree = ast.dump(ast.parse(open(name, \"rb\").read()))
    zlib.compress(json.dumps(sorted(re.findall(\"[a-z]+\", tree))).encode())'",
    ),
    (
        "perl",
        r#"perl -e 'until ((times)[0] > 5) {
            my %seen = map { ("key $_" => $_ * $_) } 1 .. 5000;
            my @sevens = grep { /7\d*$/ } sort { $seen{$b} <=> $seen{$a} } keys %seen; }'"#,
    ),
    ("xz", "tar -cC /usr include | head -c 12M | xz --threads=1 > include.tar.xz"),
];

/// Each is elapsed and CPU milliseconds.
struct Times {
    hour: [f64; 2],
    hour_of_tenth: [f64; 2],
    day: [f64; 2],
    graph: [f64; 2],
}

/// A store that the example has made, and what it has printed.
pub struct Week {
    pub folder: PathBuf,
    pub figures: Value,
}

/// `kind` is the example's first argument. Returns its folder, and what it has printed.
pub fn replay(bench: &Bench, kind: &str) -> Result<(PathBuf, String)> {
    let recordings: Vec<_> =
        PROGRAMS.iter().map(|(name, script)| record(bench, name, script)).collect::<Result<_>>()?;
    let (mut replay, folder) = (
        Command::new(bench.pilotlight.with_file_name("examples/replay")),
        bench.folder.join(kind.trim_matches('-')),
    );
    let printed = replay.arg(kind).arg(&folder).args(recordings).read()?;
    Ok((folder, printed))
}

impl Week {
    pub fn replay(bench: &Bench, kind: &str) -> Result<Self> {
        let (folder, printed) = replay(bench, kind)?;
        let figures = serde_json::from_str(&printed)?;
        Ok(Self { folder: folder.join("week"), figures })
    }

    pub fn number(&self, path: &str) -> f64 {
        self.figures.pointer(path).and_then(Value::as_f64).unwrap_or(f64::NAN)
    }

    fn end(&self) -> i64 {
        self.number("/end") as i64 - OFFSET
    }

    /// Of its last day: the samples with `[pruned]` anywhere, and those that end in it.
    pub fn pruned_percent(&self, bench: &Bench) -> Result<[f64; 2]> {
        let folded = query(bench, self.end(), 24 * HOUR)
            .args(["-o", "-", "--data-dir"])
            .arg(&self.folder)
            .read()?;
        let samples_in = |text: &str| -> f64 {
            let lines = folded.lines().filter(|line| line.contains(text));
            lines.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
        };
        let cut_short = samples_in("[pruned] ") + samples_in("[pruned]_[k] ");
        Ok([samples_in("[pruned]"), cut_short].map(|it| 100.0 * it / samples_in("")))
    }
}

pub fn measure(bench: &Bench) -> Result<Vec<Figure>> {
    let replay = Week::replay(bench, "--plain")?;
    let (number, end) = (|path| replay.number(path), replay.end());
    let [week, tenth] = ["week", "tenth"].map(|name| replay.folder.with_file_name(name));
    let timed = |folder: &Path, length: i64, output: &[&str]| -> Result<[f64; 2]> {
        let (mut query, start) = (query(bench, end, length), Instant::now());
        let usage = Process::run(query.args(output).arg("--data-dir").arg(folder))?;
        let seconds = [start.elapsed().as_secs_f64(), usage.cpu_seconds];
        Ok(seconds.map(|seconds| seconds * 1e3))
    };
    let repeat = |_| {
        Ok(Times {
            hour: timed(&week, HOUR, &[])?,
            hour_of_tenth: timed(&tenth, HOUR, &[])?,
            day: timed(&week, 24 * HOUR, &[])?,
            graph: timed(&week, HOUR, &["-o", "hour.svg"])?,
        })
    };
    let times: Vec<Times> = (0..REPEATS).map(repeat).collect::<Result<_>>()?;
    let time =
        |name, unit, value: fn(&Times) -> f64| Figure::new(name, unit, times.iter().map(value));
    let (one, pruned_percent) = (Figure::one, replay.pruned_percent(bench)?);
    let agent_peaks = agent_peaks(bench, &replay, REPEATS)?;
    let trees = tree_times(bench, &replay)?;
    let all_pprof = number("/pprof_bytes") * number("/windows");
    Ok(vec![
        one("distinct stacks recorded", "", number("/recorded_stacks")),
        one("distinct stacks in a window", "", number("/window_stacks")),
        one("the week on disk, with the log", "MiB", number("/disk_bytes") / MEBIBYTE)
            .at_most(1024.0),
        one("kept as windows", "h", number("/tier_hours/0")),
        one("kept as minutes", "h", number("/tier_hours/1")).at_least(24.0),
        one("kept as ten minutes", "h", number("/tier_hours/2")),
        one("kept as hours", "h", number("/tier_hours/3")).at_least(168.0),
        one("a window as gzipped pprof", "KiB", number("/pprof_bytes") / 1024.0),
        one("a window as a block", "KiB", number("/block_bytes/0") / 1024.0),
        one("a gzipped pprof a window / the week", "times", all_pprof / number("/disk_bytes"))
            .at_least(5.0),
        time("query of an hour", "ms", |times| times.hour[0]).at_most(50.0),
        time("  its CPU time", "ms", |times| times.hour[1]),
        time("query of a day", "ms", |times| times.day[0]).at_most(500.0),
        time("  its CPU time", "ms", |times| times.day[1]),
        one("  its samples that lack some callers", "%", pruned_percent[0]),
        one("  its samples that end in [pruned]", "%", pruned_percent[1]).at_most(0.0),
        time("flame graph of an hour", "ms", |times| times.graph[0]),
        time("  its CPU time", "ms", |times| times.graph[1]),
        Figure::new("the page's tree of an hour", "ms", trees).at_most(200.0),
        time("an hour, in ten times the history", "times", |times| {
            times.hour[0] / times.hour_of_tenth[0]
        })
        .at_most(1.5),
        one("CPU to draw and store an hour", "s", number("/hour_cpu_seconds")),
        one("writer's peak memory, first hour", "MiB", number("/writer_bytes/0") / MEBIBYTE),
        one("writer's peak memory, last hour", "MiB", number("/writer_bytes/1") / MEBIBYTE),
        one("agent's peak RSS, first queries", "MiB", agent_peaks[0]),
        one("agent's peak RSS, last queries", "MiB", agent_peaks[REPEATS - 1]).at_most(100.0),
    ])
}

fn record(bench: &Bench, name: &str, script: &str) -> Result<PathBuf> {
    let file = bench.folder.join(format!("{name}.pb.gz"));
    let mut record = bench.command();
    record.args(["record", "-F", "4999", "-o"]).arg(&file).args(["--", "sh", "-c", script]);
    Process::run(&mut record)?;
    Ok(file)
}

fn query(bench: &Bench, end: i64, length: i64) -> Command {
    let mut query = bench.command();
    query.args(["query", "--since", &(end - length).to_string(), "--until", &end.to_string()]);
    query
}

/// An agent on the week, what it samples, and its address.
fn idle_agent(bench: &Bench, week: &Week) -> Result<(Process, Process, String)> {
    let target = Process::spawn(Command::new("sleep").arg("1h"))?;
    let mut agent = bench.command();
    let (agent, address) = Process::serving(
        agent.args(["agent", "-p", &target.pid().to_string(), "--data-dir"]).arg(&week.folder),
    )?;
    Ok((agent, target, address))
}

fn tree_times(bench: &Bench, week: &Week) -> Result<Vec<f64>> {
    let (_agent, _target, address) = idle_agent(bench, week)?;
    let path = format!("/api/v1/tree?since={}&until={}", week.end() - HOUR, week.end());
    let time = |_| {
        let start = Instant::now();
        agent::get(address.parse()?, &path).map(|_| start.elapsed().as_secs_f64() * 1e3)
    };
    (0..REPEATS).map(time).collect()
}

/// The peak RSS of an agent on the week, after each round of asking it for an hour, a day and the week.
pub fn agent_peaks(bench: &Bench, week: &Week, rounds: usize) -> Result<Vec<f64>> {
    let (agent, _target, address) = idle_agent(bench, week)?;
    let round = |_| {
        for length in [HOUR, 24 * HOUR, 167 * HOUR] {
            let url = format!("http://{address}");
            Process::run(query(bench, week.end(), length).args(["--agent", &url]))?;
        }
        agent.mebibytes("VmHWM:")
    };
    (0..rounds).map(round).collect()
}
