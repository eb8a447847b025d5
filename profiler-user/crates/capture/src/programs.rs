//! Loads the BPF object that suits this kernel.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use aya::maps::{Array, CgroupArray, Map, MapData, PerCpuArray};
use aya::programs::raw_trace_point::RawTracePointLinkId;
use aya::programs::{
    Iter, KProbe, PerfEvent, ProgramError, ProgramType, RawTracePoint, TracePoint,
};
use aya::sys::{BpfHelper, is_helper_supported};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use aya_log::EbpfLogger;
use engine::{KernelNamer, Need, Program, Source, event_programs};
use host::procfs::sysctl;
use memmap2::MmapOptions;
use model::text::until_nul;
use model::{SECOND_NS, problem};
use pilotlight_ebpf::config::{Config, KernelOffsets, THINNING_SCALE, target, unwind};
use pilotlight_ebpf::record::{Counters, KernelName, MAX_USER_FRAMES, PAGE_BYTES, area};
use pilotlight_ebpf::survey::NOTE_SLOTS;
use pilotlight_ebpf::table::Block;

use crate::memory_probes::{self, MemoryProbes};
use crate::object::{Object, program, refusal};
use crate::settings::{Settings, Unwind};
use crate::survey::Passes;
use crate::table_maps::{Plain, TableMaps};
use crate::target::{Marks, Target};
use crate::trimmed::trimmed;
use crate::{btf, native, syscall};

/// `PROC_PID_INIT_INO`.
const ROOT_PID_NAMESPACE: u32 = 0xefff_fffc;
const KERNEL_NAMER: &str = "name_kernel_code";

pub struct Programs {
    object: Object,
    thinning: Array<MapData, u64>,
    counters: PerCpuArray<MapData, Counters>,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
    uses_tables: bool,
    kernel: btf::Kernel,
    /// The program that each event's counter, tracepoint or probe runs.
    samplers: Vec<Option<String>>,
    /// Of the events' own programs.
    links: Vec<(&'static str, RawTracePointLinkId)>,
}

/// Whether this kernel can run the table walk.
pub fn kernel_can_walk() -> bool {
    [BpfHelper::BPF_FUNC_loop, BpfHelper::BPF_FUNC_task_pt_regs]
        .into_iter()
        .all(|helper| is_helper_supported(ProgramType::PerfEvent, helper).unwrap_or(false))
}

impl Programs {
    pub fn load(settings: &Settings, cgroup: Option<&OwnedFd>) -> Result<Self> {
        let can_walk = kernel_can_walk();
        let uses_tables = can_walk && settings.unwind == Unwind::Auto;
        if settings.unwind == Unwind::Auto && !can_walk {
            log::info!(
                "this kernel cannot walk stacks in BPF (that takes Linux 5.17); unwinding from snapshots"
            );
        }
        let kernel = btf::kernel()?;
        let cgroup_id =
            cgroup.map(rustix::fs::fstat).transpose()?.map_or(0, |status| status.st_ino);
        let config = Plain(config(settings, kernel.offsets, cgroup_id, uses_tables)?);
        let table_bytes = if uses_tables { settings.table_bytes } else { 0 };
        let blocks = (table_bytes / size_of::<Block>() as u64).clamp(1, u16::MAX.into()) as u32;
        let is_logging = log::log_enabled!(target: "programs", log::Level::Debug);
        let log_level = if is_logging { aya_log::Level::Debug as u8 } else { 0 };
        let globals: Vec<_> = settings
            .programs()
            .map(|(event, program)| (program.global, (program.settings)(event, settings.tuning)))
            .collect();
        let verbosity = if is_logging { VerifierLogLevel::DEBUG } else { VerifierLogLevel::STATS };
        let hooks = settings.programs().flat_map(|(_, program)| program.hooks_for(settings.tuning));
        let areas = settings.events.iter().map(|event| scratch_area(&event.source));
        let last_area = areas.chain(hooks.map(|hook| hook.scratch_area)).max();
        let mut loader = loader_without_btf();
        for (name, bytes) in &globals {
            loader.override_global(name, &bytes[..], true);
        }
        loader
            .btf(None)
            .verifier_log_level(verbosity)
            .override_global("CONFIG", &config, true)
            .override_global(aya_log::LEVEL, &log_level, true)
            .map_max_entries("SAMPLES", config.0.ring_bytes)
            .map_max_entries("SCRATCH", last_area.unwrap_or(0) + 1)
            .map_max_entries("PIECES", blocks)
            .map_max_entries("BLOCKS", blocks);
        for (map, is_used) in [
            ("AYA_LOGS", is_logging),
            ("PROCESSES", uses_tables),
            ("REQUESTS", settings.reads_requests),
            ("VERDICTS", settings.has_gate),
            ("TARGETS", settings.target != Target::All),
        ] {
            if !is_used {
                loader.map_max_entries(map, 1);
            }
        }
        for program in event_programs() {
            if settings.programs().all(|(_, used)| used.global != program.global) {
                program.maps.iter().for_each(|map| _ = loader.map_max_entries(map, 1));
            }
        }
        let code = if can_walk { native::WALKING_OBJECT } else { native::COPYING_OBJECT };
        let used = used_programs(settings);
        let code = trimmed(code, |name| used.iter().any(|it| it == name), is_logging)?;
        let mut object = loader.load(bytemuck::cast_slice(&code)).map_err(refusal)?;

        let logger = is_logging.then(|| EbpfLogger::init(&mut object)).transpose()?;
        if let Some(cgroup) = cgroup {
            let map = object.map_mut("CGROUP").context("no cgroup map")?;
            CgroupArray::try_from(map)?.set(0, cgroup.as_fd(), 0)?;
        }
        let mut samplers = Vec::new();
        for (index, event) in settings.events.iter().enumerate() {
            samplers.push(load_sampler(&mut object, index, &event.source)?);
        }
        let counters = object.take_map("COUNTERS").context("no counters")?.try_into()?;
        let thinning = object.take_map("THINNING").context("no thinning")?.try_into()?;
        Ok(Self {
            object: Object::new(object),
            thinning,
            counters,
            logger,
            uses_tables,
            kernel,
            samplers,
            links: Vec::new(),
        })
    }

    pub fn map(&self, name: &str) -> Result<Map> {
        self.object.map(name)
    }

    pub fn take_tables(&mut self) -> Result<Option<TableMaps>> {
        if !self.uses_tables {
            return Ok(None);
        }
        let processes = self.map("PROCESSES")?;
        TableMaps::new(processes, self.map("PIECES")?, self.map("BLOCKS")?).map(Some)
    }

    /// From now on a process passes its runtime, and its mark if it has one, to its children.
    pub fn follow_forks(&mut self, target: &Target) -> Result<Option<Marks>> {
        let for_cgroup =
            matches!(target, Target::Cgroup(_)).then_some(("on_rename", "task_rename"));
        for (name, tracepoint) in [("on_fork", "sched_process_fork")].into_iter().chain(for_cgroup)
        {
            let mut object = self.object.lock();
            let program = program::<RawTracePoint>(&mut object, name)?;
            program.load().and_then(|()| program.attach(tracepoint)).map_err(refusal)?;
        }
        (*target != Target::All)
            .then(|| Ok(Marks::map(self.array("TARGETS")?.as_fd())?))
            .transpose()
    }

    /// Attaches a kind's own hooks, and loads its survey.
    pub fn follow(&mut self, own: &Program, settings: &Settings) -> Result<Passes> {
        let mut object = self.object.lock();
        let mut has_all_hooks = true;
        for hook in own.hooks_for(settings.tuning) {
            let program = program::<RawTracePoint>(&mut object, hook.name)?;
            match program.load().and_then(|()| program.attach(hook.tracepoint)) {
                Ok(link) => self.links.push((hook.name, link)),
                Err(ProgramError::SyscallError(error))
                    if hook.need == Need::WherePossible
                        && error.io_error.kind() == std::io::ErrorKind::NotFound =>
                {
                    log::info!("this kernel has no tracepoint {}", hook.tracepoint);
                    has_all_hooks = false;
                }
                Err(error) => return Err(refusal(error)),
            }
        }
        let description = self.kernel.description_for_iterators()?;
        let iterator = program::<Iter>(&mut object, own.survey.name)?;
        iterator.load("task", &description).map_err(refusal)?;
        let iterator = iterator.fd()?.as_fd().try_clone_to_owned()?;
        drop(object);
        let descriptors = [
            iterator,
            self.runnable("is_still")?,
            self.runnable("resight")?,
            self.runnable(own.survey.claim)?,
        ];
        let map = |name| {
            anyhow::Ok(MmapOptions::new().len(4 * NOTE_SLOTS as usize).map_raw(&self.array(name)?)?)
        };
        let probes = own
            .probes
            .then(|| MemoryProbes::new(self.object.clone(), settings.sampler.as_deref()))
            .transpose()?;
        Passes::new(descriptors, own.survey.notes.map(map).transpose()?, has_all_hooks, probes)
            .map_err(refusal)
    }

    /// Absent where the kernel is too old for it, or is set to keep its symbols from us.
    pub fn kernel_namer(&mut self) -> Result<Option<KernelNamer>> {
        if self.object.lock().program(KERNEL_NAMER).is_none()
            || !host::procfs::shows_kernel_symbols()
        {
            return Ok(None);
        }
        let program = self.runnable(KERNEL_NAMER)?;
        let answer: Array<_, Plain<KernelName>> = self.map("KERNEL_NAME")?.try_into()?;
        Ok(Some(Box::new(move |address| {
            (syscall::run(&program, &[address]) == 1).then_some(())?;
            let Plain(words) = answer.get(&0, 0).ok()?;
            Some(String::from_utf8_lossy(until_nul(bytemuck::cast_slice(&words))).into())
        })))
    }

    /// A program that we run ourselves.
    fn runnable(&mut self, name: &str) -> Result<OwnedFd> {
        let mut object = self.object.lock();
        let program = program::<RawTracePoint>(&mut object, name)?;
        if program.fd().is_err() {
            program.load().map_err(refusal)?;
        }
        Ok(program.fd()?.as_fd().try_clone_to_owned()?)
    }

    pub fn stop_following(&mut self) {
        for (name, link) in self.links.drain(..) {
            let _ =
                program::<RawTracePoint>(&mut self.object.lock(), name).map(|it| it.detach(link));
        }
    }

    fn array(&self, name: &str) -> Result<OwnedFd> {
        let object = self.object.lock();
        let Some(Map::Array(array)) = object.map(name) else {
            anyhow::bail!("the BPF object has no map {name}")
        };
        Ok(array.fd().as_fd().try_clone_to_owned()?)
    }

    pub fn sampler(&self, event: usize) -> Result<OwnedFd> {
        let object = self.object.lock();
        let program = self.samplers[event].as_ref().and_then(|name| object.program(name));
        Ok(program.context("no sampler")?.fd()?.as_fd().try_clone_to_owned()?)
    }

    pub fn thin_to(&mut self, event: usize, share: f64) {
        let passed_over = ((1.0 - share) * THINNING_SCALE as f64) as u64;
        let _ = self.thinning.set(event as u32, passed_over.min(THINNING_SCALE - 1), 0);
    }

    /// The sum over all CPUs of each, as of now.
    pub fn counters(&self) -> impl Fn(u32) -> u64 + use<> {
        let by_cpu = self.counters.get(&0, 0).ok();
        move |index| by_cpu.iter().flat_map(|it| it.iter()).map(|all| all[index as usize]).sum()
    }

    pub fn flush_log(&mut self) {
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
    }
}

/// aya's constructor parses the kernel's BTF, which we have no use for and which takes as long as
/// all the rest of start-up. So it runs on a thread whose root has no such file, where that is allowed.
fn loader_without_btf<'a>() -> EbpfLoader<'a> {
    let construct = || {
        // SAFETY: neither call takes more than a valid string, and the second changes only this thread.
        let _ = unsafe {
            libc::unshare(libc::CLONE_FS) == 0 && libc::chroot(c"/proc/self/ns".as_ptr()) == 0
        };
        EbpfLoader::new()
    };
    std::thread::scope(|scope| scope.spawn(construct).join()).unwrap_or_default()
}

fn scratch_area(source: &Source) -> u32 {
    match source {
        Source::Counter(_) | Source::Own | Source::Echo(_) | Source::Companion => area::OVERFLOW,
        Source::Tracepoint { .. } => area::TRACEPOINT,
        Source::Uprobe { .. } | Source::Kprobe { .. } => area::PROBE,
    }
}

fn used_programs(settings: &Settings) -> Vec<String> {
    let mut names = vec!["on_fork", "on_rename", KERNEL_NAMER];
    for (_, own) in settings.programs() {
        names.extend(own.hooks_for(settings.tuning).map(|hook| hook.name));
        names.extend([own.survey.name, own.survey.claim, "is_still", "resight"]);
        if own.probes {
            names.extend(memory_probes::PROGRAMS);
        }
    }
    let samplers = settings.events.iter().enumerate();
    let samplers = samplers.filter_map(|(index, event)| sampler_name(index, &event.source));
    samplers.chain(names.into_iter().map(str::to_owned)).collect()
}

fn sampler_name(index: usize, source: &Source) -> Option<String> {
    match source {
        Source::Counter(_) => Some(format!("on_overflow_{index}")),
        Source::Own | Source::Echo(_) | Source::Companion => None,
        Source::Tracepoint { .. } => Some(format!("on_tracepoint_{index}")),
        Source::Uprobe { .. } | Source::Kprobe { .. } => Some(format!("on_probe_{index}")),
    }
}

/// Returns the program's name.
fn load_sampler(object: &mut Ebpf, index: usize, source: &Source) -> Result<Option<String>> {
    let Some(name) = sampler_name(index, source) else { return Ok(None) };
    let loaded = match source {
        Source::Counter(_) => program::<PerfEvent>(object, &name)?.load(),
        Source::Tracepoint { .. } => program::<TracePoint>(object, &name)?.load(),
        _ => program::<KProbe>(object, &name)?.load(),
    };
    loaded.map(|()| Some(name)).map_err(refusal)
}

fn config(
    settings: &Settings,
    offsets: KernelOffsets,
    cgroup_id: u64,
    uses_tables: bool,
) -> Result<Config> {
    let namespace = std::fs::metadata("/proc/self/ns/pid")
        .map_or(ROOT_PID_NAMESPACE, |status| status.ino() as u32);
    let own_pid = std::process::id().to_string();
    if !std::fs::read_link("/proc/self").is_ok_and(|pid| pid.as_os_str() == own_pid.as_str()) {
        let advice = "mount a new /proc, as `unshare --mount-proc` does";
        return Err(problem("/proc does not show this PID namespace", advice));
    }
    let max_frames =
        sysctl("kernel.perf_event_max_stack").unwrap_or(127).clamp(1, MAX_USER_FRAMES as i64);
    let page_cost_ns = PAGE_BYTES as u64 * SECOND_NS / settings.snapshot_bytes_per_second.max(1);
    let ring_bytes = settings.ring_bytes.clamp(rustix::param::page_size() as u64, 1 << 30);
    Ok(Config {
        offsets,
        cgroup_id: [cgroup_id as u32, (cgroup_id >> 32) as u32],
        target: match settings.target {
            Target::All => target::ALL,
            Target::Command(_) | Target::Processes(_) => target::PROCESSES,
            Target::Cgroup(_) => target::CGROUP,
        },
        has_gate: settings.has_gate.into(),
        reads_requests: settings.reads_requests.into(),
        has_budget: settings.has_budget.into(),
        is_leisurely: settings.is_leisurely().into(),
        unwind: match settings.unwind {
            _ if uses_tables => unwind::TABLES,
            Unwind::Fp => unwind::FRAME_POINTERS,
            _ => unwind::SNAPSHOT,
        },
        pid_namespace: if namespace == ROOT_PID_NAMESPACE { 0 } else { namespace },
        page_cost_ns: page_cost_ns.try_into().unwrap_or(u32::MAX),
        address_bits: native::address_bits(),
        ring_bytes: ring_bytes.next_power_of_two() as u32,
        frame_pointer_bytes: 8 * max_frames as u32,
        interrupted_registers: settings.events.iter().rev().fold(0, |bits, event| {
            let has_them =
                matches!(event.source, Source::Counter(counter) if counter.has_real_registers());
            bits << 1 | u32::from(has_them && settings.extras.interrupted_registers)
        }),
        user_registers: (settings.extras.user_registers || settings.extras.stack_bytes > 0).into(),
        stack_bytes: settings.extras.stack_bytes,
        every: std::array::from_fn(|index| {
            settings.events.get(index).map_or(1, |event| event.hits_per_sample() as u32)
        }),
    })
}
