//! Samples as JSON lines, with their registers and stack snapshots.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use base64::Engine;
use serde_json::Value;

use crate::events::Calls;
use crate::support::host::pilotlight;
use crate::support::process::run;
use crate::support::record::{Recorded, Recording, record};
use crate::support::scratch::Scratch;
use crate::support::wait;
use crate::support::workload::{ENDLESS, workload};

/// What `known` loads, r15 last.
const KNOWN: [(&str, u64); 8] = [
    ("bx", 0xb0b0_b0b0_b0b0_b0b0),
    ("bp", 0xb9b9_b9b9_b9b9_b9b9),
    ("r8", 0x0808_0808_0808_0808),
    ("r9", 0x0909_0909_0909_0909),
    ("r10", 0x1010_1010_1010_1010),
    ("r13", 0x1313_1313_1313_1313),
    ("r14", 0x1414_1414_1414_1414),
    ("r15", 0x1515_1515_1515_1515),
];
/// What `known` keeps on its stack, where r12 points.
const WORDS: &[u8] = b"these words lie on the stack ...";
const KERNEL_START: u64 = 1 << 63;

/// Runs `record`, and reads the samples that it wrote one by one.
#[track_caller]
pub fn record_samples(arguments: &[&str]) -> (Vec<Value>, Recorded) {
    let files = Scratch::new();
    let recorded = record(&[&["-o", &files.path("samples.jsonl")], arguments].concat());
    (parse(&files.read("samples.jsonl")), recorded)
}

fn parse(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

/// Of the "user" or the "kernel" chain, leaf first.
pub fn names<'a>(sample: &'a Value, chain: &str) -> Vec<&'a str> {
    let frames = sample["callchain"][chain].as_array().unwrap();
    frames.iter().map(|frame| frame["name"].as_str().unwrap()).collect()
}

#[track_caller]
fn hex(value: &Value) -> u64 {
    let digits = value.as_str().and_then(|text| text.strip_prefix("0x"));
    u64::from_str_radix(digits.unwrap_or_else(|| panic!("{value} is not hex")), 16).unwrap()
}

fn snapshot(sample: &Value) -> Vec<u8> {
    let data = sample["stack"]["data"].as_str().unwrap();
    let bytes = base64::engine::general_purpose::STANDARD.decode(data).unwrap();
    assert_eq!(sample["stack"]["size"], bytes.len());
    bytes
}

/// The samples of `known` that fell while its registers were loaded.
#[track_caller]
fn loaded(options: &[&str], mode: &str, ms: &str) -> Vec<Value> {
    let (mut samples, _) =
        record_samples(&[options, &["--", &workload("known"), mode, ms]].concat());
    let total = samples.len();
    samples.retain(|sample| sample["regs"]["user"]["r15"] == "0x1515151515151515");
    assert!(samples.len() >= 20.max(total / 2), "{} of {total} have r15", samples.len());
    samples
}

#[track_caller]
fn assert_known_state(sample: &Value) {
    let user = &sample["regs"]["user"];
    for (name, value) in KNOWN {
        assert_eq!(hex(&user[name]), value, "{name} in {user}");
    }
    assert_eq!(hex(&user["cs"]) & 3, 3, "{user}");
    assert_eq!(user["ip"], sample["callchain"]["user"][0]["address"]);
    assert_eq!(names(sample, "user")[..2], ["hold", "main"]);
    assert_eq!(user["sp"], sample["stack"]["sp"]);
    let offset = (hex(&user["r12"]) - hex(&user["sp"])) as usize;
    assert_eq!(&snapshot(sample)[offset..][..WORDS.len()], WORDS);
}

const EVERYTHING: [&str; 4] = ["--regs", "intr,user", "--stack-snapshot", "512"];

#[test]
fn known_values_come_back_from_user_mode() {
    let samples = loaded(&EVERYTHING, "user", "200");
    samples.iter().for_each(assert_known_state);
    let in_user_mode: Vec<_> =
        samples.iter().filter(|sample| names(sample, "kernel").is_empty()).collect();
    assert!(in_user_mode.len() > samples.len() / 2);
    for sample in in_user_mode {
        assert_eq!(sample["regs"]["intr"], sample["regs"]["user"]);
    }
}

#[test]
fn known_values_come_back_from_inside_a_system_call() {
    let samples = loaded(&EVERYTHING, "kernel", "200");
    samples.iter().for_each(assert_known_state);
    let in_kernel: Vec<_> =
        samples.iter().filter(|sample| !names(sample, "kernel").is_empty()).collect();
    assert!(in_kernel.len() > samples.len() / 2);
    for sample in in_kernel {
        let (interrupted, user) = (&sample["regs"]["intr"], &sample["regs"]["user"]);
        assert_eq!(hex(&user["dx"]), 1 << 20, "the size of the read, in {user}");
        assert_eq!(hex(&interrupted["cs"]) & 3, 0, "{interrupted}");
        assert!(hex(&interrupted["sp"]) >= KERNEL_START, "{interrupted}");
        assert_eq!(interrupted["ip"], sample["callchain"]["kernel"][0]["address"]);
    }
}

#[test]
fn known_values_come_back_from_a_tracepoint() {
    let options = [&EVERYTHING[..], &["-e", "syscalls:sys_enter_read"]].concat();
    loaded(&options, "kernel", "50").iter().for_each(assert_known_state);
}

#[test]
fn events_that_are_not_interrupts_have_only_user_registers() {
    let (calls, naps) = (Calls::new(), workload("naps"));
    for (event, program, mode) in [
        ("syscalls:sys_enter_getppid", &calls.path, "once"),
        (&calls.uprobe, &calls.path, "once"),
        ("context-switches", &naps, "migrant"),
        ("cpu-migrations", &naps, "migrant"),
        ("off-cpu", &naps, "migrant"),
    ] {
        let options = ["-e", event, "-c", "1", "--off-cpu-min", "1us", "--regs", "intr,user"];
        let (samples, _) = record_samples(&[&options[..], &["--", program, mode]].concat());
        assert!(samples.iter().any(|sample| sample["regs"]["user"].is_object()), "{event}");
        for sample in samples {
            assert_eq!(sample["regs"].get("intr"), None, "{event}");
        }
    }
}

#[test]
fn only_what_was_asked_for_is_written() {
    for (options, sets) in [
        (&[][..], &[][..]),
        (&["--stack-snapshot", "0", "--unwind", "snapshot"], &[]),
        (&["--regs", "intr"], &["intr"]),
        (&["--user-regs"], &["user"]),
        (&["--intr-regs", "--regs", "user"], &["intr", "user"]),
    ] {
        let (mut samples, recorded) =
            record_samples(&[options, &["--", &workload("known"), "user", "30"]].concat());
        assert_eq!(recorded.output.stderr.contains("process memory"), !sets.is_empty());
        samples.retain(|sample| names(sample, "user").contains(&"hold"));
        assert!(!samples.is_empty());
        for sample in samples {
            let found = sample["regs"].as_object().into_iter().flat_map(|sets| sets.keys());
            assert_eq!(found.collect::<Vec<_>>(), sets, "{options:?}");
            assert_eq!(sample.get("stack"), None, "{options:?}");
        }
    }
}

#[test]
fn snapshot_has_the_size_asked_for() {
    // The environment lies on the stack, and makes it longer than any of these.
    for bytes in [1, 100, 4096, 8192, 65_528] {
        let options = ["-F", "199", "--stack-snapshot", &bytes.to_string(), "--"];
        let padding = format!("PADDING={}", "x".repeat(70_000));
        let command = ["env", &padding, &workload("known"), "user", "60"];
        let (mut samples, _) = record_samples(&[&options[..], &command].concat());
        samples.retain(|sample| names(sample, "user").contains(&"hold"));
        assert!(!samples.is_empty());
        for sample in samples {
            let snapshot = snapshot(&sample);
            assert_eq!(snapshot.len(), bytes);
            assert!(bytes < 65_528 || snapshot.ends_with(&[b'x'; 40_000]));
        }
    }
}

#[test]
fn stack_that_ends_early_is_kept_to_its_end() {
    let program = workload("known");
    let options = ["--stack-snapshot", "65528", "-F", "199", "--", "env", "-i"];
    let (mut samples, _) = record_samples(&[&options[..], &[&program, "user", "60"]].concat());
    samples.retain(|sample| names(sample, "user").contains(&"hold"));
    assert!(!samples.is_empty());
    // The kernel puts the program's path and a null pointer at the very top.
    let top = [program.as_bytes(), &[0; 9]].concat();
    for sample in samples {
        assert_eq!(sample["truncated"], false);
        assert!(snapshot(&sample).ends_with(&top), "{} bytes", sample["stack"]["size"]);
    }
}

#[test]
fn json_lines_hold_every_sample_with_its_chains_apart() {
    let (samples, recorded) = record_samples(&["--", &workload("reads"), "200"]);
    assert_eq!(samples.len() as u64, recorded.stat("samples"));
    let pumping: Vec<_> =
        samples.iter().filter(|sample| names(sample, "user").contains(&"pump")).collect();
    assert_eq!(pumping.len() as u64, recorded.profile.count(|stack| stack.has("pump")));
    assert!(pumping.iter().any(|sample| names(sample, "kernel").contains(&"vfs_read")));
    assert!(pumping.is_sorted_by_key(|sample| sample["time_ns"].as_u64().unwrap()));
    for sample in pumping {
        assert_eq!([&sample["comm"], &sample["event"]], ["reads", "cpu-clock"]);
        assert_eq!(sample["period"], 1_003_009);
        assert!(sample["cpu"].is_u64() && sample["pid"].is_u64(), "{sample}");
        assert_eq!(sample["pid"], sample["tid"]);
        assert_eq!(names(sample, "user").last(), Some(&"_start"));
        for (chain, is_kernel) in [("user", false), ("kernel", true)] {
            for frame in sample["callchain"][chain].as_array().unwrap() {
                assert_eq!(hex(&frame["address"]) >= KERNEL_START, is_kernel, "{sample}");
            }
        }
    }
}

#[test]
fn json_lines_reach_the_disk_while_sampling_and_only_their_owner_reads_them() {
    let files = Scratch::new();
    let path = files.path("samples.jsonl");
    let command = ["--regs", "user", "--", &workload("known"), "user", ENDLESS];
    let recording = Recording::start(&[&["-o", &path], &command[..]].concat());
    wait::until("samples on the disk", || {
        files.names().iter().any(|name| files.read(name).contains("\"hold\""))
    });
    recording.process.signal(libc::SIGTERM);
    let recorded = recording.finish(128 + libc::SIGTERM);
    assert_eq!(files.names(), ["samples.jsonl"]);
    assert_eq!(parse(&files.read("samples.jsonl")).len() as u64, recorded.stat("samples"));
    assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn unknown_register_set_is_named_with_the_nearest() {
    let output = run(pilotlight().args(["record", "--regs", "intr,usr", "-o", "-", "--", "true"]));
    output.assert_status(2).assert_explains("`usr`");
    assert!(output.stderr.contains("--regs user"), "{}", output.stderr);
}

#[test]
fn snapshot_beyond_the_limit_is_refused() {
    let output = run(pilotlight().args(["record", "--stack-snapshot", "65529", "--", "true"]));
    assert!(output.assert_status(2).stderr.contains("65528"), "{}", output.stderr);
}

mod guest {
    use super::*;
    use crate::guest::require_guest;

    #[test]
    #[ignore = "runs in the guest"]
    fn kernel_thread_has_no_user_registers_or_stack() {
        require_guest();
        // User tasks are sampled too, and leave their state in the same buffers.
        let options = ["-a", "-e", "sched:sched_switch", "-e", "cpu-clock", "-F", "99", "-d", "2s"];
        let (samples, _) = record_samples(&[&options[..], &EVERYTHING].concat());
        let (threads, others): (Vec<_>, Vec<_>) =
            samples.iter().partition(|sample| names(sample, "kernel").contains(&"kthread"));
        assert!(!threads.is_empty());
        assert!(others.iter().any(|sample| sample["regs"]["user"].is_object()));
        for sample in threads {
            assert_eq!((sample["regs"].get("user"), sample.get("stack")), (None, None), "{sample}");
            assert!(names(sample, "user").is_empty(), "{sample}");
            assert_eq!(sample["regs"]["intr"].is_object(), sample["event"] == "cpu-clock");
        }
    }
}
