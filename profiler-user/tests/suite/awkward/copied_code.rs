//! Code that a program copies to other memory at its own address keeps its file's names and stacks.

use std::process::Command;
use std::time::Duration;

use crate::support::folded::{MOSTLY, Profile, Stack};
use crate::support::process::Process;
use crate::support::runtime::{attach, interrupt, record_promptly};
use crate::support::scratch::Scratch;
use crate::support::workload::{ENDLESS, build_in};

const WAYS: [&str; 3] = ["remap", "refill", "memfd"];

/// `lld` packs segments, so that their addresses and offsets differ.
fn programs(files: &Scratch) -> [String; 2] {
    let build = "$CC $SOURCES/moved.c -no-pie -o bfd; $CC $SOURCES/moved.c -fuse-ld=lld -o lld";
    build_in(files.folder(), build);
    ["bfd", "lld"].map(|name| files.path(name))
}

#[track_caller]
fn assert_exact(profile: &Profile, context: &str) {
    let is_exact = |stack: &Stack| stack.is(&["main", "outer", "inner"]);
    println!("{context}: {} of {} exact", profile.count(is_exact), profile.total());
    profile.assert_share(98.0, is_exact);
}

#[test]
fn code_copied_during_a_recording_keeps_its_stacks() {
    let files = Scratch::new();
    for program in programs(&files) {
        for way in WAYS {
            let profile = record_promptly(&[], &[&program, way, "100", "400"]).profile;
            let profile =
                profile.only(|stack| stack.process != "nice" && !stack.is_outside_program());
            assert_exact(&profile, &format!("{program} {way}"));
        }
    }
}

#[test]
fn code_copied_before_a_recording_keeps_its_stacks() {
    let files = Scratch::new();
    for program in programs(&files) {
        for way in WAYS {
            let process = Process::spawn(Command::new(&program).args([way, "0", ENDLESS]));
            process.await_output("stdout", "ready");
            let recording = attach(&process, &[]);
            process.await_cpu_time(Duration::from_millis(400));
            assert_exact(&interrupt(recording).profile, &format!("{program} {way}"));
        }
    }
}

#[test]
fn other_code_in_the_place_of_a_file_s_does_not_get_its_names() {
    let files = Scratch::new();
    let [program, _] = programs(&files);
    let profile = record_promptly(&[], &[&program, "foreign", "0", "300"]).profile;
    profile.assert_share(MOSTLY, |stack| stack.truncated && stack.user == ["[anonymous code]"]);
}
