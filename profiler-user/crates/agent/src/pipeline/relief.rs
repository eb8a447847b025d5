//! Runs the unwinding stage, and gives it a new thread when a process holds up the old one.
//!
//! A read of another process's memory waits for as long as that process likes, and cannot be
//! cancelled. To hand each read to a second thread would cost two switches, which are slow on a busy
//! host. So the thread reads for itself, and lets go of the stage while it does.

use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use engine::{Batch, Suspect, Unwinding, Walk};
use host::Memory;
use model::Pid;
use rustix::thread::gettid;

use super::gathering::Gathering;
use super::naming::Message;
use super::queue::{Receiver, Sender};

/// A thread that waits at two looks in a row is relieved. The second comes this soon.
const SECOND_LOOK: Duration = Duration::from_millis(100);

struct Stage {
    unwinding: Unwinding,
    batches: Receiver<Batch>,
    next: Sender<Message>,
    is_within_batch: bool,
    gathering: Gathering,
    /// The thread that has let go of the stage and may take it back, and whom that thread reads.
    reader: Option<(Pid, Arc<Suspect>)>,
    /// Dropped when the stage ends.
    running: Option<mpsc::Sender<()>>,
}

/// Returns when `batches` ends.
pub fn run(unwinding: Unwinding, batches: Receiver<Batch>, next: Sender<Message>, poll: Duration) {
    let (running, ended) = mpsc::channel();
    let stage = Arc::new(Mutex::new(Stage {
        unwinding,
        batches,
        next,
        is_within_batch: false,
        gathering: Gathering::new(poll),
        reader: None,
        running: Some(running),
    }));
    let (mut worker, mut was_waiting) = (start(&stage), false);
    while ended.recv_timeout(if was_waiting { SECOND_LOOK } else { poll.max(SECOND_LOOK) })
        == Err(mpsc::RecvTimeoutError::Timeout)
    {
        match &worker {
            Some(worker) if worker.is_finished() => break,
            Some(_) => {}
            None => worker = start(&stage),
        }
        let Ok(mut held) = stage.try_lock() else {
            was_waiting = false;
            continue;
        };
        let is_waiting = held.reader.as_ref().is_some_and(|(tid, _)| Memory::is_awaited_by(*tid));
        if std::mem::replace(&mut was_waiting, is_waiting)
            && let Some((_, suspect)) = held.reader.take_if(|_| is_waiting)
        {
            held.unwinding.give_up_on(suspect);
            (worker, was_waiting) = (start(&stage), false);
        }
    }
    if let Some(Err(panic)) = worker.map(JoinHandle::join) {
        std::panic::resume_unwind(panic);
    }
}

/// Without a thread, the stage rests until the next look.
fn start(stage: &Arc<Mutex<Stage>>) -> Option<JoinHandle<()>> {
    let stage = stage.clone();
    let started = super::queue::spawn("unwind", move || _ = work(&stage));
    started.inspect_err(|error| log::warn!("cannot start a thread to unwind stacks: {error}")).ok()
}

/// Ends early if this thread was relieved.
fn work(stage: &Mutex<Stage>) -> Option<()> {
    let (tid, mut held) = (gettid().as_raw_pid() as Pid, stage.lock().ok()?);
    while let Some(walk) = held.next_walk() {
        let walked = match &walk.loan {
            None => walk.run(),
            Some(loan) => {
                held.reader = Some((tid, loan.suspect.clone()));
                drop(held);
                let walked = walk.run();
                held = stage.lock().ok()?;
                held.reader.take_if(|(reader, _)| *reader == tid)?;
                walked
            }
        };
        held.unwinding.complete(walked);
    }
    let last = held.unwinding.last_batch();
    held.gathering.add(last);
    held.send();
    held.running = None;
    Some(())
}

impl Stage {
    fn next_walk(&mut self) -> Option<Walk> {
        loop {
            if !self.is_within_batch {
                self.unwinding.begin(self.batches.next()?, self.next.fullness() < 1.0);
                self.is_within_batch = true;
            }
            if let Some(walk) = self.unwinding.next_walk() {
                return Some(walk);
            }
            self.is_within_batch = false;
            if self.gathering.add(self.unwinding.end()) {
                self.send();
            }
        }
    }

    fn send(&mut self) {
        let (unwound, bytes) = self.gathering.take();
        self.next.send(Message::Batch(unwound), bytes);
    }
}
