//! Events other than the CPU clock: tracepoints, probes, and software and hardware counters.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use crate::formats::go_pprof;
use crate::registers::{names, record_samples};
use crate::support::agent::{Agent, ROOM};
use crate::support::cgroup::Cgroup;
use crate::support::folded::{Profile, Stack};
use crate::support::history::query;
use crate::support::host::{binary, forget_sudo, pilotlight};
use crate::support::process::{Finished, Process, run};
use crate::support::record::{Recording, record};
use crate::support::scratch::Scratch;
use crate::support::workload::workload;

const GETPPID: &str = "syscalls:sys_enter_getppid";
const OFTEN: &[&str] = &["main", "often", "knock"];
const SELDOM: &[&str] = &["main", "seldom", "knock"];

/// A copy of `calls` that no other test probes: a breakpoint belongs to the file.
pub struct Calls {
    pub path: String,
    pub uprobe: String,
    _files: Scratch,
}

impl Calls {
    pub fn new() -> Self {
        let files = Scratch::new();
        let path = files.write_executable("calls", fs::read(workload("calls")).unwrap());
        Self { uprobe: format!("uprobe:{path}:knock"), path, _files: files }
    }

    fn record(&self, event: &str, mode: &str) -> Profile {
        record(&["-e", event, "--", &self.path, mode]).profile
    }

    fn start_waiting(&self) -> Process {
        let process = Process::spawn(Command::new(&self.path).arg("wait"));
        process.await_output("stdout", "ready");
        process
    }
}

#[track_caller]
fn assert_700_and_300(profile: &Profile) {
    let counts = [OFTEN, SELDOM].map(|names| profile.count(|stack| stack.is(names)));
    assert_eq!((counts, profile.total()), ([700, 300], 1000), "\n{profile}");
}

fn try_event(options: &[&str]) -> Finished {
    run(pilotlight().arg("record").args(options).args(["-o", "-", "--", "true"]))
}

/// The names that `pilotlight events` lists.
fn listed(filter: &[&str]) -> Vec<String> {
    let output = run(pilotlight().arg("events").args(filter));
    let lines = output.assert_status(0).stdout.lines();
    lines.map(|line| line.split(' ').next().unwrap().to_owned()).collect()
}

#[test]
fn tracepoint_counts_exactly_with_kernel_and_user_stacks() {
    let profile = Calls::new().record(GETPPID, "once");
    assert_700_and_300(&profile);
    profile.assert_share(100.0, |stack| {
        stack.kernel.first().is_some_and(|root| root.starts_with("entry_SYSCALL_64"))
            && !stack.kernel.iter().any(|frame| frame.starts_with("bpf_"))
    });
}

#[test]
fn uprobe_counts_exactly_with_no_kernel_frames() {
    let calls = Calls::new();
    let profile = calls.record(&calls.uprobe, "once");
    assert_700_and_300(&profile);
    profile.assert_share(100.0, |stack| stack.kernel.is_empty());
}

#[test]
fn children_and_threads_are_counted_exactly() {
    let calls = Calls::new();
    for event in [GETPPID, &calls.uprobe] {
        let profile = calls.record(event, "family");
        let in_thread = |stack: &Stack| !stack.truncated && stack.ends_with(&SELDOM[1..]);
        let counts = [profile.count(|stack| stack.is(OFTEN)), profile.count(in_thread)];
        assert_eq!((counts, profile.total()), ([700, 300], 1000), "{event}:\n{profile}");
    }
}

#[test]
fn running_target_is_counted_exactly_and_its_twin_not_at_all() {
    let calls = Calls::new();
    for (event, by_cgroup) in [(GETPPID, false), (&calls.uprobe, false), (&calls.uprobe, true)] {
        let cgroup = Cgroup::new();
        let waiting = calls.start_waiting();
        cgroup.add(&waiting);
        let (option, target) =
            if by_cgroup { ("--cgroup", cgroup.path.clone()) } else { ("-p", waiting.pid()) };
        let files = Scratch::new();
        let options = [&ROOM[..], &["-e", event, option, &target]].concat();
        let agent = Agent::start_in(files.folder(), &options);
        agent.process.await_sampling();
        run(Command::new(&calls.path).arg("once")).assert_status(0);
        waiting.finish().assert_status(0);
        agent.stop();
        let stored = query(files.folder(), &["--event", event, "-o", "-"]);
        assert_700_and_300(&Profile::parse(&stored.assert_status(0).stdout));
    }
}

/// A breakpoint gives the process its own copy of that page of code.
fn has_breakpoint(process: &Process) -> bool {
    let regions = fs::read_to_string(format!("/proc/{}/smaps", process.pid())).unwrap();
    let mut code =
        regions.lines().skip_while(|line| !(line.contains(" r-xp ") && line.ends_with("/calls")));
    !code.find(|line| line.starts_with("Anonymous:")).unwrap().ends_with(" 0 kB")
}

fn assert_only_the_target_traps() {
    let calls = Calls::new();
    let Calls { path, uprobe, .. } = &calls;
    let (target, bystander) = (calls.start_waiting(), calls.start_waiting());
    let recording = Recording::start(&["-e", uprobe, "-p", &target.pid()]);
    recording.await_sampling();
    assert!(has_breakpoint(&target));
    let latecomer = calls.start_waiting();
    assert!(!has_breakpoint(&bystander) && !has_breakpoint(&latecomer));
    target.finish().assert_status(0);
    assert_700_and_300(&recording.finish(0).profile);

    // Three generations, each of which goes on after its children have ended.
    // Before Linux 6.12 a descendant is safe only once it has an event of its own.
    let pause = if crate::support::host::is_kernel_at_least([6, 12]) { ":" } else { "sleep 1" };
    let family = format!("({pause}; exec {path} family)");
    let script =
        format!("echo started; read line; sh -c '{family}; {family}; :'; exec {path} family");
    let recording = Recording::start(&["-e", uprobe, "--", "sh", "-c", &script]);
    recording.process.await_output("stdout", "started");
    recording.await_sampling();
    assert!(!has_breakpoint(&bystander));
    recording.process.send_newline();
    assert_eq!(recording.finish(0).profile.total(), 3000);
}

#[test]
fn uprobe_traps_only_in_the_target_and_its_children() {
    assert_only_the_target_traps();
}

#[test]
fn count_takes_every_nth_event_and_weighs_it() {
    let cpus = std::thread::available_parallelism().unwrap().get() as u64;
    let calls = Calls::new();
    for event in [GETPPID, &calls.uprobe] {
        let recorded = record(&["-e", event, "-c", "10", "--", &calls.path, "once"]);
        let (samples, profile) = (recorded.stat("samples"), &recorded.profile);
        // Each CPU that the workload ran on may be left with part of a period.
        assert!(samples.abs_diff(100) < cpus, "{samples} samples of {event}");
        assert_eq!(profile.total(), 10 * samples);
        assert!(profile.count(|stack| stack.is(OFTEN)).abs_diff(700) < 10 * cpus, "{profile}");
    }
}

#[test]
fn page_faults_land_on_the_function_that_touches_the_memory() {
    let profile = record(&["-e", "page-faults", "-c", "1", "--", &workload("faults")]).profile;
    assert_eq!(profile.count(|stack| stack.is(&["main", "touch"])), 1000, "\n{profile}");
    assert!(profile.count(|stack| stack.has("reserve")) < 20, "{profile}");
}

#[test]
fn modifiers_keep_to_user_or_kernel_mode() {
    for (event, in_kernel) in [("cpu-clock:u", false), ("cpu-clock:k", true)] {
        let script = format!("{0} user 60; {0} kernel 60", workload("known"));
        let profile = record(&["-e", event, "--", "sh", "-c", &script]).profile;
        profile.assert_share(100.0, |stack| stack.kernel.is_empty() != in_kernel);
    }
}

#[test]
fn several_events_are_sample_types_of_one_pprof() {
    let files = Scratch::new();
    let pprof = files.path("profile.pb.gz");
    let script = format!("{} once; {}", workload("calls"), workload("faults"));
    let events = ["-e", GETPPID, "-e", "page-faults", "-e", "cpu-clock", "-c", "1"];
    let (samples, recorded) =
        record_samples(&[&events[..], &["-o", &pprof, "--", "sh", "-c", &script]].concat());

    let clock_samples = samples.iter().filter(|sample| sample["event"] == "cpu-clock").count();
    assert!(clock_samples > 0);
    assert_eq!(recorded.profile.total(), clock_samples as u64, "folded text shows the clock");
    let touching = samples.iter().filter(|sample| names(sample, "user").first() == Some(&"touch"));
    assert_eq!(touching.filter(|sample| sample["event"] == "page-faults").count(), 1000);

    let converted = |event| {
        let output = run(pilotlight().args(["convert", &pprof, "-e", event, "-o", "-"]));
        Profile::parse(&output.assert_status(0).stdout)
    };
    assert_700_and_300(&converted(GETPPID).only(|stack| stack.process == "calls"));
    assert_eq!(converted("page-faults").count(|stack| stack.has("touch")), 1000);

    let top = go_pprof(&pprof, &["-top", "-sample_index=page_faults"]);
    let row = top.lines().find(|line| line.ends_with(" touch")).expect(&top);
    assert_eq!(row.split_whitespace().next(), Some("1000"), "{top}");
}

#[test]
fn flood_of_hits_is_counted_to_the_last_one() {
    let options = ["-e", GETPPID, "--ring-size", "256KiB"];
    let recording =
        Recording::start(&[&options[..], &["--", &workload("calls"), "flood"]].concat());
    // Left alone, it may keep up and lose nothing.
    for signal in [libc::SIGSTOP, libc::SIGCONT].repeat(50) {
        if recording.process.has_ended() {
            break;
        }
        recording.process.signal(signal);
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    let recorded = recording.finish(0);
    let (samples, lost) = (recorded.stat("samples"), recorded.stat("lost"));
    assert!(samples > 0 && lost > 0, "{samples} samples, {lost} lost");
    assert_eq!([recorded.stat("taken"), samples + lost], [2_000_000; 2]);
    assert_eq!(recorded.profile.total(), samples);
    assert!(recorded.output.stderr.contains(" lost: "), "{}", recorded.output.stderr);
}

/// Runs a script in a mount namespace of its own, with no tracefs, and with pilotlight as `$0`.
#[track_caller]
fn without_tracefs(script: &str) -> String {
    let unmount =
        "for place in $(grep -E ' (trace|debug)fs ' /proc/mounts | cut -d' ' -f2 | sort -r)
                   do umount $place; done";
    let mut shell = Command::new("unshare");
    shell.args(["-m", "sh", "-ec", &format!("{unmount}\n{script}"), binary()]);
    let output = run(forget_sudo(&mut shell));
    output.assert_status(0);
    output.stdout
}

#[test]
fn missing_tracefs_is_mounted_where_nobody_sees_it() {
    let files = Scratch::new();
    let mounts = "grep -cE ' (trace|debug)fs ' /proc/mounts /proc/$PPID/mounts -h || true";
    let counts = without_tracefs(&format!(
        "$0 record -e {GETPPID} -o {} -- sh -c \"{} once; {}\"
         grep -cE ' (trace|debug)fs ' /proc/mounts || true",
        files.path("profile.folded"),
        workload("calls"),
        mounts.replace('$', "\\$"),
    ));
    assert_eq!(counts, "0\n0\n0\n", "as the command, pilotlight and then its parent see them");
    let profile = Profile::parse(&files.read("profile.folded"));
    assert_700_and_300(&profile.only(|stack| stack.process == "calls"));
}

#[test]
fn probe_is_defined_while_it_is_in_use_and_no_longer() {
    let (files, place) = (Scratch::new(), Scratch::new());
    let own = Calls::new();
    let (tracefs, calls) = (place.folder(), &own.path);
    // Its open file has no path in the list, so the probe is told from others by its offset.
    let lists = without_tracefs(&format!(
        "mount -t tracefs none {tracefs}
         $0 record -e uprobe:{calls}:main -o {} -- cat {tracefs}/uprobe_events
         echo after; cat {tracefs}/uprobe_events",
        files.path("profile.folded"),
    ));
    let symbols = run(Command::new("nm").arg(calls)).stdout;
    let main = symbols.lines().find_map(|line| line.strip_suffix(" T main")).unwrap();
    let (during, after) = lists.split_once("after\n").unwrap();
    let ours =
        during.lines().rfind(|line| line.starts_with("p:pilotlight_") && line.ends_with(main));
    assert!(!after.contains(ours.expect(during)), "{after}");
}

#[test]
fn unknown_names_are_refused_with_the_nearest() {
    let typo = format!("uprobe:{}:knok", workload("calls"));
    for (event, named, nearest) in [
        ("page-fault", "`page-fault`", "page-faults"),
        ("of-cpu", "`of-cpu`", "off-cpu"),
        ("sched:sched_swich", "`sched:sched_swich`", "sched:sched_switch"),
        ("sched_switch", "`sched_switch`", "sched:sched_switch"),
        ("sched:../sched/sched_switch", "`sched:../sched/sched_switch`", "pilotlight events"),
        (&typo, "`knok`", "knock"),
        ("uprobe:/no/such/file:main", "/no/such/file", "uprobe:PATH:SYMBOL"),
        ("uprobe:main", "`uprobe:main`", "uprobe:PATH:SYMBOL"),
    ] {
        let output = try_event(&["-e", event]);
        output.assert_explains(named);
        assert!(matches!(output.status.code(), Some(2 | 125)), "{event}: {}", output.status);
        assert!(output.stderr.lines().last().unwrap().contains(nearest), "{}", output.stderr);
    }
}

#[test]
fn hardware_event_is_sampled_if_listed_and_else_offers_cpu_clock() {
    let offered = listed(&[]);
    for event in ["cycles", "node-prefetch-misses"] {
        let output = try_event(&["-e", event]);
        if offered.iter().any(|name| name == event) {
            output.assert_status(0);
        } else {
            output.assert_status(125).assert_explains(event);
            assert!(output.stderr.contains("try: -e cpu-clock"), "{}", output.stderr);
        }
    }
}

#[test]
fn precision_that_does_not_apply_is_said() {
    let output = try_event(&["--precise", "2"]);
    assert!(output.assert_status(0).stderr.contains("precise_ip is 0"), "{}", output.stderr);
}

#[test]
fn events_lists_every_kind_and_filters_by_name() {
    let all = listed(&[]);
    for event in ["cpu-clock", "page-faults", "off-cpu", "uprobe:PATH:SYMBOL", GETPPID] {
        assert!(all.iter().any(|name| name == event), "{event} is not listed");
    }
    assert_eq!(listed(&["enter_GETPPID"]), [GETPPID]);
}

const ATTRIBUTES: [&str; 7] =
    ["type", "config", "rate", "freq", "exclude_user", "exclude_kernel", "precise_ip"];

fn attributes<'a>(fields: impl Iterator<Item = (&'a str, &'a str)>) -> [(&'static str, u64); 7] {
    let fields: BTreeMap<_, _> = fields.collect();
    // perf leaves out what is zero.
    let number = |text: &&str| match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).unwrap(),
        None => text.parse().unwrap(),
    };
    ATTRIBUTES.map(|name| (name, fields.get(name).map_or(0, number)))
}

/// Of the first attempt to open the event, so that it does not matter whether the host has it.
fn our_attributes(options: &[&str]) -> [(&'static str, u64); 7] {
    let said = try_event(&[&["-vv"], options].concat()).stderr;
    let line = said.lines().find_map(|line| line.strip_prefix("debug: perf_event_attr "));
    let line = line.expect(&said).replace("sample_period", "rate");
    let line = line.replace("sample_freq", "freq=1 rate");
    attributes(line.split(' ').filter_map(|field| field.split_once('=')))
}

fn perf_attributes(options: &[&str]) -> [(&'static str, u64); 7] {
    let files = Scratch::new();
    let mut perf = Command::new("perf");
    perf.args(["record", "-vv", "--no-bpf-event", "-B", "-N", "-o", &files.path("perf.data")]);
    let said = run(perf.args(options).args(["--", "true"])).stderr;
    let said = said.replace("{ sample_period, sample_freq }", "rate");
    let block = said.split("perf_event_attr:\n").skip(1).find(|block| block.contains("  rate "));
    let lines = block.expect(&said).lines().take_while(|line| line.starts_with(' '));
    attributes(lines.filter_map(|line| {
        let mut words = line.split_whitespace();
        words.next().zip(words.next())
    }))
}

#[test]
fn attributes_are_those_that_perf_builds() {
    for options in [
        "-e cycles -F 997",
        "-e instructions:u -c 100000",
        "-e branch-misses:k -c 5000",
        "-e ref-cycles:uk -F 99",
        "-e cycles:ppp -c 100000",
        "-e cache-misses:upp -c 1000",
        "-e L1-dcache-load-misses -c 1000",
        "-e LLC-stores -c 1000",
        "-e dTLB-prefetch-misses:u -c 1000",
        "-e r1a8 -c 1000",
        "-e r00c0:kp -F 99",
        "-e major-faults:u -c 1",
    ] {
        let options: Vec<_> = options.split(' ').collect();
        assert_eq!(our_attributes(&options), perf_attributes(&options), "{options:?}");
    }
    assert_eq!(
        our_attributes(&["-e", "cycles", "--precise", "2", "-F", "99"]),
        perf_attributes(&["-e", "cycles:pp", "-F", "99"])
    );
}

mod guest {
    use super::*;
    use crate::guest::require_guest;

    const KPROBE: &str = "kprobe:__x64_sys_getppid";

    #[test]
    #[ignore = "runs in the guest"]
    fn kprobe_counts_exactly_and_has_only_user_registers() {
        require_guest();
        let options = ["-e", KPROBE, "--regs", "intr,user", "--", &workload("calls"), "once"];
        let (samples, recorded) = record_samples(&options);
        assert_700_and_300(&recorded.profile);
        for sample in samples {
            let kernel = names(&sample, "kernel");
            assert!(kernel[0].ends_with("sys_getppid"), "{kernel:?}");
            assert!(kernel.contains(&"do_syscall_64"), "{kernel:?}");
            assert!(sample["regs"]["user"].is_object() && sample["regs"]["intr"].is_null());
        }
        assert!(!fs::read_to_string("/proc/mounts").unwrap().contains("tracefs"));
    }

    #[test]
    #[ignore = "runs in the guest"]
    fn unknown_kernel_function_is_refused_with_the_nearest() {
        require_guest();
        let output = try_event(&["-e", "kprobe:vfs_raed"]);
        output.assert_explains("`vfs_raed`");
        assert!(output.stderr.contains("vfs_read"), "{}", output.stderr);
    }

    #[test]
    #[ignore = "runs in the guest"]
    fn uprobe_traps_only_in_the_target_on_this_kernel() {
        require_guest();
        assert_only_the_target_traps();
    }

    #[test]
    #[ignore = "runs in the guest"]
    fn tracepoint_and_uprobe_count_exactly_on_this_kernel() {
        require_guest();
        let calls = Calls::new();
        for event in [GETPPID, &calls.uprobe] {
            assert_700_and_300(&calls.record(event, "once"));
        }
    }
}
