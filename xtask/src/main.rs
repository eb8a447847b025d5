//! Development tasks, run as `cargo xtask TASK`. Each installs the tools that it lacks.

mod arm64;
mod bench;
mod bpf;
mod cargo;
mod circles;
mod collector;
mod command;
mod debian;
mod dist;
mod gcc;
mod install;
mod machine;
mod python_offsets;
mod run;
mod runtimes;
mod stand_in;
mod suite;
mod test;
mod vm;
mod web;

use std::process::ExitCode;

use anyhow::{Result, bail};

const USAGE: &str = "\
usage: cargo xtask TASK

  run [ARGUMENT...]   Build pilotlight and run it as root; with no arguments, profile a demo
  test                Run every check: format, lints, tests on this host, in a browser and in guests
      --all-runtimes    Also the slow ones: every version of each runtime, long statistics, arm64, `machine`
  machine [FILTER]    Run the package under systemd, and the DaemonSet under a kubelet, in QEMU
  python-offsets      Write the table of CPython's offsets again, from its headers
  bench [NAME...]     Measure pilotlight's cost beside its peers
      --peer COMMAND    For `peer`: another profiler, which sends OTLP at 19 Hz to ports 4317 or 4318
  dist                Build static binaries and .debs for x86-64 and arm64, in target/dist
      --native          Only for x86-64
      --binary PATH     Pack this binary instead
  bpf [--check]       Rebuild the committed BPF objects, or check that they match their sources
  vm [OPTION...] [FILTER...]
                      Run the guest tests on a Debian kernel in QEMU
      --kernel SERIES   5.10, 6.1 (default), 6.12, arm64 (6.1), arm64-5.10 or arm64-16k
      --cpus N          Default 2
      --timeout SECONDS Default 900
      --runtime RELEASE/NAME
                        Add one of Debian's, such as trixie/ruby3.3, to an arm64 guest
      --shell COMMAND   Run this instead of the tests, with pilotlight on PATH
      --file PATH...    Put these files in /opt, with their shared libraries";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    dispatch(&arguments).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn dispatch(arguments: &[String]) -> Result<ExitCode> {
    let Some((task, arguments)) = arguments.split_first() else {
        eprintln!("{USAGE}");
        return Ok(ExitCode::from(2));
    };
    match task.as_str() {
        "run" => return run::main(arguments),
        "test" => test::main(arguments)?,
        "machine" => test::on_machine(&suite::build()?, arguments)?,
        "bench" => bench::main(arguments)?,
        "dist" => dist::main(arguments)?,
        "bpf" => bpf::main(arguments)?,
        "python-offsets" => python_offsets::main(arguments)?,
        "vm" => return vm::main(arguments),
        "help" | "--help" | "-h" => println!("{USAGE}"),
        _ => bail!("there is no task `{task}`\n\n{USAGE}"),
    }
    Ok(ExitCode::SUCCESS)
}
