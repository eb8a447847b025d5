//! Gives places their names: function, file and line, with the functions inlined there.
//! Each distinct place is looked up once, and kept in a bounded cache.

mod declarations;
mod doubts;
mod elf;
mod exports;
mod file_names;
mod go;
mod jit;
mod kernel;
mod plt;
mod room;
mod shared_dwarf;
mod sources;
mod symbol;

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use model::{ElfAddress, FrameKind, KernelAddress, KernelChange, Pid};

pub use file_names::{Evidence, FileNames};
pub use kernel::{KernelNamer, KernelSymbols, RecordedKernel, running_kernel};
pub use shared_dwarf::demangled;
pub use symbol::{Symbol, SymbolOptions, Symbols};

use crate::binary::{Binary, BinaryId, Debuginfod};
use crate::ledger::{LEDGER, NOBODY, Work};
use crate::process::JitFile;
use crate::unwind::{BinarySet, Place};
use doubts::Doubts;
use elf::ElfSymbols;
use room::Room;
use sources::MAX_TABLE_BYTES;
use symbol::Texts;

/// Places in each of the cache's two halves.
const CACHED_PLACES: usize = 14_000;
/// Files whose symbols are held parsed.
const MAX_PARSED_FILES: usize = 48;

pub struct Symbolizer {
    options: SymbolOptions,
    kernel: KernelSymbols,
    /// With the time of each one's last use.
    files: HashMap<BinaryId, (ElfSymbols, Instant)>,
    /// How often each file has been dropped for being idle.
    times_idle: HashMap<BinaryId, u32>,
    spares_memory: bool,
    room: Room,
    debuginfod: Option<Debuginfod>,
    generated: jit::Generated,
    doubts: Doubts,
    have_names_changed: bool,
    /// The process whose frames are being named.
    payer: Pid,
    /// When `recent` is full it becomes `older`, so what is in use survives.
    recent: HashMap<Place, Symbols>,
    older: HashMap<Place, Symbols>,
    texts: Texts,
}

impl Symbolizer {
    pub fn new(options: SymbolOptions, kernel: KernelSymbols) -> Self {
        Self {
            options,
            kernel,
            files: HashMap::default(),
            times_idle: HashMap::default(),
            spares_memory: false,
            room: Room::default(),
            debuginfod: None,
            generated: jit::Generated::default(),
            doubts: Doubts::default(),
            have_names_changed: false,
            payer: NOBODY,
            recent: HashMap::default(),
            older: HashMap::default(),
            texts: Texts::default(),
        }
    }

    /// Asks the servers in `DEBUGINFOD_URLS` for missing debug files, and waits up to `patience` in all.
    pub fn use_debuginfod(&mut self, patience: Duration) {
        self.debuginfod = Debuginfod::from_environment(patience);
    }

    /// Files are read at the cost of this process, from now on.
    pub fn work_for(&mut self, pid: Pid) {
        self.payer = pid;
    }

    /// The name of generated code. It is never cached, as the next code may take its address.
    pub fn generated(
        &mut self,
        place: Place,
        file: Option<&Arc<JitFile>>,
        time_ns: u64,
    ) -> Option<&str> {
        let (Place::Anonymous(address), Some(file)) = (place, file) else { return None };
        self.generated.name(file, address.0, time_ns, self.payer)
    }

    pub fn foresee_in_kernel<'a>(&mut self, changes: impl Iterator<Item = &'a KernelChange>) {
        self.kernel.foresee(changes);
    }

    pub fn kernel_changed(&mut self, change: KernelChange) {
        self.kernel.apply(change);
    }

    pub fn kernel(&mut self, address: KernelAddress) -> &str {
        let _bill = LEDGER.bill_if_slow(NOBODY, Work::Names);
        // The address would reveal the kernel's layout.
        self.kernel.name(address).unwrap_or("[kernel]")
    }

    pub fn user(&mut self, place: Place, binaries: &BinarySet) -> Symbols {
        if let Place::InElf(id, _) = place {
            self.reconsider(&binaries[&id]);
        }
        if let Some(known) = self.recent.get(&place) {
            return known.clone();
        }
        let symbols = match (self.older.remove(&place), place) {
            (Some(known), _) => known,
            (None, Place::InElf(id, address)) => match self.look_up(&binaries[&id], address) {
                Some(symbols) => symbols.into(),
                None => return [unnamed(&binaries[&id], address.0)].into(),
            },
            (None, Place::InFile(id, offset)) => [unnamed(&binaries[&id], offset.0)].into(),
            (None, Place::Anonymous(_)) => {
                [Symbol::bare("[anonymous code]", FrameKind::Unnamed)].into()
            }
        };
        if self.recent.len() >= CACHED_PLACES / if self.spares_memory { 8 } else { 1 } {
            self.older = std::mem::take(&mut self.recent);
            self.texts.0.retain(|text| Rc::strong_count(text) > 1);
        }
        self.recent.insert(place, symbols.clone());
        symbols
    }

    /// Whether the answer that [`Self::user`] has just given may be kept. It may not when the file
    /// could not be read at that moment.
    pub fn is_settled(&self, place: Place) -> bool {
        self.recent.contains_key(&place)
    }

    /// Absent when the file cannot be read now.
    fn look_up(&mut self, binary: &Arc<Binary>, address: ElfAddress) -> Option<Vec<Symbol>> {
        let _bill = LEDGER.bill(self.payer, Work::Names);
        if !self.files.contains_key(&binary.id) {
            let opened = self.open(binary)?;
            self.keep(binary.id, opened);
        }
        let (file, last_use) = self.files.get_mut(&binary.id)?;
        *last_use = Instant::now();
        let symbols = file.symbols(address, &mut self.texts);
        self.doubts.note(binary, file, symbols.is_none().then_some(address));
        let start = || file.function_start(address).unwrap_or(address);
        Some(symbols.unwrap_or_else(|| vec![unnamed(binary, start().0)]))
    }

    fn open(&mut self, binary: &Arc<Binary>) -> Option<ElfSymbols> {
        if LEDGER.holds_back(self.payer, Work::Names) {
            return None;
        }
        let needed = sources::table_bytes(&*binary.contents()?)
            .filter(|&it| it <= MAX_TABLE_BYTES)
            .unwrap_or(0);
        let spare = self.room.left_after(needed, Instant::now(), || self.files.clear())?;
        let max_debug_bytes =
            if self.spares_memory { 0 } else { self.options.max_debug_bytes.min(spare / 2) };
        let options = SymbolOptions { max_debug_bytes, ..self.options };
        ElfSymbols::open(binary, options, self.debuginfod.as_mut())
    }

    fn keep(&mut self, id: BinaryId, file: ElfSymbols) {
        self.files.remove(&id);
        self.make_room(file.debug_bytes());
        self.files.insert(id, (file, Instant::now()));
    }

    /// Now and then, opens a file afresh that gave less than it might, and takes it if it gives more.
    fn reconsider(&mut self, binary: &Arc<Binary>) {
        let Some(doubt) = self.doubts.due(binary.id) else { return };
        let _bill = LEDGER.bill(self.payer, Work::Names);
        let Some(mut file) = self.open(binary) else { return };
        if doubt.is_resolved_by(&mut file, &mut self.texts) {
            self.doubts.forget(binary.id);
            self.keep(binary.id, file);
            for places in [&mut self.recent, &mut self.older] {
                places.retain(|place, _| !matches!(place, Place::InElf(id, _) if *id == binary.id));
            }
            self.have_names_changed = true;
        }
    }

    /// Drops the files that were used longest ago, until one with this much DWARF fits.
    fn make_room(&mut self, debug_bytes: u64) {
        let budget = self.options.max_debug_bytes.saturating_add(self.options.max_debug_bytes / 2);
        loop {
            let is_crowded = self.files.len() >= MAX_PARSED_FILES;
            let held: u64 = self.files.values().map(|(file, _)| file.debug_bytes()).sum();
            let is_heavy = held + debug_bytes > budget;
            let is_culprit = |file: &ElfSymbols| is_crowded || (is_heavy && file.debug_bytes() > 0);
            let culprits = self.files.iter().filter(|(_, (file, _))| is_culprit(file));
            let Some((&idlest, _)) = culprits.min_by_key(|(_, (_, used))| *used) else { return };
            self.files.remove(&idlest);
        }
    }

    /// While it holds, files that are opened are named from their symbol tables alone, and fewer
    /// places are cached.
    pub fn spare_memory(&mut self, spares_memory: bool) {
        self.spares_memory = spares_memory;
    }

    /// Of the `limit_bytes`, BPF maps have taken `map_bytes`.
    pub fn limit_memory(&mut self, limit_bytes: u64, map_bytes: u64) {
        self.generated.max_bytes = limit_bytes as usize / 8;
        self.room.limit_to(limit_bytes, map_bytes);
    }

    /// A steady program soon has all its places named. A file that is needed again waits four
    /// times as long the next time, so parsing it costs little over a day.
    pub fn drop_idle_files(&mut self) {
        const FIRST_WAIT: Duration = Duration::from_secs(30);
        const MAX_DOUBLINGS: u32 = 6;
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
        self.generated.shrink_to(self.generated.max_bytes / 2);
    }

    /// Lets go of files that nothing runs any more, so that their mounts can go.
    /// Returns whether names have changed, as they do when a debug file has been downloaded.
    pub fn sweep(&mut self) -> bool {
        let has_news = self.debuginfod.as_mut().is_some_and(Debuginfod::has_news);
        self.files.retain(|_, (file, _)| file.is_wanted() && (file.debug_bytes() > 0 || !has_news));
        self.generated.sweep();
        self.doubts.sweep();
        if has_news {
            (self.recent, self.older) = Default::default();
        }
        std::mem::take(&mut self.have_names_changed) || has_news
    }
}

fn unnamed(binary: &Binary, offset: u64) -> Symbol {
    Symbol::bare(&format!("{}+{offset:#x}", binary.file_name()), FrameKind::Unnamed)
}
