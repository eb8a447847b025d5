//! The machine under test: the developer's own, or the guest of `cargo xtask vm`.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// The user and group ID of `nobody`.
pub const NOBODY: u32 = 65534;

pub fn is_guest() -> bool {
    std::env::var_os("SUITE_IN_GUEST").is_some()
}

/// The binary under test.
pub fn binary() -> &'static str {
    // SAFETY: `geteuid` takes no arguments and cannot fail.
    let user = unsafe { libc::geteuid() };
    assert_eq!(user, 0, "these tests need root\n  try: cargo xtask test");
    if is_guest() { "/usr/bin/pilotlight" } else { env!("CARGO_BIN_EXE_pilotlight") }
}

/// pilotlight as root runs it, also when the tests themselves run under sudo.
pub fn pilotlight() -> Command {
    let mut command = Command::new(binary());
    forget_sudo(&mut command);
    command
}

/// Each capability that pilotlight needs: its number, and that of any that can stand in for it.
pub const CAPABILITIES: [(&str, &[u64]); 6] = [
    ("CAP_BPF", &[39, 21]),
    ("CAP_PERFMON", &[38, 21]),
    ("CAP_SYS_PTRACE", &[19]),
    ("CAP_DAC_READ_SEARCH", &[2, 1]),
    ("CAP_CHECKPOINT_RESTORE", &[40, 21]),
    ("CAP_SYSLOG", &[34]),
];

/// pilotlight as root, but for some capabilities.
pub fn without(capabilities: &'static [u64]) -> Command {
    let mut command = pilotlight();
    // SAFETY: the hook makes only system calls, which are allowed between fork and exec.
    unsafe {
        command.pre_exec(move || {
            for &capability in capabilities {
                libc::prctl(libc::PR_CAPBSET_DROP, capability);
            }
            Ok(())
        })
    };
    command
}

pub fn forget_sudo(command: &mut Command) -> &mut Command {
    command.env_remove("SUDO_UID").env_remove("SUDO_GID").env_remove("SUDO_USER")
}

/// The processes that `start` starts all run on one CPU.
pub fn on_one_cpu<T>(start: impl FnOnce() -> T) -> T {
    let (allowed, mut only) = (sched_getaffinity(None).unwrap(), CpuSet::new());
    only.set(sched_getcpu());
    sched_setaffinity(None, &only).unwrap();
    let started = start();
    sched_setaffinity(None, &allowed).unwrap();
    started
}

/// Older kernels lack `bpf_loop`, and send every stack to user space.
pub fn kernel_can_walk() -> bool {
    is_kernel_at_least([5, 17])
}

pub fn is_kernel_at_least(least: [u32; 2]) -> bool {
    let release = sysctl("kernel/osrelease");
    let version: Vec<u32> = release.split('.').take(2).map(|part| part.parse().unwrap()).collect();
    version.as_slice() >= least.as_slice()
}

pub fn sysctl(name: &str) -> String {
    fs::read_to_string(format!("/proc/sys/{name}")).unwrap().trim().to_owned()
}
