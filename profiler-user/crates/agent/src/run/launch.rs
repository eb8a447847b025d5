//! Starts the command that is to be profiled, and sees it end.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use capture::Marks;
use host::Account;
use model::{Pid, in_words, problem};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use super::status;
use crate::config::Environment;

/// How long a command gets to end after it was asked to.
const GRACE: Duration = Duration::from_secs(5);

/// Carries the exit status of a command that could not start.
#[derive(Debug)]
pub struct LaunchFailure {
    pub status: u8,
    program: String,
}

impl std::fmt::Display for LaunchFailure {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "cannot run `{}`", self.program)
    }
}

/// All that is needed to start the command, gathered before we change our own limits.
pub struct Launch {
    command: Command,
    account: Option<Account>,
    limits: [(Resource, Rlimit); 2],
}

impl Launch {
    pub fn prepare(
        words: &[OsString],
        account: Option<Account>,
        environment: Option<Environment>,
    ) -> Option<Self> {
        let (program, arguments) = words.split_first()?;
        let mut command = Command::new(program);
        command.args(arguments);
        match (environment, account.as_ref().and_then(|account| account.login.as_ref())) {
            (Some(environment), _) => command.env_clear().envs(environment),
            (None, Some((name, home))) => {
                command.envs([("USER", name), ("LOGNAME", name), ("HOME", home)])
            }
            (None, None) => &mut command,
        };
        let limits = [Resource::Nofile, Resource::Memlock].map(|it| (it, getrlimit(it)));
        Some(Self { command, account, limits })
    }

    pub fn with_variables(mut self, variables: Environment) -> Self {
        self.command.envs(variables);
        self
    }

    pub fn printing_to_standard_error(mut self) -> Self {
        self.command.stdout(io::stderr());
        self
    }

    /// Starts it apart from our terminal, and forgets it.
    pub fn detach(self) -> io::Result<()> {
        let Self { mut command, account, .. } = self;
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        // SAFETY: the closure only makes system calls.
        unsafe { command.pre_exec(move || account.as_ref().map_or(Ok(()), Account::assume)) };
        command.spawn().map(drop)
    }

    /// Returns once the command has called `exec`.
    pub fn start(self, marks: Option<Arc<Marks>>) -> Result<Running> {
        let Self { mut command, account, limits } = self;
        let own_marks = marks.clone();
        let in_child = move || {
            limits.iter().try_for_each(|&(resource, limit)| setrlimit(resource, limit))?;
            account.as_ref().map_or(Ok(()), Account::assume)?;
            if let Some(marks) = &own_marks {
                marks.mark(std::process::id());
            }
            Ok(())
        };
        // SAFETY: the closure only makes system calls and sets a bit; it takes no lock and allocates nothing.
        unsafe { command.pre_exec(in_child) };
        let spawned = match marks {
            Some(marks) => marks.spawning(&mut command, Running::spawn),
            None => Running::spawn(&mut command),
        };
        spawned.map_err(|error| {
            let (status, cause, advice) = if error.kind() == io::ErrorKind::NotFound {
                let advice = "give its full path; sudo changes PATH, and --sudo keeps yours";
                (status::NOT_FOUND, "not found".into(), advice)
            } else {
                let advice = "check that it is a program and that you may run it (chmod +x)";
                (status::CANNOT_RUN, in_words(&error), advice)
            };
            let program = command.get_program().to_string_lossy().into();
            problem(cause, advice).context(LaunchFailure { status, program })
        })
    }
}

pub struct Running {
    child: Child,
    children_changed: tokio::signal::unix::Signal,
}

impl Running {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        Ok(Self { children_changed: signal(SignalKind::child())?, child: command.spawn()? })
    }

    pub fn pid(&self) -> Pid {
        self.child.id()
    }

    /// Waits for the end, and gives the status as a shell would.
    pub async fn status(&mut self) -> u8 {
        loop {
            match self.child.try_wait() {
                Ok(Some(status)) => {
                    return status.signal().map_or(status.code().unwrap_or(0) as u8, |signal| {
                        status::SIGNAL_BASE + signal as u8
                    });
                }
                Ok(None) => drop(self.children_changed.recv().await),
                Err(_) => return status::PROFILING_FAILED,
            }
        }
    }

    /// Sends a signal that we got, unless the terminal has sent it to the command as well.
    pub fn pass_on(&mut self, signal: Signal) {
        let is_from_terminal = signal == Signal::INT
            && host::procfs::status(std::process::id())
                .is_some_and(|status| status.is_in_foreground);
        if !is_from_terminal && matches!(self.child.try_wait(), Ok(None)) {
            let _ = kill_process(rustix::process::Pid::from_child(&self.child), signal);
        }
    }

    /// The status of a command that was asked to end, unless it refuses. It is never killed.
    pub async fn status_within_grace(&mut self) -> Option<u8> {
        let status = tokio::time::timeout(GRACE, self.status()).await.ok();
        if status.is_none() {
            log::warn!("the command (process {}) is still running", self.pid());
        }
        status
    }
}
