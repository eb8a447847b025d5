//! All that decides what the engine makes of records.

use std::sync::Arc;
use std::time::Duration;

use host::{Host, Linux};
use model::Profile;

use super::stream::SampleWriter;
use crate::arch::{NATIVE, Processor};
use crate::binary::Search;
use crate::events::{EventSpec, Tuning};
use crate::process::Scope;
use crate::request::EVERY_LABEL;
use crate::symbolize::{RecordedKernel, SymbolOptions};

#[derive(Clone)]
pub struct Config {
    pub feed: Feed,
    /// What the `event` of a sample refers to.
    pub events: Vec<EventSpec>,
    pub tuning: Tuning,
    /// For every sample. They win over a process's own.
    pub fixed_labels: Vec<(String, String)>,
    /// Those of requests that are never kept.
    pub dropped_labels: Vec<String>,
    /// Absent when every process may be read.
    pub scope: Option<Arc<Scope>>,
    pub symbols: SymbolOptions,
    pub detail: Detail,
    /// Past this, rare stacks are folded into their callers.
    pub max_profile_bytes: usize,
    /// Without one, everything goes into one profile.
    pub window: Option<Duration>,
}

/// Where the records come from.
#[derive(Clone)]
pub enum Feed {
    Live(&'static dyn Host),
    /// Its processes are not this host's, and its samples have their weights.
    Recording {
        search: Search,
        kernel: Box<RecordedKernel>,
        processor: &'static dyn Processor,
    },
}

impl Config {
    /// For one profile in full detail.
    pub fn new(feed: Feed, events: Vec<EventSpec>) -> Self {
        Self {
            feed,
            events,
            tuning: Tuning::default(),
            fixed_labels: Vec::new(),
            dropped_labels: Vec::new(),
            scope: None,
            symbols: SymbolOptions { inlined_frames: true, max_debug_bytes: 1 << 30 },
            detail: Detail::Addresses,
            max_profile_bytes: 1 << 30,
            window: None,
        }
    }

    pub fn reads_requests(&self) -> bool {
        self.dropped_labels.iter().all(|name| name != EVERY_LABEL)
    }

    pub(super) fn host(&self) -> &'static dyn Host {
        match self.feed {
            Feed::Live(host) => host,
            Feed::Recording { .. } => &Linux,
        }
    }

    pub(super) fn processor(&self) -> &'static dyn Processor {
        match self.feed {
            Feed::Live(_) => NATIVE,
            Feed::Recording { processor, .. } => processor,
        }
    }
}

/// Where more than the last profile goes. They are called while naming, and must not wait for anything.
#[derive(Default)]
pub struct Outlets {
    /// Each gets every sample. One that fails gets no more.
    pub streams: Vec<Box<dyn SampleWriter>>,
    /// Gets each window as it closes.
    pub on_close: Option<Box<dyn FnMut(Profile) + Send>>,
}

/// How finely frames are told apart. Each step makes more distinct stacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    Lines,
    Addresses,
}
