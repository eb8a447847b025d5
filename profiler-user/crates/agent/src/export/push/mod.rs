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
mod protocol;
mod pusher;
mod pyroscope;
mod seats;
mod verdict;

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::Result;

pub use backend::{Backend, Url};
pub use counts::{Dropped, PushCounts};
pub use headers::{Credentials, Password, header_given_by, parse_pairs};
pub use protocol::Protocol;

use bell::Bell;
use pieces::Labelling;
use pusher::Pusher;

/// How long the last windows may hold up the exit. What is left goes after the next start.
const FINISH_TIME: Duration = Duration::from_secs(5);

pub struct Pushers {
    bells: Vec<Arc<Bell>>,
    counts: Vec<Arc<PushCounts>>,
    /// Each thread gives its name if it ends with nothing left to send.
    caught_up: mpsc::Receiver<&'static str>,
}

impl Pushers {
    /// Call it once the store is open and before a window is written, as a new back end begins
    /// with the next one. `fixed` names the labels that the operator gives every sample.
    pub fn start(
        backends: Vec<Backend>,
        folder: &Path,
        window: Duration,
        fixed: &[String],
    ) -> Result<Self> {
        let (ended, caught_up) = mpsc::channel();
        let mut pushers = Self { bells: Vec::new(), counts: Vec::new(), caught_up };
        for backend in backends {
            let name = backend.protocol.name();
            let counts = Arc::new(PushCounts::new(name));
            let (bell, ended) = (Arc::new(Bell::default()), ended.clone());
            pushers.bells.push(bell.clone());
            pushers.counts.push(counts.clone());
            let thread = std::thread::Builder::new().name(format!("push-{name}"));
            let pusher = Pusher::new(backend, folder, Labelling::with_fixed(fixed.into()), counts);
            thread.spawn(move || {
                if pusher.run(&bell, window) {
                    let _ = ended.send(name);
                }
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
        let deadline = Instant::now() + FINISH_TIME;
        let time_left = || deadline.saturating_duration_since(Instant::now());
        let done: Vec<_> =
            std::iter::from_fn(|| self.caught_up.recv_timeout(time_left()).ok()).collect();
        for name in self.counts.iter().map(|it| it.backend).filter(|name| !done.contains(name)) {
            log::warn!("{name} has not got every window; the next start sends the rest");
        }
    }
}
