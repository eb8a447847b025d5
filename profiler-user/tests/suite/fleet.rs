//! `query` and `diff` on several agents at once.

use std::net::TcpListener;
use std::process::Command;

use crate::support::agent::Agent;
use crate::support::history::{MIDNIGHT, MINUTE, ROOMY, open, window};
use crate::support::host::pilotlight;
use crate::support::process::{Finished, Process, run};
use crate::support::scratch::Scratch;
use crate::support::wait;
use crate::support::workload::start_chain;

struct Host {
    agent: Agent,
    _target: Process,
    _data: Scratch,
}

/// An agent whose history has one window for each minute from midnight, or none for "".
fn host(minutes: &[&str]) -> Host {
    let (data, target) = (Scratch::new(), start_chain("chain"));
    target.signal(libc::SIGSTOP);
    let mut store = open(data.folder(), ROOMY);
    for (folded, index) in minutes.iter().zip(0..).filter(|(folded, _)| !folded.is_empty()) {
        store.append(&window(MIDNIGHT + index * MINUTE, MINUTE, folded)).unwrap();
    }
    drop(store);
    let agent = Agent::start_in(data.folder(), &["--retention", "36000d", "-p", &target.pid()]);
    Host { agent, _target: target, _data: data }
}

fn command(urls: &[&str], arguments: &[&str]) -> Command {
    let (mut command, agents) = (pilotlight(), urls.iter().flat_map(|url| ["--agent", url]));
    command.env("TZ", "UTC").args(arguments).args(agents);
    command
}

fn query_command(urls: &[&str], arguments: &[&str]) -> Command {
    let [since, until] = [MIDNIGHT, MIDNIGHT + MINUTE].map(|time| time.to_string());
    command(urls, &[&["query", "--since", &since, "--until", &until], arguments].concat())
}

fn query(urls: &[&str], arguments: &[&str]) -> Finished {
    run(&mut query_command(urls, arguments))
}

#[test]
fn answers_add_up_and_an_agent_named_twice_counts_once() {
    let hosts = [host(&["api;main 6000"]), host(&["api;main 3000\ndb;scan 12000"])];
    let [a, b] = hosts.each_ref().map(|host| host.agent.url());
    let by_name = b.replace("127.0.0.1", "localhost");
    let merged = query(&[&a, &b, &format!("{a}/"), &by_name], &["-o", "-"]);
    assert_eq!(merged.assert_status(0).stdout, "api;main 9000\ndb;scan 12000\n");

    let on_one_host = query(&[&a, &b], &["--match", "service_name=db", "-o", "-"]);
    assert_eq!(on_one_host.stdout, "db;scan 12000\n");
    assert!(!on_one_host.stderr.contains("warning"), "{}", on_one_host.stderr);
    let on_none = query(&[&a, &b], &["--match", "service_name=web"]).stderr;
    assert!(on_none.contains(&format!("{b}: no samples match")), "{on_none}");

    // 210 s of CPU in a minute.
    let timeline = query(&[&a, &b, &by_name], &["--timeline"]).stdout;
    let rows: Vec<_> = timeline.lines().skip(1).collect();
    let is_right = |row: &&str| row.contains(" 3.50 ") && row.ends_with("db");
    assert!(!rows.is_empty() && rows.iter().all(is_right), "{timeline}");
}

#[test]
fn agents_that_do_not_reply_are_named_and_waited_for_together() {
    let host = host(&["api;main 5"]);
    let listeners = [(); 12].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let silent = listeners.each_ref().map(|it| format!("http://{}", it.local_addr().unwrap()));
    let (silent, url) = (silent.each_ref().map(String::as_str), host.agent.url());

    let all = [&silent[..], &[&url]].concat();
    let asking = Process::spawn(&mut query_command(&all, &["--timeout", "1h", "-o", "-"]));
    // None is let go until all have been asked.
    let requests = listeners.each_ref().map(|listener| {
        listener.set_nonblocking(true).unwrap();
        wait::until_some("all to be asked at once", || listener.accept().ok())
    });
    drop(requests);
    let partial = asking.finish();
    assert_eq!(partial.assert_status(0).stdout, "api;main 5\n");
    for words in silent.map(|url| format!("cannot reach the agent at {url}: ")) {
        assert!(partial.stderr.contains(&words), "{}", partial.stderr);
    }
    assert!(partial.stderr.contains("only 1 of the 13 agents"), "{}", partial.stderr);

    let nothing = query(&silent, &["--timeout", "100ms"]);
    assert!(
        nothing.assert_status(1).stderr.contains("none of the 12 agents"),
        "{}",
        nothing.stderr
    );
    for words in silent.map(|url| format!("{url}: it did not answer")) {
        assert!(nothing.stderr.contains(&words), "{}", nothing.stderr);
    }
}

#[test]
fn a_host_that_joined_is_no_regression_but_a_slower_function_is() {
    let (usual, slow) = ("api;work 3000", "api;work 6000");
    let hosts = [host(&[usual, usual, usual]), host(&["", usual, slow])];
    let [a, b] = hosts.each_ref().map(|host| host.agent.url());
    let diff = |first: i64| {
        let [before, after] = [first, first + 1]
            .map(|minute| MIDNIGHT + minute * MINUTE)
            .map(|start| format!("{start}..{}", start + MINUTE));
        run(&mut command(&[&a, &b], &["diff", &before, &after, "--fail-above", "10"]))
    };
    let joined = diff(0);
    assert!(joined.assert_status(0).stdout.contains("; +0.0% with"), "{}", joined.stdout);
    assert!(joined.stderr.contains(&format!("{b}: no samples from")), "{}", joined.stderr);
    assert!(diff(1).assert_status(3).stdout.contains("; +50.0%"));
}
