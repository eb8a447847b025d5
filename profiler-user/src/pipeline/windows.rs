//! The third thread: names samples, and cuts them into windows of time.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::mpsc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::naming::Namer;
use super::queue::Receiver;
use super::unwinding::{Item, UnwoundBatch};
use crate::budget::LOOKING;
use crate::clock::{self, SECOND_NS};
use crate::counts::Counts;
use crate::profile::{Profile, Span};

pub struct Windows {
    pub length: Duration,
    /// Gets each window as it closes, on the naming thread, so it must not wait for anything.
    pub on_close: Box<dyn FnMut(Profile) + Send>,
}

pub enum Message {
    Batch(UnwoundBatch),
    Show(mpsc::Sender<Profile>),
    /// Asks for the samples of this stretch of `CLOCK_MONOTONIC`, whatever windows it crosses.
    Record(Range<u64>, oneshot::Sender<Profile>),
    /// The next run of a repeated command starts at this time.
    NextRun(u64),
    Finish,
}

impl super::Viewer {
    /// Call it before the run starts, so that it is known before any sample of the run.
    pub fn announce_run(&self) {
        self.naming.send(Message::NextRun(clock::monotonic_ns()), 0);
    }
}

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
        start_ns: u64,
        previous_end_unix_ns: Option<i64>,
        length: Option<Duration>,
        lost_before: u64,
    ) -> Self {
        const JUMP_NS: u64 = 50_000_000;
        let measured = clock::to_unix_ns(start_ns);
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

const MAX_RECORDING_BYTES: usize = 16 << 20;

struct Recording {
    time: Range<u64>,
    profile: Profile,
    reply: oneshot::Sender<Profile>,
}

struct Cutter<'a> {
    namer: Namer,
    windows: Option<Windows>,
    open: OpenWindow,
    counts: &'a Counts,
}

impl Cutter<'_> {
    fn close_windows_until(&mut self, time_ns: u64) {
        while let Some(windows) = self.windows.as_mut().filter(|_| time_ns >= self.open.end_ns) {
            let closed = self.open.stamp(self.namer.take_profile(), self.open.end_ns, self.counts);
            let (end_unix_ns, lost) =
                (closed.span.map(|span| span.end_ns), self.open.lost_before + closed.lost);
            self.open = OpenWindow::new(self.open.end_ns, end_unix_ns, Some(windows.length), lost);
            (windows.on_close)(closed);
        }
    }

    /// A window that outgrows its memory ends early. Pruning it would take time from functions and
    /// watches before the metrics have counted it.
    fn close_if_full(&mut self, time_ns: u64) {
        if self.windows.is_some() && self.namer.is_full() && time_ns > self.open.start_ns {
            self.open.end_ns = time_ns;
            self.close_windows_until(time_ns);
        }
    }
}

pub fn run(
    messages: Receiver<Message>,
    namer: Namer,
    windows: Option<Windows>,
    counts: &Counts,
) -> Profile {
    let open = OpenWindow::new(
        clock::monotonic_ns(),
        None,
        windows.as_ref().map(|windows| windows.length),
        0,
    );
    let (mut named_until_ns, mut next_tidy_ns) = (open.start_ns, 0);
    let mut cutter = Cutter { namer, windows, open, counts };
    let mut recordings: Vec<Recording> = Vec::new();
    let mut run_starts = VecDeque::new();
    for message in messages {
        match message {
            Message::Batch(batch) => {
                for item in batch.items {
                    match item {
                        Item::Sample(sample) => {
                            cutter.close_windows_until(sample.time_ns);
                            named_until_ns = named_until_ns.max(sample.time_ns);
                            while run_starts
                                .pop_front_if(|start_ns| *start_ns <= sample.time_ns)
                                .is_some()
                            {
                                cutter.namer.count_run();
                            }
                            let (key, value) = cutter.namer.add(&sample, &batch.binaries);
                            for recording in recordings
                                .iter_mut()
                                .filter(|recording| recording.time.contains(&sample.time_ns))
                            {
                                recording.profile.copy_sample(cutter.namer.profile(), key, value);
                            }
                        }
                        Item::Kernel(change) => cutter.namer.kernel_changed(change),
                    }
                }
                named_until_ns = named_until_ns.max(batch.complete_until_ns);
                cutter.close_windows_until(named_until_ns);
                counts.named_until_ns.set(named_until_ns);
                for recording in recordings.extract_if(.., |recording| {
                    recording.time.end <= named_until_ns || recording.reply.is_closed()
                }) {
                    let _ = recording.reply.send(cutter.namer.labelled(recording.profile));
                }
                if named_until_ns >= next_tidy_ns {
                    recordings.iter_mut().for_each(|recording| {
                        counts.prunings.add(recording.profile.shrink_to(MAX_RECORDING_BYTES).into())
                    });
                    cutter.close_if_full(named_until_ns);
                    cutter.namer.tidy();
                    next_tidy_ns = named_until_ns + SECOND_NS / 2;
                }
            }
            Message::Show(reply) => LOOKING.measure(|| {
                let open = cutter.namer.labelled(cutter.namer.profile().clone());
                drop(reply.send(cutter.open.stamp(open, named_until_ns, counts)));
            }),
            Message::Record(time, reply) => {
                let mut profile = cutter.namer.profile().emptied();
                profile.span = Some(Span {
                    start_ns: clock::to_unix_ns(time.start),
                    end_ns: clock::to_unix_ns(time.start) + (time.end - time.start) as i64,
                });
                recordings.push(Recording { time, profile, reply });
            }
            Message::NextRun(start_ns) => run_starts.push_back(start_ns),
            Message::Finish => break,
        }
    }
    cutter.namer.finish_streams();
    cutter.open.stamp(cutter.namer.take_profile(), named_until_ns, counts)
}
