//! pilotlight, an always-on Linux profiler. This crate parses the command line and prints; the work
//! is done in `crates/`.

mod browser;
mod cli;
mod doctor;
mod report;
mod sudo;
mod top;

fn main() -> std::process::ExitCode {
    cli::main()
}
