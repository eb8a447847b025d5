//! How much the agent slows two threads that do nothing but wake each other. The hook of `off-cpu` is
//! on every switch of the host, so the turns without it have no agent at all.

use std::fs;
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::process::Process;
use super::report::Figure;
use super::setup::Bench;
use crate::gcc;

const REPEATS: usize = 11;
/// A turn is the median of this many short rounds, which other work on the machine mostly misses.
const ROUNDS: usize = 101;

/// A name, the CPUs, and the trips in a round of a few milliseconds.
const LAYOUTS: [(&str, &str, u32); 2] = [("one CPU", "1", 1000), ("two CPUs", "2", 100)];

pub fn with_off_cpu(bench: &Bench) -> Result<Vec<Figure>> {
    measure(bench, &["-e", "cpu-clock", "-e", "off-cpu"], 5.0)
}

pub fn at_defaults(bench: &Bench) -> Result<Vec<Figure>> {
    measure(bench, &[], 1.0)
}

fn measure(bench: &Bench, options: &[&str], most_percent: f64) -> Result<Vec<Figure>> {
    let program = bench.folder.join("pingpong");
    gcc::compile("profiler-user/tests/workloads/pingpong.c", &["-pthread"], &program)?;
    let mut figures = Vec::new();
    for (layout, cpus, trips) in LAYOUTS {
        let mut game = Game::start(Command::new(&program).arg(cpus), trips)?;
        let repeats =
            (0..REPEATS).map(|_| repeat(bench, options, &mut game)).collect::<Result<Vec<_>>>()?;
        let figure = |name, unit, value: fn(f64, f64) -> f64| {
            let values = repeats.iter().map(|&(alone, with)| value(alone, with));
            Figure::new(&format!("{layout}: {name}"), unit, values)
        };
        figures.extend([
            figure("round trip alone", "us", |alone, _| alone),
            figure("added", "us", |alone, with| with - alone),
            figure("slowdown", "%", |alone, with| 100.0 * (with / alone - 1.0))
                .at_most(most_percent),
        ]);
    }
    Ok(figures)
}

/// Microseconds a round trip: the mean of the turns before and after the agent's, and the agent's.
fn repeat(bench: &Bench, options: &[&str], game: &mut Game) -> Result<(f64, f64)> {
    let before = game.turn()?;
    let mut command = bench.command();
    command.args(["agent", "--listen", "127.0.0.1:0"]).args(options);
    command.args(["--data-dir", "off-cpu", "-p", &game.child.id().to_string()]);
    let agent = Process::spawn(&mut command)?;
    await_survey(&agent)?;
    // Not measured: the agent is still reading the workload's files.
    game.turn()?;
    let with_agent = game.turn()?;
    // SAFETY: `kill` takes no pointers, and the agent is not yet reaped, so the ID is its own.
    unsafe { libc::kill(agent.pid() as i32, libc::SIGTERM) };
    agent.finish()?;
    Ok((f64::midpoint(before, game.turn()?), with_agent))
}

/// It is the last thing that the agent attaches.
fn await_survey(agent: &Process) -> Result<()> {
    for _ in 0..600 {
        let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", agent.pid()))?;
        let mut infos = descriptors.flatten().flat_map(|entry| fs::read_to_string(entry.path()));
        if infos.any(|info| info.contains("target_name:")) {
            return Ok(());
        }
        sleep(Duration::from_millis(50));
    }
    anyhow::bail!("the agent did not start to look at threads")
}

/// The workload, which plays a round for each byte that it is sent.
struct Game {
    child: Child,
    results: Lines<BufReader<ChildStdout>>,
    trips: u32,
}

impl Game {
    fn start(command: &mut Command, trips: u32) -> Result<Self> {
        let mut child =
            command.arg(trips.to_string()).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut results = BufReader::new(child.stdout.take().expect("it is piped")).lines();
        ensure!(results.next().transpose()?.as_deref() == Some("ready"), "pingpong did not start");
        Ok(Self { child, results, trips })
    }

    /// Microseconds a round trip.
    fn turn(&mut self) -> Result<f64> {
        self.child.stdin.as_mut().expect("it is piped").write_all(&[0; ROUNDS])?;
        let mut round_ns = || -> Result<u64> {
            Ok(self.results.next().context("pingpong ended early")??.parse()?)
        };
        let mut rounds = (0..ROUNDS).map(|_| round_ns()).collect::<Result<Vec<_>>>()?;
        rounds.sort_unstable();
        Ok(rounds[ROUNDS / 2] as f64 / 1e3 / f64::from(self.trips))
    }
}

impl Drop for Game {
    fn drop(&mut self) {
        // This closes its standard input, which ends it.
        let _ = self.child.wait();
    }
}
