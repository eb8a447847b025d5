//! Processes whose costs are measured.

use std::io::{self, Read};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// Killed when dropped.
pub struct Process {
    child: Child,
    reaped: bool,
}

pub struct Usage {
    pub cpu_seconds: f64,
    pub peak_resident_bytes: u64,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
        let child = child.with_context(|| format!("cannot run {:?}", command.get_program()))?;
        Ok(Self { child, reaped: false })
    }

    /// Gives it a free port to listen on, and returns its address once it does.
    pub fn serving(command: &mut Command) -> Result<(Self, String)> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
        let (process, start) = (Self::spawn(command.args(["--listen", &address]))?, Instant::now());
        while TcpStream::connect(&address).is_err() {
            ensure!(start.elapsed() < Duration::from_secs(60), "{command:?} did not start");
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok((process, address))
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: it is our child, and has not been waited for.
        unsafe { libc::kill(self.pid() as i32, signal) };
    }

    /// Runs it to a successful end.
    pub fn run(command: &mut Command) -> Result<Usage> {
        Self::spawn(command)?.finish()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn close_input(&mut self) {
        self.child.stdin = None;
    }

    /// Its CPU time so far.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
        // SAFETY: both pointers outlive their calls.
        let is_read = unsafe {
            libc::clock_getcpuclockid(self.pid() as i32, &mut clock) == 0
                && libc::clock_gettime(clock, &mut time) == 0
        };
        ensure!(is_read, "a measured process has ended");
        Ok(time.tv_sec as f64 + time.tv_nsec as f64 / 1e9)
    }

    /// One of the sizes in its status, such as `VmRSS:`.
    pub fn mebibytes(&self, name: &str) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid()))?;
        let line = status.lines().find_map(|line| line.strip_prefix(name));
        let kibibytes = line.context("the agent has died")?.trim_end_matches("kB").trim();
        Ok(kibibytes.parse::<f64>()? / 1024.0)
    }

    /// What a cgroup would be charged for it and could not reclaim, but for BPF maps.
    pub fn held_mebibytes(&self) -> Result<f64> {
        ["RssAnon:", "RssShmem:", "VmPTE:"].into_iter().map(|name| self.mebibytes(name)).sum()
    }

    pub fn is_running(&self) -> bool {
        self.mebibytes("VmPTE:").is_ok()
    }

    /// Waits for it to succeed.
    pub fn finish(mut self) -> Result<Usage> {
        let mut messages = String::new();
        self.child.stderr.take().expect("it is piped").read_to_string(&mut messages)?;
        let mut status = 0;
        // SAFETY: zeroes are a valid `rusage`, and both pointers outlive the call.
        let (result, usage) = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            (libc::wait4(self.pid() as i32, &mut status, 0, &mut usage), usage)
        };
        ensure!(result > 0, "cannot wait for a process: {}", io::Error::last_os_error());
        self.reaped = true;
        ensure!(status == 0, "a measured process failed ({status:#x}):\n{messages}");
        let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
        Ok(Usage {
            cpu_seconds: seconds(usage.ru_utime) + seconds(usage.ru_stime),
            peak_resident_bytes: usage.ru_maxrss as u64 * 1024,
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !self.reaped && self.child.kill().is_ok() {
            let _ = self.child.wait();
        }
    }
}
