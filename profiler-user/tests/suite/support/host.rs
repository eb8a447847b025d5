//! The machine under test: the developer's own, or the guest of `cargo xtask vm`.

use std::fs;
use std::process::Command;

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

pub fn forget_sudo(command: &mut Command) -> &mut Command {
    command.env_remove("SUDO_UID").env_remove("SUDO_GID").env_remove("SUDO_USER")
}

/// Older kernels lack `bpf_loop`, and send every stack to user space.
pub fn kernel_can_walk() -> bool {
    let release = sysctl("kernel/osrelease");
    let version: Vec<u32> = release.split('.').take(2).map(|part| part.parse().unwrap()).collect();
    version.as_slice() >= [5, 17].as_slice()
}

pub fn sysctl(name: &str) -> String {
    fs::read_to_string(format!("/proc/sys/{name}")).unwrap().trim().to_owned()
}
