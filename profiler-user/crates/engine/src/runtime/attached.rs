//! Which process runs which runtime.

use std::sync::Arc;

use foldhash::HashMap;
use host::{Host, Memory};
use model::{Pid, Subject};
use pilotlight_ebpf::runtime::{MAX_PROCESSES, RuntimeSettings};

use super::kind::{Build, Runtime};
use super::register::Register;
use super::stalls::{Stalls, Suspect};
use super::{may_hold_runtime, recognize_runtime};
use crate::binary::{Binary, BinaryId};
use crate::process::{Mapping, Process};

const MAX_FILES: usize = 4096;

/// Sets or removes what BPF knows of a process.
pub type SettingsWriter = Box<dyn FnMut(Pid, Option<RuntimeSettings>) + Send>;

pub struct Runtimes {
    host: &'static dyn Host,
    builds: HashMap<BinaryId, Option<Arc<dyn Build>>>,
    by_pid: HashMap<Pid, Attachment>,
    /// Of all processes.
    cached_bytes: usize,
    stalls: Stalls,
    write: SettingsWriter,
    register: Arc<Register>,
}

struct Attachment {
    origin: Origin,
    /// The process that it was forked from.
    parent: Option<Pid>,
    /// Absent while it is lent, and when its caches were dropped.
    runtime: Option<Box<dyn Runtime>>,
    cached_bytes: usize,
    /// 0 for a forked child that has had no sample.
    active_ns: u64,
}

/// Where a runtime is in a process.
#[derive(Clone)]
struct Origin {
    build: Arc<dyn Build>,
    file: BinaryId,
    bias: u64,
    /// V8 maps a part of its file a second time, so the largest mapping counts.
    mapped_bytes: u64,
}

impl Origin {
    fn start(&self) -> Box<dyn Runtime> {
        self.build.clone().attach(self.bias)
    }
}

/// A runtime, for one sample. A thread that stalls in the process's memory keeps it.
pub struct Loan {
    pub runtime: Box<dyn Runtime>,
    pub memory: Memory,
    pub suspect: Arc<Suspect>,
}

/// A file that may be readable later.
struct Unreadable;

impl Runtimes {
    pub fn new(host: &'static dyn Host, write: SettingsWriter, register: Arc<Register>) -> Self {
        let (builds, by_pid, stalls) = Default::default();
        Self { host, builds, by_pid, cached_bytes: 0, stalls, write, register }
    }

    pub fn lend(&mut self, subject: &Subject) -> Option<Loan> {
        let Attachment { origin, parent, .. } = self.by_pid.get(&subject.pid)?;
        let is_alike = |other: &Origin| (other.file, other.bias) == (origin.file, origin.bias);
        let parent =
            parent.filter(|pid| self.by_pid.get(pid).is_some_and(|it| is_alike(&it.origin)));
        let suspect = Suspect { pid: subject.pid, file: origin.file, cgroup_id: subject.cgroup_id };
        let now_ns = self.host.monotonic_ns();
        let memory = if self.stalls.bars(&suspect, now_ns) {
            Memory::UNREADABLE
        } else {
            Memory::of(self.host, subject, parent)
        };
        let attachment = self.by_pid.get_mut(&subject.pid)?;
        attachment.active_ns = now_ns;
        self.cached_bytes -= std::mem::take(&mut attachment.cached_bytes);
        let runtime = attachment.runtime.take().unwrap_or_else(|| attachment.origin.start());
        Some(Loan { runtime, memory, suspect: Arc::new(suspect) })
    }

    /// When all caches hold more than `limit_bytes`, the largest are dropped.
    pub fn take_back(&mut self, Loan { mut runtime, suspect, .. }: Loan, limit_bytes: usize) {
        let Some(attachment) = self.by_pid.get_mut(&suspect.pid) else { return };
        if let Some(settings) = runtime.new_walk_settings() {
            (self.write)(suspect.pid, Some(settings));
        }
        attachment.cached_bytes = runtime.cached_bytes();
        attachment.runtime = Some(runtime);
        self.cached_bytes += attachment.cached_bytes;
        while self.cached_bytes > limit_bytes
            && let Some(largest) = self.by_pid.values_mut().max_by_key(|it| it.cached_bytes)
        {
            largest.runtime = None;
            self.cached_bytes -= std::mem::take(&mut largest.cached_bytes);
        }
    }

    /// For a loan that will not come back.
    pub fn write_off(&mut self, suspect: Arc<Suspect>) {
        self.stalls.begin(suspect);
    }

    pub fn forget(&mut self, pid: Pid) {
        if let Some(attachment) = self.by_pid.remove(&pid) {
            self.cached_bytes -= attachment.cached_bytes;
            (self.write)(pid, None);
            self.register.set(pid, None);
        }
    }

    pub fn drop_caches(&mut self) {
        for attachment in self.by_pid.values_mut() {
            (attachment.runtime, attachment.cached_bytes) = (None, 0);
        }
        self.cached_bytes = 0;
    }

    /// Looks at a new mapping, so that a runtime with a usual name is read from its first sample.
    pub fn mapped(&mut self, pid: Pid, mapping: &Mapping) {
        let is_better = |Origin { file, bias, mapped_bytes, .. }: &Origin, binary: &Binary| {
            *file == binary.id && *mapped_bytes < mapping.bytes() && mapping.bias() != Some(*bias)
        };
        if let Some(binary) = mapping.binary()
            && self.by_pid.get(&pid).is_none_or(|known| is_better(&known.origin, binary))
            && may_hold_runtime(binary)
            && let Ok(Some(origin)) = self.origin_in(mapping)
        {
            self.forget(pid);
            self.attach(pid, origin, None);
        }
    }

    /// A child that goes on without `exec` runs what its parent runs.
    pub fn forked(&mut self, parent: Pid, child: Pid) {
        self.forget(child);
        if let Some(of_parent) = self.by_pid.get(&parent) {
            self.attach(child, of_parent.origin.clone(), Some(parent));
        }
    }

    /// Looks at a sampled process, unless that has been done. Returns whether it found a runtime.
    pub fn sampled(&mut self, pid: Pid, process: &mut Process) -> bool {
        if self.by_pid.contains_key(&pid) || process.has_no_runtime {
            return false;
        }
        let executable = process.executable.as_ref().map(|binary| binary.id);
        let may_hold = |file: &Binary| Some(file.id) == executable || may_hold_runtime(file);
        let is_candidate = |mapping: &&Mapping| mapping.binary().is_some_and(|file| may_hold(file));
        let mut is_sure = executable.is_some();
        let mut candidates = Vec::from_iter(process.space.mappings().iter().filter(is_candidate));
        candidates.sort_by_key(|mapping| std::cmp::Reverse(mapping.bytes()));
        for mapping in candidates {
            match self.origin_in(mapping) {
                Ok(Some(origin)) => {
                    self.attach(pid, origin, None);
                    return true;
                }
                Ok(None) => {}
                Err(Unreadable) => is_sure = false,
            }
        }
        process.has_no_runtime = is_sure;
        false
    }

    /// A process that makes room is attached again by its next sample.
    fn attach(&mut self, pid: Pid, origin: Origin, parent: Option<Pid>) {
        if self.by_pid.len() >= MAX_PROCESSES as usize
            && let Some((&idlest, _)) = self.by_pid.iter().min_by_key(|(_, it)| it.active_ns)
        {
            self.forget(idlest);
        }
        (self.write)(pid, Some(origin.start().walk_settings()));
        self.register.set(pid, Some((origin.build.clone(), origin.bias)));
        let active_ns = if parent.is_some() { 0 } else { self.host.monotonic_ns() };
        let attachment = Attachment { origin, parent, runtime: None, cached_bytes: 0, active_ns };
        self.by_pid.insert(pid, attachment);
    }

    fn origin_in(&mut self, mapping: &Mapping) -> Result<Option<Origin>, Unreadable> {
        let Some(binary) = mapping.binary() else { return Ok(None) };
        let Some(build) = self.build_of(binary)? else { return Ok(None) };
        Ok(mapping.bias().map(|bias| Origin {
            build,
            file: binary.id,
            bias,
            mapped_bytes: mapping.bytes(),
        }))
    }

    fn build_of(&mut self, binary: &Binary) -> Result<Option<Arc<dyn Build>>, Unreadable> {
        if let Some(known) = self.builds.get(&binary.id) {
            return Ok(known.clone());
        }
        let contents = binary.contents().ok_or(Unreadable)?;
        let recognized = recognize_runtime(binary);
        if recognized.is_none() && !contents.is_intact() {
            return Err(Unreadable);
        }
        let notice = |cause: &String| {
            log::warn!("{} shows only native frames: {cause}", binary.path.display())
        };
        let build = recognized.and_then(|recognized| recognized.inspect_err(notice).ok());
        if self.builds.len() >= MAX_FILES {
            self.builds.retain(|id, _| self.by_pid.values().any(|it| it.origin.file == *id));
        }
        self.builds.insert(binary.id, build.clone());
        Ok(build)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::{Outside, Overlay};
    use crate::unwind::Place;
    use model::Sample;

    /// Its cache grows by its bias with each sample.
    struct Hoarder {
        step: usize,
        bytes: usize,
    }

    impl Build for Hoarder {
        fn describe(&self) -> String {
            String::new()
        }

        fn attach(self: Arc<Self>, bias: u64) -> Box<dyn Runtime> {
            Box::new(Self { step: bias as usize, bytes: 0 })
        }

        fn outside(self: Arc<Self>, _: u64) -> Box<dyn Outside> {
            Box::new(Self { step: 0, bytes: 0 })
        }
    }

    impl Outside for Hoarder {}

    impl Runtime for Hoarder {
        fn walk_settings(&self) -> RuntimeSettings {
            RuntimeSettings::default()
        }

        fn cached_bytes(&self) -> usize {
            self.bytes
        }

        fn overlays(&mut self, _: &Sample, _: &[Place], _: bool, _: Memory) -> Vec<Overlay> {
            self.bytes += self.step;
            Vec::new()
        }
    }

    #[test]
    fn all_caches_share_one_limit_and_the_greedy_lose_theirs() {
        const LIMIT: usize = 10_000;
        const MODEST: Pid = 1;
        let mut runtimes =
            Runtimes::new(host::fake::Fake::leaked(), Box::new(|_, _| {}), Arc::default());
        for pid in 1..=20 {
            let (build, bias) =
                (Hoarder { step: 0, bytes: 0 }, if pid == MODEST { 1 } else { 300 });
            runtimes.attach(
                pid,
                Origin { build: Arc::new(build), file: BinaryId(1), bias, mapped_bytes: 0 },
                None,
            );
        }
        let held = |it: &Attachment| it.runtime.as_ref().map_or(0, |it| it.cached_bytes());
        for pid in (1..=20).cycle().take(20 * 50) {
            let mut loan = runtimes.lend(&Subject { pid, ..Subject::default() }).unwrap();
            loan.runtime.overlays(&Sample::default(), &[], true, loan.memory);
            runtimes.take_back(loan, LIMIT);
            assert!(runtimes.by_pid.values().map(held).sum::<usize>() <= LIMIT);
        }
        assert_eq!(held(&runtimes.by_pid[&MODEST]), 50);
    }
}
