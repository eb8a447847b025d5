//! Gives up on file systems that do not answer. A system call cannot be cancelled, so the work
//! runs on a thread that can be left behind.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(1);
const MAX_STUCK_THREADS: usize = 32;

/// The major and minor number of a file system.
pub type Device = (u32, u32);
type Job = Box<dyn FnOnce() + Send>;

/// How many threads wait for each file system. Such a file system is not asked again meanwhile.
static STUCK: Mutex<BTreeMap<Device, usize>> = Mutex::new(BTreeMap::new());

thread_local! {
    static WORKER: RefCell<Option<Sender<Job>>> = const { RefCell::new(None) };
}

/// Runs `work`, which touches the file system on `device`, unless that takes too long.
pub fn within_deadline<T: Send + 'static>(
    device: Device,
    work: impl FnOnce() -> Option<T> + Send + 'static,
) -> Option<T> {
    if STUCK.lock().is_ok_and(|stuck| {
        stuck.contains_key(&device) || stuck.values().sum::<usize>() >= MAX_STUCK_THREADS
    }) {
        return None;
    }
    let worker = WORKER.take().or_else(start_worker)?;
    let (reply, answer) = channel();
    worker.send(Box::new(move || drop(reply.send(work())))).ok()?;
    if let Ok(result) = answer.recv_timeout(PATIENCE) {
        WORKER.set(Some(worker));
        return result;
    }
    log::warn!(
        "the file system on device {}:{} does not answer; its programs go unnamed until it does",
        device.0,
        device.1
    );
    *STUCK.lock().ok()?.entry(device).or_default() += 1;
    let release = move || drop(STUCK.lock().map(|mut stuck| stuck.remove(&device)));
    if let Err(unsent) = worker.send(Box::new(release)) {
        unsent.0();
    }
    None
}

fn start_worker() -> Option<Sender<Job>> {
    let (worker, jobs) = channel::<Job>();
    std::thread::Builder::new()
        .name("files".into())
        .spawn(move || jobs.into_iter().for_each(|job| job()))
        .ok()?;
    Some(worker)
}
