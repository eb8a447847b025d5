//! One boot of the guest. It is emulated, so that it needs neither KVM nor root.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

use super::initramfs::Initramfs;
use super::kernel;
use super::options::Options;

/// Any fault of the kernel ends the guest at once.
const KERNEL_ARGUMENTS: &str =
    "loglevel=5 panic=-1 oops=panic softlockup_panic=1 mitigations=off tsc=reliable";
/// The emulator, its console, and the machine with two more serial ports.
const X86_64: (&str, &str, &str) =
    ("qemu-system-x86_64", "ttyS0", "-serial chardev:job -serial chardev:status");
/// This processor signs return addresses.
const ARM64: (&str, &str, &str) = (
    "qemu-system-aarch64",
    "ttyAMA0",
    "-machine virt -cpu max,pauth-impdef=on,sve=off,sme=off -device pci-serial-2x,chardev1=job,chardev2=status",
);
const KERNEL_FAULTS: [&str; 3] = ["BUG:", "WARNING: CPU", "Kernel panic"];
/// What init.sh says on the console before the job starts.
const JOB_BEGINS: &str = "the job begins";
const MAX_BOOTS: usize = 3;
/// Those beyond `--cpus` start offline, for tests to bring up.
const LEAST_CPUS: u32 = 4;
/// What `timeout` exits with when the time has passed.
const TIMED_OUT: i32 = 124;

/// Passes on the job's output as it comes, and returns its exit status.
pub fn boot(kernel: &Path, image: &Initramfs, options: &Options, folder: &Path) -> Result<u8> {
    image.write(&mut File::create(folder.join("initramfs"))?)?;
    for _ in 1..MAX_BOOTS {
        // An emulated CPU can run stale code that another has just patched, as a kernel does much
        // of while it boots. Nothing of ours has run by then.
        match boot_once(kernel, options, folder) {
            Err(error) if error.is::<FaultAtBoot>() => eprintln!("warning: {error}; booting again"),
            result => return result,
        }
    }
    boot_once(kernel, options, folder)
}

#[derive(Debug)]
struct FaultAtBoot;

impl std::fmt::Display for FaultAtBoot {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("the guest's kernel faulted before the job began")
    }
}

fn boot_once(kernel: &Path, options: &Options, folder: &Path) -> Result<u8> {
    let cpus = options.cpus.max(LEAST_CPUS);
    let (emulator, console, machine) =
        if kernel::is_arm64(&options.kernel) { ARM64 } else { X86_64 };
    let arguments = format!("console={console} {KERNEL_ARGUMENTS} maxcpus={}", options.cpus);
    let qemu = Command::new("timeout")
        .args(["--foreground", &options.timeout.as_secs().to_string(), emulator])
        .args(["-nodefaults", "-no-reboot", "-display", "none", "-nic", "none"])
        .args(["-accel", "tcg,thread=multi", "-m", options.memory, "-smp", &cpus.to_string()])
        .args(["-serial", "file:console", "-chardev", "stdio,id=job"])
        .args(["-chardev", "file,id=status,path=status"])
        .args(machine.split(' '))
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
            if !console.contains(JOB_BEGINS) {
                return Err(anyhow::Error::msg(console).context(FaultAtBoot));
            }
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
