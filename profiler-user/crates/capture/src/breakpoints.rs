//! Keeps the breakpoints of uprobes to the target's processes.
//!
//! The kernel plants one in each address space whose task has an event of that probe. Children
//! inherit such events, and so trap from their first instruction. But before Linux 6.12, relatives
//! swap what they inherited, so that one's end can take the breakpoint from the other; and a
//! set-user-ID program loses it. So each process also gets an event that is its alone.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use foldhash::HashMap;
use host::procfs;
use model::{Body, Pid, Record};

use crate::perf_event::{Scope, open_heritable_probe, open_tracepoint};

/// Further processes rely on what they inherited.
const MAX_PRIVATE: usize = 1024;
/// For a command that waits for its breakpoints, should we die meanwhile.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Breakpoints {
    /// perf's `config` of each probe.
    probes: Vec<u64>,
    events: Mutex<Events>,
}

#[derive(Default)]
struct Events {
    /// To close one would close all that were inherited from it.
    heritable: Vec<OwnedFd>,
    private: HashMap<Pid, Vec<OwnedFd>>,
}

impl Breakpoints {
    pub(super) fn new(probes: Vec<u64>) -> Self {
        Self { probes, events: Mutex::default() }
    }

    /// In the process, and in all that it starts from now on.
    pub(super) fn plant_in(&self, pid: Pid) -> io::Result<()> {
        self.hold_in(pid);
        for tid in procfs::numbered_entries(format!("/proc/{pid}/task")) {
            for &probe in &self.probes {
                match open_heritable_probe(probe, tid) {
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                    opened => self.events().heritable.push(opened?),
                }
            }
        }
        Ok(())
    }

    fn hold_in(&self, pid: Pid) {
        let mut events = self.events();
        if events.private.len() >= MAX_PRIVATE {
            events.private.retain(|&pid, _| !procfs::has_ended(pid));
        }
        if events.private.len() < MAX_PRIVATE {
            let opened = self.probes.iter().map(|&probe| open_tracepoint(probe, Scope::Task(pid)));
            if let Ok(opened) = opened.collect() {
                events.private.insert(pid, opened);
            }
        }
    }

    /// Takes the records of the target's processes.
    pub(super) fn follow(&self, records: &[Record]) {
        for record in records {
            if let Body::ThreadEnded { tid, .. } = record.body {
                self.events().private.remove(&tid);
            }
        }
        for record in records {
            if let Body::Forked { child, .. } = record.body {
                self.hold_in(child);
            }
        }
    }

    /// Runs `spawn`, and holds the new process before its `exec` until it has its breakpoints.
    pub(super) fn plant_at_start<T>(
        &self,
        command: &mut Command,
        spawn: impl FnOnce(&mut Command) -> io::Result<T>,
    ) -> io::Result<T> {
        let (ours, mut theirs) = UnixStream::pair()?;
        theirs.set_read_timeout(Some(PATIENCE))?;
        let wait = move || {
            let mut error = [0; 4];
            theirs.write_all(&std::process::id().to_ne_bytes())?;
            theirs.read_exact(&mut error)?;
            match i32::from_ne_bytes(error) {
                0 => Ok(()),
                code => Err(io::Error::from_raw_os_error(code)),
            }
        };
        // SAFETY: the closure only makes system calls.
        unsafe { command.pre_exec(wait) };
        let answer = || {
            let mut pid = [0; 4];
            (&ours).read_exact(&mut pid)?;
            let error = self.plant_in(Pid::from_ne_bytes(pid)).err();
            let code = error.map_or(0, |error| error.raw_os_error().unwrap_or(libc::EIO));
            (&ours).write_all(&code.to_ne_bytes())
        };
        std::thread::scope(|scope| {
            scope.spawn(answer);
            let spawned = spawn(command);
            // The process may have failed before it could ask.
            let _ = ours.shutdown(Shutdown::Both);
            spawned
        })
    }

    fn events(&self) -> MutexGuard<'_, Events> {
        self.events.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
