//! Ties each event to its BPF program.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::event::{Counter, EventSpec, Source};
use super::perf_event::{self, Scope, explained};
use super::probes::Probe;
use super::programs::Programs;
use super::tracefs::Tracefs;
use super::{Target, cpus};
use crate::problem::problem;
use crate::process::procfs;
use crate::raw::Pid;

/// What each event needs, found before any BPF is loaded so that a wrong name fails at once.
pub enum Resolved {
    /// With the precision that the hardware granted.
    Counter(Counter),
    Tracepoint(u64),
    Uprobe(Probe),
    Kprobe(Probe),
    OffCpu,
}

pub fn resolve(events: &[EventSpec]) -> Result<Vec<Resolved>> {
    let mut opened: Option<Arc<Tracefs>> = None;
    let mut tracefs = || -> Result<_> {
        Ok(opened.insert(opened.clone().map_or_else(|| Tracefs::open().map(Arc::new), Ok)?).clone())
    };
    let mut resolve = |(index, event): (usize, &EventSpec)| -> Result<_> {
        Ok(match &event.source {
            Source::Counter(counter) => Resolved::Counter(granted(event, *counter)?),
            Source::Tracepoint { group, name } => Resolved::Tracepoint(tracefs()?.id(group, name)?),
            Source::Uprobe { path, symbol } => {
                Resolved::Uprobe(Probe::on_function(tracefs()?, index, path, symbol)?)
            }
            Source::Kprobe { symbol } => {
                Resolved::Kprobe(Probe::in_kernel(tracefs()?, index, symbol)?)
            }
            Source::OffCpu => Resolved::OffCpu,
        })
    };
    events.iter().enumerate().map(&mut resolve).collect()
}

/// Lowers the precision until the hardware accepts it.
fn granted(event: &EventSpec, asked: Counter) -> Result<Counter> {
    if asked.is_software() {
        if asked.precise > 0 {
            log::warn!(
                "{} is a software event, so --precise does not apply: precise_ip is 0",
                event.name
            );
        }
        return Ok(Counter { precise: 0, ..asked });
    }
    let mut counter = asked;
    loop {
        match perf_event::open_counter(&event.name, counter, event.rate, Scope::Thread(0)) {
            Ok(_) => break,
            Err(_) if counter.precise > 0 => counter.precise -= 1,
            Err(error)
                if matches!(
                    error.raw_os_error(),
                    Some(libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP | libc::EINVAL)
                ) =>
            {
                let cause = format!(
                    "this host's hardware cannot sample `{}`; virtual machines often have no counters",
                    event.name
                );
                return Err(problem(cause, "-e cpu-clock, or see `pilotlight events`"));
            }
            Err(error) => return Err(explained(error)),
        }
    }
    if asked.precise > 0 {
        log::warn!(
            "{}: the hardware granted precise_ip {} of the {} asked for",
            event.name,
            counter.precise,
            asked.precise
        );
    }
    Ok(counter)
}

/// Starts the counters of one CPU.
pub fn start_counters(
    cpu: u32,
    events: &[EventSpec],
    resolved: &[Resolved],
    programs: &Programs,
) -> Result<Vec<OwnedFd>> {
    let counters =
        std::iter::zip(events, resolved).enumerate().filter_map(|(index, (event, resolved))| {
            match resolved {
                Resolved::Counter(counter) => Some((index, event, *counter)),
                _ => None,
            }
        });
    let start = |(index, event, counter): (usize, &EventSpec, Counter)| {
        let program = programs.sampler(index)?;
        let started = perf_event::open_counter(&event.name, counter, event.rate, Scope::Cpu(cpu))
            .and_then(|opened| {
                perf_event::attach(&opened, program)
                    .and_then(|()| perf_event::enable(&opened))
                    .map(|()| opened)
            });
        started.map_err(explained).with_context(|| format!("cannot sample {}", event.name))
    };
    counters.map(start).collect()
}

/// Starts the events that are not tied to a CPU. `running` are the target's processes, if it has any yet.
pub fn start_hooks(
    resolved: &[Resolved],
    target: &Target,
    running: &[Pid],
    programs: &mut Programs,
) -> Result<Vec<OwnedFd>> {
    let any_cpu = vec![Scope::Cpu(cpus::online()?.first().copied().unwrap_or(0))];
    let mut hooks = Vec::new();
    for (index, event) in resolved.iter().enumerate() {
        // A uprobe plants breakpoints, so where it can, it touches only the target's processes.
        let (id, scopes) = match (event, target) {
            (Resolved::Counter(_), _) => continue,
            (Resolved::OffCpu, _) => {
                programs.follow_switches()?;
                continue;
            }
            (Resolved::Uprobe(probe), Target::Command(_)) => (probe.id, vec![Scope::Thread(0)]),
            (Resolved::Uprobe(probe), Target::Processes(_)) => (
                probe.id,
                running
                    .iter()
                    .flat_map(|pid| procfs::numbered_entries(format!("/proc/{pid}/task")))
                    .map(Scope::Thread)
                    .collect(),
            ),
            (
                Resolved::Uprobe(Probe { id, .. })
                | Resolved::Kprobe(Probe { id, .. })
                | Resolved::Tracepoint(id),
                _,
            ) => (*id, any_cpu.clone()),
        };
        let first = hooks.len();
        for scope in scopes {
            match perf_event::open_tracepoint(id, scope) {
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                opened => hooks.push(opened.map_err(explained).context("cannot arm the event")?),
            }
        }
        if let Some(hook) = hooks.get(first) {
            perf_event::attach(hook, programs.sampler(index)?)
                .map_err(explained)
                .context("cannot attach to the event")?;
        }
    }
    Ok(hooks)
}
