//! An engine, its host, and records to give it. Files hold no ELF, so a frame is `FILE+OFFSET`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use host::fake::Fake;
use model::{
    Backing, Body, ChainEntry, Counts, Ending, FileOffset, MappedFile, Pid, ProcessAddress,
    ProcessKey, Profile, Record, Region, SECOND_NS, Sample, Subject, label,
};
use pilotlight_ebpf::table::{Block, Piece, PieceKey, ProcessRanges};

use crate::{Asked, Batch, Config, Engine, Feed, KernelMaps, Outlets, TableWriter, parse_event};

pub const START_NS: u64 = 1000 * SECOND_NS;
pub const MILLISECOND_NS: u64 = 1_000_000;
pub const PID: Pid = 7;
/// Indices of the rig's events.
pub const CPU: u8 = 0;
pub const OFF_CPU: u8 = 1;
pub const WALL: u8 = 2;
const CODE: u64 = 0x1000;

pub struct Rig {
    pub host: &'static Fake,
    pub counts: Arc<Counts>,
    engine: Engine,
    closed: Arc<Mutex<Vec<Profile>>>,
    pub folder: tempfile::TempDir,
}

/// Takes whatever it is taught.
struct Kernel;

impl TableWriter for Kernel {
    fn blocks(&self) -> u16 {
        16
    }

    fn write_block(&mut self, _: u16, _: &Block) -> bool {
        true
    }

    fn write_piece(&mut self, _: PieceKey, _: Option<&Piece>) -> bool {
        true
    }

    fn write_process(&mut self, _: ProcessKey, _: Option<&ProcessRanges>) -> bool {
        true
    }
}

impl Rig {
    pub fn new(window: Option<Duration>) -> Self {
        Self::with(|config| config.window = window)
    }

    /// With the files `lib0` to `lib3`, and the process [`PID`], which has mapped nothing.
    pub fn with(change: impl FnOnce(&mut Config)) -> Self {
        let (host, folder) = (Fake::leaked(), tempfile::tempdir().unwrap());
        host.world().now_ns = START_NS;
        host.world().processes.insert(PID, Some(Vec::new()));
        for inode in 0..4 {
            let path = folder.path().join(inode.to_string());
            std::fs::write(&path, "no ELF").unwrap();
            host.world().files.insert(inode, path);
        }
        let asked = Asked { frequency: 1000, count: None, precise: 0 };
        let events = ["cpu-clock", "off-cpu", "wall"].map(|name| parse_event(name, asked).unwrap());
        let mut config = Config::new(Feed::Live(host), events.into());
        change(&mut config);
        let (counts, closed) = <(Arc<Counts>, Arc<Mutex<Vec<_>>>)>::default();
        let sink = Arc::clone(&closed);
        let on_close = Box::new(move |window| sink.lock().unwrap().push(window));
        let mut engine = Engine::new(
            config.clone(),
            Outlets { streams: Vec::new(), on_close: Some(on_close) },
            counts.clone(),
        );
        let (runtimes, requests, verdicts) =
            (Box::new(|_, _| {}), Box::new(|_, _| {}), Box::new(|_, _| {}));
        engine.connect(
            &config,
            KernelMaps {
                is_leisurely: false,
                tables: Some(Box::new(Kernel)),
                runtimes,
                requests,
                verdicts,
            },
        );
        Self { host, counts, engine, closed, folder }
    }

    /// Moves the clock to `ms` after the start, by when `records` are all that is missing.
    pub fn at(&mut self, ms: u64, records: impl IntoIterator<Item = Record>) {
        self.host.world().now_ns = time_ns(ms);
        self.engine
            .take(Batch { records: records.into_iter().collect(), complete_until_ns: time_ns(ms) });
    }

    /// The closed windows, then the open one.
    pub fn finish(self) -> Vec<Profile> {
        let last = self.engine.finish();
        self.closed.lock().unwrap().drain(..).chain([last]).collect()
    }
}

pub fn time_ns(ms: u64) -> u64 {
    START_NS + ms * MILLISECOND_NS
}

pub fn record(ms: u64, body: Body) -> Record {
    Record { time_ns: time_ns(ms), body }
}

/// Every file is mapped at the same address.
pub fn region(inode: u64) -> Region {
    let path = format!("/lib{inode}").into();
    let file = MappedFile { path, device: (8, 1), inode, generation: 1, build_id: Vec::new() };
    Region {
        start: ProcessAddress(CODE),
        end: ProcessAddress(2 * CODE),
        offset: FileOffset(0),
        backing: Backing::File(file),
    }
}

pub fn mapped(ms: u64, pid: Pid, inode: u64) -> Record {
    record(ms, Body::Mapped { pid, tid: pid, region: region(inode) })
}

pub fn subject(pid: Pid, event: u8, period: u64) -> Subject {
    Subject { pid, tid: pid, event, period, ..Subject::default() }
}

/// With one frame, `offset` bytes into whatever is mapped.
pub fn sample_of(ms: u64, subject: Subject, offset: u64) -> Record {
    let user = vec![ChainEntry::interrupted(CODE + offset)];
    record(
        ms,
        Body::Sample(Sample { subject, user, ending: Ending::Root, ..Sample::default() }.into()),
    )
}

pub fn sample(ms: u64, pid: Pid) -> Record {
    sample_of(ms, subject(pid, CPU, 1), 0)
}

/// The weight of each stack, after its state if it has one.
pub fn stacks(profiles: &[Profile]) -> BTreeMap<String, u64> {
    let mut weights = BTreeMap::new();
    for profile in profiles {
        for (key, value) in profile.samples() {
            let names =
                profile.stack(key.stack).iter().map(|&id| profile.string(profile.frame(id).name));
            let names: Vec<_> =
                profile.label(key.labels, label::STATE).into_iter().chain(names).collect();
            *weights.entry(names.join(";")).or_default() += value.weight;
        }
    }
    weights
}

pub fn expected<const N: usize>(stacks: [(&str, u64); N]) -> BTreeMap<String, u64> {
    stacks.map(|(stack, weight)| (stack.to_owned(), weight)).into()
}
