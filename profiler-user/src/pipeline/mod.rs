//! Runs the stages on three threads: drain → unwind → name. `record`, `agent` and `top` are this
//! pipeline with different ends. No stage waits for a later one; what does not fit is counted.

mod drain;
mod governing;
pub mod naming;
pub mod off_cpu;
mod pace;
mod queue;
mod relief;
pub mod unwinding;
mod walk;
mod windows;

use std::sync::Arc;
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Result, anyhow};

pub use drain::Batch;
pub use naming::{Detail, Shape};
pub use windows::Windows;

use crate::capture::Capture;
use crate::counts::Counts;
use crate::process::{Gate, Processes};
use crate::profile::Profile;
use crate::raw::Pid;
use crate::runtime::Runtimes;
use crate::symbolize::{self, KernelSymbols, Symbolizer};
use crate::unwind::Tables;
use drain::Stop;
use naming::Namer;
use unwinding::Unwinding;
use windows::Message;

const DOWNLOAD_PATIENCE: Duration = Duration::from_secs(60);

pub struct Options {
    pub shape: Shape,
    /// How long a sample may wait in the ring.
    pub poll: Duration,
    /// How long a file that nothing maps stays open.
    pub linger: Duration,
    /// What each queue between two threads may hold.
    pub queue_bytes: usize,
    pub symbols: symbolize::Options,
    /// Without windows, everything goes into one profile.
    pub windows: Option<Windows>,
    /// A process that was started for profiling, and counts from its `exec`.
    pub launched: Option<Pid>,
    pub off_cpu: Option<off_cpu::Options>,
    pub streams: Vec<Box<dyn crate::format::stream::SampleWriter>>,
}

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
        let ((reply, answer), now) =
            (tokio::sync::oneshot::channel(), crate::clock::monotonic_ns());
        self.naming.send(Message::Record(now..now + length.as_nanos() as u64, reply), 0);
        answer
    }

    pub fn memory_budget(&self) -> usize {
        self.counts.budget.memory_bytes.get() as usize
    }

    /// How far naming is behind the present.
    pub fn lag(&self) -> Duration {
        Duration::from_nanos(
            crate::clock::monotonic_ns().saturating_sub(self.counts.named_until_ns.get()),
        )
    }
}

impl Pipeline {
    pub fn start(mut capture: Capture, options: Options, counts: Arc<Counts>) -> Result<Self> {
        let stop = Arc::new(Stop::new(&capture)?);
        let (to_unwinding, from_drain) = queue::bounded(options.queue_bytes);
        let (to_naming, from_unwinding) = queue::bounded(options.queue_bytes);
        let viewer = Viewer { naming: to_naming.clone(), counts: counts.clone() };
        counts.named_until_ns.set(crate::clock::monotonic_ns());
        let tables = capture.take_tables()?.map(|writer| Tables::new(writer, counts.clone()));
        let mut unwinding = Unwinding::new(
            Processes::new(options.linger),
            tables,
            options.launched,
            counts.clone(),
        );
        if !options.streams.is_empty() {
            unwinding.keep_raw_parts();
        }
        options.off_cpu.into_iter().for_each(|off_cpu| unwinding.time_waits(off_cpu));
        unwinding.read_runtimes(Runtimes::new(capture.take_runtimes()?));
        if let Some(scope) = &options.shape.scope {
            unwinding.guard_with(Gate::new(scope.clone(), capture.take_verdicts()?));
        }
        let already_running = capture.already_running().to_vec();

        let (poll, is_stopped, drain_counts) = (options.poll, stop.clone(), counts.clone());
        let threads = [
            spawn("drain", move || {
                drain::run(capture, poll, &is_stopped, &to_unwinding, &drain_counts)
            })?,
            spawn("relief", move || {
                unwinding.read_running(&already_running);
                relief::run(unwinding, from_drain, to_naming);
            })?,
        ];
        let naming = spawn("name", move || {
            let mut symbolizer = Symbolizer::new(options.symbols, KernelSymbols::live());
            // A recording has only one chance to name a frame. The agent names it in a later window.
            symbolizer.use_debuginfod(if options.windows.is_some() {
                Duration::ZERO
            } else {
                DOWNLOAD_PATIENCE
            });
            let mut namer = Namer::new(symbolizer, options.shape, counts.clone());
            namer.stream_to(options.streams);
            windows::run(from_unwinding, namer, options.windows, &counts)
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
        self.stop.request();
    }

    /// Stops sampling, and returns the open window with every sample that was taken.
    pub fn finish(self) -> Result<Profile> {
        self.stop();
        let failures =
            self.threads.map(JoinHandle::join).iter().filter(|result| result.is_err()).count();
        self.viewer.naming.send(Message::Finish, 0);
        let profile = self.naming.join().ok().filter(|_| failures == 0);
        profile.ok_or_else(|| {
            anyhow!("a stage of the profiler failed; please report the message above as a bug")
        })
    }
}

fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> std::io::Result<JoinHandle<T>> {
    std::thread::Builder::new().name(name.into()).spawn(work)
}
