//! The second stage: names samples, and cuts them into windows of time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use host::Host;
use model::{Counts, Every, Profile, SECOND_NS, SampleKey, Span, Value};

use super::batches::{Item, UnwoundBatch};
use super::config::{Config, Feed, Outlets};
use super::namer::Namer;
use crate::symbolize::KernelNamer;

/// The bounds of the open window. Its length is measured on the monotonic clock, so a wall clock
/// that jumps moves later windows and loses none.
struct OpenWindow {
    start_ns: u64,
    start_unix_ns: i64,
    end_ns: u64,
    lost_before: u64,
}

impl OpenWindow {
    fn new(
        host: &dyn Host,
        start_ns: u64,
        previous_end_unix_ns: Option<i64>,
        length: Option<Duration>,
        lost_before: u64,
    ) -> Self {
        const JUMP_NS: u64 = 50_000_000;
        let measured = host.to_unix_ns(start_ns);
        let start_unix_ns =
            previous_end_unix_ns.filter(|end| end.abs_diff(measured) < JUMP_NS).unwrap_or(measured);
        // Windows end on multiples of their length, so that they nest in minutes and hours.
        let end_ns = length.map_or(u64::MAX, |length| {
            let length = length.as_nanos() as i64;
            start_ns + (length - start_unix_ns.rem_euclid(length)) as u64
        });
        Self { start_ns, start_unix_ns, end_ns, lost_before }
    }

    fn stamp(&self, mut profile: Profile, until_ns: u64, counts: &Counts) -> Profile {
        let end_ns = self.start_unix_ns + until_ns.saturating_sub(self.start_ns).max(1) as i64;
        profile.span = Some(Span { start_ns: self.start_unix_ns, end_ns });
        profile.lost = counts.total_lost().saturating_sub(self.lost_before);
        profile
    }
}

/// The profile is held to its size after so much time, or else after so many samples.
const TIDY_NS: u64 = SECOND_NS / 2;
const TIDY_SAMPLES: usize = 1 << 16;

pub struct Windows {
    host: &'static dyn Host,
    namer: Namer,
    length: Option<Duration>,
    on_close: Option<Box<dyn FnMut(Profile) + Send>>,
    open: OpenWindow,
    named_until_ns: u64,
    tidyings: Every,
    untidy_samples: usize,
    run_starts: VecDeque<u64>,
    counts: Arc<Counts>,
}

impl Windows {
    pub fn new(
        config: Config,
        outlets: Outlets,
        kernel_namer: Option<KernelNamer>,
        counts: Arc<Counts>,
    ) -> Self {
        let (host, length) = (config.host(), config.window);
        let start_ns = if matches!(config.feed, Feed::Live(_)) { host.monotonic_ns() } else { 0 };
        Self {
            host,
            namer: Namer::new(config, outlets.streams, kernel_namer, counts.clone()),
            length,
            on_close: outlets.on_close,
            open: OpenWindow::new(host, start_ns, None, length, 0),
            named_until_ns: start_ns,
            tidyings: Every::new(TIDY_NS),
            untidy_samples: 0,
            run_starts: VecDeque::new(),
            counts,
        }
    }

    /// Shows `watch` each sample's time, and where it went in the open window.
    pub fn take(
        &mut self,
        batch: UnwoundBatch,
        mut watch: impl FnMut(u64, &Profile, SampleKey, Value),
    ) {
        self.untidy_samples += batch.items.len();
        self.namer.foresee(&batch.items);
        for item in batch.items {
            match item {
                Item::Sample(sample) => {
                    self.advance_to(sample.time_ns);
                    while self.run_starts.pop_front_if(|start| *start <= sample.time_ns).is_some() {
                        self.namer.count_run();
                    }
                    if let Some((key, value)) = self.namer.add(&sample, &batch.binaries) {
                        watch(sample.time_ns, self.namer.profile(), key, value);
                    }
                }
                Item::Reading { time_ns } => {
                    self.advance_to(time_ns);
                    self.namer.forget_reading();
                }
                Item::Kernel(change) => self.namer.kernel_changed(change),
            }
        }
        self.advance_to(batch.complete_until_ns);
        self.counts.named_until_ns.set(self.named_until_ns);
        if self.tidyings.is_due(self.named_until_ns) || self.untidy_samples >= TIDY_SAMPLES {
            self.close_if_full();
            self.namer.tidy();
            self.untidy_samples = 0;
        }
    }

    /// The next run of a repeated command starts at this time.
    pub fn announce_run(&mut self, start_ns: u64) {
        self.run_starts.push_back(start_ns);
    }

    /// A profile of the same events, with no samples.
    pub fn blank(&self) -> Profile {
        self.namer.profile().emptied()
    }

    /// Adds the labels that can be known only after a sample.
    pub fn labelled(&self, profile: Profile) -> Profile {
        self.namer.labelled(profile)
    }

    pub fn copy_of_open(&self) -> Profile {
        let profile = self.labelled(self.namer.profile().clone());
        self.open.stamp(profile, self.named_until_ns, &self.counts)
    }

    /// Returns the open window.
    pub fn finish(mut self) -> Profile {
        self.namer.finish_streams();
        self.open.stamp(self.namer.take_profile(), self.named_until_ns, &self.counts)
    }

    fn advance_to(&mut self, time_ns: u64) {
        self.named_until_ns = self.named_until_ns.max(time_ns);
        while self.length.is_some() && time_ns >= self.open.end_ns {
            let OpenWindow { end_ns, lost_before, .. } = self.open;
            let closed = self.open.stamp(self.namer.take_profile(), end_ns, &self.counts);
            let end_unix_ns = closed.span.map(|span| span.end_ns);
            let lost = lost_before + closed.lost;
            self.open = OpenWindow::new(self.host, end_ns, end_unix_ns, self.length, lost);
            if let Some(on_close) = &mut self.on_close {
                on_close(closed);
            }
        }
    }

    /// A window that outgrows its memory ends early. Pruning it would take time from functions and
    /// watches before the metrics have counted it.
    fn close_if_full(&mut self) {
        if self.length.is_some() && self.namer.is_full() && self.named_until_ns > self.open.start_ns
        {
            self.open.end_ns = self.named_until_ns;
            self.advance_to(self.named_until_ns);
        }
    }
}
