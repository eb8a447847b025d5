//! Processes that never outlive their test.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use super::scratch::Scratch;
use super::wait;

/// Runs a command to its end.
pub fn run(command: &mut Command) -> Finished {
    Process::spawn(command).finish()
}

/// The leader of a process group of its own, as a shell's job is.
pub struct Process {
    child: Child,
    output: Scratch,
    reaped: bool,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let output = Scratch::new();
        command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(File::create(output.path("stdout")).unwrap())
            .stderr(File::create(output.path("stderr")).unwrap());
        // SAFETY: the hook makes one system call, which is allowed between fork and exec.
        unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                Ok(())
            })
        };
        let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Self { child, output, reaped: false }
    }

    pub fn pid(&self) -> String {
        self.child.id().to_string()
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: `kill` takes no pointers. The child is not yet reaped, so its ID is still its own.
        unsafe { libc::kill(self.child.id() as i32, signal) };
    }

    /// Signals the whole group, as a terminal does.
    pub fn signal_group(&self, signal: i32) {
        // SAFETY: as in `signal`.
        unsafe { libc::killpg(self.child.id() as i32, signal) };
    }

    pub fn send_newline(&self) {
        self.child.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
    }

    pub fn close_stdin(&mut self) {
        self.child.stdin = None;
    }

    pub fn stderr(&self) -> String {
        self.output.read("stderr")
    }

    pub fn stdout(&self) -> String {
        self.output.read("stdout")
    }

    /// Waits for `text` on "stdout" or "stderr", and returns the rest of its line.
    #[track_caller]
    pub fn await_output(&self, stream: &str, text: &str) -> String {
        wait::until_some(text, || {
            let ended = self.has_ended();
            let output = self.output.read(stream);
            let rest = output.split_once(text).and_then(|(_, rest)| rest.split_once('\n'));
            assert!(rest.is_some() || !ended, "no `{text}` came:\n{}", self.output.read("stderr"));
            rest.map(|(line, _)| line.to_owned())
        })
    }

    /// Waits until pilotlight samples, and has read the targets that were running before it did.
    #[track_caller]
    pub fn await_sampling(&self) {
        self.await_entry("task", "the unwinding thread", |thread| {
            fs::read_to_string(thread.join("comm")).is_ok_and(|name| name == "unwind\n")
        });
    }

    /// Waits until it holds a file of that name open.
    #[track_caller]
    pub fn await_open(&self, name: &str) {
        self.await_entry("fd", name, |link| fs::read_link(link).is_ok_and(|it| it.ends_with(name)));
    }

    #[track_caller]
    fn await_entry(&self, folder: &str, what: &str, is_wanted: impl Fn(&Path) -> bool) {
        wait::until(what, || {
            assert!(!self.has_ended(), "it ended without {what}");
            let entries = fs::read_dir(format!("/proc/{}/{folder}", self.pid())).unwrap();
            entries.flatten().any(|entry| is_wanted(&entry.path()))
        });
    }

    /// Waits until the process has used that much more CPU time.
    pub fn await_cpu_time(&self, more: Duration) {
        let goal = self.cpu_time() + more;
        wait::until("CPU time to be used", || self.cpu_time() >= goal);
    }

    pub fn cpu_time(&self) -> Duration {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid())).unwrap();
        let (_, after_name) = stat.rsplit_once(") ").unwrap();
        let user_and_system = after_name.split(' ').skip(11).take(2);
        let ticks: u64 = user_and_system.map(|ticks| ticks.parse::<u64>().unwrap()).sum();
        Duration::from_millis(ticks * 10)
    }

    pub fn has_ended(&self) -> bool {
        let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
        // SAFETY: zeroes are a valid `siginfo_t`, and `waitid` sets its PID or leaves it zero.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            libc::waitid(libc::P_PID, self.child.id(), &mut info, flags);
            info.si_pid() != 0
        }
    }

    pub fn finish(mut self) -> Finished {
        self.close_stdin();
        wait::until("a process to end", || self.has_ended());
        let status = self.reap();
        Finished { status, stdout: self.output.read("stdout"), stderr: self.output.read("stderr") }
    }

    fn reap(&mut self) -> ExitStatus {
        self.signal_group(libc::SIGKILL);
        self.reaped = true;
        self.child.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !self.reaped {
            self.reap();
        }
        if std::thread::panicking() {
            eprintln!("standard error of process {}:\n{}", self.pid(), self.output.read("stderr"));
        }
    }
}

#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn assert_status(&self, status: i32) -> &Self {
        assert_eq!(self.status.code(), Some(status), "{}; it said:\n{}", self.status, self.stderr);
        self
    }

    /// Asserts that all it said is one line that names the cause and one with the way out.
    #[track_caller]
    pub fn assert_explains(&self, cause: &str) -> &Self {
        let said = &self.stderr;
        let [error, advice] = said.lines().collect::<Vec<_>>()[..] else {
            panic!("expected an error and advice, in two lines:\n{said}");
        };
        assert!(error.starts_with("error: "), "{said}");
        assert!(error.contains(cause), "`{cause}` is not named:\n{said}");
        assert!(advice.starts_with("  try: "), "{said}");
        assert!(!said.contains("os error"), "a bare errno:\n{said}");
        self
    }
}
