//! The programs, events and rings of one run.

use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytemuck::Pod;
use engine::{KernelMaps, KernelNamer};
use model::{Body, Counts, Loss, MemoryNote, Pid, Record, side_band};
use pilotlight_ebpf::config::MAX_EVENTS;
use pilotlight_ebpf::record::counter;
use rustix::event::epoll;

use crate::clocks::Clocks;
use crate::overflow::Overflow;
use crate::perf_ring::PerfRing;
use crate::privilege::{self, raise_limits};
use crate::programs::Programs;
use crate::sample_ring::SampleRing;
use crate::samplers::{self, Hooks, Resolved};
use crate::settings::Settings;
use crate::survey::Passes;
use crate::target::{self, Marks, Target};
use crate::{cpus, perf_event, table_maps};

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
    /// With their events.
    surveys: Vec<(u8, Passes)>,
    /// Records that did not come from a ring.
    own_records: Vec<Record>,
    drained_ns: u64,
    frees_lost: u64,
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
        let resolved = samplers::resolve(&settings.events, &settings.target)?;
        let mut programs = Programs::load(&settings, cgroup.as_ref())?;
        let marks = programs.follow_forks(&settings.target)?.map(Arc::new);
        let samples = SampleRing::new(programs.map("SAMPLES")?)?;
        let wakeups = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let mut capture = Self {
            clocks: Clocks::of(&settings.events),
            settings,
            programs,
            samples,
            cpus: BTreeMap::new(),
            hooks: Hooks::default(),
            resolved,
            surveys: Vec::new(),
            own_records: Vec::new(),
            drained_ns: 0,
            frees_lost: 0,
            marks,
            cgroup,
            already_running: Vec::new(),
            wakeups,
            counts,
        };
        capture.take_shares(&[1.0; MAX_EVENTS]);
        capture.wake_on(&capture.samples)?;
        for cpu in cpus::online_cpus()? {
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
        capture.hooks = Hooks::start(&capture.resolved, &capture.programs, family)?;
        for (event, program) in capture.settings.programs() {
            capture.surveys.push((event, capture.programs.follow(program, &capture.settings)?));
        }
        Ok(capture)
    }

    fn open_cpu(&mut self, cpu: u32) -> Result<()> {
        let side_band = perf_event::open_side_band(cpu, self.settings.is_leisurely())
            .context("cannot watch processes")?;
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
        let Ok(online) = cpus::online_cpus() else { return };
        self.cpus.retain(|number, cpu| {
            let enabled_ns = cpu.samplers.first().and_then(perf_event::enabled_ns);
            let before_ns = std::mem::replace(&mut cpu.enabled_ns, enabled_ns);
            online.contains(number) && (before_ns != enabled_ns || enabled_ns.is_none())
        });
        for cpu in online {
            if !self.cpus.contains_key(&cpu) && self.open_cpu(cpu).is_ok() {
                log::info!("CPU {cpu} came online");
                // What processes did there until now went unreported.
                self.own_records
                    .push(Record { time_ns: host::clock::monotonic_ns(), body: Body::Gap });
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

    /// Each with its event's index.
    pub fn take_surveys(&mut self) -> Vec<(u8, Passes)> {
        std::mem::take(&mut self.surveys)
    }

    pub fn take_maps(&mut self) -> Result<KernelMaps> {
        Ok(KernelMaps {
            is_leisurely: self.settings.is_leisurely(),
            tables: self.programs.take_tables()?.map(|maps| Box::new(maps) as _),
            runtimes: self.take_writer("RUNTIMES")?,
            requests: self.take_writer("REQUESTS")?,
            verdicts: self.take_writer("VERDICTS")?,
        })
    }

    pub fn kernel_namer(&mut self) -> Result<Option<KernelNamer>> {
        self.programs.kernel_namer()
    }

    fn take_writer<Key: Pod + Send, Value: Pod + Send>(
        &mut self,
        name: &str,
    ) -> Result<MapWriter<Key, Value>> {
        let mut map = self.programs.map(name)?.try_into()?;
        Ok(Box::new(move |key, value| _ = table_maps::write(&mut map, key, value.as_ref())))
    }

    /// Edge-triggered, so that data which asked for no wake-up waits for the timer.
    pub fn wake_on(&self, source: &impl AsFd) -> Result<()> {
        let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
        Ok(epoll::add(&self.wakeups, source, epoll::EventData::new_u64(0), flags)?)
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
        let last_drain_ns = std::mem::replace(&mut self.drained_ns, host::clock::monotonic_ns());
        let drained_bytes = self.samples.drain(records, &self.counts);
        self.clocks.weigh(records);
        // Only a full ring loses any.
        if drained_bytes as u64 > self.settings.ring_bytes / 8 {
            let lost = self.programs.counters()(counter::FREES_LOST);
            if let count @ 1.. = lost - std::mem::replace(&mut self.frees_lost, lost) {
                let note = MemoryNote::FreesLost { count, until_ns: host::clock::monotonic_ns() };
                records.push(Record { time_ns: last_drain_ns, body: Body::Memory(note) });
            }
        }
        // A process that was moved into the cgroup makes itself known by a sample.
        if let (Some(marks), Some(_)) = (&self.marks, &self.cgroup) {
            for record in &*records {
                if let Body::Sample(sample) = &record.body {
                    marks.mark(sample.subject.pid);
                }
            }
        }
        let own_pid = std::cell::LazyCell::new(std::process::id);
        let is_target = |pid| self.marks.as_ref().is_none_or(|marks| marks.contains(pid));
        for cpu in self.cpus.values_mut() {
            let mut overflow = Overflow::default();
            let may_have_overflowed = cpu.side_band.drain(|bytes| {
                let record = side_band::parse_live(bytes);
                overflow.see(bytes, record.as_ref().map(|record| record.time_ns));
                let Some(record) = record else { return };
                let concerns_us = match record.body {
                    // A command that is started for profiling.
                    Body::Forked { parent, .. } if parent == *own_pid => true,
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
                let time_ns = overflow.complete_until_ns.unwrap_or(0);
                records.push(Record { time_ns, body: Body::Gap });
            }
        }
        self.hooks.follow(records);
        self.programs.flush_log();
    }

    /// How many the kernel has sent, also of processes that are no target.
    pub fn process_records(&self) -> u64 {
        self.cpus.values().map(|cpu| cpu.side_band.records_sent).sum()
    }

    /// While this holds, a flood of them is not read, and counts as a gap.
    pub fn pass_over_floods(&mut self, passes_over: bool) {
        self.cpus.values_mut().for_each(|cpu| cpu.side_band.passes_over_floods = passes_over);
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// With a budget, takes only these shares of each event's samples, each with a longer period.
    pub fn take_shares(&mut self, shares: &[f64; MAX_EVENTS]) {
        for (event, &share) in shares.iter().enumerate() {
            self.programs.thin_to(event, share);
            self.counts.budget.passed_over[event].set((1e6 * (1.0 - share)) as u64);
        }
        let (share, frequency) = self
            .settings
            .main_rate()
            .map_or((0.0, 0), |(event, frequency)| (shares[event], frequency));
        self.counts.frequency.set((1000.0 * share * frequency as f64) as u64);
    }

    /// Copies BPF's own counters.
    pub fn update_counts(&self) {
        let sum_of = self.programs.counters();
        self.counts.bpf_ns.set(sum_of(counter::RUN_NS));
        self.counts.memory.kills_lost.set(sum_of(counter::KILLS_LOST));
        self.counts.taken.set(sum_of(counter::TAKEN));
        self.counts.lost(Loss::RingFull).set(sum_of(counter::RING_FULL));
        self.counts.lost(Loss::ScratchBusy).set(sum_of(counter::SCRATCH_BUSY));
    }

    /// No sample is taken after this returns.
    pub fn stop(&mut self) {
        self.cpus.values_mut().for_each(|cpu| cpu.samplers.clear());
        self.programs.stop_following();
        self.hooks = Hooks::default();
    }
}
