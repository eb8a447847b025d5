//! One service from its start through a fixed number of requests: alone, under `record`, and under
//! its language's usual profiler. async-profiler works inside the JVM, so what each adds to the
//! service counts as its own cost.

use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::process::Process;
use super::report::Figure;
use super::setup::{Bench, HERTZ, MEBIBYTE};
use super::{bpf_time, fdinfo, mixed_host};
use crate::command::Checked;
use crate::{cargo, install, runtimes};

const REPEATS: usize = 3;
const ASYNC_PROFILER: &str =
    "https://repo1.maven.org/maven2/tools/profiler/async-profiler/4.6/async-profiler-4.6.jar";
/// A heap of fixed size, so that any growth is the profiler's.
const JAVA: &str = "java -Xms256m -Xmx256m -XX:+AlwaysPreTouch -cp .";
const PYTHON: &str = "/usr/bin/python3 shop.py";
/// Where threads begin, as one profiler or another shows it.
const ROOTS: [&str; 9] = [
    "_start",
    "clone",
    "__clone",
    "start_thread",
    "thread_start",
    "java/lang/Thread.run",
    "com/shop/Shop.main",
    "Thread._bootstrap ",
    "<module>",
];

type Attach<'a> = &'a dyn Fn(&Process) -> Command;

/// Of the service and its profiler together.
struct Run {
    cpu_seconds: f64,
    mebibytes: f64,
    whole_percent: f64,
    /// Of the service's CPU time, its start included: what no whole stack stands for.
    missed_percent: f64,
}

pub fn measure(bench: &Bench) -> Result<Vec<Figure>> {
    let _statistics = bpf_time::enable_statistics()?;
    mixed_host::build(&bench.folder)?;
    let spy = runtimes::python_tools()?.join("py-spy");
    let py_spy = |service: &Process| {
        let mut command = Command::new(&spy);
        command.args(["record", "--format", "raw", "--output", "profile.folded"]);
        command.args(["--rate", &HERTZ.to_string(), "--pid", &service.pid().to_string()]);
        command.current_dir(&bench.folder);
        command
    };
    let (java, period) = (format!("{JAVA} com.shop.Shop"), 1_000_000_000 / HERTZ);
    let with_agent = format!(
        "{JAVA} -agentpath:{}=start,event=cpu,interval={period},collapsed,file=profile.folded com.shop.Shop",
        async_profiler()?.display()
    );
    let ours = |service: &Process| bench.record(service, HERTZ);
    let mut figures = Vec::new();
    for (peer, service, theirs, attach, requests) in [
        ("async-profiler", &*java, &*with_agent, None, 1500),
        ("py-spy", PYTHON, PYTHON, Some(&py_spy as Attach), 600),
    ] {
        let run = |service, attach| run(bench, service, attach, requests);
        let repeat =
            |_| Ok([run(service, None)?, run(service, Some(&ours))?, run(theirs, attach)?]);
        let rounds: Vec<[Run; 3]> = (0..REPEATS).map(repeat).collect::<Result<_>>()?;
        for (name, side) in [("pilotlight", 1), (peer, 2)] {
            let figure = |what: &str, unit, value: fn(&Run, &Run) -> f64| {
                let values = rounds.iter().map(|runs| value(&runs[side], &runs[0]));
                Figure::new(&format!("{name}: {what}"), unit, values)
            };
            figures.extend([
                figure("adds CPU", "%", |it, alone| {
                    100.0 * (it.cpu_seconds / alone.cpu_seconds - 1.0)
                }),
                figure("adds memory", "MiB", |it, alone| it.mebibytes - alone.mebibytes),
                figure("whole stacks", "%", |it, _| it.whole_percent),
                figure("CPU time with no whole stack", "%", |it, _| it.missed_percent),
            ]);
        }
    }
    Ok(figures)
}

fn async_profiler() -> Result<PathBuf> {
    const LIBRARY: &str = "linux-x64/libasyncProfiler.so";
    let folder = cargo::cache("async-profiler")?;
    if !folder.join(LIBRARY).exists() {
        install::packages(&["curl"])?;
        let script = r#"curl -sSfo peer.jar "$0" && jar xf peer.jar "$1""#;
        Command::new("sh")
            .args(["-c", script, ASYNC_PROFILER, LIBRARY])
            .current_dir(&folder)
            .run()?;
    }
    Ok(folder.join(LIBRARY))
}

fn run(bench: &Bench, command: &str, attach: Option<Attach>, requests: usize) -> Result<Run> {
    let (address, file) =
        (TcpListener::bind("127.0.0.1:0")?.local_addr()?, bench.folder.join("profile.folded"));
    fs::write(&file, "")?;
    let script = format!("exec {command} {}", address.port());
    let service =
        Process::spawn(Command::new("sh").args(["-c", &script]).current_dir(&bench.folder))?;
    // py-spy gives up on an interpreter that is not running yet.
    while mixed_host::ask(address).is_err() {
        ensure!(service.is_running(), "`{command}` has ended");
        sleep(Duration::from_millis(2));
    }
    let profiler = attach.map(|attach| Process::spawn(&mut attach(&service))).transpose()?;
    let mut peak = 0.0_f64;
    for _ in 0..requests {
        mixed_host::ask(address)?;
        let held = profiler.iter().chain([&service]).map(Process::held_mebibytes);
        peak = peak.max(held.sum::<Result<_>>()?);
    }
    let (own_seconds, mut cpu_seconds) = (service.cpu_seconds()?, 0.0);
    if let Some(profiler) = profiler {
        cpu_seconds += fdinfo::program_nanoseconds(profiler.pid())? as f64 / 1e9;
        peak += fdinfo::map_bytes(profiler.pid())? as f64 / MEBIBYTE;
        profiler.signal(libc::SIGINT);
        cpu_seconds += profiler.finish()?.cpu_seconds;
    }
    service.signal(libc::SIGTERM);
    while service.is_running() {
        sleep(Duration::from_millis(10));
    }
    let (mut all, mut whole) = (0.0, 0.0);
    for (stack, count) in fs::read_to_string(file)?.lines().filter_map(|it| it.rsplit_once(' ')) {
        // pilotlight's stacks begin with the name of the process.
        let is_root = |frame: &str| ROOTS.iter().any(|root| frame.starts_with(root));
        let is_whole = stack.split(';').take(2).any(is_root) && !stack.contains("[truncated]");
        all += count.parse::<f64>()?;
        whole += if is_whole { count.parse()? } else { 0.0 };
    }
    Ok(Run {
        cpu_seconds: cpu_seconds + own_seconds,
        mebibytes: peak,
        whole_percent: 100.0 * whole / all,
        missed_percent: 100.0 * (1.0 - whole / f64::from(HERTZ) / own_seconds),
    })
}
