//! Waits for whatever ends a run: its target, its time or a signal.

use std::time::Duration;

use anyhow::{Result, bail};
use rustix::process::Signal;

use super::launch::Running;
use super::repeat::Repeats;
use super::signals::StopSignals;
use super::status;
use crate::pipeline::{Pipeline, Viewer};
use crate::process::procfs;
use crate::profile::{Extent, Profile};
use crate::raw::Pid;

const TICK: Duration = Duration::from_millis(100);

/// Sampling in progress.
pub struct Run {
    pipeline: Pipeline,
    repeats: Repeats,
    ender: Ender,
}

/// What can end a run.
pub struct Ender {
    command: Option<Running>,
    signals: StopSignals,
    deadline: Option<tokio::time::Instant>,
    pids: Vec<Pid>,
    /// Our exit status, once it no longer depends on the command.
    status: Option<u8>,
}

impl Run {
    pub fn new(
        pipeline: Pipeline,
        command: Option<Running>,
        repeats: Repeats,
        signals: StopSignals,
        duration: Option<Duration>,
        pids: Vec<Pid>,
    ) -> Self {
        let deadline = duration.map(|duration| tokio::time::Instant::now() + duration);
        Self { pipeline, repeats, ender: Ender { command, signals, deadline, pids, status: None } }
    }

    pub fn viewer(&self) -> Viewer {
        self.pipeline.viewer()
    }

    /// Waits until the target ends, the time passes, a signal comes, or `on_tick` returns false.
    /// Gives the last of the profile, and what is left to wait for.
    pub async fn until_end(
        self,
        tick: Option<Duration>,
        mut on_tick: impl FnMut() -> bool,
    ) -> Result<(Profile, Ender)> {
        let Self { pipeline, mut repeats, mut ender } = self;
        let idle_tick = if ender.pids.is_empty() { 10 * TICK } else { TICK };
        let mut ticks = tokio::time::interval(tick.unwrap_or(idle_tick));
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let request = loop {
            tokio::select! {
                Some(status) = async { Some(ender.command.as_mut()?.status().await) } => {
                    match if status == 0 { repeats.start_next(|| pipeline.viewer().announce_run()) } else { Ok(None) } {
                        Ok(Some(next)) => ender.command = Some(next),
                        Ok(None) => {
                            ender.status = Some(status);
                            break None;
                        }
                        Err(error) => {
                            log::warn!("{}", crate::problem::causes(&error));
                            ender.status = Some(status::CANNOT_RUN);
                            break None;
                        }
                    }
                }
                Some(()) = async { tokio::time::sleep_until(ender.deadline?).await; Some(()) } => {
                    ender.status = Some(0);
                    break Some(Signal::TERM);
                }
                signal = ender.signals.next() => break Some(signal),
                _ = ticks.tick() => {
                    let targets_ended = !ender.pids.is_empty() && ender.pids.iter().all(|&pid| procfs::has_ended(pid));
                    if targets_ended || !pipeline.is_running() || !on_tick() {
                        ender.status = Some(0);
                        break Some(Signal::TERM);
                    }
                }
            }
        };
        pipeline.stop();
        if !repeats.launches.is_empty() {
            log::warn!(
                "{} runs were not made, as one failed or was stopped",
                repeats.launches.len()
            );
        }
        ender.command.iter_mut().zip(request).for_each(|(command, signal)| command.pass_on(signal));
        let finishing = tokio::task::spawn_blocking(move || pipeline.finish());
        tokio::pin!(finishing);
        let mut interruptions = 0;
        loop {
            tokio::select! {
                profile = &mut finishing => return Ok((finished(profile??, request.is_none()), ender)),
                _ = ender.signals.next() => interruptions += 1,
            }
            match interruptions {
                1 => {}
                2 => log::warn!("still naming frames; interrupt again to give up the profile"),
                _ => bail!("interrupted before the profile was complete"),
            }
        }
    }
}

fn finished(mut profile: Profile, has_command_ended: bool) -> Profile {
    profile.extent = match profile.span {
        _ if has_command_ended => Extent::Work,
        // Its last run is not whole.
        _ if profile.runs().count > 1 => Extent::Unknown,
        span => Extent::Time { sampled_ns: span.map_or(0, |span| span.length_ns()) },
    };
    profile.tell_namesakes_apart();
    profile
}

impl Ender {
    /// The exit status of the run.
    pub async fn status(mut self) -> u8 {
        let Some(command) = &mut self.command else { return 0 };
        let own = command.status_within_grace().await;
        self.status.or(own).unwrap_or(status::SIGNAL_BASE + libc::SIGINT as u8)
    }
}
