//! Which process publishes its requests, and what it calls their labels.

use std::sync::Arc;

use foldhash::HashMap;
use host::Host;
use model::{Counts, ElfAddress, Pid, Retry, Sample, Subject, Unlabelled};
use pilotlight_ebpf::request::{MAX_PROCESSES, Sources, storage};

use super::entries::{self, Key};
use super::labels::Request;
use super::names::{NameRules, Names};
use super::offer::{self, Offer};
use crate::binary::{Binary, BinaryId, guarded};
use crate::ledger::{LEDGER, Work};
use crate::process::{Mapping, Process};
use crate::runtime::Register;
use crate::service::thread_keys;

const MAX_FILES: usize = 1 << 14;
/// Of one process.
const MAX_CONSTANTS: usize = 256;

/// Sets or removes what BPF knows of a process.
pub type SourcesWriter = Box<dyn FnMut(Pid, Option<Sources>) + Send>;

pub struct Requests {
    host: &'static dyn Host,
    rules: NameRules,
    /// By file, and whether it is the program.
    offers: HashMap<(BinaryId, bool), Offer>,
    by_pid: HashMap<Pid, Publisher>,
    write: SourcesWriter,
    register: Arc<Register>,
    counts: Arc<Counts>,
}

#[derive(Default)]
struct Publisher {
    /// What BPF read before this time may be of an earlier program.
    since_ns: u64,
    sources: Sources,
    /// Those that may hold its names and values as constants, each with its bias.
    files: Vec<(Arc<Binary>, u64)>,
    /// By address and length.
    constants: HashMap<(u64, usize), Vec<u8>>,
    names: Names,
    /// Of OpenTelemetry's attributes.
    keys: Vec<String>,
    key_reads: Retry,
}

impl Requests {
    pub fn new(
        host: &'static dyn Host,
        rules: NameRules,
        write: SourcesWriter,
        register: Arc<Register>,
        counts: Arc<Counts>,
    ) -> Self {
        let (offers, by_pid) = Default::default();
        Self { host, rules, offers, by_pid, write, register, counts }
    }

    /// Looks at a sampled process's files, unless that has been done since they last changed.
    pub fn sampled(&mut self, pid: Pid, tid: Pid, process: &mut Process) {
        let now_ns = self.host.monotonic_ns();
        if !process.request_search.is_due(now_ns) || LEDGER.holds_back(pid, Work::Stacks) {
            return;
        }
        let (mut offers, mut is_sure) = (Vec::new(), true);
        for mapping in process.space.mappings() {
            match mapping.binary().map(|binary| self.offer_of(binary, process)) {
                Some(Some(offer)) if !offer.is_empty() => offers.push((mapping, offer)),
                Some(None) => is_sure = false,
                _ => {}
            }
        }
        let read = |address, count| self.host.read_words(pid, tid, address, count);
        let (sources, is_whole) = offer::sources(process, &mut offers, read);
        let is_program = |it: &&Mapping| it.binary().is_some_and(|file| process.runs(file));
        let files = offers
            .iter()
            .map(|(mapping, _)| *mapping)
            .chain(process.space.mappings().iter().find(is_program));
        let files = files.filter_map(|mapping| Some((mapping.binary()?.clone(), mapping.bias()?)));
        let is_attached = self.attach(pid, tid, sources, files.collect());
        match (is_whole, is_sure && is_attached) {
            (true, true) => process.request_search = Retry::NEVER,
            (true, false) => process.request_search.put_off(now_ns),
            (false, _) => process.request_search.put_off_briefly(now_ns),
        }
    }

    fn offer_of(&mut self, binary: &Binary, process: &Process) -> Option<Offer> {
        let key = (binary.id, process.runs(binary));
        if let Some(known) = self.offers.get(&key) {
            return Some(*known);
        }
        if self.offers.len() >= MAX_FILES {
            self.offers.clear();
        }
        Some(*self.offers.entry(key).or_insert(Offer::of(binary, key.1)?))
    }

    /// Returns whether there was room.
    fn attach(
        &mut self,
        pid: Pid,
        tid: Pid,
        sources: Sources,
        files: Vec<(Arc<Binary>, u64)>,
    ) -> bool {
        if sources == Sources::default() {
            self.forget(pid);
            return true;
        }
        if self.by_pid.len() >= MAX_PROCESSES as usize && !self.by_pid.contains_key(&pid) {
            self.counts.unlabelled(Unlabelled::TooManyProcesses).add(1);
            return false;
        }
        let publisher = self.by_pid.entry(pid).or_default();
        (publisher.files, publisher.constants) = (files, HashMap::default());
        if std::mem::replace(&mut publisher.sources, sources) != sources {
            publisher.since_ns = self.host.monotonic_ns();
            (self.write)(pid, Some(sources));
            self.register.set_sources(pid, sources);
            // The process may have ended by the time that its samples come.
            if sources.open_telemetry.storage != storage::NONE {
                publisher.read_keys(self.host, pid, tid);
            }
        }
        true
    }

    pub fn forget(&mut self, pid: Pid) {
        if self.by_pid.remove(&pid).is_some() {
            (self.write)(pid, None);
            self.register.set_sources(pid, Sources::default());
        }
    }

    pub fn of_sample(
        &mut self,
        Sample { request: words, subject, .. }: &Sample,
        time_ns: u64,
    ) -> Request {
        let (mut request, &Subject { pid, tid, .. }) = (Request::default(), subject);
        let (false, Some(publisher)) = (words.is_empty(), self.by_pid.get_mut(&pid)) else {
            return request;
        };
        if time_ns < publisher.since_ns {
            return request;
        }
        let mut found =
            entries::parse(words, |address, length| publisher.constant(address, length));
        let is_unknown = |key: &Key| matches!(key, Key::Index(index) if usize::from(*index) >= publisher.keys.len());
        if found.labels.iter().any(|(key, _)| is_unknown(key)) {
            publisher.read_keys(self.host, pid, tid);
        }
        for (key, value) in &found.labels {
            let name = match key {
                Key::Name(name) => Some(&**name),
                Key::Index(index) => publisher.keys.get(usize::from(*index)).map(String::as_bytes),
            };
            let added = name
                .ok_or(Unlabelled::UnknownKey)
                .and_then(|name| publisher.names.add(&self.rules, (name, value), &mut request));
            found.fault = found.fault.or(added.err());
        }
        found.fault.into_iter().for_each(|fault| self.counts.unlabelled(fault).add(1));
        request
    }
}

impl Publisher {
    /// They are only ever added to. A program that never names one must not cost a read for each sample.
    fn read_keys(&mut self, host: &dyn Host, pid: Pid, tid: Pid) {
        let now_ns = host.monotonic_ns();
        if !self.key_reads.is_due(now_ns) {
            return;
        }
        match host.read_context(pid, tid).and_then(|payload| thread_keys(&payload)) {
            Some(keys) if keys.len() > self.keys.len() => {
                (self.keys, self.key_reads) = (keys, Retry::default())
            }
            _ => self.key_reads.put_off_briefly(now_ns),
        }
    }

    /// A text that the program has only ever pointed at is in no page of its memory.
    fn constant(&mut self, address: u64, length: usize) -> Option<Vec<u8>> {
        if let Some(known) = self.constants.get(&(address, length)) {
            return Some(known.clone());
        }
        let found = self.files.iter().find_map(|(file, bias)| {
            let (contents, layout) = (file.contents()?, file.layout()?);
            let address = ElfAddress(address.wrapping_sub(*bias));
            guarded(&contents, || {
                Some(layout.constants_from(contents.bytes(), address)?.get(..length)?.to_vec())
            })?
        })?;
        if self.constants.len() >= MAX_CONSTANTS {
            self.constants.clear();
        }
        Some(self.constants.entry((address, length)).or_insert(found).clone())
    }
}
