//! Ties each event to its BPF program.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use engine::{Counter, EventSpec, Source};
use model::{FileOffset, Pid, Record, problem};

use crate::breakpoints::Breakpoints;
use crate::cpus;
use crate::perf_event::{self, Scope, explained, open_probe};
use crate::probes::{Probe, check_kernel_function, function_offset};
use crate::programs::Programs;
use crate::target::{Marks, Target};
use crate::tracefs::Tracefs;

/// What each event needs, found before any BPF is loaded so that a wrong name fails at once.
pub enum Resolved {
    /// With the precision that the hardware granted.
    Counter(Counter),
    Tracepoint(u64),
    UprobeOfFamily(Probe),
    Uprobe(PathBuf, FileOffset),
    Kprobe(String),
    /// It has nothing to open.
    Elsewhere,
}

pub fn resolve(events: &[EventSpec], target: &Target) -> Result<Vec<Resolved>> {
    let mut opened: Option<Arc<Tracefs>> = None;
    let mut tracefs = || -> Result<_> {
        Ok(opened.insert(opened.clone().map_or_else(|| Tracefs::open().map(Arc::new), Ok)?).clone())
    };
    let mut resolve = |(index, event): (usize, &EventSpec)| -> Result<_> {
        Ok(match &event.source {
            Source::Counter(counter) => Resolved::Counter(granted(event, *counter)?),
            Source::Tracepoint { group, name } => Resolved::Tracepoint(tracefs()?.id(group, name)?),
            Source::Uprobe { path, symbol } => {
                let offset = function_offset(path, symbol)?;
                match target {
                    Target::All | Target::Cgroup(_) => Resolved::Uprobe(path.clone(), offset),
                    _ => Resolved::UprobeOfFamily(Probe::define(tracefs()?, index, path, offset)?),
                }
            }
            Source::Kprobe { symbol } => {
                check_kernel_function(symbol)?;
                Resolved::Kprobe(symbol.clone())
            }
            Source::Own | Source::Echo(_) | Source::Companion => Resolved::Elsewhere,
        })
    };
    events.iter().enumerate().map(&mut resolve).collect()
}

/// Lowers the precision until the hardware accepts it.
fn granted(event: &EventSpec, asked: Counter) -> Result<Counter> {
    const NO_SUCH_COUNTER: [i32; 4] = [libc::ENOENT, libc::ENODEV, libc::EOPNOTSUPP, libc::EINVAL];
    let name = &event.name;
    if asked.is_software() {
        if asked.precise > 0 {
            log::warn!("{name} is a software event, so --precise does not apply: precise_ip is 0");
        }
        return Ok(Counter { precise: 0, ..asked });
    }
    let mut counter = asked;
    while let Err(error) = perf_event::open_counter(name, counter, event.rate, Scope::OwnThread) {
        if counter.precise > 0 {
            counter.precise -= 1;
        } else if error.raw_os_error().is_some_and(|code| NO_SUCH_COUNTER.contains(&code)) {
            let cause = format!(
                "this host's hardware cannot sample `{name}`; virtual machines often have no counters"
            );
            return Err(problem(cause, "-e cpu-clock, or see `pilotlight events`"));
        } else {
            return Err(explained(error));
        }
    }
    if asked.precise > 0 {
        let (granted, asked) = (counter.precise, asked.precise);
        log::warn!("{name}: the hardware granted precise_ip {granted} of the {asked} asked for");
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
    let mut started = Vec::new();
    for (index, (event, resolved)) in std::iter::zip(events, resolved).enumerate() {
        let Resolved::Counter(counter) = *resolved else { continue };
        let program = programs.sampler(index)?;
        let start = || {
            let opened =
                perf_event::open_counter(&event.name, counter, event.rate, Scope::Cpu(cpu))?;
            perf_event::attach(&opened, program.as_fd())?;
            perf_event::enable(&opened).map(|()| opened)
        };
        let failure = || format!("cannot sample {}", event.name);
        started.push(start().map_err(explained).with_context(failure)?);
    }
    Ok(started)
}

/// The events that are not tied to a CPU.
#[derive(Default)]
pub struct Hooks {
    events: Vec<OwnedFd>,
    breakpoints: Option<Arc<Breakpoints>>,
}

impl Hooks {
    /// With a `family`, uprobes trap only in its running processes and in those that are started for
    /// it. Without one, any process may become a target, so all that run the file trap.
    pub fn start(
        resolved: &[Resolved],
        programs: &Programs,
        family: Option<(&Marks, &[Pid])>,
    ) -> Result<Self> {
        let any_cpu = Scope::Cpu(cpus::online_cpus()?.first().copied().unwrap_or(0));
        let (mut hooks, mut uprobes) = (Self::default(), Vec::new());
        for (index, event) in resolved.iter().enumerate() {
            let opened = match event {
                Resolved::Counter(_) | Resolved::Elsewhere => continue,
                Resolved::UprobeOfFamily(probe) => {
                    uprobes.push(probe.id);
                    perf_event::open_idle_probe(probe.id)
                }
                Resolved::Uprobe(path, offset) => {
                    open_probe("uprobe", path.as_os_str().as_bytes(), offset.0, any_cpu)
                }
                Resolved::Kprobe(symbol) => open_probe("kprobe", symbol.as_bytes(), 0, any_cpu),
                Resolved::Tracepoint(id) => perf_event::open_tracepoint(*id, any_cpu),
            };
            let program = programs.sampler(index)?;
            let hook =
                opened.and_then(|hook| perf_event::attach(&hook, program.as_fd()).map(|()| hook));
            hooks.events.push(hook.map_err(explained).context("cannot arm the event")?);
        }
        if let Some((marks, running)) = family
            && !uprobes.is_empty()
        {
            let breakpoints = hooks.breakpoints.insert(Arc::new(Breakpoints::new(uprobes)));
            marks.breakpoints.get_or_init(|| Arc::downgrade(breakpoints));
            let planted = running.iter().try_for_each(|&pid| breakpoints.plant_in(pid));
            planted.map_err(explained).context("cannot arm the event")?;
        }
        Ok(hooks)
    }

    /// Takes the records of the target's processes.
    pub fn follow(&self, records: &[Record]) {
        if let Some(breakpoints) = &self.breakpoints {
            breakpoints.follow(records);
        }
    }
}
