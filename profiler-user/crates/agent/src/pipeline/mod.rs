//! Runs the stages on three threads: drain → unwind → name, and one for each survey. `record`, `agent` and `top` are this
//! pipeline with different ends. No stage waits for a later one; what does not fit is counted.

mod drain;
mod gathering;
mod governing;
mod naming;
mod pace;
mod queue;
mod relief;
mod urgency;
mod watching;

use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Result, bail};
use capture::Capture;
use engine::{Outlets, Unwinding, Windows};
use host::clock::monotonic_ns;
use model::{Counts, Pid, Profile};

use crate::config::Config;
use drain::Stop;
use naming::Message;
use queue::spawn;
use watching::Watchers;

pub struct Pipeline {
    stop: Arc<Stop>,
    viewer: Viewer,
    threads: [JoinHandle<()>; 2],
    naming: JoinHandle<Profile>,
}

/// Asks a running pipeline for its open window.
#[derive(Clone)]
pub struct Viewer {
    naming: queue::Sender<Message>,
    counts: Arc<Counts>,
}

impl Viewer {
    /// A copy of the open window, with all that was sampled up to a moment ago.
    pub fn open_window(&self, patience: Duration) -> Option<Profile> {
        let (reply, answer) = mpsc::channel();
        self.naming.send(Message::Show(reply), 0);
        answer.recv_timeout(patience).ok()
    }

    /// Exactly the samples of the next `length` of time.
    pub fn record(&self, length: Duration) -> tokio::sync::oneshot::Receiver<Profile> {
        let ((reply, answer), now) = (tokio::sync::oneshot::channel(), monotonic_ns());
        self.naming.send(Message::Record(now..now + length.as_nanos() as u64, reply), 0);
        answer
    }

    /// Call it before the run starts, so that it is known before any sample of the run.
    pub fn announce_run(&self) {
        self.naming.send(Message::NextRun(monotonic_ns()), 0);
    }

    pub fn memory_budget(&self) -> usize {
        self.counts.budget.memory_bytes.get() as usize
    }

    /// How far naming is behind the present.
    pub fn lag(&self) -> Duration {
        Duration::from_nanos(monotonic_ns().saturating_sub(self.counts.named_until_ns.get()))
    }
}

impl Pipeline {
    /// `launched` was started for profiling.
    pub fn start(
        mut capture: Capture,
        config: Config,
        outlets: Outlets,
        launched: Option<Pid>,
        counts: Arc<Counts>,
    ) -> Result<Self> {
        let stop = Arc::new(Stop::new(&capture)?);
        let (to_unwinding, from_drain) = queue::bounded(config.queue_bytes);
        let (to_naming, from_unwinding) = queue::bounded(config.queue_bytes);
        let viewer = Viewer { naming: to_naming.clone(), counts: counts.clone() };
        counts.named_until_ns.set(monotonic_ns());

        let engine = config.engine.clone();
        let mut unwinding = Unwinding::new(&engine, &outlets, counts.clone());
        unwinding.connect(&engine, capture.take_maps()?);
        let kernel_namer = capture.kernel_namer()?;
        if let Some(pid) = launched {
            unwinding.await_exec_of(pid);
        }
        let watchers = Watchers::start(
            &mut capture,
            &config,
            unwinding.register().unwrap_or_default(),
            unwinding.file_board(),
            &counts,
        )?;
        let (already_running, poll) = (capture.already_running().to_vec(), config.poll());
        let (is_stopped, drain_counts) = (stop.clone(), counts.clone());
        let threads = [
            spawn("drain", move || {
                drain::run(capture, watchers, &config, &is_stopped, &to_unwinding, &drain_counts)
            })?,
            spawn("relief", move || {
                unwinding.read_running(&already_running);
                relief::run(unwinding, from_drain, to_naming, poll);
            })?,
        ];
        let naming = spawn("name", move || {
            naming::run(
                from_unwinding,
                Windows::new(engine, outlets, kernel_namer, counts.clone()),
                &counts,
            )
        })?;
        Ok(Self { stop, viewer, threads, naming })
    }

    pub fn viewer(&self) -> Viewer {
        self.viewer.clone()
    }

    /// False once a stage has died, which is a bug.
    pub fn is_running(&self) -> bool {
        !self.naming.is_finished() && !self.threads.iter().any(JoinHandle::is_finished)
    }

    pub fn stop(&self) {
        if self.viewer.counts.stopped_ns.get() == 0 {
            self.viewer.counts.stopped_ns.set(monotonic_ns());
        }
        self.stop.request();
    }

    /// Stops sampling, and returns the open window with every sample that was taken.
    pub fn finish(self) -> Result<Profile> {
        self.stop();
        let joined = self.threads.map(JoinHandle::join);
        self.viewer.naming.send(Message::Finish, 0);
        match (joined, self.naming.join()) {
            ([Ok(()), Ok(())], Ok(profile)) => Ok(profile),
            _ => bail!("a stage of the profiler failed; please report the message above as a bug"),
        }
    }
}
