//! Opens perf events. aya's own attach fixes attributes that we need to set.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use anyhow::Result;
use perf_event_open_sys::bindings::{self as perf, perf_event_attr};
use perf_event_open_sys::ioctls;

use super::perf_ring::PerfRing;
use crate::problem::{in_words, problem};
use crate::process::procfs::sysctl;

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
    perf_event_attr {
        type_: kind,
        size: size_of::<perf_event_attr>() as u32,
        config,
        ..Default::default()
    }
}

/// Opens an event on one CPU, for all tasks or for those of a cgroup.
fn open(
    attributes: &mut perf_event_attr,
    cpu: u32,
    cgroup: Option<&OwnedFd>,
) -> io::Result<OwnedFd> {
    let (scope, flag) =
        cgroup.map_or((-1, 0), |cgroup| (cgroup.as_raw_fd(), perf::PERF_FLAG_PID_CGROUP));
    let flags = (flag | perf::PERF_FLAG_FD_CLOEXEC).into();
    // SAFETY: `attributes` is valid for the call, and a new descriptor is ours to own.
    unsafe {
        match perf_event_open_sys::perf_event_open(attributes, scope, cpu as i32, -1, flags) {
            ..0 => Err(io::Error::last_os_error()),
            descriptor => Ok(OwnedFd::from_raw_fd(descriptor)),
        }
    }
}

fn explained(error: io::Error) -> anyhow::Error {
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
pub fn open_side_band(cpu: u32, cgroup: Option<&OwnedFd>) -> Result<PerfRing> {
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
    // A file must be opened before its process ends, so every record wakes us.
    attributes.set_watermark(1);
    attributes.wakeup_watermark = 1;
    // Where perf's cgroup controller is not on v2, other processes are watched too, but never sampled.
    let event = open(&mut attributes, cpu, cgroup)
        .or_else(|_| open(&mut attributes, cpu, None))
        .map_err(explained)?;
    PerfRing::new(event).map_err(|error| {
        problem(
            in_words(&error),
            "raise the limit on locked memory (ulimit -l), or grant CAP_IPC_LOCK",
        )
    })
}

pub fn open_cpu_clock(cpu: u32, frequency: u64, program: BorrowedFd) -> Result<OwnedFd> {
    let mut attributes = attributes(perf::PERF_TYPE_SOFTWARE, perf::PERF_COUNT_SW_CPU_CLOCK.into());
    attributes.set_freq(1);
    attributes.sample_freq = frequency;
    attributes.set_exclude_idle(1);
    attributes.set_disabled(1);
    let event = open(&mut attributes, cpu, None).map_err(explained)?;
    // SAFETY: both descriptors are open, and these requests take plain integers.
    if unsafe {
        ioctls::SET_BPF(event.as_raw_fd(), program.as_raw_fd() as u32) < 0
            || ioctls::ENABLE(event.as_raw_fd(), 0) < 0
    } {
        return Err(explained(io::Error::last_os_error()));
    }
    Ok(event)
}
