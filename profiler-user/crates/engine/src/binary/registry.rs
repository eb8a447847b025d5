//! All files that profiled processes have mapped, and which of them are held open.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use foldhash::HashMap;
use host::{Found, Host, Stamp, Whereabouts, in_memory};
use model::{MappedFile, SECOND_NS};
use rustix::process::{Resource, getrlimit};

use super::Binary;

/// How many files that nothing maps any more are remembered, in case they run again.
const MAX_UNMAPPED: usize = 1024;
pub const VDSO: &str = "[vdso]";

pub struct Binaries {
    host: &'static dyn Host,
    by_stamp: HashMap<Stamp, Arc<Binary>>,
    /// Saves a search while the file is open, when its inode number cannot have been reused.
    by_mapping: HashMap<MappedFile, std::sync::Weak<Binary>>,
    vdso: Arc<Binary>,
    max_open: usize,
    /// An upper bound between sweeps.
    open: usize,
    linger: Duration,
}

impl Binaries {
    /// A file that nothing maps is closed after `linger`, so that its mount can go.
    pub fn new(host: &'static dyn Host, linger: Duration) -> Self {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let max_open = (descriptors / 3).clamp(8, 512) as usize;
        Self {
            host,
            by_stamp: HashMap::default(),
            by_mapping: HashMap::default(),
            vdso: Arc::new(Binary::new(VDSO.as_ref(), copy_of_vdso())),
            max_open,
            open: 0,
            linger,
        }
    }

    /// The file behind a mapping. One that cannot be found still has a name.
    pub fn mapped(&mut self, whereabouts: Whereabouts) -> Arc<Binary> {
        let known = self.by_mapping.get(&whereabouts.file).and_then(std::sync::Weak::upgrade);
        let known = known.filter(|known| {
            whereabouts.names_one_file() && self.was_unchanged(known, whereabouts.mapped_unix_ns)
        });
        let binary = known.unwrap_or_else(|| self.find(&whereabouts));
        binary.touch();
        let mut state = binary.state();
        (state.whereabouts, state.retry_after_ns) = (Some(whereabouts), 0);
        drop(state);
        binary
    }

    /// One look serves all mappings that were made before it.
    fn was_unchanged(&self, binary: &Binary, mapped_unix_ns: i64) -> bool {
        let now_ns = self.host.monotonic_ns();
        let looked_ns = binary.state().unchanged_at_ns.filter(|&ns| now_ns - ns < SECOND_NS / 10);
        if looked_ns.is_some_and(|ns| self.host.to_unix_ns(ns) > mapped_unix_ns) {
            return true;
        }
        let is_unchanged = is_unchanged(binary);
        binary.state().unchanged_at_ns = is_unchanged.then_some(now_ns);
        is_unchanged
    }

    /// Looks for a lost file through a process that maps it now. Returns what is to take its place.
    pub fn seek(&mut self, lost: &Binary, whereabouts: Whereabouts) -> Option<Arc<Binary>> {
        if lost.stamp.is_some() {
            lost.state().whereabouts = Some(whereabouts);
            return None;
        }
        Some(self.mapped(whereabouts)).filter(|found| found.stamp.is_some())
    }

    fn find(&mut self, whereabouts: &Whereabouts) -> Arc<Binary> {
        let Whereabouts { file, tid, .. } = whereabouts;
        let binary = match self.host.find_file(whereabouts.clone()) {
            Some(found) => self.adopt(&file.path, found),
            None => {
                log::debug!("cannot find {}, which process {tid} mapped", file.path.display());
                Arc::new(Binary::new(&file.path, None))
            }
        };
        self.by_mapping.insert(file.clone(), Arc::downgrade(&binary));
        binary
    }

    fn adopt(&mut self, path: &Path, found: Found) -> Arc<Binary> {
        if self.open >= self.max_open {
            self.sweep();
        }
        if let Some(known) = self.by_stamp.get(&found.stamp) {
            if !known.is_open() {
                self.open += 1;
                known.state().handle = Some(Arc::new(found.handle));
            }
            return known.clone();
        }
        self.open += 1;
        let entry = self.by_stamp.entry(found.stamp);
        entry.or_insert(Arc::new(Binary::on(self.host, path, Some(found)))).clone()
    }

    /// The kernel gives every 64-bit process the same vDSO, so ours serves for all.
    pub fn vdso(&self) -> Arc<Binary> {
        self.vdso.clone()
    }

    /// Closes and forgets what has not been used. Returns how many files stay open.
    pub fn sweep(&mut self) -> usize {
        let now = self.host.monotonic_ns();
        let idle_ns =
            |binary: &Binary| now.saturating_sub(binary.last_used_ns.load(Ordering::Relaxed));
        let may_go = |binary: &Arc<Binary>| Arc::strong_count(binary) == 1 || binary.is_open();
        let candidates = self.by_stamp.iter().filter(|(_, binary)| may_go(binary));
        let mut all: Vec<_> = candidates.map(|(stamp, binary)| (idle_ns(binary), *stamp)).collect();
        all.sort_unstable_by_key(|(idle_ns, _)| *idle_ns);
        let mut unmapped = 0;
        self.open = 0;
        for (idle_ns, stamp) in all {
            let binary = &self.by_stamp[&stamp];
            let is_mapped = Arc::strong_count(binary) > 1;
            let has_lingered = idle_ns > self.linger.as_nanos() as u64;
            let is_copy = || binary.state().contents.as_ref().is_some_and(|it| it.is_copy());
            let is_burden = || !is_mapped || (host::memory::COPIES.is_half_spent() && is_copy());
            if self.open >= self.max_open * 3 / 4 || (has_lingered && is_burden()) {
                binary.close();
            }
            self.open += usize::from(binary.is_open());
            unmapped += usize::from(!is_mapped);
            if !is_mapped && unmapped > MAX_UNMAPPED {
                self.by_stamp.remove(&stamp);
            }
        }
        self.by_mapping.retain(|_, binary| binary.upgrade().is_some_and(|binary| binary.is_open()));
        self.open
    }
}

fn is_unchanged(binary: &Binary) -> bool {
    let state = binary.state();
    match (&state.contents, &state.handle, &binary.stamp) {
        (Some(contents), _, _) => contents.is_intact(),
        (_, Some(handle), Some(stamp)) => {
            Stamp::of(handle).is_ok_and(|now| now.has_contents_of(stamp))
        }
        _ => false,
    }
}

pub(super) fn copy_of_vdso() -> Option<Found> {
    Found::new(in_memory(own_vdso()?).ok()?.into()).ok()
}

fn own_vdso() -> Option<&'static [u8]> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    let region =
        host::procfs::parse_maps(&maps).find(|region| region.backing == model::Backing::Vdso)?;
    let length = (region.end.0 - region.start.0) as usize;
    // SAFETY: the vDSO stays mapped and readable for the life of the process.
    Some(unsafe { std::slice::from_raw_parts(region.start.0 as *const u8, length) })
}
