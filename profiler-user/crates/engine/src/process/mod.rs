//! What each process had mapped at each time. Records come in, in time order; for a sample, the
//! [`Process`] as it was at that moment goes out.

mod address_space;
mod cgroups;
mod copied_code;
mod copies;
mod gate;
mod inquiry;
mod jit_files;
mod labels;
mod pods;
mod recovery;
mod scope;

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use host::{Host, Linux, Whereabouts};
use model::{Backing, Every, Pid, ProcessKey, Region, Retry, SECOND_NS, Sample, Subject, TaskName};

pub use address_space::{AddressSpace, Code, Mapping};
pub use copied_code::common;
pub use gate::{Gate, VerdictWriter};
pub use jit_files::JitFormat;
pub use labels::Labels;
pub use pods::{Facts, MAX_CONTAINERS, Pods};
pub use recovery::Trust;
pub use scope::{DECLARED, Scope};

use crate::binary::{Binaries, Binary, RecordedFiles};
use crate::ledger::{LEDGER, NOBODY, Work};
use crate::service::Identity;
use cgroups::Cgroups;
use inquiry::{Asked, Inquiry};

/// Past this, the processes that were sampled longest ago are forgotten, and read again if need be.
const MAX_PROCESSES: usize = 1 << 15;
/// How often to look for processes whose end was never reported.
const FULL_SWEEP_NS: u64 = 30 * SECOND_NS;
/// A process takes a while to end after its last thread has been reported.
const END_CHECKS: u8 = 20;
const EAGER_JIT_SEARCHES: u8 = 8;

/// One program run by one process.
#[derive(Debug, Default)]
pub struct Process {
    pub space: AddressSpace,
    /// What the kernel's tables call this run; known from its first sample.
    pub run: Option<ProcessKey>,
    pub executable: Option<Arc<Binary>>,
    /// Its files have been searched for a language runtime, in vain.
    pub has_no_runtime: bool,
    /// Of searching its files for what it publishes of requests.
    pub request_search: Retry,
    /// The generation of the watch that has been told of all its files.
    pub files_told_to: Option<u32>,
    pub has_told_program: bool,
    labels: Option<Labelled>,
    inquiry: Inquiry,
    /// The top of the main stack according to `/proc`, which tells one `exec` from the next.
    start_stack: Option<u64>,
    /// Samples from before this time may have had other mappings.
    trusted_from_ns: u64,
    /// Its mappings could not be read, or were not followed. Those in `space` are true, but few.
    is_unread: bool,
    /// Records were lost since its mappings were last checked.
    is_doubted: bool,
    /// Of reading its mappings, or else of seeking their lost files.
    retry: Retry,
    /// When it began, or last mapped code; 0 if that was before it was read.
    last_mapped_ns: u64,
    displaced: copied_code::Displaced,
    relatives: [Pid; 3],
    last_seen_ns: u64,
    jit_file: Option<Arc<JitFile>>,
    next_jit_search_ns: u64,
    jit_searches: u8,
    leader_ended: bool,
    /// How many more sweeps look for its end.
    end_checks: u8,
    /// When the process was first seen to be gone. Its last samples may still be in a queue.
    gone_at_ns: Option<u64>,
}

/// Where a process names the code that it generates.
pub type JitFile = (std::fs::File, JitFormat);

/// Labels, with what they were made from.
#[derive(Debug)]
struct Labelled {
    labels: Arc<Labels>,
    name: TaskName,
    cgroup_id: u64,
    valid_until_ns: u64,
}

impl Process {
    /// Looks again now and then, as a runtime may start its map, or replace it, at any time.
    pub fn jit_file(&mut self, subject: &Subject, time_ns: u64) -> Option<Arc<JitFile>> {
        if time_ns >= self.next_jit_search_ns {
            let is_new = |(found, _): &JitFile| {
                self.jit_file.as_ref().is_none_or(|old| !jit_files::is_same_file(&old.0, found))
            };
            let found = jit_files::find(subject.pid, subject.tid, &self.space);
            if let Some(found) = found.filter(is_new) {
                self.jit_file = Some(Arc::new(found));
            }
            // Most never write one, and the others mostly do as they start.
            self.jit_searches = self.jit_searches.saturating_add(1);
            let is_eager = self.jit_file.is_none() && self.jit_searches < EAGER_JIT_SEARCHES;
            let wait_ns = if is_eager { SECOND_NS / 4 } else { SECOND_NS };
            self.next_jit_search_ns = time_ns + wait_ns;
        }
        self.jit_file.clone()
    }

    /// Whether the file is its program.
    pub fn runs(&self, file: &Binary) -> bool {
        self.executable.as_ref().is_some_and(|program| program.id == file.id)
    }

    pub fn is_ending(&self) -> bool {
        self.gone_at_ns.is_some()
    }

    fn is_other_run(&self, run: Option<ProcessKey>) -> bool {
        run.is_some_and(|run| {
            self.run.is_some_and(|known| known != run)
                || self.start_stack.is_some_and(|top| top != run.start_stack)
        })
    }
}

pub struct Processes {
    host: &'static dyn Host,
    by_pid: HashMap<Pid, Process>,
    binaries: Binaries,
    /// Present for a recording, whose processes are not this host's.
    recorded: Option<RecordedFiles>,
    cgroups: Cgroups,
    /// Runs that ended, and whose entries in the kernel's tables can go.
    retired: Vec<(Pid, Option<ProcessKey>)>,
    gap_ns: Option<u64>,
    full_sweeps: Every,
}

impl Processes {
    pub fn new(host: &'static dyn Host, linger: Duration) -> Self {
        Self {
            host,
            by_pid: HashMap::default(),
            binaries: Binaries::new(host, linger),
            recorded: None,
            cgroups: Cgroups::new(host),
            retired: Vec::new(),
            gap_ns: None,
            full_sweeps: Every::new(FULL_SWEEP_NS),
        }
    }

    /// Knows only what records tell it, and never looks at this host's processes.
    pub fn of_recording(files: RecordedFiles) -> Self {
        Self { recorded: Some(files), ..Self::new(&Linux, Duration::ZERO) }
    }

    /// Finds the file behind a new mapping. This cannot wait for the record's turn, as the process
    /// may be about to end.
    pub fn open(
        &mut self,
        pid: Pid,
        tid: Pid,
        parent: Option<Pid>,
        region: &Region,
        time_ns: u64,
    ) -> Code {
        if let (Some(recorded), Backing::File(file)) = (&mut self.recorded, &region.backing) {
            return Code::File(recorded.find(file));
        }
        self.by_pid.entry(pid).and_modify(|process| process.last_mapped_ns = time_ns);
        let relatives = parent.map_or_else(|| self.relatives(pid), |it| self.relatives_through(it));
        match &region.backing {
            Backing::Anonymous | Backing::Shared => Code::Anonymous,
            // Ours is the 64-bit one, and would give a 32-bit process wrong names.
            Backing::Vdso if region.end.0 <= 1 << 32 => {
                Code::File(Arc::new(Binary::unreadable("[vdso]".as_ref())))
            }
            Backing::Vdso => Code::File(self.binaries.vdso()),
            Backing::File(file) => Code::File(self.binaries.mapped(Whereabouts {
                file: file.clone(),
                range: region.start..region.end,
                tid,
                relatives,
                mapped_unix_ns: self.host.to_unix_ns(time_ns),
                symfs: None,
            })),
        }
    }

    fn relatives(&self, pid: Pid) -> [Pid; 3] {
        self.by_pid.get(&pid).map(|process| process.relatives).unwrap_or_default()
    }

    fn relatives_through(&self, parent: Pid) -> [Pid; 3] {
        let [grandparent, elder, _] = self.relatives(parent);
        [parent, grandparent, elder]
    }

    /// Returns the process, whose address space is about to get a mapping.
    pub fn about_to_map(&mut self, pid: Pid, tid: Pid, code: &Code) -> &mut Process {
        let process = self.known_or_read(pid, tid);
        if matches!(code, Code::File(_)) {
            (process.has_no_runtime, process.request_search, process.files_told_to) =
                Default::default();
        }
        // The kernel maps the program first, then its loader.
        if let (None, Code::File(binary), false) = (&process.executable, code, process.is_unread) {
            (process.executable, process.labels) = (Some(binary.clone()), None);
        }
        process
    }

    pub fn exec(&mut self, pid: Pid) {
        let (relatives, last_mapped_ns) = (self.relatives(pid), self.host.monotonic_ns());
        let inquiry = Inquiry::after_exec(last_mapped_ns);
        self.replace(pid, Process { relatives, last_mapped_ns, inquiry, ..Process::default() });
    }

    pub fn fork(&mut self, parent: Pid, parent_tid: Pid, child: Pid) {
        let relatives = self.relatives_through(parent);
        let last_mapped_ns = self.host.monotonic_ns();
        let parent = self.known_or_read(parent, parent_tid);
        let process = Process {
            space: parent.space.clone(),
            executable: parent.executable.clone(),
            inquiry: parent.inquiry.after_fork(last_mapped_ns),
            start_stack: parent.start_stack,
            trusted_from_ns: parent.trusted_from_ns,
            is_unread: parent.is_unread,
            is_doubted: parent.is_doubted,
            last_mapped_ns,
            relatives,
            ..Process::default()
        };
        self.replace(child, process);
    }

    /// If it is sampled again, it is read anew.
    pub fn forget(&mut self, pid: Pid) {
        self.retired.extend(self.by_pid.remove(&pid).map(|process| (pid, process.run)));
    }

    pub fn thread_ended(&mut self, pid: Pid, tid: Pid) {
        if let Some(process) = self.by_pid.get_mut(&pid)
            && (pid == tid || process.leader_ended)
        {
            (process.leader_ended, process.end_checks) = (true, END_CHECKS);
        }
    }

    /// The process that a sample fell in, and whether its mappings are those of the sample's time.
    pub fn of_sample(&mut self, sample: &Sample, time_ns: u64) -> (&mut Process, bool) {
        let (pid, tid) = (sample.subject.pid, sample.subject.tid);
        let is_other_run = |process: &Process| process.is_other_run(sample.run);
        // An `exec` that went unreported, as one of a set-user-ID program can.
        let known = self.by_pid.get(&pid);
        if known.is_some_and(|known| is_other_run(known) && known.last_seen_ns < time_ns) {
            let process = self.read(pid, tid);
            self.replace(pid, process);
        }
        let process = self.known_or_read(pid, tid);
        let is_trusted =
            !is_other_run(process) && !process.is_doubted && time_ns >= process.trusted_from_ns;
        if is_trusted && sample.run.is_some() {
            process.run = sample.run;
        }
        process.last_seen_ns = process.last_seen_ns.max(time_ns);
        (process, is_trusted)
    }

    /// Whether it is about to be asked for its name, and is new to us.
    pub fn is_being_introduced(&self, pid: Pid, time_ns: u64) -> bool {
        self.by_pid.get(&pid).is_none_or(|process| process.inquiry.is_early_and_due(time_ns))
    }

    /// What the process of a sample calls itself. It is asked if that is due, and it can pay.
    pub fn identify(
        &mut self,
        sample: &Sample,
        time_ns: u64,
        may_read: &mut dyn FnMut(Pid) -> bool,
    ) -> Option<&Arc<Identity>> {
        let subject = &sample.subject;
        let process = self.by_pid.get_mut(&subject.pid)?;
        if let (Some(run), None) = (sample.run, &self.recorded)
            && process.inquiry.is_due(time_ns)
            && !process.is_other_run(sample.run)
            && !LEDGER.holds_back(subject.pid, Work::Stacks)
        {
            let (space, executable) = (&process.space, process.executable.as_deref());
            let mut asked = Asked { subject, run, space, executable, may_read };
            if process.inquiry.ask(self.host, &mut asked, time_ns) {
                process.labels = None;
            }
        }
        process.inquiry.identity()
    }

    pub fn labels(&mut self, subject: &Subject, time_ns: u64) -> Arc<Labels> {
        // A move between version 1 cgroups shows in no sample.
        const REFRESH_NS: u64 = 10 * SECOND_NS;
        let process = self.by_pid.entry(subject.pid).or_default();
        process.labels.take_if(|made| {
            made.name != subject.process_name
                || ![0, made.cgroup_id].contains(&subject.cgroup_id)
                || made.valid_until_ns < time_ns
        });
        let made = process.labels.get_or_insert_with(|| {
            let cgroup = match self.recorded {
                Some(_) => Default::default(),
                None => self.cgroups.find(subject.cgroup_id, subject.tid, &process.relatives),
            };
            let identity = process.inquiry.identity().map(Arc::as_ref);
            let labels =
                Arc::new(Labels::of(subject, process.executable.as_deref(), &cgroup, identity));
            let has_failed = cgroup.path.is_empty() && self.recorded.is_none();
            let valid_until_ns = time_ns + if has_failed { SECOND_NS / 4 } else { REFRESH_NS };
            let (name, cgroup_id) = (subject.process_name, subject.cgroup_id);
            Labelled { labels, name, cgroup_id, valid_until_ns }
        });
        made.labels.clone()
    }

    /// Reads a process that is already running, unless it is known.
    pub fn known_or_read(&mut self, pid: Pid, tid: Pid) -> &mut Process {
        if !self.by_pid.contains_key(&pid) {
            let process = self.read(pid, tid);
            self.replace(pid, process);
        }
        self.by_pid.entry(pid).or_default()
    }

    fn read(&mut self, pid: Pid, tid: Pid) -> Process {
        if self.recorded.is_some() {
            return Process::default();
        }
        let now = self.host.monotonic_ns();
        let trusted_from_ns = self.gap_ns.unwrap_or(0);
        let mut process = Process { last_seen_ns: now, trusted_from_ns, ..Process::default() };
        let Some(found) = self.host.read_process(pid, tid) else {
            (process.is_unread, process.end_checks) = (true, END_CHECKS);
            return process;
        };
        process.start_stack = Some(found.status.start_stack).filter(|&top| top != 0);
        process.relatives = self.relatives_through(found.status.parent);
        for region in found.code() {
            let code = self.open(pid, found.tid, Some(found.status.parent), region, now);
            if let (Backing::File(file), Code::File(binary)) = (&region.backing, &code)
                && Some(&file.path) == found.executable.as_ref()
            {
                process.executable = Some(binary.clone());
            }
            process.space.insert(Mapping::new(region, code, 0), None);
        }
        let suspects = copied_code::suspects(&found);
        process.displaced = copied_code::Displaced::around(&suspects);
        for copy in self.copies(pid, found.tid, &suspects) {
            let is_program = |file: &&Arc<Binary>| Some(&file.path) == found.executable.as_ref();
            process.executable = process.executable.or(copy.binary().filter(is_program).cloned());
            process.space.insert(copy, None);
        }
        process
    }

    fn replace(&mut self, pid: Pid, process: Process) {
        self.retired.extend(self.by_pid.insert(pid, process).map(|old| (pid, old.run)));
    }

    pub fn take_retired(&mut self) -> Vec<(Pid, Option<ProcessKey>)> {
        std::mem::take(&mut self.retired)
    }

    /// Forgets processes that ended before `judged_until_ns`, and closes idle files.
    pub fn sweep(&mut self, judged_until_ns: u64, counts: &model::Counts) {
        if let Some(recorded) = &mut self.recorded {
            // Threads can outlive their leader, so it is forgotten late, and only to make room.
            if self.by_pid.len() > MAX_PROCESSES / 4 {
                self.by_pid.retain(|_, process| {
                    !process.leader_ended
                        || judged_until_ns.saturating_sub(process.last_seen_ns) < SECOND_NS
                });
            }
            return recorded.sweep();
        }
        let now = self.host.monotonic_ns();
        let _bill = LEDGER.bill_if_slow(NOBODY, Work::Stacks);
        let checks_all = self.full_sweeps.is_due(now);
        let mut seen: Vec<u64> = self.by_pid.values().map(|process| process.last_seen_ns).collect();
        let excess = seen.len().checked_sub(MAX_PROCESSES);
        let too_old_ns = excess.map(|excess| *seen.select_nth_unstable(excess).1);
        let forgotten = self.by_pid.extract_if(|&pid, process| {
            let may_have_ended = process.end_checks > 0 || (checks_all && !self.host.exists(pid));
            process.end_checks = process.end_checks.saturating_sub(1);
            if process.gone_at_ns.is_none() && may_have_ended && self.host.has_ended(pid) {
                process.gone_at_ns = Some(now);
            }
            process.gone_at_ns.is_some_and(|gone| gone < judged_until_ns)
                || too_old_ns.is_some_and(|old| process.last_seen_ns <= old)
        });
        self.retired.extend(forgotten.map(|(pid, process)| (pid, process.run)));
        // With the entry of a file that nothing else maps.
        const MAPPING_BYTES: u64 = 1024;
        if let budget @ 1.. = counts.budget.memory_bytes.get() {
            self.limit_mappings((budget / 4 / MAPPING_BYTES) as usize, now);
        }
        counts.processes.set(self.by_pid.len() as u64);
        counts.open_files.set(self.binaries.sweep() as u64);
    }
}
