//! History: what `query` answers, and what the store survives.

use std::fs;
use std::io::Write;
use std::process::Command;
use std::time::{Duration, SystemTime};

use agent::Limits;

use crate::formats::go_pprof;
use crate::support::agent::{Agent, ROOM, agent_command};
use crate::support::folded::Profile;
use crate::support::history::{
    DAY, HOUR, MIDNIGHT, MINUTE, ROOMY, bytes_in, everything, folded, open, query, total, window,
};
use crate::support::host::{binary, forget_sudo, pilotlight};
use crate::support::http;
use crate::support::process::{Process, run};
use crate::support::scratch::Scratch;
use crate::support::wait;
use crate::support::workload::{CHAIN, start_chain};

const TWO_SERVICES: &str = "api;main;parse 3\nworker-1;main;crunch 1\n";
const VERSION_1: &[u8] = include_bytes!("../fixtures/history-1.sqlite");

/// From midnight, `TWO_SERVICES` every ten seconds.
fn steady_history(length: i64) -> Scratch {
    let data = Scratch::new();
    let mut store = open(data.folder(), ROOMY);
    for start in (0..length).step_by(10) {
        store.append(&window(MIDNIGHT + start, 10, TWO_SERVICES)).unwrap();
    }
    data
}

/// One sample in each of `count` stacks, whose names no other `seed` has and which compress badly.
fn distinct_stacks(seed: i64, count: u64) -> String {
    let name = |number: u64| (number + seed as u64 * count).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (0..count).map(|number| format!("api;main;f{:x} 1\n", name(number))).collect()
}

fn agent_in(folder: &str, chain: &Process, window: &str) -> Agent {
    let options = ["-F", "499", "--window", window, "-p", &chain.pid()];
    Agent::start_in(folder, &[&options[..], &ROOM].concat())
}

fn stored(folder: &str) -> Profile {
    Profile::parse(&query(folder, &["-o", "-"]).assert_status(0).stdout)
}

#[test]
fn every_range_counts_each_window_once_whatever_tiers_answer() {
    let data = steady_history(2 * HOUR + 25 * MINUTE);
    for (since, until) in [
        (0, 10),
        (0, HOUR),
        (50, 70),
        (9 * MINUTE + 50, HOUR + 11 * MINUTE + 10),
        (10, 2 * HOUR + 25 * MINUTE),
    ] {
        let windows = (until - since) / 10;
        assert_eq!(
            folded(data.folder(), MIDNIGHT + since, MIDNIGHT + until),
            format!("api;main;parse {}\nworker-1;main;crunch {windows}\n", 3 * windows),
        );
    }
}

#[test]
fn selection_takes_each_form_of_time_and_matcher() {
    let data = steady_history(20 * MINUTE);
    let samples = |options: &[&str]| {
        total(&query(data.folder(), &[options, &["-o", "-"]].concat()).assert_status(0).stdout)
    };
    let until = ["--until", "2024-03-01T00:20:00Z"];
    assert_eq!(samples(&until), 15 * 6 * 4);
    for since in ["1709252340", "1709252340000", "2024-03-01T01:19:00+01:00", "2024-03-01 00:19"] {
        assert_eq!(samples(&[until[0], until[1], "--since", since]), 6 * 4, "{since}");
    }
    for (matchers, each_window) in [
        (r#"service_name="api""#, 3),
        (r#"{service_name!="api"}"#, 1),
        (r#"host="box", comm=~"worker.*""#, 1),
        (r#"comm=~"work""#, 0),
        (r#"comm!~"worker.*|other""#, 3),
        (r#"container_id="""#, 4),
        (r#"pid="7""#, 4),
    ] {
        assert_eq!(samples(&[until[0], until[1], "--match", matchers]), 90 * each_window);
    }
    let grouped = query(data.folder(), &[until[0], until[1], "--group-by", "host", "-o", "-"]);
    assert_eq!(grouped.stdout, "box;api;main;parse 270\nbox;worker-1;main;crunch 90\n");
}

#[test]
fn table_and_timeline_go_to_stdout_and_the_covered_range_to_stderr() {
    let data = steady_history(5 * MINUTE);
    let until = ["--until", "2024-03-01 00:10"];
    let output = query(data.folder(), &until);
    let row = output.assert_status(0).stdout.lines().find(|line| line.ends_with("parse"));
    assert!(row.is_some_and(|row| row.contains("75.0%")), "{output:?}");
    assert!(output.stderr.contains("2024-03-01 00:00:00 to 00:05:00"), "{output:?}");
    assert!(output.stderr.contains("warning: history covers only"), "{output:?}");

    let busy = Scratch::new();
    open(busy.folder(), ROOMY).append(&window(MIDNIGHT, 30, "api;main 7500")).unwrap();
    let output = query(busy.folder(), &[until[0], until[1], "--timeline"]);
    let rows: Vec<_> = output.stdout.lines().skip(1).collect();
    let [row] = rows[..] else { panic!("{output:?}") };
    assert!(row.starts_with("2024-03-01 00:00:00") && row.contains(" 2.50 "), "{row}");
}

#[test]
fn empty_selection_says_what_exists() {
    let data = steady_history(MINUTE);
    for (until, option, exists) in [
        ("2024-03-02 00:00", ["--event", "cpu-clock"], "2024-03-01 00:00:00 to 00:01:00"),
        ("2024-03-01 00:01", ["--match", r#"service_name="apj""#], "api, worker-1"),
        ("2024-03-01 00:01", ["--match", r#"servce_name="api""#], "`service_name`"),
        ("2024-03-01 00:01", ["--event", "cpu-clok"], "`cpu-clock`"),
    ] {
        let output = query(data.folder(), &[&["--until", until][..], &option].concat());
        assert!(output.assert_status(0).stderr.contains(exists), "{output:?}");
        assert_eq!(output.stdout, "");
    }
}

#[test]
fn bad_time_or_matcher_names_the_place_and_a_valid_spelling() {
    let data = steady_history(10);
    for (option, value, wanted) in [
        ("--since", "15", "15m"),
        ("--since", "teatime", "now-2h"),
        ("--until", "2024-13-01 00:00", "2026-12-25 03:12"),
        ("--match", r#"comm="a",service_name=="api""#, "=\""),
        ("--match", r#"comm="unclosed"#, "quote"),
        ("--match", r#"comm=~"(""#, "group"),
    ] {
        let output = query(data.folder(), &[option, value]);
        let said = &output.assert_status(2).stderr;
        assert!(said.contains(option) && said.contains(wanted), "{value}: {said}");
    }
    query(data.folder(), &["--since", "1h", "--until", "2h"]).assert_status(2);
    query(&data.path("absent"), &[]).assert_status(1).assert_explains("absent");
}

#[test]
fn routes_answer_from_the_store_and_say_what_they_cover() {
    let (data, chain) = (steady_history(2 * MINUTE), start_chain("chain"));
    let agent = Agent::start_in(data.folder(), &["--retention", "36500d", "-p", &chain.pid()]);
    let get = |route: &str, more: &str| {
        agent.get(&format!("/api/v1/{route}?since={MIDNIGHT}&until={}&{more}", MIDNIGHT + HOUR))
    };

    let profile = get("profile", &format!("match={}", http::encoded(r#"comm="api""#)));
    assert_eq!(profile.assert_status(200).text(), "api;main;parse 36\n");
    assert_eq!(profile.header("pilotlight-since"), Some("2024-03-01T00:00:00Z"));
    assert_eq!(profile.header("pilotlight-until"), Some("2024-03-01T00:02:00Z"));
    assert!(profile.header("pilotlight-warning").unwrap().contains("covers only"));

    assert!(get("labels", "").json()["labels"].as_array().unwrap().contains(&"host".into()));
    assert_eq!(
        get("label/comm/values", "").json()["values"],
        serde_json::json!(["api", "worker-1"])
    );
    let timeline = get("timeline", "").json();
    let values = timeline["series"][0]["values"].as_array().unwrap();
    assert_eq!(timeline["series"][0]["name"], "api");
    assert_eq!(values.iter().filter_map(|value| value.as_f64()).sum::<f64>(), 36e7);
    for (more, named) in [("match=comm", "match"), ("sinse=1h", "since"), ("group_by=a*b", "a*b")] {
        assert!(get("profile", more).assert_status(400).error().contains(named), "{more}");
    }
}

#[test]
fn go_reads_the_next_second_from_the_debug_route() {
    let (chain, files) = (start_chain("chain"), Scratch::new());
    let agent = agent_in(&files.path("data"), &chain, "10m");
    agent.await_profile(|profile| profile.total() >= 600);
    let next = agent.get("/debug/pprof/profile?seconds=1");
    let file = files.write("next.pb.gz", &next.assert_status(200).body);
    assert!(go_pprof(&file, &["-top"]).contains(" inner\n"));
    let samples = total(&run(pilotlight().args(["convert", &file, "-o", "-"])).stdout);
    assert!(samples < 600, "{samples} samples are more than a second holds");
}

#[test]
fn sigterm_keeps_the_open_window() {
    let (chain, data) = (start_chain("chain"), Scratch::new());
    let agent = agent_in(data.folder(), &chain, "1h");
    let seen = agent.await_profile(|profile| profile.total() >= 100).total();
    agent.stop();
    let profile = stored(data.folder());
    assert!(profile.total() >= seen, "{} of {seen} samples", profile.total());
    profile.assert_true_stack(CHAIN);
}

#[test]
fn folder_can_be_read_while_an_agent_writes_it_and_after_kill_9() {
    let (chain, data) = (start_chain("chain"), Scratch::new());
    let mut seen = 0;
    for _ in 0..4 {
        let agent = agent_in(data.folder(), &chain, "100ms");
        let goal = seen + 60;
        wait::until("windows to be stored", || {
            let before = std::mem::replace(&mut seen, stored(data.folder()).total());
            assert!(seen >= before, "{before} samples became {seen}");
            seen >= goal
        });
        drop(agent);
        assert!(stored(data.folder()).total() >= seen);
    }
    assert!(!data.names().iter().any(|name| name.starts_with("damaged")));
}

const WRITER_FOLDER: &str = "SUITE_WRITER_FOLDER";
const WRITER_FIRST: &str = "SUITE_WRITER_FIRST";
const STACKS: u64 = 400;

/// Windows are five minutes apart, so that every one is followed by a roll-up.
fn write_until_killed(folder: &str, first: i64) -> ! {
    let mut store = open(folder, ROOMY);
    let say = |text: &str| std::io::stderr().write_all(text.as_bytes()).unwrap();
    say("open\n");
    for number in first.. {
        let start = MIDNIGHT + number * 5 * MINUTE;
        store.insert(&window(start, 10, &distinct_stacks(number % 3, STACKS))).unwrap();
        say("stored\n");
        store.maintain((start + MINUTE) * 1_000_000_000).unwrap();
        say("rolled up\n");
    }
    unreachable!()
}

#[test]
fn kill_9_at_50_moments_loses_only_the_open_window() {
    if let (Ok(folder), Ok(first)) = (std::env::var(WRITER_FOLDER), std::env::var(WRITER_FIRST)) {
        write_until_killed(&folder, first.parse().unwrap());
    }
    let data = Scratch::new();
    let (mut windows, mut kills, mut kills_in_roll_up) = (0, 0, 0);
    while kills < 50 || kills_in_roll_up < 10 {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "history::kill_9_at_50_moments_loses_only_the_open_window"]);
        command.env(WRITER_FOLDER, data.folder()).env(WRITER_FIRST, windows.to_string());
        let writer = Process::spawn(&mut command);
        writer.await_output("stderr", "open");
        std::thread::sleep(Duration::from_micros(kills * 7919 % 5000));
        writer.signal(libc::SIGKILL);
        let said = writer.finish();
        assert_eq!(said.status.code(), None, "{said:?}");
        kills += 1;
        kills_in_roll_up += u32::from(said.stderr.ends_with("stored\n"));

        let promised = windows + said.stderr.matches("stored").count() as u64;
        let samples = total(&everything(data.folder()));
        windows = samples / STACKS;
        assert_eq!(samples % STACKS, 0, "part of a window, after kill {kills}");
        assert!([promised, promised + 1].contains(&windows), "{windows} of {promised} windows");
    }
    assert!(!data.names().iter().any(|name| name.starts_with("damaged")));
}

#[test]
fn clock_that_jumps_loses_nothing() {
    let data = Scratch::new();
    let mut store = open(data.folder(), Limits { retention: Duration::from_hours(24), ..ROOMY });
    let jumps = [0, -7 * MINUTE, 400 * DAY, -400 * DAY, 0, HOUR];
    for (stretch, jump) in jumps.into_iter().enumerate() {
        for start in (0..12 * MINUTE).step_by(10) {
            store
                .append(&window(MIDNIGHT + jump + start, 10, &format!("api;f{stretch} 1")))
                .unwrap();
        }
    }
    let expected: String = (0..jumps.len()).map(|stretch| format!("api;f{stretch} 72\n")).collect();
    assert_eq!(everything(data.folder()), expected);
}

#[test]
fn retention_drops_the_old_and_keeps_the_rest() {
    for (retention, step) in [(MINUTE, 5), (30 * MINUTE, 30), (DAY, 10 * MINUTE)] {
        let data = Scratch::new();
        let limits = Limits { retention: Duration::from_secs(retention as u64), ..ROOMY };
        let mut store = open(data.folder(), limits);
        let end = MIDNIGHT + 3 * retention + 7 * step;
        for start in (MIDNIGHT..end).step_by(step as usize) {
            store.append(&window(start, step, &format!("api;main {step}"))).unwrap();
        }
        let kept = total(&everything(data.folder())) as i64;
        assert!((retention..=retention + retention / 20).contains(&kept), "{kept} of {retention}");
        assert!(total(&folded(data.folder(), end - retention, end)) as i64 >= retention);
    }
}

#[test]
fn max_disk_holds_with_the_log_and_old_totals_live_on_in_roll_ups() {
    let data = Scratch::new();
    let mut start = MIDNIGHT;
    for max_bytes in [4 << 20, 1 << 20] {
        let mut store = open(data.folder(), Limits { max_bytes, ..ROOMY });
        for _ in 0..100 {
            store.append(&window(start, 60, &distinct_stacks(start, 1000))).unwrap();
            start += 60;
            assert!(bytes_in(data.folder()) <= max_bytes, "{} bytes", bytes_in(data.folder()));
        }
        assert_eq!(total(&folded(data.folder(), start - 60, start)), 1000);
    }
    let all = everything(data.folder());
    assert_eq!(total(&all), 200 * 1000);
    assert!(all.contains("api;main;[pruned] "));
}

#[test]
fn full_disk_costs_counted_windows_but_no_sampling_and_writing_resumes() {
    let (chain, mount) = (start_chain("chain"), Scratch::new());
    let mut unshare = Command::new("unshare");
    // More than the 4 MiB to which the log grows between checkpoints.
    let script = r#"mount -t tmpfs -o size=16m tmpfs "$0" && exec "$@""#;
    forget_sudo(&mut unshare).args(["--mount", "sh", "-c", script, mount.folder(), binary()]);
    let options = ["-F", "499", "--window", "100ms", "-p", &chain.pid()];
    let agent = Agent::launch(&mut agent_command(unshare, &mount.path("data"), &options));
    let filler = format!("/proc/{}/root{}", agent.process.pid(), mount.path("filler"));
    let stored = || {
        let mut command = Command::new("nsenter");
        forget_sudo(&mut command).args(["--mount", "--target", &agent.process.pid(), binary()]);
        let output = run(command.args(["query", "--data-dir", &mount.path("data"), "-o", "-"]));
        total(&output.assert_status(0).stdout)
    };
    wait::until("a window to be stored", || stored() > 0);

    assert!(fs::write(&filler, vec![1; 16 << 20]).is_err());
    let (lost, reason) = ("pilotlight_samples_lost_total", [r#"reason="storage""#]);
    let full = agent.await_metrics(|metrics| metrics.sum(lost, &reason) > 0.0);
    agent.await_metrics(|metrics| metrics.samples() > full.samples() + 50.0);
    let before = stored();
    assert!(agent.await_profile(|_| true).total() > before);

    fs::remove_file(&filler).unwrap();
    wait::until("writing to resume", || stored() > before);
    let said = agent.stop().stderr;
    // A small write can still fit after a larger one has failed, so there may be several outages.
    let notices = ["cannot write history", "history is being written again"];
    let notice_in = |line: &str| notices.into_iter().find(|notice| line.contains(notice));
    let given = Vec::from_iter(said.lines().filter_map(notice_in));
    assert!(!given.is_empty() && given.chunks(2).all(|outage| outage == notices), "{said}");
    let failures = full.sum("pilotlight_storage_write_failures_total", &[]) as usize;
    assert!(given.len() / 2 < failures, "each of {failures} failures is logged:\n{said}");
}

#[test]
fn store_with_no_block_left_is_set_aside_whole() {
    let (chain, data) = (start_chain("chain"), Scratch::new());
    let damaged = [&VERSION_1[..4096], &vec![0x55; VERSION_1.len() - 4096]].concat();
    data.write("history.sqlite", &damaged);
    query(data.folder(), &[]).assert_status(1).assert_explains("damaged");

    let agent = agent_in(data.folder(), &chain, "100ms");
    agent.process.await_output("stderr", "set aside");
    agent.await_profile(|profile| profile.total() >= 50);
    agent.stop();
    stored(data.folder()).assert_true_stack(CHAIN);
    let aside = data.names().into_iter().find(|name| name.starts_with("damaged-")).unwrap();
    assert!(fs::read(data.path(&format!("{aside}/history.sqlite"))).unwrap() == damaged);
}

#[test]
fn newer_format_and_second_agent_are_refused_in_words() {
    let (chain, data) = (start_chain("chain"), Scratch::new());
    let start = || run(&mut agent_command(pilotlight(), data.folder(), &["-p", &chain.pid()]));
    let first = agent_in(data.folder(), &chain, "10s");
    start().assert_status(1).assert_explains("another agent");
    first.stop();

    let file = data.path("history.sqlite");
    rusqlite::Connection::open(&file).unwrap().pragma_update(None, "user_version", 99).unwrap();
    let before = fs::read(&file).unwrap();
    start().assert_status(1).assert_explains("newer");
    query(data.folder(), &[]).assert_status(1).assert_explains("newer");
    assert!(fs::read(&file).unwrap() == before);
}

/// The fixture is what version 1 wrote for `TWO_SERVICES` in a window at 00:58, 00:59 and 01:00.
#[test]
fn store_of_version_1_is_read_and_continued() {
    let data = Scratch::new();
    data.write("history.sqlite", VERSION_1);
    assert_eq!(everything(data.folder()), "api;main;parse 9\nworker-1;main;crunch 3\n");
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
    let limits = Limits { retention: Duration::from_hours(24 * 36_500), ..ROOMY };
    open(data.folder(), limits).append(&window(now, 10, TWO_SERVICES)).unwrap();
    assert_eq!(everything(data.folder()), "api;main;parse 12\nworker-1;main;crunch 4\n");
}
