//! An agent at its defaults, on a cgroup of its own, for benchmarks of what it holds and loses.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::cgroup::Cgroup;
use super::fdinfo;
use super::process::Process;
use super::setup::{Bench, MEBIBYTE};

pub const BUDGET_MEBIBYTES: f64 = 128.0;

pub struct Agent {
    process: Process,
    address: SocketAddr,
    /// What it samples.
    pub cgroup: Cgroup,
}

/// Sizes are in MiB.
pub struct Holdings {
    pub own: f64,
    pub maps: f64,
    pub descriptors: f64,
}

impl Agent {
    /// Returns once it is sampling, with 256 descriptors at most.
    pub fn start(bench: &Bench, name: &str, options: &[&str]) -> Result<Self> {
        let cgroup = Cgroup::new(name)?;
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let mut command = Command::new("sh");
        command.args(["-c", "ulimit -n 256 && exec \"$@\"", "sh"]).arg(&bench.pilotlight);
        command.args(["agent", "--listen", &address.to_string(), "--cgroup"]).arg(cgroup.path());
        let folder = bench.folder.join(format!("{name}-{}", address.port()));
        command.args(options).arg("--data-dir").arg(folder);
        let agent = Self { process: Process::spawn(&mut command)?, address, cgroup };
        let mut waits = (0..600).map(|_| sleep(Duration::from_millis(100)));
        ensure!(waits.any(|()| agent.get("/readyz").is_ok()), "the agent never became ready");
        Ok(agent)
    }

    /// The most that it holds and cannot give back in the next stretch of time, with its BPF maps.
    pub fn peak_mebibytes(&self, length: Duration) -> Result<f64> {
        let (start, mut peak) = (Instant::now(), 0.0_f64);
        while start.elapsed() < length {
            peak = peak.max(self.process.held_mebibytes()?);
            sleep(Duration::from_millis(10));
        }
        Ok(peak + fdinfo::map_bytes(self.process.pid())? as f64 / MEBIBYTE)
    }

    pub fn holdings(&self) -> Result<Holdings> {
        let pid = self.process.pid();
        Ok(Holdings {
            own: self.process.held_mebibytes()?,
            maps: fdinfo::map_bytes(pid)? as f64 / MEBIBYTE,
            descriptors: fs::read_dir(format!("/proc/{pid}/fd"))?.count() as f64,
        })
    }

    /// Its own, and that of its BPF programs while the kernel times those.
    pub fn cpu_seconds(&self) -> Result<f64> {
        Ok(self.process.cpu_seconds()?
            + fdinfo::program_nanoseconds(self.process.pid())? as f64 / 1e9)
    }

    /// What the agent says that the watched processes have used.
    pub fn reported_cpu_seconds(&self) -> Result<f64> {
        let tree: serde_json::Value =
            serde_json::from_str(&self.get("/api/v1/tree?since=1h&max_nodes=1")?)?;
        Ok(tree["total"]["weight"].as_f64().context("the agent gave no total")? / 1e9)
    }

    /// The sum of a metric's series.
    pub fn metric(&self, name: &str) -> Result<f64> {
        let text = self.get("/metrics")?;
        let series = text.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
        Ok(series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum())
    }

    /// The percentage of all samples whose stack holds `frames`, once the open window has closed.
    pub fn share(&self, frames: &str) -> Result<f64> {
        sleep(Duration::from_secs(12));
        let (mut all, mut matching) = (0.0, 0.0);
        for line in self.get("/api/v1/profile?since=1h")?.lines() {
            let (stack, count) = line.rsplit_once(' ').context("malformed folded text")?;
            let count: f64 = count.parse()?;
            all += count;
            matching += if stack.contains(frames) { count } else { 0.0 };
        }
        ensure!(all > 0.0, "the agent took no samples");
        Ok(100.0 * matching / all)
    }

    pub fn get(&self, path: &str) -> Result<String> {
        get(self.address, path)
    }
}

pub fn get(address: SocketAddr, path: &str) -> Result<String> {
    let mut stream = TcpStream::connect(address)?;
    write!(stream, "GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n")?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    let (head, body) = response.split_once("\r\n\r\n").context("a malformed response")?;
    ensure!(head.split(' ').nth(1) == Some("200"), "cannot get {path}: {response}");
    Ok(body.to_owned())
}
