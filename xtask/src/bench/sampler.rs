//! What the sampler of `malloc` costs programs, beside heaptrack and memray.

use std::fs;
use std::panic::resume_unwind;
use std::process::Command;
use std::thread::ScopedJoinHandle;

use anyhow::{Context, Result};

use super::report::Figure;
use super::setup::Bench;
use crate::command::Checked;
use crate::{cargo, install};

const ROUNDS: usize = 3;

/// Each runs its program behind `$OURS` or `$PEER`, and prints `seconds USER SYSTEM` for it.
const REDIS: &str = r#"
    $OURS $PEER redis-server --port 0 --unixsocket redis.sock --save '' >/dev/null &
    until redis-cli -s redis.sock ping >/dev/null 2>&1; do sleep 0.05; done; sleep 1
    used() { redis-cli -s redis.sock info cpu | awk -F: '/^used_cpu_(sys|user):/ { sum += $2 } END { print sum }'; }
    before=$(used)
    redis-benchmark -s redis.sock -q -P 32 -n 300000 -r 100000 -d 100 -t set,get,lpush,lpop,hset >/dev/null
    echo seconds $(used) -$before
    redis-cli -s redis.sock shutdown nosave; wait"#;
const COMPILER: &str = r#"
    $OURS bash -c "TIMEFORMAT='seconds %U %S'; time g++ ${PEER:+-wrapper ${PEER// /,}} -O1 -S -o /dev/null ../pattern.cpp" 2>&1"#;
const PYTHON: &str = "$OURS $PYTHON $PEER $SOURCES/orders.py 8000";
const SOURCE: &str = "#include <regex>\nbool fits(const char *a, const char *b) { return std::regex_match(a, std::regex(b)); }\n";

pub fn measure(bench: &Bench) -> Result<Vec<Figure>> {
    install::packages(&["heaptrack", "redis-server", "redis-tools"])?;
    let python = install::python_environment("memray", &["memray"])?.join("bin/python");
    fs::write(bench.folder.join("pattern.cpp"), SOURCE)?;
    bench.command().arg("sampler").read()?;
    let preloaded =
        format!("env LD_PRELOAD={}", bench.folder.join("libpilotlight_heap.so").display());
    let recorded = format!("{} record -e heap,alloc -o heap.pb.gz --", bench.pilotlight.display());
    let as_service = format!("{recorded} env -u PILOTLIGHT_RECORDING");
    // Heaptrack fails if it also names the compiler's frames.
    let (heaptrack, memray) =
        ("heaptrack --raw -o traced", "-m memray run -q -f --trace-python-allocators -o traced");
    let seconds = |script: &str, (number, (ours, peer)): (usize, (&str, &str))| -> Result<f64> {
        let folder = bench.folder.join(format!("contender-{number}"));
        fs::create_dir_all(&folder)?;
        let mut shell = Command::new("taskset");
        shell.envs([("OURS", ours), ("PEER", peer)]).env_remove("SUDO_UID").current_dir(folder);
        shell.env("PYTHON", &python);
        shell.env("SOURCES", cargo::workspace().join("profiler-user/tests/workloads"));
        let output =
            shell.args(["-c", "0", "bash", "-ec", &format!("exec 2>>log; {script}")]).read()?;
        let parts = output.lines().find_map(|line| line.strip_prefix("seconds "));
        parts
            .context("a program gave no time")?
            .split(' ')
            .map(|part| Ok(part.parse::<f64>()?))
            .sum()
    };
    let mut figures = Vec::new();
    for (name, script, peer) in
        [("redis", REDIS, heaptrack), ("g++", COMPILER, heaptrack), ("Python", PYTHON, memray)]
    {
        let contenders =
            [("", ""), (&*preloaded, ""), (&as_service, ""), (&recorded, ""), ("", peer)];
        // All share one CPU at one time, so the machine's changing speed cancels out.
        let round = |_| {
            std::thread::scope(|scope| {
                let start = |contender| scope.spawn(move || seconds(script, contender));
                let runs = Vec::from_iter(contenders.into_iter().enumerate().map(start));
                let finish = |run: ScopedJoinHandle<_>| {
                    run.join().unwrap_or_else(|panic| resume_unwind(panic))
                };
                runs.into_iter().map(finish).collect::<Result<Vec<f64>>>()
            })
        };
        let rounds = (0..ROUNDS).map(round).collect::<Result<Vec<_>>>()?;
        let more = |how: &str, contender: usize| {
            let percents = rounds.iter().map(|it| 100.0 * (it[contender] / it[0] - 1.0));
            Figure::new(&format!("{name}, {how}: more CPU"), "%", percents)
        };
        let to_peer = |how: &str, contender: usize| {
            let ratios = rounds.iter().map(|it| (it[contender] - it[0]) / (it[4] - it[0]));
            Figure::new(&format!("{name}, {how}: added / the peer's"), "times", ratios)
        };
        figures.extend([
            more("preloaded", 1).at_most(1.0),
            more("as a service", 2).at_most(3.0),
            more("recorded", 3).at_most(3.0),
            more("under its peer", 4),
            to_peer("as a service", 2).at_most(0.1),
            to_peer("recorded", 3).at_most(0.1),
        ]);
    }
    Ok(figures)
}
