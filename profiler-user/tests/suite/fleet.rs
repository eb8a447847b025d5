//! `query` and `diff` on several agents at once.

use std::net::TcpListener;
use std::process::Command;

use serde_json::json;

use crate::support::agent::{Agent, agent_command};
use crate::support::history::{MIDNIGHT, MINUTE, ROOMY, open, window};
use crate::support::host::pilotlight;
use crate::support::mock::Mock;
use crate::support::process::{Finished, Process, run};
use crate::support::scratch::Scratch;
use crate::support::wait;
use crate::support::workload::{build_in, start_chain};

pub struct Host {
    pub agent: Agent,
    _target: Process,
    _data: Scratch,
}

/// An agent whose history has one window for each minute from midnight, or none for "".
fn host(minutes: &[&str]) -> Host {
    named_host("box", minutes, &[])
}

pub fn named_host(name: &str, minutes: &[&str], options: &[&str]) -> Host {
    let (data, target) = (Scratch::new(), start_chain("chain"));
    target.signal(libc::SIGSTOP);
    let mut store = open(data.folder(), ROOMY);
    for (folded, index) in minutes.iter().zip(0..).filter(|(folded, _)| !folded.is_empty()) {
        let mut window = window(MIDNIGHT + index * MINUTE, MINUTE, folded);
        window.relabel(|_, _| Some(vec![("host".into(), name.into())]));
        store.append(&window).unwrap();
    }
    drop(store);
    let agent = Agent::start_in(
        data.folder(),
        &[&["--retention", "36000d", "-p", &target.pid()], options].concat(),
    );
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

pub fn query(urls: &[&str], arguments: &[&str]) -> Finished {
    run(&mut query_command(urls, arguments))
}

#[track_caller]
pub fn assert_names(said: &str, urls: &[&str], cause: &str) {
    for url in urls {
        let names =
            |line: &str| [",", ":", " "].iter().any(|end| line.contains(&format!("{url}{end}")));
        assert!(
            said.lines().any(|line| names(line) && line.contains(cause)),
            "no {url} with `{cause}` in\n{said}"
        );
    }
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
    assert_names(&partial.stderr, &silent, "");
    assert!(partial.stderr.contains("only 1 of the 13 agents"), "{}", partial.stderr);

    let nothing = query(&silent, &["--timeout", "100ms"]);
    assert!(
        nothing.assert_status(1).stderr.contains("none of the 12 agents"),
        "{}",
        nothing.stderr
    );
    assert_names(&nothing.stderr, &silent, "it did not answer");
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

#[test]
fn list_as_people_save_it_gives_each_agent_its_own_token() {
    let (files, mocks) = (Scratch::new(), [(); 2].map(|()| Mock::answering("403 No", "", "")));
    let [a, b] = mocks.each_ref().map(|mock| mock.url.trim_start_matches("http://"));
    let shared = files.write("shared", "of-all\n");
    files.write("own token", "of-b\r\n");
    let list = files.write(
        "list",
        format!("\u{feff}# web\r\n\r\n{a}  # the first\r\nhttp://{b}/\town token\r\n"),
    );
    query(&[], &["--agent-file", &list, "--token-file", &shared]).assert_status(1);
    for (mock, token) in std::iter::zip(&mocks, ["of-all", "of-b"]) {
        assert!(mock.requests().concat().contains(&format!("Bearer {token}\r\n")));
    }
    let titled = files.write("titled", format!("Agents\n{a}\n"));
    query(&[], &["--agent-file", &titled]).assert_status(1).assert_explains("line 1 is neither");
}

#[test]
fn agents_are_found_in_dns_and_among_the_targets_of_prometheus() {
    let (hosts, files) =
        ([host(&["api;main 6"]), host(&["db;scan 4"]), host(&["other;job 1"])], Scratch::new());
    let [a, b, c] = hosts.each_ref().map(|host| &*host.agent.address);
    let by_name = query(&[], &["--agent-dns", &a.replace("127.0.0.1", "localhost"), "-o", "-"]);
    assert_eq!(by_name.assert_status(0).stdout, "api;main 6\n");

    let jobs = json!({ "scrape_configs": [
        { "job_name": "pilotlight", "static_configs": [{ "targets": [a, b] }] },
        { "job_name": "node", "static_configs": [{ "targets": [c] }] },
    ] });
    files.write("prometheus.yml", jobs.to_string());
    let address = TcpListener::bind("127.0.0.4:0").unwrap().local_addr().unwrap().to_string();
    let options = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--web.listen-address",
        &address,
    ];
    let _prometheus =
        Process::spawn(Command::new("prometheus").current_dir(files.folder()).args(options));
    let found = wait::until_some("the targets", || {
        Some(query(&[], &["--agent-prometheus", &address, "-o", "-"]))
            .filter(|it| it.status.success())
    });
    assert_eq!(found.stdout, "api;main 6\ndb;scan 4\n");
}

#[test]
fn token_reaches_neither_a_redirect_nor_the_source_of_the_list() {
    let (files, elsewhere) = (Scratch::new(), Mock::answering("200 OK", "", ""));
    let agent = Mock::answering(
        "307 Moved",
        &format!("Location: {}/api/v1/profile\r\n", elsewhere.url),
        "",
    );
    let target =
        json!({ "labels": { "job": "pilotlight" }, "scrapeUrl": format!("{}/metrics", agent.url) });
    let prometheus =
        Mock::answering("200 OK", "", json!({ "data": { "activeTargets": [target] } }).to_string());
    let asked = query(
        &[],
        &["--agent-prometheus", &prometheus.url, "--token-file", &files.write("token", "secret")],
    );
    asked.assert_status(1).assert_explains("refused: 307");
    assert!(agent.requests().concat().contains("secret"));
    assert!(!prometheus.requests().concat().contains("secret") && elsewhere.requests().is_empty());
}

#[test]
fn agent_at_an_address_is_held_to_the_name_in_its_certificate() {
    let (files, target) = (Scratch::new(), start_chain("chain"));
    build_in(
        files.folder(),
        "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=agents -addext subjectAltName=DNS:agents.test \
            -addext basicConstraints=critical,CA:FALSE -out crt -keyout key",
    );
    let options = [
        "-p",
        &target.pid(),
        "--tls-cert",
        &files.path("crt"),
        "--tls-key",
        &files.path("key"),
        "--token-file",
        &files.write("token", "a"),
    ];
    let agent = Process::spawn(&mut agent_command(pilotlight(), &files.path("data"), &options));
    let address = agent.await_output("stderr", "listening on https://");
    let target = json!({ "labels": { "job": "pilotlight" }, "scrapeUrl": format!("https://{address}/metrics") });
    let prometheus =
        Mock::answering("200 OK", "", json!({ "data": { "activeTargets": [target] } }).to_string());
    let ask = |name| {
        let trust = [
            "--ca-file",
            &files.path("crt"),
            "--token-file",
            &files.path("token"),
            "--agent-tls-name",
            name,
        ];
        query(&[], &[&["--agent-prometheus", &prometheus.url], &trust[..]].concat())
    };
    ask("agents.test").assert_status(0);
    ask("others.test").assert_status(1).assert_explains("certificate");
}
