//! Which files each process runs, for a watch that looks into them.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use model::Pid;

use crate::binary::Binary;
use crate::process::Mapping;

/// Changes wait until the watch takes them. Beyond these, it learns of a process from its next size.
const MAX_PROCESSES: usize = 4096;
const MAX_FILES: usize = 1024;

#[derive(Clone)]
pub struct LoadedFile {
    pub binary: Arc<Binary>,
    mapping: Mapping,
}

impl LoadedFile {
    pub fn bytes(&self) -> u64 {
        self.mapping.distance_to(self.mapping.range.end)
    }

    /// By how much the file's addresses are moved.
    pub fn bias(&self) -> Option<u64> {
        self.mapping.bias()
    }
}

#[derive(Default)]
pub struct News {
    /// What was known of the process no longer holds.
    pub is_fresh: bool,
    /// It was forked, and so has a copy of what another had done.
    pub is_copy: bool,
    pub files: Vec<LoadedFile>,
}

#[derive(Default)]
pub struct FileBoard {
    news: Mutex<HashMap<Pid, News>>,
    generation: AtomicU32,
    waker: Mutex<Option<Box<dyn Fn() + Send>>>,
}

impl FileBoard {
    pub fn wake_with(&self, waker: Box<dyn Fn() + Send>) {
        *self.waker.lock().unwrap_or_else(PoisonError::into_inner) = Some(waker);
    }

    /// For a new watch, which is to be told everything again.
    pub(crate) fn forget_all(&self) {
        self.generation.fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn generation(&self) -> u32 {
        self.generation.load(Ordering::Relaxed)
    }

    fn wake(&self) {
        self.waker.lock().unwrap_or_else(PoisonError::into_inner).iter().for_each(|wake| wake());
    }

    pub(crate) fn begin(&self, pid: Pid, is_copy: bool) {
        let mut news = self.news();
        if news.len() < MAX_PROCESSES || news.contains_key(&pid) {
            news.insert(pid, News { is_fresh: true, is_copy, files: Vec::new() });
        }
        if news.len() >= MAX_PROCESSES / 2 {
            self.wake();
        }
    }

    /// Returns whether there was room.
    pub(crate) fn tell<'a>(
        &self,
        pid: Pid,
        mappings: impl IntoIterator<Item = &'a Mapping>,
        is_urgent: bool,
    ) -> bool {
        let loaded = |mapping: &Mapping| {
            Some(LoadedFile { binary: mapping.binary()?.clone(), mapping: mapping.clone() })
        };
        let mut loaded =
            mappings.into_iter().filter(|mapping| !mapping.is_copy).filter_map(loaded).peekable();
        let mut news = self.news();
        if loaded.peek().is_none() || (news.len() >= MAX_PROCESSES && !news.contains_key(&pid)) {
            return loaded.peek().is_none();
        }
        let files = &mut news.entry(pid).or_default().files;
        files.extend(loaded.take(MAX_FILES - files.len()));
        drop(news);
        if is_urgent {
            self.wake();
        }
        true
    }

    pub(crate) fn take(&self) -> HashMap<Pid, News> {
        std::mem::take(&mut self.news())
    }

    fn news(&self) -> MutexGuard<'_, HashMap<Pid, News>> {
        self.news.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
