//! Starts sampling and the command, and waits for whatever ends a run: its target, its time or a signal.

mod executor;
mod launch;
mod preload;
mod signals;
pub mod status;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use capture::{Capture, Marks, Settings, Target};
use engine::Outlets;
use host::{memory, procfs};
use model::{Counts, Extent, Pid, Profile, causes, label};
use rustix::process::Signal;

pub use executor::block_on;
pub use launch::{Launch, LaunchFailure, Running};
pub use signals::StopSignals;

use crate::config::Config;
use crate::pipeline::{Pipeline, Viewer};
use preload::Preload;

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
    _preload: Option<Preload>,
}

impl Run {
    /// Starts sampling, then the command if there is one. Call it inside a runtime.
    pub fn start(mut config: Config, outlets: Outlets, counts: Arc<Counts>) -> Result<Self> {
        let preload = config.preloads.then(Preload::write).transpose()?;
        let variables = preload
            .as_ref()
            .map(|it| it.variables(config.environment.as_ref()))
            .unwrap_or_default();
        let prepare = |_| {
            let launch = Launch::prepare(
                &config.command,
                config.account.clone(),
                config.environment.clone(),
            )?
            .with_variables(variables.clone());
            Some(if config.diverts_output { launch.printing_to_standard_error() } else { launch })
        };
        let launches = (0..config.runs).filter_map(prepare).collect();
        config.engine.fixed_labels.push((label::HOST.into(), procfs::host_name()));
        if config.runs > 1 {
            config.engine.fixed_labels.push((label::RUN.into(), "1".into()));
        }
        let signals = StopSignals::catch()?;
        let settings = Settings {
            sampler: preload.as_ref().map(Preload::path),
            ..config.capture(!outlets.streams.is_empty())
        };
        let capture = Capture::open(settings, counts.clone())?;
        let mut repeats = Repeats { launches, marks: capture.marks() };
        let command = repeats.start_next(|| ())?;
        let pids =
            if let Target::Processes(pids) = &config.target { pids.clone() } else { Vec::new() };
        let (launched, duration) = (command.as_ref().map(Running::pid), config.duration);
        let pipeline = Pipeline::start(capture, config, outlets, launched, counts)?;
        memory::release_free_pages();
        let deadline = duration.map(|duration| tokio::time::Instant::now() + duration);
        let ender = Ender { command, signals, deadline, pids, status: None, _preload: preload };
        Ok(Self { pipeline, repeats, ender })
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
                    match repeats.after(status, || pipeline.viewer().announce_run()) {
                        Ok(next) => ender.command = Some(next),
                        Err(status) => {
                            ender.status = Some(status);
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
            let left = repeats.launches.len();
            log::warn!("{left} runs were not made, as one failed or was stopped");
        }
        if let Some((command, signal)) = ender.command.as_mut().zip(request) {
            command.pass_on(signal);
        }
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

/// The runs of a command that are still to come.
struct Repeats {
    launches: Vec<Launch>,
    marks: Option<Arc<Marks>>,
}

impl Repeats {
    fn start_next(&mut self, announce: impl FnOnce()) -> Result<Option<Running>> {
        let Some(launch) = self.launches.pop() else { return Ok(None) };
        announce();
        launch.start(self.marks.clone()).map(Some)
    }

    /// The run that follows one that ended with `status`, or else our own exit status.
    fn after(&mut self, status: u8, announce: impl FnOnce()) -> Result<Running, u8> {
        let next = if status == 0 { self.start_next(announce) } else { Ok(None) };
        let failed = |error| {
            log::warn!("{}", causes(&error));
            status::CANNOT_RUN
        };
        next.map_err(failed)?.ok_or(status)
    }
}
