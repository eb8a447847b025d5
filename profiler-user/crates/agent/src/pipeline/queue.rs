//! Threads, and a queue between them that is bounded in bytes and never blocks its sender.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

pub fn bounded<T>(limit_bytes: usize) -> (Sender<T>, Receiver<T>) {
    let ((sender, receiver), bytes) = (mpsc::channel(), Arc::new(AtomicUsize::new(0)));
    (Sender { sender, bytes: bytes.clone(), limit_bytes }, Receiver { receiver, bytes })
}

pub struct Sender<T> {
    sender: mpsc::Sender<(T, usize)>,
    bytes: Arc<AtomicUsize>,
    limit_bytes: usize,
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), bytes: self.bytes.clone(), ..*self }
    }
}

impl<T> Sender<T> {
    /// How much of the limit is in use. The sender sheds load by it.
    pub fn fullness(&self) -> f64 {
        self.bytes.load(Ordering::Relaxed) as f64 / self.limit_bytes as f64
    }

    pub fn send(&self, item: T, bytes: usize) {
        self.bytes.fetch_add(bytes, Ordering::Relaxed);
        // The receiver is gone only if its thread died, which `Pipeline` reports.
        let _ = self.sender.send((item, bytes));
    }
}

pub struct Receiver<T> {
    receiver: mpsc::Receiver<(T, usize)>,
    bytes: Arc<AtomicUsize>,
}

impl<T> Iterator for Receiver<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        let (item, bytes) = self.receiver.recv().ok()?;
        self.bytes.fetch_sub(bytes, Ordering::Relaxed);
        Some(item)
    }
}

pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> std::io::Result<JoinHandle<T>> {
    std::thread::Builder::new().name(name.into()).spawn(work)
}
