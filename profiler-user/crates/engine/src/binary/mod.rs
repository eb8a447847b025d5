//! Executable files, by identity. A mapping comes in; a [`Binary`] goes out, shared by all
//! processes that run the file, and parsed only once a sample falls in it.

mod contents;
mod debug_file;
mod debuginfod;
mod frame_index;
mod frame_table;
mod function_starts;
mod go;
mod layout;
mod recorded;
mod registry;
mod segments;
mod shrink_guard;

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use host::{Found, Host, Linux, Stamp, Whereabouts, open_own};

pub use contents::Contents;
use contents::MAX_COPY_BYTES;
pub use debug_file::{
    build_id_path, find_debug_file, find_package, find_shared_debug_file, open_downloaded,
    path_in_own_root,
};
pub use debuginfod::{Debuginfod, fetch_source};
pub use frame_table::{Description, FrameTable};
pub use function_starts::FunctionStarts;
pub use go::{GoFunction, GoTable};
pub use layout::Layout;
pub use recorded::{RecordedFiles, Search, is_same_build};
pub use registry::{Binaries, VDSO};
pub use shrink_guard::guarded;

/// Never reused, and never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BinaryId(pub u32);

/// One version of one executable file.
#[derive(Debug)]
pub struct Binary {
    host: &'static dyn Host,
    pub id: BinaryId,
    /// As the first process to map it saw it.
    pub path: PathBuf,
    /// What to tell the user if a sample of a recording falls in it.
    pub caveat: Option<String>,
    /// Absent when the file could not be found.
    stamp: Option<Stamp>,
    layout: OnceLock<Option<Layout>>,
    state: Mutex<State>,
    last_used_ns: AtomicU64,
    /// Set when it holds a runtime: by its name, whether a function is that runtime's own.
    pub(crate) runtime_owns: OnceLock<fn(&str) -> bool>,
}

#[derive(Debug, Default)]
struct State {
    /// Keeps the file within reach after its process, its name or its container is gone.
    handle: Option<Arc<OwnedFd>>,
    contents: Option<Arc<Contents>>,
    /// Where to look once the handle has been closed.
    whereabouts: Option<Whereabouts>,
    retry_after_ns: u64,
    unchanged_at_ns: Option<u64>,
}

impl Binary {
    fn new(path: &Path, found: Option<Found>) -> Self {
        Self::on(&Linux, path, found)
    }

    fn on(host: &'static dyn Host, path: &Path, found: Option<Found>) -> Self {
        static NEXT_ID: AtomicU32 = AtomicU32::new(1);
        let (stamp, handle) = found.map(|found| (found.stamp, Arc::new(found.handle))).unzip();
        Self {
            host,
            id: BinaryId(NEXT_ID.fetch_add(1, Ordering::Relaxed)),
            path: path.into(),
            caveat: None,
            stamp,
            layout: OnceLock::new(),
            state: Mutex::new(State { handle, ..State::default() }),
            last_used_ns: AtomicU64::new(host.monotonic_ns()),
            runtime_owns: OnceLock::new(),
        }
    }

    /// A file of which only the name is known.
    pub fn unreadable(path: &Path) -> Self {
        Self::new(path, None)
    }

    /// A file in the profiler's own view of the file system.
    pub fn open(path: &Path) -> std::io::Result<Self> {
        Ok(Self::new(path, Some(open_own(path)?)))
    }

    pub fn file_name(&self) -> std::borrow::Cow<'_, str> {
        self.path.file_name().unwrap_or(self.path.as_os_str()).to_string_lossy()
    }

    /// Absent when the file cannot be read, or is no ELF file.
    pub fn layout(&self) -> Option<&Layout> {
        if self.layout.get().is_none() {
            let contents = self.contents()?;
            self.layout
                .get_or_init(|| guarded(&contents, || Layout::parse(contents.bytes())).flatten());
        }
        self.layout.get()?.as_ref()
    }

    /// The file's bytes, if it can be reached and has not been written since it was mapped.
    pub fn contents(&self) -> Option<Arc<Contents>> {
        self.contents_within(MAX_COPY_BYTES)
    }

    /// For a look that is not worth the copy of a large file from a network.
    pub fn contents_if_cheap(&self) -> Option<Arc<Contents>> {
        self.contents_within(1 << 20)
    }

    fn contents_within(&self, max_copy_bytes: u64) -> Option<Arc<Contents>> {
        let (stamp, now) = (self.stamp?, self.touch());
        let (contents, handle, whereabouts) = {
            let state = self.state();
            if now < state.retry_after_ns {
                return None;
            }
            (state.contents.clone(), state.handle.clone(), state.whereabouts.clone())
        };
        // No lock is held here, as the file system may be slow.
        let contents = contents.filter(|contents| contents.is_intact()).or_else(|| {
            let handle = handle
                .or_else(|| Some(Arc::new(self.host.find_file_again(whereabouts?, stamp)?)))?;
            Contents::load(handle, stamp, max_copy_bytes).map(Arc::new)
        });
        if contents.is_none() && max_copy_bytes < MAX_COPY_BYTES {
            return None;
        }
        let mut state = self.state();
        state.contents.clone_from(&contents);
        if contents.is_some() {
            (state.handle, state.retry_after_ns) = (None, 0);
        } else {
            state.retry_after_ns = now + model::SECOND_NS;
        }
        contents
    }

    /// The profiled process's view of the file system, for files that belong with this one.
    pub fn whereabouts(&self) -> Option<Whereabouts> {
        self.state().whereabouts.clone()
    }

    /// Whether the file was never found, or could not be read at the last try.
    pub fn is_lost(&self) -> bool {
        self.stamp.is_none() || self.state().retry_after_ns != 0
    }

    pub fn is_mapped_as(&self, file: &model::MappedFile) -> bool {
        let identity = |file: &model::MappedFile| (file.device, file.inode);
        self.state().whereabouts.as_ref().is_some_and(|own| identity(&own.file) == identity(file))
    }

    pub fn is_same_file(&self, file: &std::fs::File) -> bool {
        let stamps = self.stamp.zip(Stamp::of(file).ok());
        stamps.is_some_and(|(own, other)| (own.device, own.inode) == (other.device, other.inode))
    }

    /// Whether the file is held open. Those who keep their own handle to it drop theirs when not.
    pub fn is_open(&self) -> bool {
        let state = self.state();
        state.handle.is_some() || state.contents.is_some()
    }

    /// As [`Self::is_open`], of these very contents.
    pub fn holds(&self, contents: &Arc<Contents>) -> bool {
        self.state().contents.as_ref().is_some_and(|own| Arc::ptr_eq(own, contents))
            && !contents.is_damaged()
    }

    fn close(&self) {
        let mut state = self.state();
        (state.handle, state.contents, state.unchanged_at_ns) = (None, None, None);
    }

    fn touch(&self) -> u64 {
        let now = self.host.monotonic_ns();
        self.last_used_ns.store(now, Ordering::Relaxed);
        now
    }

    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}
