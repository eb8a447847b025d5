//! Stored windows come in; requests go out to Pyroscope and OTLP receivers. The store is the only
//! queue: each back end has a thread that follows it with a cursor, and nothing waits for that thread.

mod backend;
mod bell;
mod client;
mod counts;
mod cursor;
mod headers;
mod otlp;
mod pieces;
mod proxy;
mod pusher;
mod pyroscope;
mod verdict;

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Result;

pub use backend::{Backend, Protocol, Url};
pub use counts::{Dropped, PushCounts};
pub use headers::{Credentials, Password, header_from_variable, parse_pairs};

use bell::Bell;
use pusher::Pusher;

/// How long the last windows may hold up the exit. What is left goes after the next start.
const FINISH_TIME: Duration = Duration::from_secs(5);

pub struct Pushers {
    bells: Vec<Arc<Bell>>,
    counts: Vec<Arc<PushCounts>>,
    /// Closes when the last thread ends.
    running: mpsc::Receiver<()>,
}

impl Pushers {
    /// Call it once the store is open and before a window is written, as a new back end begins
    /// with the next one.
    pub fn start(backends: Vec<Backend>, folder: &Path, window: Duration) -> Result<Self> {
        let (alive, running) = mpsc::channel();
        let mut pushers = Self { bells: Vec::new(), counts: Vec::new(), running };
        for backend in backends {
            let counts = Arc::new(PushCounts::new(backend.protocol.name()));
            let (bell, alive) = (Arc::new(Bell::default()), alive.clone());
            pushers.bells.push(bell.clone());
            pushers.counts.push(counts.clone());
            let thread = std::thread::Builder::new().name(format!("push-{}", counts.backend));
            let pusher = Pusher::new(backend, folder, counts);
            thread.spawn(move || {
                pusher.run(&bell, window);
                drop(alive);
            })?;
        }
        Ok(pushers)
    }

    pub fn counts(&self) -> Vec<Arc<PushCounts>> {
        self.counts.clone()
    }

    /// Tells every thread that the store has grown. It never waits.
    pub fn waker(&self) -> impl Fn() + Send + use<> {
        let bells = self.bells.clone();
        move || bells.iter().for_each(|bell| bell.ring())
    }

    pub fn finish(self) {
        self.bells.iter().for_each(|bell| bell.close());
        let _ = self.running.recv_timeout(FINISH_TIME);
        for counts in self.counts.iter().filter(|counts| counts.waiting_since_unix_ns.get() > 0) {
            log::warn!(
                "{} has not got every window; the next start sends the rest",
                counts.backend
            );
        }
    }
}
