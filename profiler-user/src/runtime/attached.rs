//! Which process runs which runtime.

use std::sync::Arc;

use foldhash::HashMap;
use pilotlight_ebpf::runtime::{MAX_PROCESSES, RuntimeSettings};

use super::{Build, Runtime, is_likely, recognize};
use crate::binary::{Binary, BinaryId};
use crate::process::{Mapping, Process};
use crate::raw::Pid;

const MAX_FILES: usize = 4096;

/// Sets or removes what BPF knows of a process.
pub type SettingsWriter = Box<dyn FnMut(Pid, Option<RuntimeSettings>) + Send>;

pub struct Runtimes {
    builds: HashMap<BinaryId, Option<Arc<dyn Build>>>,
    /// With the file that each is in.
    by_pid: HashMap<Pid, (Box<dyn Runtime>, BinaryId)>,
    write: SettingsWriter,
}

impl Runtimes {
    pub fn new(write: SettingsWriter) -> Self {
        Self { builds: HashMap::default(), by_pid: HashMap::default(), write }
    }

    pub fn of(&mut self, pid: Pid) -> Option<&mut (dyn Runtime + 'static)> {
        self.by_pid.get_mut(&pid).map(|(runtime, _)| &mut **runtime)
    }

    pub fn forget(&mut self, pid: Pid) {
        if self.by_pid.remove(&pid).is_some() {
            (self.write)(pid, None);
        }
    }

    /// Each is attached again by its process's next sample, with nothing cached.
    pub fn forget_all(&mut self) {
        self.by_pid.drain().for_each(|(pid, _)| (self.write)(pid, None));
    }

    /// Looks at a new mapping, so that a runtime with a usual name is read from its first sample.
    pub fn mapped(&mut self, pid: Pid, mapping: &Mapping) {
        if mapping.binary().is_some_and(|binary| is_likely(binary)) {
            self.attach(pid, mapping);
        }
    }

    /// A child that goes on without `exec` runs what its parent runs.
    pub fn forked(&mut self, parent: Pid, child: Pid, process: &Process) {
        self.forget(child);
        let Some(&(_, file)) = self.by_pid.get(&parent) else { return };
        let has_it = |mapping: &&Mapping| mapping.binary().is_some_and(|binary| binary.id == file);
        process.space.mappings().iter().find(has_it).inspect(|mapping| self.attach(child, mapping));
    }

    /// Looks at a sampled process, unless that has been done.
    pub fn sampled(&mut self, pid: Pid, process: &mut Process) {
        if self.by_pid.contains_key(&pid) || process.has_no_runtime {
            return;
        }
        let executable = process.executable.as_ref().map(|binary| binary.id);
        for mapping in process.space.mappings() {
            if mapping
                .binary()
                .is_some_and(|binary| Some(binary.id) == executable || is_likely(binary))
            {
                self.attach(pid, mapping);
            }
        }
        process.has_no_runtime = executable.is_some() && !self.by_pid.contains_key(&pid);
    }

    fn attach(&mut self, pid: Pid, mapping: &Mapping) {
        if self.by_pid.contains_key(&pid) || self.by_pid.len() >= MAX_PROCESSES as usize {
            return;
        }
        let Some((binary, start)) = mapping.binary().zip(mapping.elf_start()) else { return };
        let Some(build) = self.build_of(binary) else { return };
        let runtime = build.attach(mapping.range.start.0.wrapping_sub(start.0));
        (self.write)(pid, Some(runtime.walk_settings()));
        self.by_pid.insert(pid, (runtime, binary.id));
    }

    fn build_of(&mut self, binary: &Binary) -> Option<Arc<dyn Build>> {
        if self.builds.len() >= MAX_FILES {
            self.builds.retain(|id, _| self.by_pid.values().any(|(_, file)| file == id));
        }
        let notice = |cause: &String| {
            log::warn!("{} shows only native frames: {cause}", binary.path.display())
        };
        self.builds
            .entry(binary.id)
            .or_insert_with(|| recognize(binary)?.inspect_err(notice).ok())
            .clone()
    }
}
