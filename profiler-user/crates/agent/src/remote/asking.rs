//! Puts a question to every agent, a few at a time, and never lets some hold up the rest.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::{HashMap, HashSet};

use super::client::{Client, Failure, Remote, Reply, Request};
use super::finder::{Finder, Roster};
use super::remarks::Missing;
use crate::server::IDENTITY_HEADER;

/// Each may hold an answer in memory, still packed.
const MAX_AT_ONCE: usize = 64;
const MAX_READ_AT_ONCE: usize = 2;
const MAX_CALLED_AT_ONCE: usize = 200;
/// For so long a list of agents holds, and one that was silent is not called again.
const MEMORY: Duration = Duration::from_secs(5);

/// How long to wait, and how much to take.
#[derive(Clone, Copy)]
pub struct Manner {
    patience: Duration,
    /// An agent that gives no sign of life in this time is not asked.
    roll_call: Option<Duration>,
    /// Of the call trees of all agents.
    pub(super) nodes: usize,
    /// Of one agent's profile, unpacked.
    pub(super) answer_bytes: usize,
    pub(super) merged_bytes: usize,
}

impl Manner {
    pub const OF_COMMAND: Self = Self {
        patience: Duration::from_secs(90),
        roll_call: None,
        nodes: 8_000_000,
        answer_bytes: 256 << 20,
        merged_bytes: 512 << 20,
    };
    pub const OF_PAGE: Self = Self {
        patience: Duration::from_secs(35),
        roll_call: None,
        nodes: 400_000,
        answer_bytes: 16 << 20,
        merged_bytes: 48 << 20,
    };

    pub fn with_patience(self, patience: Option<Duration>) -> Self {
        Self { patience: patience.unwrap_or(self.patience), ..self }
    }

    pub fn with_roll_call(self, patience: Duration) -> Self {
        Self { roll_call: Some(patience), ..self }
    }
}

pub struct Asker {
    finder: Finder,
    pub manner: Manner,
    client: Client,
    roster: Mutex<Option<(Instant, Arc<Roster>)>>,
    silent_until: Mutex<HashMap<(String, Option<SocketAddr>), Instant>>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Asker {
    pub fn new(finder: Finder, client: Client, manner: Manner) -> Self {
        Self { finder, manner, client, roster: Mutex::default(), silent_until: Mutex::default() }
    }

    pub fn roster(&self) -> Result<Arc<Roster>> {
        let mut known = locked(&self.roster);
        if let Some((_, roster)) = known.as_ref().filter(|(found, _)| found.elapsed() < MEMORY) {
            return Ok(roster.clone());
        }
        let roster = Arc::new(self.finder.find(&self.client)?);
        Ok(known.insert((Instant::now(), roster)).1.clone())
    }

    /// With a roll call, an agent that was too late for `attempt` is not waited for again for `rest`.
    fn unless_silent<T>(
        &self,
        remote: &Remote,
        rest: Duration,
        attempt: impl FnOnce() -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let place = (remote.url.clone(), remote.address);
        if locked(&self.silent_until).contains_key(&place) {
            return Err(Failure::late());
        }
        attempt().inspect_err(|failure| {
            if *failure == Failure::late() && self.manner.roll_call.is_some() {
                locked(&self.silent_until).insert(place, Instant::now() + rest);
            }
        })
    }

    /// One that is late gets more chances for as long as `others` are waited for anyway.
    fn call(&self, remote: &Remote, others: &AtomicUsize) -> Result<(), Failure> {
        let Some(patience) = self.manner.roll_call else { return Ok(()) };
        self.unless_silent(remote, MEMORY, || {
            let mut life = self.client.call(remote, patience);
            while life == Err(Failure::late()) && others.load(Ordering::Relaxed) > MAX_AT_ONCE {
                life = self.client.call(remote, patience / 4);
            }
            life
        })
    }

    fn get(&self, remote: &Remote, request: &Request) -> Result<Reply, Failure> {
        self.unless_silent(remote, 6 * MEMORY, || {
            self.client.get(remote, request, self.manner.patience)
        })
    }

    /// Gives `merge` what `read` makes of each agent's replies, if it has answered every request.
    pub fn ask<T: Send>(
        &self,
        roster: &Roster,
        requests: &[Request],
        read: impl Fn(&[Reply]) -> Result<T, Failure> + Sync,
        mut merge: impl FnMut(&Remote, T) -> Result<(), Failure>,
    ) -> Missing {
        locked(&self.silent_until).retain(|_, until| Instant::now() < *until);
        let mut missing = Missing::default();
        missing.listed = roster.count();
        roster.absent.iter().for_each(|(name, failure)| missing.add(name, failure.clone()));
        let (agents, (lives, called)) =
            (&roster.agents, mpsc::channel::<(&Remote, Result<(), Failure>)>());
        let ([next, unmerged], called) = (&[0; 2].map(AtomicUsize::new), &Mutex::new(called));
        let (readers, read) = ([(); MAX_READ_AT_ONCE].map(Mutex::new), &read);
        let callers = if self.manner.roll_call.is_some() { MAX_CALLED_AT_ONCE } else { 1 };
        std::thread::scope(|scope| {
            let (sender, answers) = mpsc::sync_channel(0);
            for (sender, reader) in
                std::iter::zip(vec![sender; agents.len().min(MAX_AT_ONCE)], readers.iter().cycle())
            {
                scope.spawn(move || {
                    let take = || locked(called).recv();
                    while let Ok((remote, life)) = take() {
                        let replies: Result<Vec<_>, _> = life.and_then(|()| {
                            requests.iter().map(|it| self.get(remote, it)).collect()
                        });
                        let _turn = locked(reader);
                        let identity = |replies: &[Reply]| {
                            replies.first()?.headers.get(IDENTITY_HEADER).cloned()
                        };
                        let _ = sender
                            .send((remote, replies.and_then(|it| Ok((identity(&it), read(&it)?)))));
                    }
                });
            }
            for lives in vec![lives; agents.len().min(callers)] {
                scope.spawn(move || {
                    while let Some(remote) = agents.get(next.fetch_add(1, Ordering::Relaxed)) {
                        let life = self.call(remote, unmerged);
                        unmerged.fetch_add(1, Ordering::Relaxed);
                        let _ = lives.send((remote, life));
                    }
                });
            }
            let mut heard = HashSet::default();
            for (remote, answer) in answers {
                unmerged.fetch_sub(1, Ordering::Relaxed);
                if matches!(&answer, Ok((Some(identity), _)) if heard.contains(identity)) {
                    missing.repeated.push(remote.name.clone());
                    continue;
                }
                match answer.and_then(|(identity, answer)| merge(remote, answer).map(|()| identity))
                {
                    Ok(identity) => heard.extend(identity),
                    Err(failure) => missing.add(&remote.name, failure),
                }
            }
        });
        missing
    }
}
