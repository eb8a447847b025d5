//! What is particular to PHP: FPM's workers, which free all at the end of a request, and PCRE's code.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;

use super::cases::PHP;
use super::runs::of_thread;
use crate::support::folded::{Profile, Stack};
use crate::support::process::Process;
use crate::support::runtime::{attach, interrupt};
use crate::support::scratch::Scratch;
use crate::support::wait;

const POOL: &str = "
[global]
error_log = /dev/stderr
[shop]
listen = SOCKET
pm = static
pm.max_children = 2
pm.max_requests = 20";

/// One FastCGI request.
fn request(socket: &str, query: &str) {
    let record = |kind: u8, body: &[u8]| {
        [&[1, kind, 0, 1], &(body.len() as u16).to_be_bytes()[..], &[0, 0], body].concat()
    };
    let pairs =
        [("REQUEST_METHOD", "GET"), ("SCRIPT_FILENAME", &PHP.path()), ("QUERY_STRING", query)];
    let length = |text: &str| (text.len() as u32 | 1 << 31).to_be_bytes();
    let pairs = pairs.map(|(name, value)| {
        [&length(name), &length(value), name.as_bytes(), value.as_bytes()].concat()
    });
    let records = [
        record(1, &[0, 1, 0, 0, 0, 0, 0, 0]),
        record(4, &pairs.concat()),
        record(4, &[]),
        record(5, &[]),
    ];
    let mut stream = wait::until_some("FPM to listen", || UnixStream::connect(socket).ok());
    stream.write_all(&records.concat()).unwrap();
    stream.read_to_end(&mut Vec::new()).unwrap();
}

fn record_requests(options: &str, queries: impl Iterator<Item = String>) -> Profile {
    let files = Scratch::new();
    let socket = files.path("socket");
    let pool = files.write("pool.conf", POOL.replace("SOCKET", &socket));
    let mut command = Command::new(std::env::var("SUITE_PHP_FPM").unwrap_or("php-fpm".into()));
    let server =
        Process::spawn(command.args(["-nFR", "-y", &pool]).args(options.split_whitespace()));
    request(&socket, "run=plain,1");
    let recording = attach(&server, &["--threads"]);
    queries.for_each(|query| request(&socket, &query));
    interrupt(recording).profile
}

#[test]
fn workers_that_come_and_go_have_exact_chains_with_and_without_opcache() {
    for options in ["", "-dzend_extension=opcache", PHP.jits[0].0] {
        let profile = record_requests(options, std::iter::repeat_n("run=plain,10".into(), 100));
        let is_exact = |stack: &Stack| {
            !stack.truncated && PHP.way_to_burn(stack).is_some_and(|it| it == PHP.cases[0].chain)
        };
        let profile = of_thread(&profile, "plain");
        println!("`{options}`: {} of {} are exact", profile.count(is_exact), profile.total());
        profile.assert_share(98.0, is_exact);
    }
}

#[test]
fn function_of_one_request_never_lends_its_name_to_the_next() {
    let profile = record_requests("", (0..60).map(|number| format!("run=renamed,{number}")));
    let turns = profile.only(|stack| stack.user[0].starts_with("turn_"));
    let names = |stack: &Stack, start: &str| stack.user[1..].iter().any(|it| it.starts_with(start));
    let is_true = |stack: &Stack| names(stack, &stack.user[0]);
    assert_eq!(turns.count(|stack| names(stack, "turn_") && !is_true(stack)), 0, "{turns}");
    turns.assert_share(50.0, is_true);
}

#[test]
fn time_in_a_compiled_pattern_has_the_script_s_frames() {
    for run in PHP.runs() {
        let profile = run.record(&["pattern", "200"], &[]).profile;
        of_thread(&profile, "pattern")
            .assert_share(95.0, |stack| PHP.outline(stack) == "{main};pattern");
    }
}
