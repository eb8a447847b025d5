//! The kernel's tracing file system, which names tracepoints and defines probes.

use std::os::fd::OwnedFd;
use std::path::PathBuf;

use anyhow::Result;
use engine::{named_counters, offered_events};
use host::descriptor_path;
use model::text::nearest;
use model::{in_words, problem, usage};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

pub struct Tracefs {
    root: PathBuf,
    /// A mount that is attached nowhere, and ends with this descriptor.
    _private: Option<OwnedFd>,
}

impl Tracefs {
    /// Uses the host's mount if there is one, and never adds to the host's mounts.
    pub fn open() -> Result<Self> {
        let mounted = host::mounts::find("tracefs");
        if let Some(root) = mounted.filter(|root| root.join("events").exists()) {
            return Ok(Self { root, _private: None });
        }
        let mount = || {
            let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
            fsconfig_create(&context)?;
            fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())
        };
        let private = mount().map_err(|error| {
            let cause = format!("tracefs is out of reach: {}", in_words(&error.into()));
            problem(cause, "run as root, or `mount -t tracefs none /sys/kernel/tracing`")
        })?;
        Ok(Self { root: descriptor_path(&private), _private: Some(private) })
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
        let text = std::fs::read_to_string(self.path(&format!("events/{group}/{name}/id")));
        let id = text.ok().and_then(|text| text.trim().parse().ok());
        id.ok_or_else(|| unknown_event(&format!("{group}:{name}"), self.tracepoints()))
    }
}

pub fn unknown_event(name: &str, tracepoints: Vec<String>) -> anyhow::Error {
    let counters = named_counters().map(|(name, ..)| name);
    let programs = offered_events().map(|[name, _]| name.into());
    let known: Vec<String> = counters.chain(programs).chain(tracepoints).collect();
    let known = known.iter().map(String::as_str);
    let lacks_group = |known: &&str| known.split_once(':').is_some_and(|(_, event)| event == name);
    let near: Vec<_> =
        known.clone().filter(lacks_group).chain(nearest(name, known)).take(3).collect();
    let advice = if near.is_empty() { String::new() } else { format!("{}; ", near.join(", ")) };
    usage(format!("there is no event `{name}`"), advice + "`pilotlight events` lists them all")
}
