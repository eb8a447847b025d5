//! `cargo xtask vm`: tests or a shell command in, their output and exit status out.
//! They run on a Debian kernel in QEMU, where they may profile, tune or crash the whole host.

mod initramfs;
mod kernel;
mod options;
mod qemu;
mod runtime;

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

pub use self::initramfs::Initramfs;
use self::options::{DEFAULT_KERNEL, Options};
pub use self::runtime::unpack;
use crate::command::quote;
use crate::suite::Suite;
use crate::{arm64, cargo, install, suite};

/// The modules of the suite that run by default. Those left out need tools that the guest lacks,
/// or do not depend on the kernel.
const GUEST_MODULES: [&str; 4] = ["guest::", "stacks::", "targets::", "unwinders::"];

/// What differs most between kernels, for those that do not run it all.
const CORE_TESTS: [&str; 17] = [
    "events::guest::uprobe_traps_only",
    "events::guest::tracepoint_and_uprobe",
    "guest::small_limit_on_locked_memory",
    "guest::workers_of_vhost",
    "memory::guest::running_process",
    "memory::guest::victim",
    "off_cpu::guest::long_waits",
    "off_cpu::guest::sleeps",
    "requests::guest::thread_that_switches",
    "stacks::kernel_chain",
    "stacks::position_independent",
    "stacks::signal_handler",
    "targets::cgroup_includes_those_below",
    "targets::command_includes",
    "targets::several_pids",
    "unwinders::auto_and_snapshot",
    "wall::guest::sleeps",
];

const OLDEST_KERNEL: &str = "5.10";
const PILOTLIGHT: &str = "/usr/bin/pilotlight";

pub fn main(arguments: &[String]) -> Result<ExitCode> {
    let options = Options::parse(arguments)?;
    let suite =
        if kernel::is_arm64(&options.kernel) { suite::build_for_arm64() } else { suite::build() }?;
    Ok(run(&options, &suite)?.into())
}

fn install_emulator(is_arm64: bool) -> Result<()> {
    let emulator = if is_arm64 { "qemu-system-arm" } else { "qemu-system-x86" };
    install::packages(&[emulator, "busybox-static", "xz-utils"])
}

/// All that [`test`] needs from the network.
pub fn install() -> Result<()> {
    install_emulator(false)?;
    [OLDEST_KERNEL, DEFAULT_KERNEL].iter().try_for_each(|name| kernel::fetch(name).map(drop))
}

/// Runs all the guest's tests on the default kernel, and the core of them on the oldest.
pub fn test(suite: &Suite) -> Result<()> {
    pass(suite, &["--kernel", OLDEST_KERNEL], &CORE_TESTS)?;
    pass(suite, &["--kernel", DEFAULT_KERNEL], &[])
}

/// The core on a newer kernel and on arm64, and the runtimes there.
pub fn test_more(suite: &Suite) -> Result<()> {
    pass(suite, &["--kernel", "6.12"], &CORE_TESTS)?;
    let suite = suite::build_for_arm64()?;
    pass(&suite, &["--kernel", "arm64"], &[])?;
    pass(&suite, &["--kernel", "arm64"], &["requests::guest::"])?;
    for (runtime, filters) in runtime::TESTED {
        pass(
            &suite,
            &["--kernel", "arm64", "--runtime", runtime],
            &Vec::from_iter(filters.split_whitespace()),
        )?;
    }
    Ok(())
}

fn pass(suite: &Suite, options: &[&str], filters: &[&str]) -> Result<()> {
    let guest = options.join(" ");
    eprintln!("==> vm {guest}");
    let arguments = Vec::from_iter(options.iter().chain(filters).map(|&word| word.to_owned()));
    ensure!(run(&Options::parse(&arguments)?, suite)? == 0, "a test failed with {guest}");
    Ok(())
}

/// Returns the exit status of what ran in the guest.
fn run(options: &Options, suite: &Suite) -> Result<u8> {
    let is_arm64 = kernel::is_arm64(&options.kernel);
    ensure!(is_arm64 || options.runtime.is_none(), "--runtime needs --kernel arm64");
    let mut image = Initramfs::default();
    for file in &options.files {
        let name = file.file_name().with_context(|| format!("{} is no file", file.display()))?;
        image.add_file(Path::new("/opt").join(name), file)?;
    }
    image.add_file(PILOTLIGHT, &suite.pilotlight)?;
    image.add_folder("/opt/workloads", &suite.workloads)?;
    // A runtime brings its own.
    if is_arm64 && options.runtime.is_none() {
        for library in [arm64::LOADER, "libc.so.6"] {
            let host = Path::new("/usr").join(arm64::TOOLS).join("lib").join(library);
            image.add_file(Path::new("/lib").join(library), &host)?;
        }
    }
    let job = match &options.shell {
        Some(command) => command.clone(),
        None => add_tests(&mut image, &suite.executable, options, is_arm64)?,
    };
    let job = match &options.runtime {
        Some(runtime) => format!("{}\n{job}", runtime::add(&mut image, runtime)?),
        None => job,
    };
    boot(image, &job, options)
}

/// Runs a script to a successful end in a roomy guest that has these files.
pub fn run_job(image: Initramfs, job: &str) -> Result<()> {
    let arguments = ["--timeout", "3600"].map(String::from);
    let options = Options { memory: "4G", ..Options::parse(&arguments)? };
    ensure!(boot(image, job, &options)? == 0, "the guest's job failed");
    Ok(())
}

fn boot(mut image: Initramfs, job: &str, options: &Options) -> Result<u8> {
    let is_arm64 = kernel::is_arm64(&options.kernel);
    install_emulator(is_arm64)?;
    let kernel = kernel::fetch(&options.kernel)?;
    let root = if is_arm64 { arm64::root()? } else { "/".into() };
    image.add_text("/init", include_str!("init.sh"));
    image.add_file("/bin/busybox", &root.join("bin/busybox"))?;
    image.add_folder("/lib/modules", &kernel.modules)?;
    image.add_text("/job", job);

    // A folder for each run, so that guests can run side by side.
    let folder = cargo::cache(&format!("vm/run-{}", std::process::id()))?;
    let status = qemu::boot(&kernel.image, &image, options, &folder);
    fs::remove_dir_all(&folder)?;
    status
}

/// Adds the tests to the image, and returns the command that runs them.
fn add_tests(
    image: &mut Initramfs,
    suite: &Path,
    Options { filters, runtime, .. }: &Options,
    is_arm64: bool,
) -> Result<String> {
    image.add_file("/usr/bin/suite", suite)?;
    image.add_text("/run-suite.sh", include_str!("../run-suite.sh"));
    let filters = match &filters[..] {
        // The first module's workloads hold x86-64 assembly.
        [] => GUEST_MODULES[usize::from(is_arm64)..].join(" "),
        _ => filters.iter().map(|filter| quote(filter)).collect::<Vec<_>>().join(" "),
    };
    // Those of runtimes print their figures.
    let output = if runtime.is_some() { "--nocapture" } else { "" };
    // One at a time: some tests change the whole guest.
    Ok(format!(
        "SUITE_IN_GUEST=1 sh /run-suite.sh suite --include-ignored --test-threads=1 {output} {filters}"
    ))
}
