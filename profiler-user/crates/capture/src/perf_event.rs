//! Opens perf events. aya's own attach fixes attributes that we need to set.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use engine::{Counter, Handler, ProbePoint, Rate};
use host::procfs::sysctl;
use model::{Pid, in_words, problem};
use perf_event_open_sys::bindings::{self as perf, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};

use crate::perf_ring::PerfRing;

const MAX_RATE: &str = "kernel.perf_event_max_sample_rate";

pub fn check_frequency(frequency: u64) -> Result<()> {
    match sysctl(MAX_RATE) {
        Some(limit) if frequency > limit as u64 => Err(problem(
            format!("a frequency of {frequency} Hz is above the kernel's limit of {limit} Hz"),
            format!("-F {limit} or less, or raise the sysctl {MAX_RATE}"),
        )),
        _ => Ok(()),
    }
}

fn attributes(kind: u32, config: u64) -> perf_event_attr {
    let size = size_of::<perf_event_attr>() as u32;
    perf_event_attr { type_: kind, size, config, ..Default::default() }
}

#[derive(Clone, Copy)]
pub enum Scope {
    Cpu(u32),
    OwnThread,
    Task(Pid),
}

fn open(attributes: &mut perf_event_attr, scope: Scope) -> io::Result<OwnedFd> {
    let (task, cpu) = match scope {
        Scope::Cpu(cpu) => (-1, cpu as i32),
        Scope::OwnThread => (0, -1),
        Scope::Task(tid) => (tid as i32, -1),
    };
    let flags = perf::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: `attributes` is valid for the call, and a new descriptor is ours to own.
    unsafe { Ok(OwnedFd::from_raw_fd(checked(perf_event_open(attributes, task, cpu, -1, flags))?)) }
}

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

pub fn explained(error: io::Error) -> anyhow::Error {
    let advice = match error.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => {
            "run as root or with CAP_SYS_ADMIN; kernel.perf_event_paranoid above 2 or a seccomp filter refuses others"
        }
        Some(libc::EMFILE) => "raise the limit on open files (ulimit -n): each CPU takes a few",
        Some(libc::ENOSYS) => {
            "use a kernel built with CONFIG_PERF_EVENTS, outside a sandbox that hides it"
        }
        _ => "run `pilotlight doctor`",
    };
    problem(in_words(&error), advice)
}

/// An event that counts nothing and reports mappings, `exec`, forks, exits and new kernel code.
pub fn open_side_band(cpu: u32, is_leisurely: bool) -> Result<PerfRing> {
    /// An `exec` writes more than this, and the lives of three threads write less.
    const EXEC_BYTES: u32 = 320;
    let mut attributes = attributes(perf::PERF_TYPE_SOFTWARE, perf::PERF_COUNT_SW_DUMMY.into());
    attributes.sample_type = perf::PERF_SAMPLE_TIME.into();
    attributes.set_sample_id_all(1);
    attributes.set_mmap(1);
    attributes.set_mmap2(1);
    attributes.set_comm(1);
    attributes.set_comm_exec(1);
    attributes.set_task(1);
    attributes.set_ksymbol(1);
    attributes.set_use_clockid(1);
    attributes.clockid = libc::CLOCK_MONOTONIC;
    // A file must be opened before its process ends, so every record wakes us, or at a leisurely
    // rate every new program.
    attributes.set_watermark(1);
    attributes.wakeup_watermark = if is_leisurely { EXEC_BYTES } else { 1 };
    // Of the whole CPU: beside an event of one cgroup, a CPU's clock event loses most samples.
    let event = open(&mut attributes, Scope::Cpu(cpu)).map_err(explained)?;
    let advice = "raise the limit on locked memory (ulimit -l), or grant CAP_IPC_LOCK";
    PerfRing::new(event).map_err(|error| problem(in_words(&error), advice))
}

/// Opens a counter that is not running yet.
pub fn open_counter(name: &str, counter: Counter, rate: Rate, scope: Scope) -> io::Result<OwnedFd> {
    let mut attributes = attributes(counter.kind, counter.config);
    let (Rate::Frequency(number) | Rate::Every(number)) = rate;
    attributes.set_freq(matches!(rate, Rate::Frequency(_)).into());
    // BPF then picks one in so many.
    let takes_all = counter.counts_occurrences() && matches!(rate, Rate::Every(_));
    attributes.sample_period = if takes_all { 1 } else { number };
    attributes.read_format = perf::PERF_FORMAT_TOTAL_TIME_ENABLED.into();
    attributes.set_disabled(1);
    attributes.set_exclude_user(counter.excludes_user.into());
    attributes.set_exclude_kernel(counter.excludes_kernel.into());
    attributes.set_exclude_hv((counter.excludes_user || counter.excludes_kernel).into());
    attributes.set_precise_ip(counter.precise.into());
    if counter.precise > 0 {
        // Otherwise the kernel refuses a program that calls `bpf_get_stack`.
        attributes.sample_type = perf::PERF_SAMPLE_CALLCHAIN.into();
    }
    log::debug!(
        "perf_event_attr {name}: type={} config={:#x} {}={} exclude_user={} exclude_kernel={} precise_ip={}",
        attributes.type_,
        attributes.config,
        if attributes.freq() != 0 { "sample_freq" } else { "sample_period" },
        attributes.sample_period,
        attributes.exclude_user(),
        attributes.exclude_kernel(),
        attributes.precise_ip(),
    );
    open(&mut attributes, scope)
}

/// Arms a tracepoint or probe. A program on one such event runs for all CPUs and tasks.
/// For a task, it plants a uprobe in that task's address space.
pub fn open_tracepoint(id: u64, scope: Scope) -> io::Result<OwnedFd> {
    let mut attributes = attributes(perf::PERF_TYPE_TRACEPOINT, id);
    attributes.set_disabled(1);
    open(&mut attributes, scope)
}

/// An event of a uprobe that plants no breakpoint, as its thread has ended. It can hold the program.
pub fn open_idle_probe(id: u64) -> io::Result<OwnedFd> {
    let mut attributes = attributes(perf::PERF_TYPE_TRACEPOINT, id);
    attributes.set_disabled(1);
    // The kernel then leaves the breakpoint to an `exec`, which never comes.
    attributes.set_enable_on_exec(1);
    let opening =
        std::thread::Builder::new().spawn(move || open(&mut attributes, Scope::OwnThread));
    opening?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Plants a uprobe in the address spaces of a task and its descendants.
pub fn open_heritable_probe(id: u64, tid: Pid) -> io::Result<OwnedFd> {
    let open_with = |sample_type: u32| {
        let mut attributes = attributes(perf::PERF_TYPE_TRACEPOINT, id);
        attributes.set_disabled(1);
        attributes.set_inherit(1);
        attributes.sample_type = sample_type.into();
        open(&mut attributes, Scope::Task(tid))
    };
    // Tasks never swap events that ask for this. Kernels before 6.12 refuse it.
    open_with(perf::PERF_SAMPLE_READ | perf::PERF_SAMPLE_TID).or_else(|_| open_with(0))
}

/// perf's `type` of `uprobe` or `kprobe`.
pub fn probe_kind(name: &str) -> io::Result<u32> {
    let text = std::fs::read_to_string(format!("/sys/bus/event_source/devices/{name}/type"));
    let kind = text.ok().and_then(|text| text.trim().parse().ok());
    kind.ok_or_else(|| io::Error::other(format!("this kernel has no {name}s")))
}

/// Its program runs for all CPUs and tasks. `place` is a file or a kernel's function.
pub fn open_probe(kind: &str, place: &[u8], offset: u64, scope: Scope) -> io::Result<OwnedFd> {
    let (mut attributes, place) = (attributes(probe_kind(kind)?, 0), CString::new(place)?);
    attributes.set_disabled(1);
    (attributes.config1, attributes.config2) = (place.as_ptr().expose_provenance() as u64, offset);
    open(&mut attributes, scope)
}

/// A uprobe that needs no tracefs. For a task, it traps only in that task's address space.
pub fn open_uprobe(file: &Path, point: &ProbePoint, scope: Scope) -> io::Result<OwnedFd> {
    const SEMAPHORE_SHIFT: u32 = 32;
    let kind = probe_kind("uprobe")?;
    let config = point.semaphore.map_or(0, |offset| offset.0 << SEMAPHORE_SHIFT)
        | u64::from(point.handler == Handler::Exit);
    let (mut attributes, path) =
        (attributes(kind, config), CString::new(file.as_os_str().as_bytes())?);
    (attributes.config1, attributes.config2) =
        (path.as_ptr().expose_provenance() as u64, point.offset.0);
    open(&mut attributes, scope)
}

pub fn attach(event: &OwnedFd, program: BorrowedFd) -> io::Result<()> {
    // SAFETY: both descriptors are open, and the request takes a plain integer.
    checked(unsafe { ioctls::SET_BPF(event.as_raw_fd(), program.as_raw_fd() as u32) }).map(drop)
}

pub fn enable(event: &OwnedFd) -> io::Result<()> {
    // SAFETY: the descriptor is open, and the request takes a plain integer.
    checked(unsafe { ioctls::ENABLE(event.as_raw_fd(), 0) }).map(drop)
}

/// Starts a clock's timer afresh, with another period.
pub fn set_period(clock: &OwnedFd, period_ns: u64) -> io::Result<()> {
    let address = (&raw const period_ns).expose_provenance() as u64;
    // SAFETY: the descriptor is open, and the request reads one word at the address that it is given.
    checked(unsafe { ioctls::PERIOD(clock.as_raw_fd(), address) }).map(drop)
}

/// For how long a counter has been enabled. This stops for good when its CPU goes offline.
pub fn enabled_ns(counter: &OwnedFd) -> Option<u64> {
    let mut values = [0u64; 2];
    rustix::io::read(counter, bytemuck::bytes_of_mut(&mut values)).ok().map(|_| values[1])
}

/// Whether this host can sample a counter.
pub fn can_sample(name: &str, counter: Counter) -> bool {
    let in_user_mode = Counter { excludes_kernel: true, ..counter };
    open_counter(name, in_user_mode, Rate::Every(1_000_000), Scope::OwnThread).is_ok()
}
