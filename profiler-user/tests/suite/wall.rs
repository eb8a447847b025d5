//! Wall time, against what the workloads measure themselves.

use std::process::Command;

use serde_json::Value;

use crate::off_cpu::own_measure;
use crate::support::agent::Agent;
use crate::support::cgroup::Cgroup;
use crate::support::folded::Profile;
use crate::support::host::pilotlight;
use crate::support::process::{Process, run};
use crate::support::record::{Recorded, record};
use crate::support::runtime::{record_promptly, with_priority};
use crate::support::scratch::Scratch;
use crate::support::till::{FAULTS, LANGUAGES, Tills};
use crate::support::wait;
use crate::support::workload::{build_in, start, workload};

fn record_naps(arguments: &[&str]) -> Recorded {
    record_promptly(&["-e", "wall"], &[&[&*workload("naps")], arguments].concat())
}

/// `query --json` on a file or an agent.
fn table(source: &[&str], options: &[&str]) -> Value {
    let output =
        run(pilotlight().args(["query", "--json", "-e", "wall"]).args(source).args(options));
    serde_json::from_str(&output.assert_status(0).stdout).unwrap()
}

/// The planted function must be the first row, within 15%, and must have waited mostly for its reason.
#[track_caller]
fn assert_found(source: &[&str], matchers: &str, [_, function, reason]: [&str; 3], said: &str) {
    let (true_ns, rows) =
        (1e3 * said.trim().parse::<f64>().unwrap(), table(source, &["--match", matchers]));
    let first = &rows["functions"][0];
    let error = first["self"].as_f64().unwrap() / true_ns - 1.0;
    println!("{matchers}: {} is {:+.1}% from its true time", first["name"], 100.0 * error);
    assert!(
        first["name"].as_str().unwrap().contains(function) && error.abs() < 0.15,
        "{true_ns} ns: {rows:#}"
    );
    let waiting = format!(r#"{matchers},reason!~"running|preempted""#);
    let by_reason =
        table(source, &["--match", &waiting, "--focus", function, "--group-by", "reason"]);
    assert_eq!(by_reason["groups"][0]["labels"]["reason"], reason, "{by_reason:#}");
    // Each has at least seven threads or goroutines that never get work.
    let idle = table(source, &["--match", &format!(r#"{matchers},reason="idle""#)]);
    assert!(idle["total"].as_f64().unwrap() > 1.5 * true_ns, "{idle:#}");
}

#[test]
fn planted_wait_comes_first_with_its_reason_in_every_language() {
    let tills = Tills::new();
    for language in LANGUAGES {
        for fault in FAULTS {
            // Goroutines are seen only once the program's file has been read, and these start at once.
            let seconds = if language == "go" { 5.0 } else { 2.0 };
            let command = tills.command(language, fault[0], seconds);
            let recorded = record_promptly(
                &["-e", "wall", "-F", "199"],
                &Vec::from_iter(command.iter().map(String::as_str)),
            );
            assert_found(
                &[&recorded.pprof()],
                &format!("host!={language}"),
                fault,
                &recorded.output.stdout,
            );
        }
    }
}

#[track_caller]
fn assert_within_10_percent(recorded: &Recorded, function: &str) {
    let (expected, profile) = (own_measure(recorded, function), &recorded.profile);
    let found = profile.count(|stack| stack.is(&["main", function]) && !stack.kernel.is_empty());
    println!("wall: {function} has {found} of {expected} us");
    assert!(found.abs_diff(expected) <= expected / 10, "{function}: {expected} us\n{profile}");
}

#[test]
fn long_wait_after_short_ones_has_its_time() {
    assert_within_10_percent(&record_naps(&["bursts", "4"]), "half_second");
}

#[test]
fn running_and_preempted_time_are_each_counted_once() {
    let recorded = record_naps(&["rival"]);
    let of_toil = |reason| {
        let rows = table(
            &[&recorded.pprof()],
            &["--focus", "^toil$", "--match", &format!("reason={reason}")],
        );
        rows["total"].as_f64().unwrap() / 1e3
    };
    for (reason, true_us) in
        [("running", 300_000.0), ("preempted", own_measure(&recorded, "toil") as f64)]
    {
        assert!(
            (of_toil(reason) / true_us - 1.0).abs() < 0.2,
            "{reason}: {} of {true_us}",
            of_toil(reason)
        );
    }
}

#[test]
fn stack_of_a_thread_that_wakes_while_it_is_read_is_never_mixed() {
    let recorded = record_naps(&["flicker"]);
    let sides = recorded.profile.only(|stack| stack.has("left_inner") || stack.has("right_inner"));
    sides.assert_share(100.0, |stack| {
        ["left", "right"]
            .iter()
            .any(|side| stack.is(&["main", &format!("{side}_outer"), &format!("{side}_inner")]))
    });
}

#[test]
fn threads_asleep_before_the_start_all_count_with_whole_stacks() {
    let sleepers = start("sleepers", &["300"]);
    let profile = record(&["-e", "wall", "-d", "1s", "-p", &sleepers.pid()]).profile;
    let of_main = profile.count(|stack| stack.has("main")) as f64;
    let asleep = profile.only(|stack| stack.has("slumber"));
    asleep.assert_share(100.0, |stack| !stack.truncated);
    assert!(
        of_main > 500_000.0 && (asleep.total() as f64 / of_main - 300.0).abs() < 3.0,
        "{profile}"
    );
}

#[test]
fn default_agent_has_waits_in_history_metrics_and_the_timeline() {
    let sleepers = start("sleepers", &["3"]);
    let agent = with_priority(|| Agent::start(&["--window", "500ms", "-p", &sleepers.pid()]));
    let seconds =
        |reason: &str| agent.settled().sum("pilotlight_wait_seconds_total", &["sleepers", reason]);
    wait::until("the sleeps to add up", || seconds("sleep\"") > 6.0);
    let (source, asleep) =
        (["--agent", &agent.url()], |it: &Value| it["functions"][0]["self"].as_f64().unwrap());
    let (first, all) = (table(&source, &[]), table(&source, &["--show-idle"]));
    assert_eq!(first["functions"].as_array().unwrap().len(), 1, "{first:#}");
    assert_eq!([&all["functions"][0]["name"], &all["functions"][1]["name"]], ["slumber", "main"]);
    assert!((asleep(&all) / all["total"].as_f64().unwrap() - 0.75).abs() < 0.05, "{all:#}");
    for (hide_idle, reasons) in [(0, &["sleep", "idle"][..]), (1, &["sleep"])] {
        let timeline =
            agent.get(&format!("/api/v1/timeline?event=wall&hide_idle={hide_idle}")).json();
        assert_eq!(
            Vec::from_iter(timeline["series"].as_array().unwrap().iter().map(|it| &it["name"])),
            reasons
        );
    }
    // Whoever names no event gets CPU time, as ever.
    let unnamed = formats::input::parse(&agent.get("/api/v1/profile?format=pprof").body).unwrap();
    assert!(unnamed.event_named("wall").is_none());
}

#[test]
fn excluded_process_has_no_waits_and_its_neighbour_has() {
    let (files, cgroup) = (Scratch::new(), Cgroup::new());
    let secret = files.write_executable("vault", std::fs::read(workload("sleepers")).unwrap());
    let processes = [Process::spawn(Command::new(secret).arg("2")), start("sleepers", &["2"])];
    processes[0].await_output("stdout", "ready");
    processes.iter().for_each(|process| cgroup.add(process));
    let agent = Agent::start(&[
        "--window",
        "500ms",
        "--cgroup",
        &cgroup.path,
        "--exclude",
        "service_name=vault",
    ]);
    let profile = wait::until_some("the neighbour's waits", || {
        let profile = Profile::parse(&agent.get("/api/v1/profile?event=wall").text());
        (profile.count(|stack| stack.has("slumber")) > 2_000_000).then_some(profile)
    });
    profile.assert_share(100.0, |stack| stack.process == "sleepers");
}

#[test]
fn processes_that_stall_reads_of_their_memory_stop_no_other_waits() {
    let (files, sleepers) = (Scratch::new(), start("sleepers", &["1"]));
    build_in(files.folder(), "$CC -rdynamic $SOURCES/impostor.c -o python-impostor");
    let impostor = Process::spawn(Command::new(files.path("python-impostor")).args(["doze", "12"]));
    impostor.send_newline();
    impostor.await_output("stdout", "forked");
    let agent = Agent::start(&[
        "--window",
        "500ms",
        "-p",
        &format!("{},{}", impostor.pid(), sleepers.pid()),
    ]);
    agent.process.await_output("stderr", "its waits have no user stacks");
    let metrics = agent.await_metrics(|it| {
        it.sum("pilotlight_wait_seconds_total", &["sleepers", "\"sleep\""]) > 3.0
    });
    assert!(
        metrics.sum("pilotlight_samples_lost_total", &["stalled_read"]) <= 6.0,
        "{}",
        metrics.text
    );
    agent.stop();
}

#[test]
fn node_shows_its_blocking_call_and_says_what_it_cannot_show() {
    let files = Scratch::new();
    let script = files.write("shell.js", "function shell_out() { require('child_process').execSync('sleep 1') }\nsetTimeout(shell_out, 300)");
    let recorded = record_promptly(&["-e", "wall", "-F", "99"], &["node", &script]);
    let found = recorded
        .profile
        .count(|stack| stack.user.iter().any(|frame| frame.starts_with("shell_out")));
    assert!(found > 850_000, "{}", recorded.profile);
    assert!(recorded.output.stderr.contains("pending promises"), "{}", recorded.output.stderr);
}

#[test]
fn files_of_single_samples_are_refused_with_the_way_out() {
    let files = Scratch::new();
    for (options, cause) in [(&["-e", "wall"][..], "single samples"), (&["--wakers"], "-e off-cpu")]
    {
        let output = run(pilotlight().arg("record").args(options).args([
            "-o",
            &files.path("a.jsonl"),
            "--",
            "true",
        ]));
        assert!(output.assert_status(2).stderr.contains(cause), "{}", output.stderr);
    }
}

mod guest {
    use super::*;
    use crate::guest::require_guest;

    #[test]
    #[ignore = "runs in the guest"]
    fn sleeps_have_their_time_and_their_reason_on_this_kernel() {
        require_guest();
        let recorded = record(&["-e", "wall", "--", &workload("naps"), "timed"]);
        assert_within_10_percent(&recorded, "long_nap");
        let rows = table(&[&recorded.pprof()], &["--focus", "long_nap", "--group-by", "reason"]);
        assert_eq!(rows["groups"][0]["labels"]["reason"], "sleep");
    }

    #[test]
    #[ignore = "runs in the guest"]
    fn default_agent_of_the_whole_host_finds_sleepers() {
        require_guest();
        let _sleepers = start("sleepers", &["2"]);
        let agent = Agent::start(&["--window", "1s", "--max-cpu", "20%"]);
        wait::until("its waits", || {
            Profile::parse(&agent.get("/api/v1/profile?event=wall").text())
                .count(|it| it.has("slumber") && !it.truncated)
                > 0
        });
    }
}

mod thorough {
    use super::*;

    #[test]
    #[ignore = "takes 20 seconds"]
    fn forty_bursts_have_their_short_and_their_long_waits() {
        let recorded = record_naps(&["bursts", "40"]);
        ["half_second", "winks"]
            .iter()
            .for_each(|function| assert_within_10_percent(&recorded, function));
    }

    #[test]
    #[ignore = "takes five minutes"]
    fn default_agent_finds_the_planted_wait_of_twelve_services_at_once() {
        let (tills, cgroup) = (Tills::new(), Cgroup::new());
        let cases = Vec::from_iter(
            LANGUAGES.iter().flat_map(|language| FAULTS.map(|fault| (language, fault))),
        );
        let commands = Vec::from_iter(
            cases.iter().map(|(language, fault)| tills.command(language, fault[0], 300.0)),
        );
        let agent = Agent::start(&["--max-cpu", "1%", "--cgroup", &cgroup.path]);
        let start = |((language, [mode, ..]), command): (&(_, [&str; 3]), &Vec<String>)| {
            let mut shell = Command::new("sh");
            shell
                .args(["-c", r#"echo $$ > "$0/cgroup.procs" && exec "$@""#, &cgroup.path])
                .args(command);
            Process::spawn(shell.env("OTEL_SERVICE_NAME", format!("{language}_{mode}")))
        };
        let services = Vec::from_iter(std::iter::zip(&cases, &commands).map(start));
        std::thread::sleep(std::time::Duration::from_secs(300));
        let said = Vec::from_iter(services.into_iter().map(|service| service.finish().stdout));
        let metrics = agent.settled();
        assert_eq!(metrics.sum("pilotlight_sampling_frequency_hertz", &[]), 19.0);
        for ((language, fault), said) in std::iter::zip(cases, said) {
            assert_found(
                &["--agent", &agent.url()],
                &format!("service_name={language}_{}", fault[0]),
                fault,
                &said,
            );
        }
    }
}
