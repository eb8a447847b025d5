//! What the sampler of `malloc` costs programs, beside heaptrack and memray.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};

use super::report::Figure;
use super::setup::Bench;
use crate::command::Checked;
use crate::{cargo, install};

const ROUNDS: usize = 7;
/// The peers are slow, and far from any noise.
const PEER_ROUNDS: usize = 2;

/// Each runs its program behind `$OURS` or `$PEER`, and prints `seconds N` for the work alone.
const REDIS: &str = r#"
    rm -f redis.sock; $OURS $PEER redis-server --port 0 --unixsocket redis.sock --save '' >/dev/null &
    until redis-cli -s redis.sock ping >/dev/null 2>&1; do sleep 0.05; done; sleep 0.3
    TIMEFORMAT='seconds %R'
    { time redis-benchmark -s redis.sock -q -P 32 -n 150000 -r 100000 -d 100 -t set,get,lpush,lpop,hset >/dev/null; } 2>&1
    redis-cli -s redis.sock shutdown nosave; wait"#;
const COMPILER: &str = r#"
    $OURS bash -c "TIMEFORMAT='seconds %R'; time g++ ${PEER:+-wrapper ${PEER// /,}} -O1 -S -o /dev/null pattern.cpp" 2>&1"#;
const PYTHON: &str = "$OURS $PYTHON $PEER $SOURCES/orders.py 4000";
const SOURCE: &str = "#include <regex>\nbool fits(const char *a, const char *b) { return std::regex_match(a, std::regex(b)); }\n";

pub fn measure(bench: &Bench) -> Result<Vec<Figure>> {
    install::packages(&["heaptrack", "redis-server", "redis-tools"])?;
    let python = install::python_environment("memray", &["memray"])?.join("bin/python");
    fs::write(bench.folder.join("pattern.cpp"), SOURCE)?;
    bench.command().arg("sampler").read()?;
    let preloaded =
        format!("env LD_PRELOAD={}", bench.folder.join("libpilotlight_heap.so").display());
    let recorded = format!("{} record -e heap,alloc -o heap.pb.gz --", bench.pilotlight.display());
    let (heaptrack, memray) =
        ("heaptrack -o traced", "-m memray run -q -f --trace-python-allocators -o traced");
    // It runs out of memory if it also names the compiler's frames.
    let raw_heaptrack = "heaptrack --raw -o traced";
    let mut figures = Vec::new();
    for (name, script, peer) in
        [("redis", REDIS, heaptrack), ("g++", COMPILER, raw_heaptrack), ("Python", PYTHON, memray)]
    {
        let seconds = |ours: &str, peer: &str| -> Result<f64> {
            let mut shell = Command::new("bash");
            shell
                .env("PYTHON", &python)
                .env("SOURCES", cargo::workspace().join("profiler-user/tests/workloads"));
            shell
                .env("OURS", ours)
                .env("PEER", peer)
                .env_remove("SUDO_UID")
                .current_dir(&bench.folder);
            let output = shell.args(["-ec", &format!("exec 2>>log; {script}")]).read()?;
            output
                .lines()
                .find_map(|line| line.strip_prefix("seconds ")?.parse().ok())
                .with_context(|| format!("{name} gave no time"))
        };
        let (mut idle, mut sampled, mut of_peer) = (Vec::new(), Vec::new(), Vec::new());
        for round in 0..ROUNDS {
            let [with_library, plain, with_profiler] =
                [&*preloaded, "", &recorded].map(|ours| seconds(ours, ""));
            let plain = plain?;
            let slower = |seconds: f64| 100.0 * (seconds / plain - 1.0);
            idle.push(slower(with_library?));
            sampled.push(slower(with_profiler?));
            if round < PEER_ROUNDS {
                of_peer.push(slower(seconds("", peer)?));
            }
        }
        let peers_mean = of_peer.iter().sum::<f64>() / PEER_ROUNDS as f64;
        let ratios = Vec::from_iter(sampled.iter().map(|ours| ours / peers_mean));
        figures.extend([
            Figure::new(&format!("{name}, preloaded: slower by"), "%", idle).at_most(1.0),
            Figure::new(&format!("{name}, sampled: slower by"), "%", sampled).at_most(3.0),
            Figure::new(&format!("{name}, under its peer: slower by"), "%", of_peer),
            Figure::new(&format!("{name}: added time / the peer's"), "times", ratios).at_most(0.1),
        ]);
    }
    Ok(figures)
}
