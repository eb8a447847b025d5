//! What an agent keeps of its history through damage, removal and a wrong clock.

use std::fs;
use std::process::Command;
use std::time::Duration;

use agent::{Backlog, Limits};
use rusqlite::Connection;

use crate::support::agent::{Agent, agent_command};
use crate::support::history::{DAY, MIDNIGHT, ROOMY, everything, open, query, total, window};
use crate::support::host::{binary, forget_sudo, pilotlight};
use crate::support::process::{Process, run};
use crate::support::scratch::Scratch;
use crate::support::wait;
use crate::support::workload::start_chain;

/// What version 2's agent wrote in 75 windows of a program named `pulse`, and then reported.
const VERSION_2: &[u8] = include_bytes!("../fixtures/history-2.sqlite");
const SAMPLES: u64 = 3938;
const ALL_TIME: [&str; 4] = ["--since", "1000000000", "--until", "4000000000"];
const PAGE: usize = 4096;
const DAMAGED: &str = "pilotlight_storage_damaged_total";
const LOST: &str = "pilotlight_storage_blocks_lost_total";

fn version_2() -> Scratch {
    let data = Scratch::new();
    data.write("history.sqlite", VERSION_2);
    data
}

fn database(data: &Scratch) -> Connection {
    Connection::open(data.path("history.sqlite")).unwrap()
}

fn stored(data: &Scratch, matchers: &str) -> String {
    let output = query(data.folder(), &[&ALL_TIME[..], &["--match", matchers, "-o", "-"]].concat());
    output.assert_status(0).stdout.clone()
}

/// From the coarsest blocks, and from windows alone.
fn old_samples(data: &Scratch) -> [u64; 2] {
    [r#"comm="pulse""#, r#"comm="pulse",pid!="""#].map(|matchers| total(&stored(data, matchers)))
}

fn agent_in(data: &Scratch, chain: &Process) -> Agent {
    Agent::start_in(data.folder(), &["-F", "199", "--window", "100ms", "-p", &chain.pid()])
}

fn await_new_windows(data: &Scratch) {
    let new = || total(&query(data.folder(), &["--match", "comm=chain", "-o", "-"]).stdout);
    let before = wait::until_some("a window to be stored", || Some(new()).filter(|&it| it > 0));
    wait::until("one more", || new() > before);
}

fn change_file(data: &Scratch, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(data.path(name)).unwrap();
    change(&mut bytes);
    data.write(name, bytes);
}

fn position_of(wanted: &[u8], bytes: &[u8]) -> usize {
    bytes.windows(wanted.len()).position(|bytes| bytes == wanted).unwrap()
}

#[test]
fn store_of_version_2_is_read_and_continued_with_its_queue() {
    let data = version_2();
    let before = stored(&data, "");
    assert_eq!(old_samples(&data), [SAMPLES; 2]);
    let identity = database(&data).query_row("SELECT id FROM identity", [], |row| row.get(0));

    let mut store = open(data.folder(), ROOMY);
    assert_eq!(stored(&data, ""), before);
    store.append(&window(MIDNIGHT, 10, "api;main 7")).unwrap();
    assert_eq!(store.incidents().damaged.get(), 0);
    assert_eq!(old_samples(&data), [SAMPLES; 2]);
    let queue = Backlog::after(75, data.folder().as_ref()).unwrap();
    assert_eq!((queue.store, queue.next.unwrap().number), (identity.unwrap(), 76));
}

#[test]
fn damage_to_the_header_the_schema_or_an_interior_page_costs_no_sample() {
    let chain = start_chain("chain");
    let root_of_contents = 7 * PAGE;
    assert_eq!(VERSION_2[root_of_contents], 5, "it is no interior page");
    for (offset, bit) in [
        (0, 1),
        // Then it may only be read; its version is 6; it is another program's.
        (18, 4),
        (63, 4),
        (68, 1),
        (position_of(b"sampled_ns", VERSION_2), 1),
        (root_of_contents, 1),
        (root_of_contents + 4, 2),
    ] {
        let data = version_2();
        change_file(&data, "history.sqlite", |bytes| bytes[offset] ^= bit);
        let agent = agent_in(&data, &chain);
        let said = agent.process.await_output("stderr", "the history was damaged");
        assert!(said.contains("lost none"), "byte {offset}: {said}");
        await_new_windows(&data);
        let metrics = agent.await_metrics(|metrics| metrics.sum(DAMAGED, &[]) == 1.0);
        assert_eq!(metrics.sum(LOST, &[]), 0.0);
        assert_eq!(old_samples(&data), [SAMPLES; 2], "byte {offset}");
    }
}

#[test]
fn lost_block_is_reported_in_answers_the_log_and_a_metric() {
    let (chain, data) = (start_chain("chain"), Scratch::new());
    let mut store = open(data.folder(), ROOMY);
    for (start, line) in [(0, "api;a 1"), (10, "api;b 20"), (20, "api;c 300")] {
        store.append(&window(MIDNIGHT + start, 10, line)).unwrap();
    }
    drop(store);
    let second = "SELECT stacks FROM contents WHERE block = 2";
    let second: Vec<u8> = database(&data).query_row(second, [], |row| row.get(0)).unwrap();
    change_file(&data, "history.sqlite", |bytes| {
        let middle = position_of(&second, bytes) + second.len() / 2;
        bytes[middle] ^= 1;
    });
    let offline = query(data.folder(), &[&ALL_TIME[..], &["-o", "-"]].concat());
    assert_eq!(offline.assert_status(0).stdout, "api;a 1\napi;c 300\n");
    assert!(offline.stderr.contains("00:00:10 to 00:00:20 UTC is damaged"), "{offline:?}");

    let agent = agent_in(&data, &chain);
    let said = agent.process.await_output("stderr", "the history was damaged");
    assert!(said.contains("lost 1 within 2024-0"), "{said}");
    agent.await_metrics(|metrics| metrics.sum(LOST, &[]) == 1.0);
    await_new_windows(&data);
    // By now it has been rolled up.
    let answer = agent.get(&format!("/api/v1/profile?since={MIDNIGHT}&until={}", MIDNIGHT + 30));
    assert_eq!(answer.text(), "api;a 1\napi;c 300\n");
    assert_eq!(answer.header("pilotlight-sampled-seconds"), Some("20"));
    assert!(answer.header("pilotlight-warning").unwrap().contains("10.00 s are lost"));
}

#[test]
fn damage_that_a_query_meets_under_a_running_agent_is_mended() {
    let (chain, data) = (start_chain("chain"), version_2());
    let agent = agent_in(&data, &chain);
    await_new_windows(&data);
    let second_row = "UPDATE contents SET stacks = x'00' WHERE block = 2";
    database(&data).execute(second_row, []).unwrap();
    agent.get("/api/v1/profile?since=1000000000&until=4000000000&group_by=pid").assert_status(200);
    agent.await_metrics(|metrics| metrics.sum(LOST, &[]) == 1.0);
    await_new_windows(&data);
    assert_eq!(old_samples(&data)[0], SAMPLES, "its roll-up is whole");
}

#[test]
fn flipped_bit_in_the_log_of_a_killed_agent_does_not_cut_off_later_windows() {
    let (live, data) = (Scratch::new(), Scratch::new());
    let mut store = open(live.folder(), ROOMY);
    (0..30).for_each(|it| store.append(&window(MIDNIGHT + 10 * it, 10, "api;main 1")).unwrap());
    // In another process, as closing these files would drop the store's locks.
    let files = ["history.sqlite", "history.sqlite-wal"].map(|name| live.path(name));
    run(Command::new("cp").args(files).arg(data.folder())).assert_status(0);
    change_file(&data, "history.sqlite-wal", |bytes| bytes[32 + 60 * (24 + PAGE) + 1000] ^= 1);
    assert_eq!(everything(data.folder()), "api;main 30\n");
    assert_eq!(open(data.folder(), ROOMY).incidents().damaged.get(), 1);
    assert_eq!(everything(data.folder()), "api;main 30\n");
}

#[test]
fn store_that_lost_half_its_file_says_so_in_every_answer() {
    let data = Scratch::new();
    let mut store = open(data.folder(), ROOMY);
    (0..400).for_each(|it| store.append(&window(MIDNIGHT + 10 * it, 10, "api;main 1")).unwrap());
    drop(store);
    change_file(&data, "history.sqlite", |bytes| bytes.truncate(bytes.len() / 2));
    for _ in ["before the rebuild", "after it"] {
        let output = query(data.folder(), &[&ALL_TIME[..], &["-o", "-"]].concat());
        assert!((100..300).contains(&total(&output.assert_status(0).stdout)), "{output:?}");
        assert!(output.stderr.contains("whose times are unknown are lost"), "{output:?}");
        open(data.folder(), ROOMY);
    }
}

#[test]
fn rebuild_on_a_nearly_full_disk_keeps_every_total() {
    let (chain, mount, data) = (start_chain("chain"), Scratch::new(), Scratch::new());
    let mut store = open(data.folder(), ROOMY);
    let line = |it| format!("pulse;f{} 1", it % 7);
    (0..2000).for_each(|it| store.append(&window(MIDNIGHT + 2 * it, 2, &line(it))).unwrap());
    drop(store);
    change_file(&data, "history.sqlite", |bytes| bytes[0] ^= 1);
    let size = fs::metadata(data.path("history.sqlite")).unwrap().len() / 4 * 7;
    let script = format!(
        r#"mount -t tmpfs -o size={size} tmpfs "$0" && cp {} "$0" && exec "$@""#,
        data.path("history.sqlite")
    );
    let mut unshare = Command::new("unshare");
    forget_sudo(&mut unshare).args(["--mount", "sh", "-c", &script, mount.folder(), binary()]);
    let agent = Agent::launch(&mut agent_command(unshare, mount.folder(), &["-p", &chain.pid()]));
    let said = agent.process.await_output("stderr", "the history was damaged");
    assert!(said.contains("no room"), "{said}");
    let past = agent.get(&format!("/api/v1/profile?since={MIDNIGHT}&until={}", MIDNIGHT + DAY));
    assert_eq!(total(&past.text()), 2000);
}

#[test]
fn removed_folder_gets_a_new_store_a_log_line_and_a_count() {
    let (chain, data) = (start_chain("chain"), Scratch::new());
    let agent = agent_in(&data, &chain);
    await_new_windows(&data);
    // Stopped, so that it is removed once and not in parts.
    wait::until_stopped(&agent.process);
    fs::remove_dir_all(data.folder()).unwrap();
    agent.process.signal(libc::SIGCONT);
    agent.process.await_output("stderr", "was removed");
    agent.await_metrics(|metrics| metrics.sum("pilotlight_storage_removed_total", &[]) == 1.0);
    await_new_windows(&data);
    run(&mut agent_command(pilotlight(), data.folder(), &["-p", &chain.pid()]))
        .assert_status(1)
        .assert_explains("another agent");
}

#[test]
fn removed_log_costs_no_window() {
    for names in [&["history.sqlite-wal"][..], &["history.sqlite-shm", "lock"]] {
        let data = Scratch::new();
        let mut store = open(data.folder(), ROOMY);
        store.append(&window(MIDNIGHT, 10, "api;main 1")).unwrap();
        names.iter().for_each(|name| fs::remove_file(data.path(name)).unwrap());
        store.append(&window(MIDNIGHT + 10, 10, "api;main 2")).unwrap();
        assert_eq!(everything(data.folder()), "api;main 3\n", "{names:?}");
    }
}

#[test]
fn start_with_the_clock_far_ahead_or_behind_keeps_the_history() {
    let chain = start_chain("chain");
    for (days, words) in [(-400, "past the end"), (400, "before the end")] {
        let data = version_2();
        let end_ns = host::clock::unix_ns() + days * DAY * 1_000_000_000;
        let shift = "WITH shift AS MATERIALIZED (SELECT ?1 - max(end_ns) AS ns FROM blocks)
            UPDATE blocks SET start_ns = start_ns + ns, end_ns = end_ns + ns FROM shift";
        database(&data).execute(shift, [end_ns]).unwrap();
        let agent = agent_in(&data, &chain);
        await_new_windows(&data);
        let said = agent.stop().stderr;
        assert_eq!(old_samples(&data), [SAMPLES; 2], "{days} days");
        assert!(said.contains(words), "{said}");
    }
}

#[test]
fn only_short_stops_age_the_history() {
    let data = Scratch::new();
    let limits = Limits { retention: Duration::from_hours(7 * 24), ..ROOMY };
    let run_at = |time: i64, line: &str| {
        open(data.folder(), limits).append(&window(MIDNIGHT + time, 10, line)).unwrap();
    };
    for (day, line) in [(0, "api;first 1"), (-2000, "api;b 1"), (2000, "api;b 1"), (0, "api;b 1")] {
        run_at(day * DAY + if line == "api;b 1" { 7200 } else { 0 }, line);
    }
    assert_eq!(everything(data.folder()), "api;b 3\napi;first 1\n");
    (1..=16).for_each(|night| run_at(night * DAY / 2, "api;later 1"));
    assert!(!everything(data.folder()).contains("first"));
}
