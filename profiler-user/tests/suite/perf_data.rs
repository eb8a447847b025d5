//! perf.data both ways, with the real perf at the other end.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::Value;

use crate::support::folded::{Profile, Stack};
use crate::support::host::{NOBODY, binary, forget_sudo, on_one_cpu, pilotlight};
use crate::support::process::{Finished, run};
use crate::support::record::record;
use crate::support::scratch::Scratch;
use crate::support::workload::{CHAIN, start_chain, workload};

/// The true stack of `deep 2`. `chain` will not do for perf's snapshots, which end at the first
/// page that was never touched.
const DEEP: &[&str] = &["main", "descend", "descend", "bottom"];
const DWARF: &str = "--call-graph=dwarf";
/// Its ring holds a whole run, so that a perf that is kept waiting loses nothing.
const RECORD: &str = "perf record --quiet --no-bpf-event -m 8M -e cpu-clock -F 997";

/// Runs a line of shell in `files`, which is also the home of perf's cache.
fn shell(files: &Scratch, line: &str) -> Finished {
    let mut command = Command::new("bash");
    forget_sudo(&mut command).current_dir(files.folder()).env("HOME", files.folder());
    // perf reads its standard input, not perf.data, if that is a pipe.
    let line = format!("exec < /dev/null; {line}");
    run(command.env("PILOTLIGHT", binary()).args(["-e", "-o", "pipefail", "-c", &line]))
}

/// A folder with a `perf.data` from perf.
#[track_caller]
fn recorded_by_perf(arguments: &str) -> Scratch {
    let files = Scratch::new();
    shell(&files, &format!("{RECORD} -N {arguments}")).assert_status(0);
    files
}

#[track_caller]
fn folded_by(files: &Scratch, line: &str) -> (Profile, String) {
    let output = shell(files, line);
    output.assert_status(0);
    (Profile::parse(&output.stdout), output.stderr)
}

/// The profile, and the warnings.
#[track_caller]
fn convert(files: &Scratch, arguments: &str) -> (Profile, String) {
    folded_by(files, &format!("$PILOTLIGHT convert -o - {arguments}"))
}

/// Each sample's functions according to `perf script`, root first.
#[track_caller]
fn stacks_by_perf(files: &Scratch, arguments: &str) -> Vec<Vec<String>> {
    let output = shell(files, &format!("perf script --no-inline -F ip,sym {arguments}"));
    let name = |line: &str| Some(line.split_whitespace().nth(1)?.to_owned());
    let samples = output.assert_status(0).stdout.split("\n\n");
    samples.map(|sample| sample.lines().rev().filter_map(name).collect()).collect()
}

/// Of the samples that fell in `leaf`, 99% must have `_start`, libc's two frames, and `names`.
#[track_caller]
fn assert_perf_finds(stacks: &[Vec<String>], names: &[&str]) {
    let leaf = names[names.len() - 1];
    let in_leaf: Vec<_> =
        stacks.iter().filter(|stack| stack.iter().any(|name| name == leaf)).collect();
    let is_true = |stack: &[String]| {
        stack[0] == "_start" && stack.get(3..3 + names.len()).is_some_and(|found| found == names)
    };
    let wrong: Vec<_> = in_leaf.iter().filter(|stack| !is_true(stack)).collect();
    assert!(in_leaf.len() >= 20.max(stacks.len() / 2), "{} of {stacks:?}", in_leaf.len());
    assert!(wrong.len() * 100 <= in_leaf.len(), "of {}: {wrong:?}", in_leaf.len());
}

/// Starting and ending the process is set aside, but must be the lesser part.
#[track_caller]
fn assert_we_find(profile: &Profile, names: &[&str]) {
    let in_leaf = profile.only(|stack| stack.has(names[names.len() - 1]));
    in_leaf.assert_share(99.0, |stack| stack.is(names));
    profile.assert_share(50.0, |stack| stack.is(names));
}

fn is_in_read(stack: &Stack) -> bool {
    stack.kernel.iter().any(|frame| frame.contains("sys_read"))
}

#[test]
fn perf_unwinds_our_snapshots_to_the_true_stacks() {
    let files = Scratch::new();
    let data = files.path("perf.data");
    for name in ["chain", "chain-no-pie"] {
        let after_exec = format!("for _ in $(seq 3000); do :; done; exec {} 400", workload(name));
        let options = ["-o", &data, "--stack-snapshot", "16384", "--regs", "intr,user"];
        record(&[&options[..], &["--", "sh", "-c", &after_exec]].concat());
        assert_perf_finds(&stacks_by_perf(&files, ""), CHAIN);
        assert_we_find(&convert(&files, "perf.data").0, CHAIN);
    }
    let registers = shell(&files, "perf script -F ip,uregs,iregs --hide-call-graph").stdout;
    let user_code = registers.lines().filter(|line| line.matches("CS:0x33").count() == 2);
    assert!(user_code.count() >= 20, "{registers}");
}

#[test]
fn perf_reads_our_chains_with_kernel_names_and_build_ids() {
    let files = Scratch::new();
    let ours = record(&["-o", &files.path("perf.data"), "--", &workload("reads"), "300"]);
    let stacks = stacks_by_perf(&files, "");
    assert_perf_finds(&stacks, &["main", "pump"]);
    let in_read = stacks.iter().filter(|stack| stack.iter().any(|name| name.contains("sys_read")));
    assert_eq!(in_read.count() as u64, ours.profile.count(is_in_read));

    let report = shell(&files, "perf report --stdio --no-children -g none --sort comm");
    assert!(report.assert_status(0).stdout.contains("of event 'cpu-clock'"), "{report:?}");
    assert!(report.stdout.contains("100.00%  reads"), "{report:?}");
    let build_ids = shell(&files, "perf buildid-list").stdout;
    assert!(build_ids.contains(&workload("reads")) && build_ids.contains("[kernel"), "{build_ids}");

    let (profile, _) = convert(&files, "perf.data");
    assert_eq!(profile.total(), ours.profile.total());
    assert_eq!(profile.count(is_in_read), ours.profile.count(is_in_read));
}

#[test]
fn perf_reads_our_tracepoints_and_waits_from_a_pipe() {
    let files = Scratch::new();
    let record =
        "$PILOTLIGHT record -e syscalls:sys_enter_clock_nanosleep -e off-cpu --format perf";
    shell(&files, &format!("{record} -o - -- sleep 0.1 | cat > piped")).assert_status(0);
    let events = shell(&files, "perf script -F comm,event -i - < piped");
    let lines: Vec<_> = events.assert_status(0).stdout.lines().collect();
    let count =
        |event| lines.iter().filter(|line| line.contains("sleep ") && line.contains(event)).count();
    assert_eq!(count("syscalls:sys_enter_clock_nanosleep"), 1, "{events:?}");
    assert!(count("off-cpu") >= 1, "{events:?}");
    assert!(convert(&files, "piped -e off-cpu").0.total() >= 50_000);
}

#[test]
fn perfs_snapshots_unwind_to_the_true_stacks_without_privilege() {
    let home = Scratch::owned_by(NOBODY);
    let line =
        format!("install -m 755 {} deep; {RECORD} -N {DWARF} ./deep 2 400", workload("deep"));
    shell(&home, &line).assert_status(0);
    chown(home.path("perf.data"), Some(NOBODY), None).unwrap();
    let mut command = Command::new(home.copy_of_pilotlight());
    forget_sudo(&mut command).uid(NOBODY).gid(NOBODY).current_dir(home.folder());
    let output = run(command.args(["convert", "perf.data", "-o", "-"]));
    let profile = Profile::parse(&output.assert_status(0).stdout);
    assert_we_find(&profile, DEEP);
    profile.assert_share(100.0, |stack| stack.process == "deep");
    assert_eq!(
        profile.total(),
        shell(&home, "perf script -f -F tid").stdout.lines().count() as u64
    );
}

#[test]
fn compressed_and_piped_recordings_unwind_too() {
    let (files, deep) = (Scratch::new(), workload("deep"));
    for line in [
        format!("{RECORD} -N {DWARF} -z {deep} 2 200; $PILOTLIGHT convert perf.data -o -"),
        "cat perf.data | $PILOTLIGHT convert - -o -".into(),
        format!("{RECORD} {DWARF} -o - {deep} 2 200 | $PILOTLIGHT convert - -o -"),
        format!("{RECORD} {DWARF} -z -o - {deep} 2 200 | $PILOTLIGHT convert - -o -"),
    ] {
        let (profile, said) = folded_by(&files, &line);
        assert_we_find(&profile, DEEP);
        assert!(!said.contains("damaged") && !said.contains("malformed"), "{line}: {said}");
    }
}

#[test]
fn frame_pointer_chains_of_a_running_process_are_kept() {
    let running = start_chain("chain-fp");
    let files = recorded_by_perf(&format!("-g -p {} {} 300", running.pid(), workload("chain")));
    drop(running);
    let (profile, _) = convert(&files, "perf.data");
    // A leaf may keep no frame pointer, which hides its caller.
    profile.assert_share(99.0, |stack| {
        stack.process == "chain-fp"
            && (stack.ends_with(CHAIN) || stack.ends_with(&["main", "outer", "inner"]))
    });
}

#[test]
fn threads_and_children_keep_their_names_and_mappings() {
    let files = recorded_by_perf(&format!("--call-graph dwarf {} 12", workload("family")));
    let (profile, _) = convert(&files, "perf.data --group-by thread");
    for (function, thread) in [("new_thread", "youngster"), ("new_child", "family")] {
        let is_whole = |stack: &Stack| {
            stack.process == "family" && stack.user[0] == thread && !stack.has("[truncated]")
        };
        profile.only(|stack| stack.has(function)).assert_share(90.0, is_whole);
    }
}

#[test]
fn several_events_stay_apart_in_every_output() {
    let files = recorded_by_perf(&format!(
        "-e page-faults/period=1/ {DWARF} -I {} 2 200",
        workload("deep")
    ));
    let (cpu, said) = convert(&files, "perf.data -o samples.jsonl");
    assert_we_find(&cpu, DEEP);
    assert!(said.contains("choose another with --event"), "{said}");
    let by_perf = shell(&files, "perf script -F event").stdout.matches("page-faults").count();
    assert!(by_perf > 10);
    assert_eq!(convert(&files, "perf.data -e page-faults").0.total(), by_perf as u64);

    let text = files.read("samples.jsonl");
    let samples: Vec<Value> =
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(samples.len() as u64, cpu.total() + by_perf as u64);
    let in_leaf = samples.iter().find(|sample| sample["callchain"]["user"][0]["name"] == "bottom");
    let in_leaf = in_leaf.unwrap();
    assert_eq!(in_leaf["regs"]["user"]["ip"], in_leaf["callchain"]["user"][0]["address"]);

    let data = files.path("perf.data");
    run(pilotlight().args(["diff", &data, &data, "--fail-above", "1"])).assert_status(0);
}

#[test]
fn another_build_never_lends_its_names_and_the_recorded_one_is_found_elsewhere() {
    let other = fs::read(workload("chain")).unwrap();
    for (build_ids, has_cache) in [("", true), ("--buildid-mmap", false)] {
        let files = Scratch::new();
        let copy = format!("install -D {} root$PWD/app; cp root$PWD/app .", workload("deep"));
        shell(&files, &format!("{copy}; {RECORD} {build_ids} {DWARF} ./app 2 200; rm app"))
            .assert_status(0);
        let app = files.write("app", &other);

        let (profile, said) = convert(&files, "perf.data --buildid-dir root");
        assert!(
            said.contains(&format!("{app} has build ID")) && said.contains("--symfs"),
            "{said}"
        );
        assert_eq!(profile.count(|stack| DEEP.iter().chain(CHAIN).any(|name| stack.has(name))), 0);
        profile
            .assert_share(50.0, |stack| stack.user.iter().any(|name| name.starts_with("app+0x")));

        // perf gives libc a build ID only if a sample fell in it, and nothing else vouches for ours.
        shell(&files, "ldd app | grep -o '/[^ ]*' | xargs realpath | xargs cp --parents -t root")
            .assert_status(0);
        assert_we_find(&convert(&files, "perf.data --buildid-dir root --symfs root").0, DEEP);
        if has_cache {
            assert_we_find(&convert(&files, "perf.data").0, DEEP);
        }
    }
}

#[test]
fn replaced_file_lends_no_names_to_a_recording_without_build_ids() {
    let (files, deep) = (Scratch::new(), workload("deep"));
    let line =
        format!("cp {deep} app; {RECORD} {DWARF} -o - ./app 2 200 | cat > piped; mv app old");
    shell(&files, &format!("{line}; cp {} app", workload("chain"))).assert_status(0);
    let (profile, said) = convert(&files, "piped");
    assert_eq!(profile.count(|stack| DEEP.iter().chain(CHAIN).any(|name| stack.has(name))), 0);
    assert!(said.contains("was replaced or copied") && said.contains("--symfs /"), "{said}");

    shell(&files, "cp old app").assert_status(0);
    assert_we_find(&convert(&files, "piped --symfs /").0, DEEP);
}

#[test]
fn kernel_names_come_only_from_the_recordings_kernel() {
    let files = recorded_by_perf(&format!("-g {} 200", workload("reads")));
    convert(&files, "perf.data").0.assert_share(50.0, is_in_read);

    let mut bytes = fs::read(files.path("perf.data")).unwrap();
    let name = b"[kernel.kallsyms]\0";
    let in_table = bytes.windows(name.len()).rposition(|bytes| bytes == name).unwrap();
    bytes[in_table - 24] ^= 1;
    files.write("elsewhere.data", bytes);
    let (profile, said) = convert(&files, "elsewhere.data");
    assert_eq!(profile.count(is_in_read), 0);
    assert!(said.contains("--kallsyms FILE"), "{said}");

    let after_reboot = |line: &str| {
        let address = u64::from_str_radix(&line[..16], 16).unwrap();
        format!("{:x}{}\n", address.wrapping_add(0x20_0000), &line[16..])
    };
    let kallsyms = fs::read_to_string("/proc/kallsyms").unwrap();
    files.write("kallsyms", kallsyms.lines().map(after_reboot).collect::<String>());
    convert(&files, "elsewhere.data --kallsyms kallsyms").0.assert_share(50.0, is_in_read);
}

#[test]
fn cut_off_recording_gives_its_whole_records_and_a_warning() {
    // perf writes one CPU's records after another's, and the mappings must come before the cut.
    let files = on_one_cpu(|| recorded_by_perf(&format!("{DWARF} {} 2 400", workload("deep"))));
    let (whole, mut bytes) =
        (convert(&files, "perf.data").0, fs::read(files.path("perf.data")).unwrap());
    files.write("cut", &bytes[..bytes.len() * 3 / 4]);
    files.write("stub", &bytes[..60]);
    // A perf that is killed never fills in the size of its records.
    let word = |at: usize| usize::from_le_bytes(bytes[at..at + 8].try_into().unwrap());
    bytes.truncate(word(40) + word(48));
    bytes[48..56].fill(0);
    files.write("killed", bytes);

    for (name, expected) in [("cut", whole.total() * 7 / 10), ("killed", whole.total())] {
        let (profile, said) = convert(&files, name);
        assert!(said.contains(&format!("warning: {name}: it is cut off")), "{said}");
        assert!(
            (expected..=whole.total()).contains(&profile.total()),
            "{name}: {}",
            profile.total()
        );
        assert_we_find(&profile, DEEP);
    }
    for (arguments, status, cause) in [
        ("stub -o -", 1, "header is damaged or cut off"),
        ("perf.data --symfs nowhere -o -", 2, "--symfs nowhere"),
        ("perf.data -o again.data", 2, "only `record` writes perf.data"),
    ] {
        let output = shell(&files, &format!("$PILOTLIGHT convert {arguments}"));
        output.assert_status(status).assert_explains(cause);
    }
}
