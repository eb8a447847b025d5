//! Gives places their names: function, file and line, with the functions inlined there.
//! Each distinct place is looked up once, and kept in a bounded cache.

mod elf;
mod exports;
mod jit;
mod kernel;
mod plt;
mod shared_dwarf;
mod sources;

use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use foldhash::HashMap;

pub use kernel::{KernelSymbols, RecordedKernel};

use crate::address::KernelAddress;
use crate::binary::{BinaryId, Debuginfod};
use crate::process::JitFile;
use crate::profile::FrameKind;
use crate::raw::KernelChange;
use crate::unwind::{BinarySet, Place};
use elf::ElfSymbols;

/// Places in each of the cache's two halves.
const CACHED_PLACES: usize = 14_000;
/// Files whose symbols are held parsed.
const MAX_PARSED_FILES: usize = 48;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub inlined_frames: bool,
    /// Above this much DWARF, a file is named from its symbol table alone.
    pub max_debug_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    pub name: Rc<str>,
    pub kind: FrameKind,
    pub file: Option<Rc<str>>,
    pub line: u32,
}

impl Symbol {
    pub fn bare(name: &str, kind: FrameKind) -> Self {
        Self { name: name.into(), kind, file: None, line: 0 }
    }
}

/// The function at a place, then those inlined into it, outermost first.
pub type Symbols = Rc<[Symbol]>;

pub struct Symbolizer {
    options: Options,
    kernel: KernelSymbols,
    /// With the time of each one's last use.
    files: HashMap<BinaryId, (ElfSymbols, Instant)>,
    /// How often each file has been dropped for being idle.
    times_idle: HashMap<BinaryId, u32>,
    has_read_files: bool,
    spares_memory: bool,
    debuginfod: Option<Debuginfod>,
    /// By the address of each process's file, which the weak reference keeps from being reused.
    generated: HashMap<usize, (Weak<JitFile>, jit::JitNames)>,
    /// When `recent` is full it becomes `older`, so what is in use survives.
    recent: HashMap<Place, Symbols>,
    older: HashMap<Place, Symbols>,
    texts: Texts,
}

impl Symbolizer {
    pub fn new(options: Options, kernel: KernelSymbols) -> Self {
        let (files, recent, older, texts) = Default::default();
        Self {
            options,
            kernel,
            files,
            times_idle: HashMap::default(),
            has_read_files: false,
            spares_memory: false,
            debuginfod: None,
            generated: HashMap::default(),
            recent,
            older,
            texts,
        }
    }

    /// Asks the servers in `DEBUGINFOD_URLS` for missing debug files, and waits up to `patience` in all.
    pub fn use_debuginfod(&mut self, patience: Duration) {
        self.debuginfod = Debuginfod::from_environment(patience);
    }

    /// The name of generated code. It is never cached, as the next code may take its address.
    pub fn generated(
        &mut self,
        place: Place,
        file: Option<&Arc<JitFile>>,
        time_ns: u64,
    ) -> Option<&str> {
        let (Place::Anonymous(address), Some(file)) = (place, file) else { return None };
        let (_, names) = self
            .generated
            .entry(Arc::as_ptr(file).addr())
            .or_insert_with(|| (Arc::downgrade(file), Default::default()));
        names.name(&file.0, file.1, address.0, time_ns)
    }

    pub fn kernel_changed(&mut self, change: KernelChange) {
        self.kernel.apply(change);
    }

    pub fn kernel(&mut self, address: KernelAddress) -> &str {
        // The address would reveal the kernel's layout.
        self.kernel.name(address).unwrap_or("[kernel]")
    }

    pub fn user(&mut self, place: Place, binaries: &BinarySet) -> Symbols {
        if let Some(known) = self.recent.get(&place) {
            return known.clone();
        }
        let symbols =
            self.older.remove(&place).unwrap_or_else(|| self.look_up(place, binaries).into());
        if self.recent.len() >= CACHED_PLACES {
            self.older = std::mem::take(&mut self.recent);
            self.texts.0.retain(|text| Rc::strong_count(text) > 1);
        }
        self.recent.insert(place, symbols.clone());
        symbols
    }

    fn look_up(&mut self, place: Place, binaries: &BinarySet) -> Vec<Symbol> {
        let unnamed = |id, offset: u64| {
            vec![Symbol::bare(
                &format!("{}+{offset:#x}", binaries[&id].file_name()),
                FrameKind::Unnamed,
            )]
        };
        let (id, address) = match place {
            Place::InElf(id, address) => (id, address),
            Place::InFile(id, offset) => return unnamed(id, offset.0),
            Place::Anonymous(_) => {
                return vec![Symbol::bare("[anonymous code]", FrameKind::Unnamed)];
            }
        };
        if !self.files.contains_key(&id) {
            let max_debug_bytes = if self.spares_memory { 0 } else { self.options.max_debug_bytes };
            let opened = ElfSymbols::open(
                &binaries[&id],
                Options { max_debug_bytes, ..self.options },
                self.debuginfod.as_mut(),
            );
            self.make_room(opened.as_ref().map_or(0, ElfSymbols::debug_bytes));
            self.files.extend(opened.map(|file| (id, (file, Instant::now()))));
        }
        self.has_read_files = true;
        let Some((file, last_use)) = self.files.get_mut(&id) else { return unnamed(id, address.0) };
        *last_use = Instant::now();
        file.symbols(address, &mut self.texts)
            .unwrap_or_else(|| unnamed(id, file.function_start(address).unwrap_or(address).0))
    }

    /// Drops the files that were used longest ago, until one with this much DWARF fits.
    fn make_room(&mut self, debug_bytes: u64) {
        let budget = self.options.max_debug_bytes.saturating_add(self.options.max_debug_bytes / 2);
        loop {
            let is_crowded = self.files.len() >= MAX_PARSED_FILES;
            let is_heavy = self.files.values().map(|(file, _)| file.debug_bytes()).sum::<u64>()
                + debug_bytes
                > budget;
            let culprits = self
                .files
                .iter()
                .filter(|(_, (file, _))| is_crowded || (is_heavy && file.debug_bytes() > 0));
            let Some((&idlest, _)) = culprits.min_by_key(|(_, (_, last_use))| *last_use) else {
                return;
            };
            self.files.remove(&idlest);
        }
    }

    /// While it holds, files that are opened are named from their symbol tables alone.
    pub fn spare_memory(&mut self, spares_memory: bool) {
        self.spares_memory = spares_memory;
    }

    /// A steady program soon has all its places named. A file that is needed again waits four
    /// times as long the next time, so parsing it costs little over a day.
    pub fn drop_idle_files(&mut self) {
        const FIRST_WAIT: Duration = Duration::from_secs(8);
        const MAX_DOUBLINGS: u32 = 8;
        if self.times_idle.len() > CACHED_PLACES {
            self.times_idle.clear();
        }
        self.files.retain(|&id, (_, last_use)| {
            let times = self.times_idle.entry(id).or_default();
            let is_idle = last_use.elapsed() > FIRST_WAIT * (1 << MAX_DOUBLINGS.min(2 * *times));
            *times += u32::from(is_idle);
            !is_idle
        });
    }

    pub fn drop_caches(&mut self) {
        (self.files, self.recent, self.older, self.texts) = Default::default();
    }

    /// Since this last said so.
    pub fn has_read_files(&mut self) -> bool {
        std::mem::take(&mut self.has_read_files)
    }

    /// Lets go of files that nothing runs any more, so that their mounts can go.
    /// Returns whether names have changed, as they do when a debug file has been downloaded.
    pub fn sweep(&mut self) -> bool {
        let has_news = self.debuginfod.as_ref().is_some_and(Debuginfod::has_news);
        self.files.retain(|_, (file, _)| file.is_wanted() && (file.debug_bytes() > 0 || !has_news));
        self.generated.retain(|_, (file, _)| file.strong_count() > 0);
        if has_news {
            (self.recent, self.older) = Default::default();
        }
        has_news
    }
}

/// Shares each name and path among the places that have it.
#[derive(Default)]
struct Texts(foldhash::HashSet<Rc<str>>);

impl Texts {
    fn share(&mut self, text: &str) -> Rc<str> {
        let text = crate::text::shortened(text, crate::text::MAX_NAME_BYTES);
        self.0.get(&*text).cloned().unwrap_or_else(|| {
            let shared = Rc::<str>::from(text);
            self.0.insert(shared.clone());
            shared
        })
    }
}
