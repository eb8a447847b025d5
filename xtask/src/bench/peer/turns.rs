//! Inside the guest: each profiler in turn watches the mixed host, from a cgroup of its own.

use std::fs;
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::super::cgroup::Cgroup;
use super::super::process::Process;
use super::super::report::Figure;
use super::super::setup::MEBIBYTE;
use super::super::{bpf_time, fdinfo, mixed_host, sink};
use super::stacks::{HERTZ, Stacks};

const REPEATS: usize = 3;
const MAX_TRIES: usize = 8;
/// An emulator makes all work many times as dear, which the default budget would answer with fewer samples.
const AGENT: &str =
    "pilotlight agent -e cpu-clock --max-cpu 100% --otlp 127.0.0.1:4318 --data-dir $(mktemp -d)";
const LONGEST_START: Duration = Duration::from_secs(300);
/// By then, a profiler has sent what it has sampled.
const LONGEST_DELAY: Duration = Duration::from_secs(13);
/// A new Python process, which burns CPU in cart.py and prints how much.
const NEWCOMER: &str = "exec python3 -c 'import sys, time; sys.argv[1:] = [time.process_time() + 1]
start = time.process_time()
import cart
print(time.process_time() - start, file=sys.stderr)'";
const NEWCOMER_PAUSE: Duration = Duration::from_secs(4);

struct Turn {
    cpu_percent: f64,
    peak_mebibytes: f64,
    whole_percent: f64,
    unnamed_ms: f64,
}

fn shell() -> Command {
    let mut shell = Command::new("chroot");
    shell.args(["/srv", "/tools/sh", "-c", "cd /shop; PATH=/usr/bin:/tools exec sh \"$@\"", "sh"]);
    shell
}

pub fn take_turns(peer: &str) -> Result<Vec<Figure>> {
    let _statistics = bpf_time::enable_statistics()?;
    let (sender, requests) = mpsc::channel();
    let back_end = sink::start(move |_, body| _ = sender.send(body))?;
    let _collector = collector(&back_end)?;
    let rounds: Vec<[Turn; 2]> = mixed_host::beside(shell, || {
        sleep(mixed_host::SERVICE_LIFE / 2);
        (0..REPEATS)
            .map(|_| Ok([turn(AGENT, &requests)?, turn_of_peer(peer, &requests)?]))
            .collect()
    })?;
    let both = |what: &str, unit, value: fn(&Turn) -> f64| {
        [("pilotlight", 0), ("the peer", 1)].map(|(name, side)| {
            Figure::new(&format!("{what}: {name}"), unit, rounds.iter().map(|it| value(&it[side])))
        })
    };
    let ratio = |what: &str, value: fn(&Turn) -> f64| {
        let ratios = rounds.iter().map(|[ours, theirs]| value(ours) / value(theirs));
        Figure::new(&format!("{what}: pilotlight / the peer"), "times", ratios)
    };
    let each = [
        both("CPU, of a core", "%", |turn| turn.cpu_percent),
        both("peak memory", "MiB", |turn| turn.peak_mebibytes),
        both("whole stacks", "%", |turn| turn.whole_percent),
        both("a new process, unnamed", "ms", |turn| turn.unnamed_ms),
    ];
    let ratios = [
        ratio("CPU", |turn| turn.cpu_percent).at_most(1.0 / 3.0),
        ratio("memory", |turn| turn.peak_mebibytes).at_most(0.25),
        ratio("whole stacks", |turn| turn.whole_percent).at_least(1.0),
    ];
    Ok(each.into_iter().flatten().chain(ratios).collect())
}

/// It turns either protocol into JSON.
fn collector(back_end: &str) -> Result<Process> {
    let config = format!(
        "receivers: {{otlp: {{protocols: {{grpc: {{endpoint: '127.0.0.1:4317'}}, http: {{endpoint: '127.0.0.1:4318'}}}}}}}}\n\
         exporters: {{otlp_http: {{endpoint: 'http://{back_end}', encoding: json, compression: none}}}}\n\
         service: {{telemetry: {{metrics: {{level: none}}}}, pipelines: {{profiles: {{receivers: [otlp], exporters: [otlp_http]}}}}}}"
    );
    fs::write("collector.yaml", config)?;
    let options = ["--feature-gates=service.profilesSupport", "--config=collector.yaml"];
    Process::spawn(Command::new("collector").args(options))
}

/// An emulator widens races, and a peer may lose one of its own as it starts.
fn turn_of_peer(command: &str, requests: &Receiver<Vec<u8>>) -> Result<Turn> {
    for _ in 1..MAX_TRIES {
        match turn(command, requests) {
            Err(error) => eprintln!("warning: {error}trying again"),
            done => return done,
        }
    }
    turn(command, requests)
}

fn turn(command: &str, requests: &Receiver<Vec<u8>>) -> Result<Turn> {
    let cgroup = Cgroup::new("profiler")?;
    let mut start = cgroup.command("sh");
    let profiler = Process::spawn(start.args(["-c", &format!("exec {command} 2>log")]))?;
    let failure =
        || format!("`{command}` failed:\n{}", fs::read_to_string("log").unwrap_or_default());
    let (mut peak_mebibytes, launch) = (0.0_f64, Instant::now());
    let mut wait_until = |is_done: &dyn Fn() -> bool| -> Result<()> {
        while !is_done() {
            anyhow::ensure!(profiler.is_running() && launch.elapsed() < LONGEST_START, failure());
            peak_mebibytes = peak_mebibytes.max(cgroup.held_bytes()? / MEBIBYTE);
            sleep(Duration::from_millis(200));
        }
        Ok(())
    };
    requests.try_iter().for_each(drop);
    wait_until(&|| requests.try_recv().is_ok())?;

    let cpu_seconds = || -> Result<f64> {
        Ok(cgroup.cpu_seconds()? + fdinfo::program_nanoseconds(profiler.pid())? as f64 / 1e9)
    };
    let (start, cpu_before) = (Instant::now(), cpu_seconds()?);
    let burnt = std::thread::scope(|scope| {
        let newcomers = scope.spawn(|| newcomers(mixed_host::SERVICE_LIFE - LONGEST_DELAY));
        wait_until(&|| newcomers.is_finished())?;
        let end = Instant::now() + LONGEST_DELAY;
        wait_until(&|| Instant::now() > end)?;
        newcomers.join().expect("it does not panic")
    })?;
    let cpu_percent = 100.0 * (cpu_seconds()? - cpu_before) / start.elapsed().as_secs_f64();
    drop(profiler);

    let mut stacks = Stacks::default();
    requests.try_iter().try_for_each(|request| stacks.add(&request))?;
    let unnamed = burnt.iter().sum::<f64>() - stacks.of_newcomers / HERTZ;
    eprintln!("  {} samples from `{command}`", stacks.in_programs);
    Ok(Turn {
        cpu_percent,
        peak_mebibytes,
        whole_percent: 100.0 * stacks.whole / stacks.in_programs,
        unnamed_ms: 1e3 * unnamed / burnt.len() as f64,
    })
}

/// The CPU seconds that each has burnt.
fn newcomers(length: Duration) -> Result<Vec<f64>> {
    let (start, mut burnt) = (Instant::now(), Vec::new());
    while start.elapsed() + NEWCOMER_PAUSE < length {
        sleep(NEWCOMER_PAUSE);
        let printed = shell().args(["-c", NEWCOMER]).output()?.stderr;
        let printed = String::from_utf8_lossy(&printed);
        burnt.push(printed.trim().parse().with_context(|| format!("Python said: {printed}"))?);
    }
    Ok(burnt)
}
