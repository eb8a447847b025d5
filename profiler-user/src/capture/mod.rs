//! Takes samples. Settings come in; BPF is loaded, perf events are opened, and the rings give
//! [`Record`]s of samples and of what processes did.

mod breakpoints;
mod btf;
mod cadence;
mod clocks;
mod cpus;
pub mod event;
mod perf_event;
mod perf_ring;
mod privilege;
mod probes;
mod programs;
mod sample_ring;
mod samplers;
pub mod side_band;
mod sleepers;
mod table_maps;
mod target;
mod tracefs;

use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytemuck::Pod;
use pilotlight_ebpf::record::counter;
use rustix::event::epoll;

pub use btf::{PATH as BTF_PATH, kernel_offsets};
pub use cpus::online as online_cpus;
pub use privilege::{NEEDS, raise_limits};
pub use programs::kernel_can_walk;
pub use target::{Marks, Target};
pub use tracefs::Tracefs;

use crate::counts::{Counts, Loss};
use crate::format::stream::Extras;
use crate::raw::{Body, Pid, Record};
use crate::unwind::TableWriter;
use clocks::Clocks;
use event::{Counter, EventSpec, Rate, Source};
use perf_ring::PerfRing;
use programs::Programs;
use sample_ring::SampleRing;
use samplers::{Hooks, Resolved};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Unwind {
    /// In the kernel where it knows the code, otherwise from a copy of the stack
    Auto,
    /// By frame pointers alone
    Fp,
    /// Always from a copy of the stack
    Snapshot,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub target: Target,
    pub events: Vec<EventSpec>,
    pub extras: Extras,
    pub off_cpu_min: Duration,
    /// How many of a thread's waits in an eighth of a second are all taken.
    pub exact_waits: u32,
    /// Whether stacks are read only where user space has allowed it.
    pub has_gate: bool,
    pub budget: Option<crate::budget::Budget>,
    pub unwind: Unwind,
    pub table_bytes: u64,
    /// For each CPU.
    pub snapshot_bytes_per_second: u64,
    pub ring_bytes: u64,
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        self.target.check()?;
        perf_event::check_frequency(self.frequency())?;
        privilege::check(&self.target)
    }

    /// 0 when no event has one.
    pub fn frequency(&self) -> u64 {
        self.events
            .iter()
            .find_map(|event| {
                if let Rate::Frequency(frequency) = event.rate { Some(frequency) } else { None }
            })
            .unwrap_or(0)
    }

    pub fn off_cpu_event(&self) -> Option<u8> {
        self.events.iter().position(|event| event.source == Source::OffCpu).map(|index| index as u8)
    }
}

/// Whether this host can sample a counter.
pub fn can_sample(name: &str, counter: Counter) -> bool {
    let in_user_mode = Counter { excludes_kernel: true, ..counter };
    perf_event::open_counter(
        name,
        in_user_mode,
        Rate::Every(1_000_000),
        perf_event::Scope::OwnThread,
    )
    .is_ok()
}

pub fn unknown_event(name: &str, tracepoints: Vec<String>) -> anyhow::Error {
    let known: Vec<String> = event::named_counters()
        .map(|(name, ..)| name)
        .chain([event::OFF_CPU.into()])
        .chain(tracepoints)
        .collect();
    let with_group = known
        .iter()
        .map(String::as_str)
        .filter(|known| known.split_once(':').is_some_and(|(_, event)| event == name));
    let near: Vec<_> = with_group
        .chain(crate::text::nearest(name, known.iter().map(String::as_str)))
        .take(3)
        .collect();
    let advice = if near.is_empty() { String::new() } else { format!("{}; ", near.join(", ")) };
    crate::problem::usage(
        format!("there is no event `{name}`"),
        advice + "`pilotlight events` lists them all",
    )
}

/// Sets or removes entries of a hash map.
type MapWriter<Key, Value> = Box<dyn FnMut(Key, Option<Value>) + Send>;

/// The events of one CPU.
struct Cpu {
    side_band: PerfRing,
    samplers: Vec<OwnedFd>,
    /// Of the first sampler, when it was last looked at.
    enabled_ns: Option<u64>,
}

pub struct Capture {
    settings: Settings,
    programs: Programs,
    samples: SampleRing,
    cpus: BTreeMap<u32, Cpu>,
    clocks: Clocks,
    /// Tracepoints and probes. They close before `resolved` removes the probes' definitions.
    hooks: Hooks,
    resolved: Vec<Resolved>,
    /// Records that did not come from a ring.
    own_records: Vec<Record>,
    marks: Option<Arc<Marks>>,
    cgroup: Option<OwnedFd>,
    already_running: Vec<Pid>,
    wakeups: OwnedFd,
    counts: Arc<Counts>,
}

impl Capture {
    /// Sampling has begun when this returns.
    pub fn open(settings: Settings, counts: Arc<Counts>) -> Result<Self> {
        settings.check()?;
        privilege::warn_of_missing();
        raise_limits();
        let cgroup = settings.target.open_cgroup()?;
        let resolved = samplers::resolve(&settings.events)?;
        let mut programs = Programs::load(&settings, cgroup.as_ref())?;
        let marks = programs.follow_forks(&settings.target)?.map(Arc::new);
        let samples = SampleRing::new(programs.take_map("SAMPLES")?)?;
        let wakeups = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let mut capture = Self {
            clocks: Clocks::of(&settings.events),
            settings,
            programs,
            samples,
            cpus: BTreeMap::new(),
            hooks: Hooks::default(),
            resolved,
            own_records: Vec::new(),
            marks,
            cgroup,
            already_running: Vec::new(),
            wakeups,
            counts,
        };
        capture.take_share(1.0);
        capture.wake_on(&capture.samples)?;
        for cpu in cpus::online()? {
            capture.open_cpu(cpu)?;
        }
        capture.already_running = match (&capture.settings.target, &capture.marks, &capture.cgroup)
        {
            (Target::Processes(pids), Some(marks), _) => marks.mark_families(pids),
            (_, Some(marks), Some(cgroup)) => {
                target::cgroup_members(cgroup).into_iter().inspect(|&pid| marks.mark(pid)).collect()
            }
            _ => Vec::new(),
        };
        let family = match (&capture.marks, &capture.cgroup) {
            (Some(marks), None) => Some((&**marks, &*capture.already_running)),
            _ => None,
        };
        capture.hooks = Hooks::start(&capture.resolved, &mut capture.programs, family)?;
        // Their stacks would be read before any verdict.
        if let Some(event) = capture.settings.off_cpu_event().filter(|_| !capture.settings.has_gate)
        {
            capture.own_records =
                sleepers::samples(&capture.already_running, event, capture.programs.waiting()?);
            capture.counts.taken_otherwise.add(capture.own_records.len() as u64);
        }
        Ok(capture)
    }

    fn open_cpu(&mut self, cpu: u32) -> Result<()> {
        let side_band = perf_event::open_side_band(cpu).context("cannot watch processes")?;
        self.wake_on(&side_band)?;
        let samplers =
            samplers::start_counters(cpu, &self.settings.events, &self.resolved, &self.programs)?;
        self.clocks.started_on(cpu);
        self.cpus.insert(cpu, Cpu { side_band, samplers, enabled_ns: None });
        Ok(())
    }

    /// Follows CPUs that go offline and come online. Call it after a drain, now and then.
    /// The kernel does not revive a CPU's events when it comes back.
    pub fn follow_cpus(&mut self) {
        let Ok(online) = cpus::online() else { return };
        self.cpus.retain(|number, cpu| {
            let enabled_ns = cpu.samplers.first().and_then(perf_event::enabled_ns);
            online.contains(number)
                && (std::mem::replace(&mut cpu.enabled_ns, enabled_ns) != enabled_ns
                    || enabled_ns.is_none())
        });
        for cpu in online {
            if !self.cpus.contains_key(&cpu) && self.open_cpu(cpu).is_ok() {
                log::info!("CPU {cpu} came online");
                // What processes did there until now went unreported.
                self.own_records
                    .push(Record { time_ns: crate::clock::monotonic_ns(), body: Body::Gap });
            }
        }
    }

    /// Says which processes are followed, unless all are.
    pub fn marks(&self) -> Option<Arc<Marks>> {
        self.marks.clone()
    }

    /// Targets that were there first, and should be read before they can end.
    pub fn already_running(&self) -> &[Pid] {
        &self.already_running
    }

    /// The kernel's unwind tables, unless it does not walk stacks.
    pub fn take_tables(&mut self) -> Result<Option<Box<dyn TableWriter>>> {
        Ok(self.programs.take_tables()?.map(|maps| Box::new(maps) as _))
    }

    fn take_writer<Key: Pod + Send, Value: Pod + Send>(
        &mut self,
        name: &str,
    ) -> Result<MapWriter<Key, Value>> {
        let mut map = self.programs.take_map(name)?.try_into()?;
        Ok(Box::new(move |key, value| {
            table_maps::write(&mut map, key, value.as_ref());
        }))
    }

    pub fn take_verdicts(&mut self) -> Result<crate::process::VerdictWriter> {
        self.take_writer("VERDICTS")
    }

    pub fn take_runtimes(&mut self) -> Result<crate::runtime::SettingsWriter> {
        self.take_writer("RUNTIMES")
    }

    /// Edge-triggered, so that data which asked for no wake-up waits for the timer.
    pub fn wake_on(&self, source: &impl AsFd) -> Result<()> {
        Ok(epoll::add(
            &self.wakeups,
            source,
            epoll::EventData::new_u64(0),
            epoll::EventFlags::IN | epoll::EventFlags::ET,
        )?)
    }

    /// Sleeps until a process does something, the sample ring fills, or `timeout` passes.
    pub fn wait(&mut self, timeout: Duration) {
        let (mut ready, deadline) = ([MaybeUninit::uninit(); 64], Instant::now() + timeout);
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            let nap = left.min(self.clocks.until_due());
            let woken = epoll::wait(&self.wakeups, &mut ready, nap.try_into().ok().as_ref());
            let is_over = nap == left || !woken.is_ok_and(|(events, _)| events.is_empty());
            self.clocks.vary(|cpu| Some(&self.cpus.get(&cpu)?.samplers));
            if is_over {
                return;
            }
        }
    }

    /// Empties the rings. Samples go first, so that the mappings of each one come with it or before.
    pub fn drain(&mut self, records: &mut Vec<Record>) {
        records.append(&mut self.own_records);
        self.samples.drain(records, &self.counts);
        self.clocks.weigh(records);
        // A process that was moved into the cgroup makes itself known by a sample.
        if let (Some(marks), Some(_)) = (&self.marks, &self.cgroup) {
            let sampled = records.iter().filter_map(|record| {
                if let Body::Sample(sample) = &record.body {
                    Some(sample.subject.pid)
                } else {
                    None
                }
            });
            sampled.for_each(|pid| marks.mark(pid));
        }
        let is_target = |pid| self.marks.as_ref().is_none_or(|marks| marks.contains(pid));
        for cpu in self.cpus.values_mut() {
            let mut last_ns = None;
            let may_have_overflowed = cpu.side_band.drain(|bytes| {
                let Some(record) = side_band::parse_live(bytes) else { return };
                last_ns = Some(record.time_ns);
                let concerns_us = match record.body {
                    // A command that is started for profiling.
                    Body::Forked { parent, .. } if parent == std::process::id() => true,
                    Body::Mapped { pid, .. }
                    | Body::Exec { pid }
                    | Body::ThreadEnded { pid, .. }
                    | Body::Forked { parent: pid, .. } => pid != 0 && is_target(pid),
                    _ => true,
                };
                records.extend(concerns_us.then_some(record));
            });
            // The kernel reports a loss only with its next record, which may be much later.
            if may_have_overflowed {
                records.push(Record { time_ns: last_ns.unwrap_or(0), body: Body::Gap });
            }
        }
        self.hooks.follow(records);
        self.programs.flush_log();
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// With a budget, takes only this share of the samples, each with a longer period.
    pub fn take_share(&mut self, share: f64) {
        self.programs.thin_to(share);
        self.counts.frequency.set((1000.0 * share * self.settings.frequency() as f64) as u64);
    }

    /// Copies BPF's own counters.
    pub fn update_counts(&self) {
        self.counts.bpf_ns.set(self.programs.counter(counter::RUN_NS));

        self.counts.taken.set(self.programs.counter(counter::TAKEN));
        self.counts.lost(Loss::RingFull).set(self.programs.counter(counter::RING_FULL));
        self.counts.lost(Loss::ScratchBusy).set(self.programs.counter(counter::SCRATCH_BUSY));
    }

    /// No sample is taken after this returns.
    pub fn stop(&mut self) {
        self.cpus.values_mut().for_each(|cpu| cpu.samplers.clear());
        self.programs.stop_following_switches();
        self.hooks = Hooks::default();
    }
}
