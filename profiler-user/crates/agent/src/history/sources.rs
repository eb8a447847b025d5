//! What an answer is read from, and the open window as recent answers saw it. That goes on growing,
//! so a zoom or a download would otherwise have more samples than the page that asks for it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use model::{Profile, Span};

use crate::store::{BlockRow, Reader};

const MAX_GLIMPSES: usize = 64;
/// A client has an answer's end in milliseconds, and asks for one less to stay inside its block.
const END_SLACK_NS: i64 = 2_000_000;

#[derive(Default)]
pub struct Glimpses(Mutex<VecDeque<(Span, Arc<Profile>)>>);

impl Glimpses {
    /// If `range` ends where an earlier answer did, its last window becomes what that answer saw.
    /// Otherwise the last window is kept for such a request, within `max_bytes` for all.
    pub(super) fn repeat_or_keep(&self, range: Span, sources: &mut Sources, max_bytes: usize) {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let ends_there = |(seen, _): &&(Span, _)| {
            (1..=END_SLACK_NS).contains(&seen.end_ns.saturating_sub(range.end_ns))
        };
        if let Some((seen, window)) = kept.iter().find(ends_there) {
            let count = sources.blocks.len() + sources.windows.len();
            sources.blocks.retain(|block| block.span.start_ns != seen.start_ns);
            sources.windows.retain(|it| it.span.is_none_or(|span| span.start_ns != seen.start_ns));
            if sources.blocks.len() + sources.windows.len() < count {
                sources.windows.push(window.clone());
            }
            return;
        }
        kept.extend(sources.windows.last().and_then(|last| Some((last.span?, last.clone()))));
        let mut bytes: usize = kept.iter().map(|(_, window)| window.heap_bytes()).sum();
        while (kept.len() > MAX_GLIMPSES || bytes > max_bytes)
            && let Some((_, oldest)) = kept.pop_front()
        {
            bytes -= oldest.heap_bytes();
        }
    }
}

/// All that may hold samples of a range.
pub struct Sources {
    pub reader: Option<Reader>,
    pub blocks: Vec<BlockRow>,
    pub windows: Vec<Arc<Profile>>,
    /// Where the blocks began, before those without the wanted trace were left out.
    pub oldest_ns: Option<i64>,
    pub warnings: Vec<String>,
    pub deadline: Option<Instant>,
}

impl Sources {
    pub fn span(&self) -> Option<Span> {
        let of_windows = self.windows.iter().filter_map(|window| window.span);
        self.blocks.iter().map(|block| block.span).chain(of_windows).reduce(Span::union)
    }
}
