//! What cannot work is refused in words, and what is damaged harms only itself.

use std::fs;
use std::net::TcpListener;
use std::ops::Range;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::support::cgroup;
use crate::support::folded::Profile;
use crate::support::host::{NOBODY, forget_sudo, pilotlight, sysctl};
use crate::support::process::{Finished, Process, run};
use crate::support::record::{RING, record};
use crate::support::scratch::Scratch;
use crate::support::wait;
use crate::support::workload::{CHAIN, ENDLESS, start_chain, workload};

/// Runs a `record` that must fail, and leave no file behind.
#[track_caller]
fn refused(arguments: &[&str]) -> Finished {
    let files = Scratch::new();
    let output = run(pilotlight().current_dir(files.folder()).arg("record").args(arguments));
    assert_eq!(files.names(), [""; 0], "{output:?}");
    output
}

#[test]
fn lack_of_privilege_points_to_sudo() {
    let home = Scratch::owned_by(NOBODY);
    let binary = home.copy_of_pilotlight();
    let own = Process::spawn(Command::new("cat").uid(NOBODY).gid(NOBODY));
    for (target, status) in [(["--", "true"], 125), (["-p", &own.pid()], 1)] {
        let mut command = Command::new(&binary);
        forget_sudo(&mut command).uid(NOBODY).gid(NOBODY).current_dir(home.folder());
        let output = run(command.arg("record").args(target));
        output.assert_status(status).assert_explains("permission");
        assert!(output.stderr.contains("sudo"), "{}", output.stderr);
    }
}

#[test]
fn missing_process_is_named() {
    // Every PID is below the limit.
    let pid = sysctl("kernel/pid_max");
    refused(&["-p", &pid]).assert_status(1).assert_explains(&pid);
}

#[test]
fn missing_command_is_named_with_status_127() {
    for command in ["no-such-command", "/no/such/command"] {
        refused(&["--", command]).assert_status(127).assert_explains(command);
    }
}

#[test]
fn command_that_cannot_run_is_named_with_status_126() {
    let files = Scratch::new();
    let text = files.write("notes", "not a program");
    refused(&["--", &text]).assert_status(126).assert_explains(&text);
}

#[test]
fn missing_cgroup_and_plain_folder_are_named() {
    let folder = Scratch::new();
    for path in [&format!("{}/no-such-cgroup", cgroup::mount_point()), folder.folder()] {
        refused(&["--cgroup", path]).assert_status(1).assert_explains(path);
    }
}

#[test]
fn frequency_above_the_limit_of_the_kernel_names_the_setting() {
    let limit: u64 = sysctl("kernel/perf_event_max_sample_rate").parse().unwrap();
    let frequency = (limit + 1).to_string();
    let output = refused(&["-F", &frequency, "--", "touch", "ran"]);
    output.assert_status(125).assert_explains(&frequency);
    assert!(output.stderr.contains("perf_event_max_sample_rate"), "{}", output.stderr);
}

#[test]
fn port_in_use_is_named() {
    let (chain, data) = (start_chain("chain"), Scratch::new());
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let options = ["agent", "-p", &chain.pid(), "--listen", &address, "--data-dir", data.folder()];
    let output = run(pilotlight().args(options));
    output.assert_status(1).assert_explains(&address).assert_explains("in use");
    assert!(output.stderr.contains("--listen"), "{}", output.stderr);
}

#[test]
fn output_that_cannot_be_written_is_refused_before_the_command_starts() {
    let files = Scratch::new();
    let folder = files.path("folder.svg");
    fs::create_dir(&folder).unwrap();
    for (option, path) in [
        ("-o", "/no/such/folder/out.svg"),
        ("-o", &folder),
        ("--stats", "/no/such/folder/stats.json"),
    ] {
        refused(&[option, path, "--", "touch", "ran"]).assert_status(125).assert_explains(path);
    }
}

#[test]
fn file_is_replaced_only_by_a_complete_one() {
    let files = Scratch::new();
    let (path, chain) = (files.write("out.folded", "old"), workload("chain"));
    let start = |command: &[&str]| {
        Process::spawn(pilotlight().args(["record", RING, "-o", &path, "--"]).args(command))
    };

    start(&["no-such-command"]).finish().assert_status(127);
    assert_eq!(files.read("out.folded"), "old", "after a failure");

    let killed = start(&[&chain, "100", ENDLESS]);
    killed.await_output("stdout", "ready");
    drop(killed);
    assert_eq!(files.read("out.folded"), "old", "after a kill");

    // A second name shows whether the old file was ever written to.
    fs::hard_link(&path, files.path("before")).unwrap();
    start(&[&chain, "300"]).finish().assert_status(0);
    Profile::parse(&files.read("out.folded")).assert_true_stack(CHAIN);
    assert_eq!(files.read("before"), "old");
}

#[test]
fn no_samples_is_said_in_words() {
    let (idle, files) = (Process::spawn(&mut Command::new("cat")), Scratch::new());
    wait::until("cat to sleep", || {
        fs::read_to_string(format!("/proc/{}/stat", idle.pid())).unwrap().contains("(cat) S")
    });
    let mut command = pilotlight();
    command.current_dir(files.folder()).args(["record", "-d", "200ms", "-p", &idle.pid()]);
    let output = run(&mut command);
    for wanted in ["no samples", "-e off-cpu"] {
        assert!(output.stderr.contains(wanted), "{}", output.stderr);
    }
}

#[test]
fn corrupt_library_costs_only_its_own_frames() {
    let plugin = workload("plugin.so");
    // The loader reads none of these parts, so the library still runs.
    let section_table_offset = 0x28..0x30;
    let parts = [".eh_frame", ".eh_frame_hdr", ".symtab", ".debug_info"]
        .map(|name| (name, section(&plugin, name)));
    for (part, range) in parts.into_iter().chain([("e_shoff", section_table_offset)]) {
        let mut bytes = fs::read(&plugin).unwrap();
        // Leaving the start alone gets a reader past its first checks.
        for offset in range.skip(4) {
            bytes[offset] = (offset * 167 + 13) as u8 | 0x80;
        }
        let files = Scratch::new();
        let corrupt = files.write_executable("corrupt.so", bytes);

        let recorded = record(&["--", &workload("loader"), &corrupt, "300"]);
        let profile = &recorded.profile;
        assert!(profile.count(|stack| stack.is(&["main", "healthy"])) >= 250, "{part}:\n{profile}");
        assert!(profile.total() >= 500, "{part}: the library's samples are gone:\n{profile}");
        assert!(!recorded.output.stderr.contains("panicked"), "{}", recorded.output.stderr);
    }
}

/// Where a section is in its file.
fn section(file: &str, name: &str) -> Range<usize> {
    let table = run(Command::new("readelf").args(["--wide", "--sections", file])).stdout;
    let (_, row) = table.split_once(&format!("] {name} ")).expect(name);
    let mut numbers = row.split_whitespace().skip(2).map(|hex| usize::from_str_radix(hex, 16));
    let (offset, size) = (numbers.next().unwrap().unwrap(), numbers.next().unwrap().unwrap());
    offset..offset + size
}
