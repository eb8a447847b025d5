//! Whom to sample.

use std::fmt;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{OnceLock, Weak};

use anyhow::Result;
use host::{descriptor_path, procfs};
use memmap2::{MmapOptions, MmapRaw};
use model::{Pid, in_words, problem};
use pilotlight_ebpf::config::MAX_PIDS;
use rustix::fs::{Mode, OFlags};

use crate::breakpoints::Breakpoints;

const CGROUP2_MAGIC: u32 = 0x6367_7270;

/// Threads and child processes are always included.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    All,
    /// A process that is about to be started, and will mark itself.
    Command(String),
    Processes(Vec<Pid>),
    Cgroup(PathBuf),
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => formatter.write_str("all processes"),
            Self::Command(name) => write!(formatter, "`{name}`"),
            Self::Processes(pids) => {
                let list = pids.iter().map(Pid::to_string).collect::<Vec<_>>().join(", ");
                write!(formatter, "process{} {list}", if pids.len() == 1 { "" } else { "es" })
            }
            Self::Cgroup(path) => write!(formatter, "cgroup {}", path.display()),
        }
    }
}

impl Target {
    pub(super) fn check(&self) -> Result<()> {
        let Self::Processes(pids) = self else { return self.open_cgroup().map(drop) };
        for &pid in pids {
            if procfs::has_ended(pid) {
                let cause = format!("cannot sample process {pid}: no such process");
                return Err(problem(cause, "find its PID with `pgrep NAME` or `ps`"));
            }
            let owner = procfs::status_line(pid, "Tgid");
            if let Some(owner) = owner.filter(|owner| *owner != pid.to_string()) {
                let cause = format!("{pid} is a thread of process {owner}");
                return Err(problem(cause, format!("-p {owner} --threads")));
            }
        }
        Ok(())
    }

    pub(super) fn open_cgroup(&self) -> Result<Option<OwnedFd>> {
        let Self::Cgroup(path) = self else { return Ok(None) };
        let root = host::mounts::find("cgroup2");
        let advice = match &root {
            Some(root) => format!(
                "give a folder under {}; `cat /proc/PID/cgroup` shows a process's",
                root.display()
            ),
            None => "mount cgroup v2, or use -p".to_owned(),
        };
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let open = |path: &PathBuf| rustix::fs::open(path, flags, Mode::empty());
        let is_cgroup = |folder: &OwnedFd| {
            rustix::fs::fstatfs(folder).is_ok_and(|status| status.f_type as u32 == CGROUP2_MAGIC)
        };
        // `/system.slice/x.service`, as /proc/PID/cgroup spells it, works too.
        let under_root = || open(&root?.join(path.strip_prefix("/").unwrap_or(path))).ok();
        let cause = match open(path) {
            Ok(folder) if is_cgroup(&folder) => return Ok(Some(folder)),
            Ok(_) => "it is not a cgroup v2 folder".to_owned(),
            Err(error) => match under_root() {
                Some(folder) => return Ok(Some(folder)),
                None => in_words(&error.into()),
            },
        };
        Err(problem(format!("cannot sample {self}: {cause}"), advice))
    }
}

/// The processes in a cgroup and below it.
pub(super) fn cgroup_members(cgroup: &OwnedFd) -> Vec<Pid> {
    let (mut members, mut folders) = (Vec::new(), vec![descriptor_path(cgroup)]);
    while let Some(folder) = folders.pop() {
        let pids = std::fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
        members.extend(pids.lines().filter_map(|pid| pid.parse::<Pid>().ok()));
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        folders.extend(entries.map(|entry| entry.path()).filter(|path| path.is_dir()));
    }
    members
}

/// One bit for each PID, shared with BPF, which passes it from parent to child.
pub struct Marks {
    bits: MmapRaw,
    /// Those that marked processes get.
    pub(super) breakpoints: OnceLock<Weak<Breakpoints>>,
}

impl Marks {
    const WORDS: usize = MAX_PIDS as usize / 64;

    pub(super) fn map(array: impl AsFd) -> std::io::Result<Self> {
        let bits = MmapOptions::new().len(8 * Self::WORDS).map_raw(array.as_fd().as_raw_fd())?;
        Ok(Self { bits, breakpoints: OnceLock::new() })
    }

    /// Runs `spawn` for a command that is to be marked, which may have to wait for breakpoints.
    pub fn spawning<T>(
        &self,
        command: &mut Command,
        spawn: impl FnOnce(&mut Command) -> std::io::Result<T>,
    ) -> std::io::Result<T> {
        match self.breakpoints.get().and_then(Weak::upgrade) {
            Some(breakpoints) => breakpoints.plant_at_start(command, spawn),
            None => spawn(command),
        }
    }

    fn word(&self, pid: Pid) -> Option<&AtomicU64> {
        // SAFETY: the mapping is page-aligned and this long, and both sides change it only atomically.
        unsafe { std::slice::from_raw_parts(self.bits.as_ptr().cast::<AtomicU64>(), Self::WORDS) }
            .get(pid as usize / 64)
    }

    pub fn contains(&self, pid: Pid) -> bool {
        self.word(pid).is_some_and(|word| word.load(Ordering::Relaxed) >> (pid % 64) & 1 != 0)
    }

    /// Safe to call between `fork` and `exec`.
    pub fn mark(&self, pid: Pid) {
        if let Some(word) = self.word(pid) {
            word.fetch_or(1 << (pid % 64), Ordering::Relaxed);
        }
    }

    /// Marks `roots` and their descendants, and returns them.
    pub(super) fn mark_families(&self, roots: &[Pid]) -> Vec<Pid> {
        const MAX_ROUNDS: usize = 4;
        roots.iter().for_each(|&pid| self.mark(pid));
        let mut marked = roots.to_vec();
        // A process that was not marked yet may have forked during the search.
        for _ in 0..MAX_ROUNDS {
            let is_new = |pid: &Pid| !self.contains(*pid) && *pid != std::process::id();
            let found: Vec<_> = procfs::families(roots).into_iter().filter(is_new).collect();
            if found.is_empty() {
                break;
            }
            found.iter().for_each(|&pid| self.mark(pid));
            marked.extend(found);
        }
        marked
    }
}
