//! One boot of the guest. It is emulated, so that it needs neither KVM nor root.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

use super::Options;
use super::initramfs::Initramfs;

/// Any fault of the kernel ends the guest at once.
const KERNEL_ARGUMENTS: &str =
    "console=ttyS0 loglevel=5 panic=-1 oops=panic softlockup_panic=1 mitigations=off tsc=reliable";
const KERNEL_FAULTS: [&str; 3] = ["BUG:", "WARNING: CPU", "Kernel panic"];
/// Those beyond `--cpus` start offline, for tests to bring up.
const LEAST_CPUS: u32 = 4;
/// What `timeout` exits with when the time has passed.
const TIMED_OUT: i32 = 124;

/// Passes on the job's output as it comes, and returns its exit status.
pub fn boot(kernel: &Path, image: &Initramfs, options: &Options, folder: &Path) -> Result<u8> {
    image.write(&mut File::create(folder.join("initramfs"))?)?;
    let cpus = options.cpus.max(LEAST_CPUS);
    let arguments = format!("{KERNEL_ARGUMENTS} maxcpus={}", options.cpus);
    let qemu = Command::new("timeout")
        .args(["--foreground", &options.timeout.as_secs().to_string(), "qemu-system-x86_64"])
        .args(["-nodefaults", "-no-reboot", "-display", "none", "-nic", "none"])
        .args(["-accel", "tcg,thread=multi", "-m", "2G", "-smp", &cpus.to_string()])
        .args(["-serial", "file:console", "-serial", "stdio", "-serial", "file:status"])
        .args(["-initrd", "initramfs", "-append", &arguments, "-kernel"])
        .arg(kernel)
        .current_dir(folder)
        .stdin(Stdio::null())
        .status()
        .context("cannot run QEMU")?;

    let read = |name| {
        String::from_utf8_lossy(&fs::read(folder.join(name)).unwrap_or_default()).into_owned()
    };
    let console = read("console");
    let problem = match read("status").trim().parse() {
        _ if KERNEL_FAULTS.iter().any(|fault| console.contains(fault)) => {
            "the guest's kernel reported a fault".to_owned()
        }
        Ok(status) => return Ok(status),
        Err(_) if qemu.code() == Some(TIMED_OUT) => {
            format!("the guest did not finish in {:?}", options.timeout)
        }
        Err(_) => format!("the guest stopped before its job ended (QEMU's {qemu})"),
    };
    bail!("{problem}; its console said:\n{console}")
}
