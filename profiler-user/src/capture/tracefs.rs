//! The kernel's tracing file system, which names tracepoints and defines probes.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;

use anyhow::Result;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use crate::problem::{in_words, problem};

pub struct Tracefs {
    root: PathBuf,
    /// A mount that is attached nowhere, and ends with this descriptor.
    _private: Option<OwnedFd>,
}

impl Tracefs {
    /// Uses the host's mount if there is one, and never adds to the host's mounts.
    pub fn open() -> Result<Self> {
        if let Some(root) =
            crate::process::mounts::find("tracefs").filter(|root| root.join("events").exists())
        {
            return Ok(Self { root, _private: None });
        }
        let mount = || {
            let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
            fsconfig_create(&context)?;
            fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())
        };
        let private = mount().map_err(|error| {
            problem(
                format!("tracefs is out of reach: {}", in_words(&error.into())),
                "run as root, or `mount -t tracefs none /sys/kernel/tracing`",
            )
        })?;
        Ok(Self {
            root: format!("/proc/self/fd/{}", private.as_raw_fd()).into(),
            _private: Some(private),
        })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Each as `group:name`, sorted.
    pub fn tracepoints(&self) -> Vec<String> {
        let list = std::fs::read_to_string(self.path("available_events")).unwrap_or_default();
        let mut names: Vec<String> = list.lines().map(Into::into).collect();
        names.sort();
        names
    }

    /// perf's `config` for a tracepoint.
    pub fn id(&self, group: &str, name: &str) -> Result<u64> {
        let id = std::fs::read_to_string(self.path(&format!("events/{group}/{name}/id")))
            .ok()
            .and_then(|id| id.trim().parse().ok());
        id.ok_or_else(|| super::unknown_event(&format!("{group}:{name}"), self.tracepoints()))
    }
}
