//! What ends the sleep between two drains.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Result;

#[derive(Clone, Copy)]
pub enum Heed {
    Urgent,
    All,
}

pub struct Wakeups {
    urgent: OwnedFd,
    /// It holds `urgent`, and not the other way round: to poll a perf ring twice loses its wake-up.
    all: OwnedFd,
}

impl Wakeups {
    pub fn new() -> Result<Self> {
        let (urgent, all) =
            (epoll::create(CreateFlags::CLOEXEC)?, epoll::create(CreateFlags::CLOEXEC)?);
        epoll::add(&all, &urgent, EventData::new_u64(0), EventFlags::IN)?;
        Ok(Self { urgent, all })
    }

    fn set(&self, heed: Heed) -> &OwnedFd {
        match heed {
            Heed::Urgent => &self.urgent,
            Heed::All => &self.all,
        }
    }

    /// Edge-triggered, so that data which asked for no wake-up waits for the timer.
    pub fn add(&self, heed: Heed, source: &impl AsFd) -> Result<()> {
        epoll::add(self.set(heed), source, EventData::new_u64(0), EventFlags::IN | EventFlags::ET)
    }

    /// Returns whether it was woken. An urgent wake-up lasts until [`Heed::Urgent`] has seen it.
    pub fn wait(&self, heed: Heed, timeout: Duration) -> bool {
        let mut ready = [MaybeUninit::uninit(); 64];
        let woken = epoll::wait(self.set(heed), &mut ready, timeout.try_into().ok().as_ref());
        !woken.is_ok_and(|(events, _)| events.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use rustix::event::{EventfdFlags, eventfd};

    use super::*;

    #[test]
    fn urgent_source_wakes_both_kinds_of_wait_and_another_only_one() {
        for (heed, expected) in
            [(Heed::Urgent, [true, true, false]), (Heed::All, [true, false, false])]
        {
            let (wakeups, bell) =
                (Wakeups::new().unwrap(), eventfd(1, EventfdFlags::CLOEXEC).unwrap());
            wakeups.add(heed, &bell).unwrap();
            let woken =
                [Heed::All, Heed::Urgent, Heed::All].map(|it| wakeups.wait(it, Duration::ZERO));
            assert_eq!(woken, expected);
        }
    }
}
