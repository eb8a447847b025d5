//! The time that a profile covers.

use std::fmt;

/// A stretch of Unix time, in nanoseconds. The end is not part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub start_ns: i64,
    pub end_ns: i64,
}

impl Span {
    pub fn length_ns(self) -> i64 {
        self.end_ns.saturating_sub(self.start_ns)
    }

    pub fn union(self, other: Self) -> Self {
        Self { start_ns: self.start_ns.min(other.start_ns), end_ns: self.end_ns.max(other.end_ns) }
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.start_ns < other.end_ns && other.start_ns < self.end_ns
    }
}

/// What decided how much a profile holds, and so how it compares with another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Extent {
    #[default]
    Unknown,
    /// A command ran to its end: twice the weight is twice as slow.
    Work,
    /// Sampling went on for this long: twice the weight in twice the time is no change.
    Time { sampled_ns: i64 },
}

/// In local time, such as `2026-12-25 03:12:00 to 03:27:00 CET`.
impl fmt::Display for Span {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let instant = |ns: i64| jiff::Timestamp::from_nanosecond(ns.into()).unwrap_or_default();
        let local = |ns| instant(ns).to_zoned_datetime(jiff::tz::TimeZone::system());
        let (start, end) = (local(self.start_ns), local(self.end_ns));
        let end_format = if start.date() == end.date() { "%T %Z" } else { "%F %T %Z" };
        write!(formatter, "{} to {}", start.strftime("%F %T"), end.strftime(end_format))
    }
}
