//! What holds for every language runtime: no process and no bad moment costs another its frames.

use std::process::Command;

use crate::support::folded::{Profile, Stack};
use crate::support::process::Process;
use crate::support::record::{HERTZ, Recorded};
use crate::support::runtime::{attach, interrupt, record_promptly};
use crate::support::scratch::Scratch;
use crate::support::workload::build_in;

const CHAINS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/workloads/chains.py");
const SERVICE_MS: f64 = 600.0;

/// Records a Python service that starts its work once the impostor has forked.
fn record_beside_impostor(arguments: [&str; 2]) -> (Recorded, Profile) {
    let files = Scratch::new();
    build_in(files.folder(), "$CC -rdynamic $SOURCES/impostor.c -o python-impostor");
    let impostor = Process::spawn(Command::new(files.path("python-impostor")).args(arguments));
    let work = ["waiting", "0", "plain", "50", "waiting", "0", "generator"];
    let mut python = Command::new("/usr/bin/python3");
    let service = Process::spawn(python.arg(CHAINS).args(work).args([
        &SERVICE_MS.to_string(),
        "waiting",
        "0",
    ]));
    impostor.await_output("stdout", "ready");
    service.await_output("stdout", "ready");

    let recording = attach(&service, &["--threads", "-p", &impostor.pid()]);
    service.send_newline();
    service.await_output("stdout", "ready\nready");
    impostor.send_newline();
    impostor.await_output("stdout", "forked");
    service.send_newline();
    service.await_output("stdout", "ready\nready\nready");
    let recorded = interrupt(recording);
    let of_service = recorded.profile.only(|stack| stack.has("generator"));
    assert!(of_service.total() as f64 > 0.8 * HERTZ * SERVICE_MS / 1000.0, "{of_service}");
    (recorded, of_service)
}

fn is_named(stack: &Stack) -> bool {
    stack.has("generator (chains.py)") && stack.has("burn (chains.py)") && !stack.has("[unknown]")
}

#[test]
fn processes_that_stall_reads_of_their_memory_cost_a_service_nothing() {
    let (recorded, of_service) = record_beside_impostor(["stall", "12"]);
    of_service.assert_share(98.0, is_named);
    let stalls = recorded.stat("lost_by_reason/stalled_read");
    assert!((1..=3).contains(&stalls), "{stalls} stalls");
    assert_eq!(recorded.stat("lost"), stalls);
    assert_eq!(recorded.stat("taken"), recorded.stat("samples") + stalls);
}

#[test]
fn fiber_is_whole_to_its_own_entry_and_walked_in_the_kernel() {
    let files = Scratch::new();
    build_in(files.folder(), "$CC $SOURCES/fibers.c -o fibers");
    let recorded = record_promptly(&[], &[&files.path("fibers"), "1000"]);
    recorded.profile.only(|stack| stack.has("work")).assert_share(99.0, |stack| {
        let is_entry = |name: &str| name == "__start_context" || name.starts_with("libc.so.6+0x");
        !stack.truncated && is_entry(&stack.user[0]) && stack.user[1..] == ["fiber", "work"]
    });
    assert!(recorded.stat("unwound_in_kernel") * 4 > recorded.stat("samples") * 3);
}

mod thorough {
    use super::*;

    #[test]
    #[ignore = "its forks would overflow the rings of the tests beside it"]
    fn idle_interpreter_keeps_its_frames_beside_one_that_forks_thousands() {
        let (_, of_service) = record_beside_impostor(["idle", "2600"]);
        of_service.assert_share(98.0, is_named);
    }
}
