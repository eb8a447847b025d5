//! The third thread: feeds the engine's windows, and answers those who look at them.

use std::ops::Range;
use std::sync::mpsc;

use engine::{UnwoundBatch, Windows};
use host::{Host, Linux};
use model::{Counts, Profile, Span};
use tokio::sync::oneshot;

use super::queue::Receiver;
use crate::budget::LOOKING;

const MAX_RECORDING_BYTES: usize = 16 << 20;

pub enum Message {
    Batch(UnwoundBatch),
    Show(mpsc::Sender<Profile>),
    /// Asks for the samples of this stretch of `CLOCK_MONOTONIC`, whatever windows it crosses.
    Record(Range<u64>, oneshot::Sender<Profile>),
    /// The next run of a repeated command starts at this time.
    NextRun(u64),
    Finish,
}

struct Recording {
    time: Range<u64>,
    profile: Profile,
    reply: oneshot::Sender<Profile>,
}

/// Returns the open window.
pub fn run(messages: Receiver<Message>, mut windows: Windows, counts: &Counts) -> Profile {
    let mut recordings: Vec<Recording> = Vec::new();
    for message in messages {
        match message {
            Message::Batch(batch) => {
                windows.take(batch, |time_ns, window, key, value| {
                    for recording in recordings.iter_mut().filter(|it| it.time.contains(&time_ns)) {
                        recording.profile.copy_sample(window, key, value);
                    }
                });
                let is_over = |it: &mut Recording| {
                    it.time.end <= counts.named_until_ns.get() || it.reply.is_closed()
                };
                for Recording { profile, reply, .. } in recordings.extract_if(.., is_over) {
                    let _ = reply.send(windows.labelled(profile));
                }
                for recording in &mut recordings {
                    counts.prunings.add(recording.profile.shrink_to(MAX_RECORDING_BYTES).into());
                }
            }
            Message::Show(reply) => LOOKING.measure(|| drop(reply.send(windows.copy_of_open()))),
            Message::Record(time, reply) => {
                let mut profile = windows.blank();
                let start_ns = Host::to_unix_ns(&Linux, time.start);
                let end_ns = start_ns + (time.end - time.start) as i64;
                profile.span = Some(Span { start_ns, end_ns });
                recordings.push(Recording { time, profile, reply });
            }
            Message::NextRun(start_ns) => windows.announce_run(start_ns),
            Message::Finish => break,
        }
    }
    windows.finish()
}
