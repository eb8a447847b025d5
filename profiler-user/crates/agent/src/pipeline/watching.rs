//! Gives each event that looks at threads from outside a thread of its own, and a new one when a
//! process holds up the old one in a read of its memory.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock, PoisonError};
use std::time::Duration;

use anyhow::Result;
use capture::{Capture, Passes};
use engine::{FileBoard, Outbox, Post, Program, Rate, Register, Tuning, Watch};
use host::clock::monotonic_ns;
use host::{Linux, Memory};
use model::{Counts, Loss, Pid, Record, SECOND_NS};

use crate::config::Config;

const PATIENCE_NS: u64 = SECOND_NS;
/// How long a round of the drain waits for a watch to finish.
const FINISH_WAIT: Duration = Duration::from_millis(200);

struct Watcher {
    program: &'static Program,
    passes: Passes,
    post: Post,
    thread: Thread,
}

struct Thread {
    tid: Arc<OnceLock<Pid>>,
    is_stopped: Arc<AtomicBool>,
    waker: mpsc::SyncSender<()>,
    ended: mpsc::Receiver<()>,
}

pub struct Watchers {
    all: Vec<Watcher>,
    tuning: Tuning,
    outbox_bytes: usize,
    /// Wakes the drain.
    bell: Arc<OwnedFd>,
}

impl Watchers {
    pub fn start(
        capture: &mut Capture,
        config: &Config,
        register: Arc<Register>,
        files: Arc<FileBoard>,
        counts: &Arc<Counts>,
    ) -> Result<Self> {
        let bell = Arc::new(rustix::event::eventfd(0, rustix::event::EventfdFlags::CLOEXEC)?);
        capture.wake_on(&bell)?;
        let (tuning, outbox_bytes) = (config.engine.tuning, config.queue_bytes / 2);
        let mut watchers = Self { all: Vec::new(), tuning, outbox_bytes, bell };
        for (event, passes) in capture.take_surveys() {
            let spec = &config.engine.events[usize::from(event)];
            let Some(program) = spec.program() else { continue };
            let post = Post {
                host: &Linux,
                event,
                frequency: if let Rate::Frequency(frequency) = spec.rate { frequency } else { 1 },
                cores: config.budget.map_or(config.cores_for_looks, |budget| budget.cores),
                window: config.engine.window,
                started_ns: monotonic_ns(),
                outbox: Outbox::new(outbox_bytes).into(),
                register: register.clone(),
                files: files.clone(),
                stalls: Arc::default(),
                counts: counts.clone(),
            };
            let thread = spawn(program, &passes, &post, tuning, &watchers.bell)?;
            watchers.all.push(Watcher { program, passes, post, thread });
        }
        Ok(watchers)
    }

    /// Call it after the rings have been drained: what ends a wait must not come before its beginning.
    pub fn drain(&mut self, records: &mut Vec<Record>) {
        for watcher in &mut self.all {
            let Watcher { program, passes, post, thread } = watcher;
            let is_awaiting = || thread.tid.get().is_some_and(|&tid| Memory::is_awaited_by(tid));
            let holder = post
                .outbox
                .read_since(monotonic_ns().saturating_sub(PATIENCE_NS))
                .filter(|_| is_awaiting());
            if let Some(pid) = holder {
                log::warn!(
                    "process {pid} holds up a read of its memory; its waits have no user stacks until it answers"
                );
                post.counts.lost(Loss::StalledRead).add(1);
                post.counts.taken_otherwise.add(1);
                post.outbox.close().into_iter().for_each(|it| {
                    post.stalls.lock().unwrap_or_else(PoisonError::into_inner).begin(it)
                });
            }
            post.outbox.take_into(records);
            // If no thread is to be had, the next round tries again.
            if post.outbox.is_closed() {
                let outbox = Outbox::new(self.outbox_bytes).into();
                let fresh = Post { outbox, started_ns: monotonic_ns(), ..post.clone() };
                if let Ok(started) = spawn(program, passes, &fresh, self.tuning, &self.bell) {
                    (*post, *thread) = (fresh, started);
                }
            }
        }
    }

    /// Returns whether all have finished.
    pub fn stop(&mut self) -> bool {
        for Thread { is_stopped, waker, .. } in self.all.iter().map(|watcher| &watcher.thread) {
            is_stopped.store(true, Ordering::SeqCst);
            let _ = waker.try_send(());
        }
        let has_ended = |thread: &Thread| {
            thread.ended.recv_timeout(FINISH_WAIT) == Err(RecvTimeoutError::Disconnected)
        };
        self.all.iter().all(|watcher| watcher.post.outbox.is_closed() || has_ended(&watcher.thread))
    }
}

fn spawn(
    program: &'static Program,
    passes: &Passes,
    post: &Post,
    tuning: Tuning,
    bell: &Arc<OwnedFd>,
) -> Result<Thread> {
    let ((waker, wakeups), (ending, ended)) = (mpsc::sync_channel(1), mpsc::channel());
    if program.probes {
        let waker = waker.clone();
        post.files.wake_with(Box::new(move || _ = waker.try_send(())));
    }
    let is_stopped = Arc::new(AtomicBool::new(false));
    let stopped = is_stopped.clone();
    let (tid, passes, post, bell) =
        (Arc::new(OnceLock::new()), passes.share(), post.clone(), bell.clone());
    let own_tid = tid.clone();
    super::queue::spawn("watch", move || {
        own_tid.get_or_init(|| rustix::thread::gettid().as_raw_pid() as Pid);
        ask_for_short_turns();
        run(
            (program.survey.watch)(post.clone(), tuning),
            passes,
            &post,
            (&wakeups, &stopped),
            &bell,
        );
        drop(ending);
    })?;
    Ok(Thread { tid, is_stopped, waker, ended })
}

fn run(
    mut watch: Box<dyn Watch>,
    mut passes: Passes,
    post: &Post,
    (wakeups, is_stopped): (&mpsc::Receiver<()>, &AtomicBool),
    bell: &OwnedFd,
) {
    while !post.register.is_ready() {
        std::thread::sleep(Duration::from_millis(2));
    }
    while !post.outbox.is_closed() {
        let nap = Duration::from_nanos(watch.due_ns().saturating_sub(monotonic_ns()));
        if wakeups.recv_timeout(nap) == Err(RecvTimeoutError::Disconnected)
            || is_stopped.load(Ordering::SeqCst)
        {
            return watch.finish(&mut passes);
        }
        let start_ns = host::clock::thread_cpu_ns();
        watch.round(&mut passes);
        post.counts.watch_ns[usize::from(post.event)].add(host::clock::thread_cpu_ns() - start_ns);
        if post.outbox.is_urgent() {
            let _ = rustix::io::write(bell, &1u64.to_ne_bytes());
        }
    }
}

/// On a busy host we would get a CPU just when another thread blocks, and see too many waits begin.
/// Since Linux 6.12 a thread that wants little gets it at once. Its share does not change.
fn ask_for_short_turns() {
    const KEEP_POLICY: u64 = 0x08;
    const TURN_NS: u64 = 100_000;
    let nice = rustix::process::getpriority_process(None).unwrap_or(0);
    // `struct sched_attr`: size and policy, flags, nice and priority, runtime, deadline, period.
    let attributes: [u64; 6] = [48, KEEP_POLICY, u64::from(nice as u32), TURN_NS, 0, 0];
    // SAFETY: the structure is as long as it says, and the call changes only this thread.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, attributes.as_ptr(), 0) };
}
