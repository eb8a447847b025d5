//! Where in a range a level was last read.

use model::{Kill, Profile, Span};

/// A reading comes at least every ten seconds, so one that is older is of something that has ended.
pub const READING_AGE_NS: i64 = 11_000_000_000;

#[derive(Default)]
pub struct Readings {
    /// The last block or window that has one, and the one after that.
    pub last: Option<Span>,
    pub next: Option<Span>,
    pub covered: Option<Span>,
    pub sampled_ns: i64,
    pub kills: Vec<Kill>,
}

impl Readings {
    /// Takes summaries, oldest first.
    pub fn see(&mut self, summary: &Profile, span: Span, sampled_ns: i64) {
        self.covered = Some(self.covered.map_or(span, |covered| covered.union(span)));
        self.sampled_ns += sampled_ns;
        self.kills.extend(summary.kills());
        (self.last, self.next) = if summary.has_reading() {
            (Some(span), None)
        } else {
            (self.last, self.next.or(Some(span)))
        };
    }
}
