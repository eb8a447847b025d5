//! Gives up on what does not answer. A system call cannot be cancelled, so the work runs on a
//! thread that can be left behind. Only the step that it hangs in is avoided meanwhile.

use std::cell::{Cell, OnceCell, RefCell};
use std::path::PathBuf;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use model::Pid;
use model::text::printable;

use crate::clock::thread_cpu_ns;

const PATIENCE: Duration = Duration::from_secs(1);
/// How many times as long to wait for a thread that works, or waits for a CPU.
const ROUNDS_WHILE_RUNNABLE: usize = 10;
const MAX_STUCK_THREADS: usize = 256;

/// The major and minor number of a file system.
pub type Device = (u32, u32);

/// What a step of work may wait for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Device(Device),
    /// Its root folder, or the lock on its mappings.
    Process(Pid),
    /// Under the root folder with this mount ID and inode number.
    Path((u64, u64), PathBuf),
}

impl From<Device> for Obstacle {
    fn from(device: Device) -> Self {
        Self::Device(device)
    }
}

impl std::fmt::Display for Obstacle {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Device((major, minor)) => {
                write!(formatter, "the file system on device {major}:{minor}")
            }
            Self::Process(pid) => write!(formatter, "process {pid}"),
            Self::Path(_, path) => formatter.write_str(&printable(&path.to_string_lossy())),
        }
    }
}

type Job = Box<dyn FnOnce() + Send>;

/// Where a worker is. It lives as long as that thread.
struct Progress {
    tid: Pid,
    step: Obstacle,
}

struct Worker {
    jobs: Sender<Job>,
    progress: Arc<Mutex<Progress>>,
}

/// The workers that were left behind.
static STUCK: Mutex<Vec<Weak<Mutex<Progress>>>> = Mutex::new(Vec::new());

thread_local! {
    static WORKER: RefCell<Option<Worker>> = const { RefCell::new(None) };
    static WORKERS_CPU_NS: Cell<u64> = const { Cell::new(0) };
    /// Set on a worker's thread.
    static OWN_PROGRESS: OnceCell<Arc<Mutex<Progress>>> = const { OnceCell::new() };
}

/// Runs `work`, unless that takes too long. Outside its own [`step`]s, `obstacle` gets the blame.
pub fn within_deadline<T: Send + 'static>(
    obstacle: impl Into<Obstacle>,
    work: impl FnOnce() -> Option<T> + Send + 'static,
) -> Option<T> {
    let obstacle = obstacle.into();
    if is_stuck(&obstacle) || lock(&STUCK).len() >= MAX_STUCK_THREADS {
        return None;
    }
    let worker = WORKER.take().or_else(start_worker)?;
    lock(&worker.progress).step = obstacle;
    let (reply, answer) = channel();
    let job = move || {
        let start_ns = thread_cpu_ns();
        let result = work();
        let _ = reply.send((result, thread_cpu_ns() - start_ns));
    };
    worker.jobs.send(Box::new(job)).ok()?;
    for _ in 0..ROUNDS_WHILE_RUNNABLE {
        match answer.recv_timeout(PATIENCE) {
            Ok((result, cpu_ns)) => {
                WORKER.set(Some(worker));
                WORKERS_CPU_NS.set(WORKERS_CPU_NS.get() + cpu_ns);
                return result;
            }
            Err(RecvTimeoutError::Disconnected) => return None,
            Err(RecvTimeoutError::Timeout) if worker.is_runnable() => {}
            Err(RecvTimeoutError::Timeout) => break,
        }
    }
    let step = lock(&worker.progress).step.clone();
    log::warn!("{step} does not answer; what it holds goes unnamed until it does");
    lock(&STUCK).push(Arc::downgrade(&worker.progress));
    None
}

/// Runs a part of the work that can wait only for `obstacle`, unless that is known to hang.
pub fn step<T>(obstacle: Obstacle, work: impl FnOnce() -> T) -> Option<T> {
    if is_stuck(&obstacle) {
        return None;
    }
    let Some(progress) = OWN_PROGRESS.with(|own| own.get().cloned()) else { return Some(work()) };
    let outer = std::mem::replace(&mut lock(&progress).step, obstacle);
    let result = work();
    lock(&progress).step = outer;
    Some(result)
}

pub fn is_stuck(obstacle: &Obstacle) -> bool {
    let mut stuck = lock(&STUCK);
    stuck.retain(|progress| progress.strong_count() > 0);
    stuck.iter().filter_map(Weak::upgrade).any(|progress| lock(&progress).step == *obstacle)
}

/// The CPU time of all work that has been done for this thread.
pub fn workers_cpu_ns() -> u64 {
    WORKERS_CPU_NS.get()
}

impl Worker {
    fn is_runnable(&self) -> bool {
        let tid = lock(&self.progress).tid;
        let state = crate::procfs::status_line(format!("self/task/{tid}"), "State");
        // A thread that has no ID has yet to get its first turn.
        tid == 0 || state.is_some_and(|state| state.starts_with('R'))
    }
}

fn start_worker() -> Option<Worker> {
    let (jobs, queue) = channel::<Job>();
    let progress = Arc::new(Mutex::new(Progress { tid: 0, step: Obstacle::Process(0) }));
    let own = progress.clone();
    let work = move || {
        lock(&own).tid = rustix::thread::gettid().as_raw_pid() as Pid;
        OWN_PROGRESS.with(|slot| drop(slot.set(own)));
        queue.into_iter().for_each(|job| job());
    };
    std::thread::Builder::new().name("files".into()).spawn(work).ok()?;
    Some(Worker { jobs, progress })
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_step_that_hangs_is_avoided_and_only_while_it_hangs() {
        let (device, folder) = ((4095, 1), Obstacle::Path((0, 0), "/hangs".into()));
        let ((release, released), inner) = (channel::<()>(), folder.clone());
        assert_eq!(within_deadline(device, move || step(inner, || released.recv().ok())?), None);
        assert_eq!(within_deadline(device, || Some(1)), Some(1));
        assert_eq!(step(folder.clone(), || 1), None);
        drop(release);
        while is_stuck(&folder) {
            std::thread::yield_now();
        }
        assert_eq!(step(folder, || 1), Some(1));
    }
}
