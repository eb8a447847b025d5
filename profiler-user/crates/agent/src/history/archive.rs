//! Takes closed windows to the store on a thread of its own, so that a slow or full disk never
//! reaches sampling. Windows wait in memory meanwhile, and can be queried there.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, RwLock};

use model::{Counts, Loss, Profile, causes};

use super::sources::Glimpses;
use crate::store::Store;

const MAX_WAITING_BYTES: usize = 16 << 20;
const MAX_WAITING_WINDOWS: usize = 90;

#[derive(Default)]
struct Waiting {
    windows: VecDeque<Arc<Profile>>,
    /// The starts of the last few windows to close, wherever they are now.
    closed_starts: VecDeque<i64>,
    closed_until_ns: Option<i64>,
    /// The first window is being written, and must not be dropped meanwhile.
    is_writing: bool,
    has_news: bool,
    is_closing: bool,
}

pub struct Archive {
    folder: PathBuf,
    waiting: Mutex<Waiting>,
    news: Condvar,
    /// Held for writing while a window moves from memory to the store, or the store is replaced.
    moving: RwLock<()>,
    is_damaged: AtomicBool,
    counts: Arc<Counts>,
    pub(super) glimpses: Glimpses,
    /// The agent that had the folder before this one has stored all up to this time.
    taken_over_ns: i64,
}

impl Archive {
    pub fn new(folder: &Path, counts: Arc<Counts>, taken_over_ns: Option<i64>) -> Self {
        let taken_over_ns = taken_over_ns.unwrap_or(i64::MIN);
        let (waiting, news, moving, is_damaged, glimpses) = Default::default();
        Self {
            folder: folder.into(),
            waiting,
            news,
            moving,
            is_damaged,
            counts,
            glimpses,
            taken_over_ns,
        }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Whether it has no sample that the previous agent has stored too.
    pub fn is_own(&self, window: &Profile) -> bool {
        window.span.is_none_or(|span| span.start_ns >= self.taken_over_ns)
    }

    /// The end of the last window that has closed.
    pub fn closed_until_ns(&self) -> Option<i64> {
        self.waiting().closed_until_ns
    }

    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn announce(&self, change: impl FnOnce(&mut Waiting)) {
        let mut waiting = self.waiting();
        change(&mut waiting);
        waiting.has_news = true;
        self.news.notify_one();
    }

    /// Never waits for the disk. When too many windows wait, the oldest is dropped and counted.
    pub fn add(&self, window: Arc<Profile>) {
        self.announce(|waiting| {
            waiting.closed_starts.truncate(MAX_WAITING_WINDOWS);
            waiting.closed_starts.push_front(window.span.map_or(0, |span| span.start_ns));
            waiting.closed_until_ns = window.span.map(|span| span.end_ns);
            waiting.windows.push_back(window);
            let oldest = usize::from(waiting.is_writing);
            while waiting.windows.len() > oldest + 1
                && (waiting.windows.len() > MAX_WAITING_WINDOWS
                    || waiting.windows.iter().map(|window| window.heap_bytes()).sum::<usize>()
                        > MAX_WAITING_BYTES)
                && let Some(dropped) = waiting.windows.remove(oldest)
            {
                self.counts.storage.windows_dropped.add(1);
                let samples = dropped.samples().map(|(_, value)| value.samples).sum();
                self.counts.lost(Loss::Storage).add(samples);
            }
        });
    }

    /// The windows that `look_in_store` does not see, with what it returns. `open` is the open
    /// window as it was a moment ago, and is left out if it has closed since.
    pub fn consistently<T>(
        &self,
        open: Option<Profile>,
        look_in_store: impl FnOnce() -> T,
    ) -> (Vec<Arc<Profile>>, T) {
        let _still = self.moving.read().unwrap_or_else(PoisonError::into_inner);
        let waiting = self.waiting();
        let open = open.filter(|open| {
            self.is_own(open)
                && open.span.is_some_and(|span| !waiting.closed_starts.contains(&span.start_ns))
        });
        let windows = waiting.windows.iter().cloned().chain(open.map(Arc::new)).collect();
        drop(waiting);
        (windows, look_in_store())
    }

    pub fn report_damage(&self) {
        self.is_damaged.store(true, Ordering::Relaxed);
        self.announce(|_| {});
    }

    /// Makes [`Self::run`] return once it has tried to write all that waits.
    pub fn close(&self) {
        self.announce(|waiting| waiting.is_closing = true);
    }

    /// Calls `on_written` each time that new windows may be in the store.
    pub fn run(&self, store: &mut Store, on_written: impl Fn()) {
        let mut is_failing = false;
        // The first round inspects the store, before any window has closed.
        self.announce(|_| {});
        loop {
            self.publish_usage(store);
            let mut waiting = self
                .news
                .wait_while(self.waiting(), |waiting| !waiting.has_news)
                .unwrap_or_else(PoisonError::into_inner);
            let is_closing = waiting.is_closing;
            waiting.has_news = false;
            drop(waiting);
            let result = self.write_waiting(store, is_closing);
            on_written();
            match (&result, is_failing) {
                (Err(error), false) => log::warn!(
                    "cannot write history in {}: {}; sampling goes on, and writing will resume",
                    self.folder.display(),
                    causes(error)
                ),
                (Ok(()), true) => log::warn!("history is being written again"),
                _ => {}
            }
            is_failing = result.is_err();
            self.counts.storage.write_failures.add(is_failing.into());
            if is_closing {
                return;
            }
        }
    }

    fn write_waiting(&self, store: &mut Store, is_closing: bool) -> anyhow::Result<()> {
        if self.is_damaged.swap(false, Ordering::Relaxed) {
            store.note_damage();
        }
        store.inspect()?;
        loop {
            let moving = self.moving.write();
            store.restore()?;
            let mut waiting = self.waiting();
            let Some(window) = waiting.windows.front().cloned() else { return Ok(()) };
            waiting.is_writing = true;
            drop(waiting);
            let inserted = store.insert(&window);
            let mut waiting = self.waiting();
            waiting.is_writing = false;
            inserted?;
            waiting.windows.pop_front();
            drop((waiting, moving));
            if let (Some(span), false) = (window.span, is_closing) {
                store.maintain(span.end_ns)?;
            }
        }
    }

    fn publish_usage(&self, store: &Store) {
        let (usage, storage) = (store.usage(), &self.counts.storage);
        storage.bytes.set(usage.bytes);
        storage.oldest_unix_ns.set(usage.extent.map_or(0, |extent| extent.start_ns as u64));
        host::memory::release_free_pages();
    }
}
