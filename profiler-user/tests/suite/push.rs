//! Pushing, against a stand-in that holds each request to the rules of the real back ends.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use agent::Limits;
use base64::prelude::{BASE64_STANDARD, Engine};
use model::{Event, FrameKind, Measure, Profile, SampleKey, Unit, Value};

use crate::access::certificate;
use crate::formats::go_pprof;
use crate::support::agent::{Agent, agent_command};
use crate::support::history::{ROOMY, everything, open, rows, window};
use crate::support::host::pilotlight;
use crate::support::process::{Process, run};
use crate::support::scratch::Scratch;
use crate::support::stand_in::{Received, Stacks, StandIn, python, sum};
use crate::support::wait;
use crate::support::workload::{start_chain, workload};

const DELIVERED: &str = "pilotlight_push_windows_total";
const DROPPED: &str = "pilotlight_push_windows_dropped_total";
const FAILURES: &str = "pilotlight_push_failures_total";
const LAG: &str = "pilotlight_push_lag_seconds";
const SECRET: &str = "correct-horse";

/// A target and a data folder, for agents to come and go on.
pub struct Host {
    pub target: Process,
    pub data: Scratch,
}

impl Host {
    pub fn busy() -> Self {
        Self { target: start_chain("chain"), data: Scratch::new() }
    }

    pub fn idle() -> Self {
        let host = Self::busy();
        wait::until_stopped(&host.target);
        host
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let sampling =
            ["-e", "cpu-clock", "-F", "199", "--window", "200ms", "-p", &self.target.pid()];
        let mut command = agent_command(pilotlight(), self.data.folder(), &sampling);
        command.args(arguments);
        command
    }

    pub fn agent(&self, arguments: &[&str]) -> Agent {
        Agent::launch(&mut self.command(arguments))
    }

    /// An agent that finds these windows waiting, as after an outage.
    pub fn agent_behind(&self, arguments: &[&str], limits: Limits, windows: &[Profile]) -> Agent {
        self.agent(arguments).stop();
        let mut store = open(self.data.folder(), limits);
        windows.iter().for_each(|window| store.insert(window).unwrap());
        drop(store);
        self.agent(arguments)
    }

    /// The history, without what only folded text has: the process's name and the suffixes.
    pub fn history(&self) -> Stacks {
        let mut stacks = Stacks::new();
        for (stack, samples) in rows(&everything(self.data.folder())) {
            let frames = stack.split_once(';').unwrap().1.replace("_[k]", "").replace("_[i]", "");
            *stacks.entry(frames).or_default() += samples;
        }
        stacks
    }

    /// Ends the agent once it has sent all.
    pub fn drain(&self, agent: Agent) -> String {
        wait::until_stopped(&self.target);
        let before = agent.settled();
        let backends = [r#"backend="pyroscope""#, r#"backend="otlp""#];
        for backend in backends.into_iter().filter(|backend| before.text.contains(backend)) {
            // The lag is also 0 until a pusher has first looked at the store.
            agent.await_metrics(|metrics| {
                metrics.sum(DELIVERED, &[backend]) > before.sum(DELIVERED, &[backend])
                    && metrics.sum(LAG, &[backend]) == 0.0
            });
        }
        agent.stop().stderr
    }
}

fn both([pyroscope, otlp]: &[StandIn; 2]) -> [&str; 4] {
    ["--pyroscope", &pyroscope.url, "--otlp", &otlp.url]
}

pub fn minutes_ago(minutes: i64) -> i64 {
    jiff::Timestamp::now().as_second() - 60 * minutes
}

#[track_caller]
pub fn assert_has(labels: &std::collections::BTreeMap<String, String>, pairs: &[(&str, &str)]) {
    for (name, value) in pairs {
        assert_eq!(labels.get(*name).map(String::as_str), Some(*value), "{name} in {labels:?}");
    }
}

#[track_caller]
fn assert_in_order_and_once(profiles: &[Received]) {
    assert!(profiles.is_sorted_by_key(|profile| profile.start_ns));
    let ids: BTreeSet<_> = profiles.iter().map(|profile| &profile.id).collect();
    assert_eq!(ids.len(), profiles.len(), "a profile came twice");
}

#[test]
fn both_back_ends_get_what_the_history_holds() {
    let (host, files, servers) = (Host::busy(), Scratch::new(), ["ok"; 2].map(StandIn::start));
    let mut command = host.command(&both(&servers));
    command.args(["--pyroscope-user", "123", "--pyroscope-tenant", "team", "--label", "zone=n"]);
    command.args(["--pyroscope-password-file", &files.write("password", "word\r\n")]);
    command.args(["--pyroscope-headers-file", &files.write("headers", "X-Extra: yes\n")]);
    let agent = Agent::launch(&mut command);
    servers.iter().for_each(|server| server.await_step("ok", 3));
    // With the target still running, so that the last window has to be sent on the way out.
    agent.stop();

    let history = host.history();
    assert!(history.keys().any(|stack| stack.contains("main;outer;middle;inner")));
    let [pyroscope, otlp] = servers.each_ref().map(StandIn::accepted);
    assert_eq!([sum(&pyroscope), sum(&otlp)], [history.clone(), history]);

    let first = &pyroscope[0];
    let names = [("__name__", "process_cpu"), ("service_name", "chain"), ("zone", "n")];
    assert_has(&first.labels, &names);
    assert!(["pid", "thread"].iter().all(|name| !first.labels.contains_key(*name)), "{first:?}");
    let headers = [("authorization", "Basic MTIzOndvcmQ="), ("x-scope-orgid", "team")];
    let push = servers[0].pushes().pop().unwrap();
    assert_has(&push.headers, &[&headers[..], &[("x-extra", "yes")]].concat());
    let file = servers[0].files.path(&format!("{}.pb.gz", first.id));
    let top = go_pprof(&file, &["-top", "-sample_index=samples"]);
    let total = format!("of {} total", first.stacks.values().sum::<u64>());
    assert!(top.contains(&total) && top.contains("outer"), "{top}");

    assert_eq!(servers[1].pushes()[0].path, "/v1development/profiles");
    assert_eq!(otlp[0].types, ["samples/count", "cpu/nanoseconds"]);
    assert_eq!(otlp[0].period, 1_000_000_000 / 199);
    let host_name = &first.labels["host"];
    assert_has(&otlp[0].labels, &[("service.name", "chain"), ("host.name", host_name)]);
    assert_has(&otlp[0].sample_labels, &[("process.pid", &host.target.pid())]);
}

#[test]
fn wall_time_arrives_by_default_with_its_reasons() {
    let sleeper = Process::spawn(Command::new("sleep").arg("600"));
    let servers = ["ok"; 2].map(StandIn::start);
    let sampling = ["--window", "200ms", "-p", &sleeper.pid()];
    let _agent = Agent::start(&[&sampling[..], &both(&servers)].concat());
    let [pyroscope, otlp] = servers.each_ref().map(|server| {
        let is_sleep = |it: &Received| it.stacks.keys().any(|stack| stack.contains("nanosleep"));
        let find = || server.accepted().into_iter().find(is_sleep);
        wait::until("a profile of the sleep", || find().is_some());
        find().unwrap()
    });
    assert_has(&pyroscope.labels, &[("__name__", "wall"), ("reason", "sleep")]);
    assert_eq!(otlp.types, ["wall/nanoseconds"; 2]);
    assert_has(&otlp.sample_labels, &[("reason", "sleep")]);
}

#[test]
fn memory_arrives_under_the_names_that_go_gives_it() {
    let servers = ["ok"; 2].map(StandIn::start);
    let command = ["--", &workload("seep"), "100000", "100000"];
    let agent = Agent::start(
        &[&["--window", "200ms", "-e", "heap,alloc"], &both(&servers)[..], &command].concat(),
    );
    agent.process.send_newline();
    let [[heap, alloc], of_otlp] = servers.each_ref().map(|server| {
        ["inuse_space/bytes", "alloc_space/bytes"].map(|kind| {
            let find =
                || server.accepted().into_iter().find(|it| it.types.iter().any(|it| it == kind));
            wait::until_some(kind, find)
        })
    });
    assert_has(&heap.labels, &[("__name__", "memory"), ("service_name", "seep")]);
    assert_has(&alloc.labels, &[("__name__", "memory"), ("__delta__", "false")]);
    assert_eq!(of_otlp.map(|received| received.types[1].clone()), ["space/bytes"; 2]);
    // The end of its input ends the command, and so the agent.
    agent.process.finish().assert_status(0);
}

#[test]
fn every_window_arrives_through_an_outage_and_a_kill() {
    let (host, servers) = (Host::busy(), ["ok,503,429,reset,ok,mute,hang"; 2].map(StandIn::start));
    let agent = host.agent(&[&both(&servers)[..], &["--push-timeout", "3s"]].concat());
    // The second follows a timeout. The kill comes while a request is in flight.
    servers.iter().for_each(|server| server.await_step("hang", 2));
    let metrics = agent.await_metrics(|metrics| metrics.sum(LAG, &[]) > 3.0);
    assert!(metrics.sum(FAILURES, &["pyroscope"]) >= 5.0, "{}", metrics.text);
    drop(agent);

    servers.iter().for_each(|server| server.follow("ok"));
    let agent = host.agent(&both(&servers));
    servers.iter().for_each(|server| server.await_step("ok", 12));
    host.drain(agent);
    for server in &servers {
        let (accepted, pushes) = (server.accepted(), server.pushes());
        assert_eq!(sum(&accepted), host.history());
        assert_in_order_and_once(&accepted);
        let step = |name| pushes.iter().position(|push| push.step == name).unwrap();
        assert!(pushes[step("429") + 1].time - pushes[step("429")].time >= 2.0, "Retry-After");
        // What was taken without an answer comes again unchanged, so that it can be told as a copy.
        assert!(pushes[step("mute")].profiles.iter().all(|profile| accepted.contains(profile)));
    }
}

#[test]
fn a_silent_back_end_delays_neither_the_other_nor_the_exit() {
    let (host, servers) = (Host::busy(), ["hang", "ok"].map(StandIn::start));
    let agent = host.agent(&[&both(&servers)[..], &["--push-timeout", "1h"]].concat());
    servers[1].await_step("ok", 5);
    let said = agent.stop().stderr;
    assert!(said.contains("pyroscope has not got every window"), "{said}");
    assert_eq!(sum(&servers[1].accepted()), host.history());
}

#[test]
fn server_that_cannot_finish_many_profiles_in_time_gets_them_a_few_at_a_time() {
    let (host, server) = (Host::idle(), StandIn::start("few"));
    let services = String::from_iter((0..12).map(|index| format!("s{index};f{index} 1\n")));
    let arguments = ["--otlp", &server.url, "--push-timeout", "1s"];
    host.drain(host.agent_behind(&arguments, ROOMY, &[window(minutes_ago(1), 10, &services)]));
    assert_eq!(sum(&server.accepted()).len(), 12);
}

/// Too many samples and bytes for one profile, with stacks and labels that no back end takes as they are.
pub fn awkward_window(start: i64) -> Profile {
    let many = (0..17_000).map(|index| format!("many;f{};g{} 1\n", index / 130, index % 130));
    let large = (0..1200).map(|index| format!("large;main;{index}{} 2\n", "x".repeat(2000)));
    let deep = format!("deep;{} 3\n", ["again"; 1024].join(";"));
    let mut window = window(start, 10, &many.chain(large).chain([deep]).collect::<String>());
    let extra: Vec<_> = (0..40).map(|index| format!("pod_label_{index}")).collect();
    let long = "é\0".repeat(2000);
    let pod = [("namespace", "shop"), ("pod", "api-0"), ("container", "app"), ("workload", "api")];
    let odd = [("service_name", "odd\n\u{fffd}"), ("9 lives", &*long), ("__name__", "mine")];
    let extra = extra.iter().map(|name| (&**name, "v"));
    let labels = window.intern_labels(pod.into_iter().chain(odd).chain(extra));
    let event =
        window.intern_event(&Event::flow("off-cpu", Unit::Nanoseconds, Measure::Microseconds, 0));
    let frame = window.named_frame("\u{1b}[2J\0", FrameKind::Native);
    let stack = window.intern_stack(&[frame]);
    window.add(SampleKey { event, labels, stack }, Value { samples: 1, weight: 5000 });
    window
}

#[test]
fn an_awkward_window_is_cut_to_fit_and_resumed_where_it_broke_off() {
    let (host, servers) = (Host::idle(), ["ok,503"; 2].map(StandIn::start));
    let arguments = [&both(&servers)[..], &["--push-timeout", "2m"]].concat();
    let agent = host.agent_behind(&arguments, ROOMY, &[awkward_window(minutes_ago(5))]);
    servers.iter().for_each(|server| server.await_step("503", 1));
    agent.stop();
    servers.iter().for_each(|server| server.follow("ok"));
    host.drain(host.agent(&arguments));

    let waits = servers.each_ref().map(|server| {
        let (mut waits, cpu): (Vec<_>, Vec<_>) =
            server.accepted().into_iter().partition(|it| it.types.concat().contains("off_cpu"));
        let stacks = sum(&cpu);
        assert_eq!((stacks.len(), stacks.values().sum()), (18_201, 17_000 + 2400 + 3));
        assert_eq!(stacks[&format!("{}[pruned]", "again;".repeat(999))], 3);
        let series_and_times: BTreeSet<_> =
            cpu.iter().map(|it| (&it.labels, it.start_ns)).collect();
        assert_eq!(series_and_times.len(), cpu.len(), "Pyroscope would keep only one");
        waits.pop().unwrap()
    });
    assert_has(&waits[0].labels, &[("__name__", "off_cpu"), ("pod", "api-0")]);
    let attributes = [
        ("k8s.namespace.name", "shop"),
        ("k8s.pod.name", "api-0"),
        ("k8s.container.name", "app"),
        ("k8s.pod.label.39", "v"),
    ];
    assert_has(&waits[1].labels, &attributes);
    assert_eq!(waits[1].stacks.values().sum::<u64>(), 5000);
}

#[test]
fn evicted_and_refused_windows_are_counted_and_the_rest_arrive() {
    let (host, server) = (Host::idle(), StandIn::start("ok,400,ok"));
    let start = minutes_ago(30);
    let windows = (0..600).map(|index| window(start + index, 1, &format!("api;f{index} 1")));
    // This keeps the last few windows.
    let limits = Limits { max_bytes: 64 << 10, ..ROOMY };
    let agent = host.agent_behind(&["--otlp", &server.url], limits, &windows.collect::<Vec<_>>());
    wait::until("the last window", || sum(&server.accepted()).contains_key("f599"));
    let metrics = agent.await_metrics(|_| true);
    let [evicted, refused] = ["evicted", "refused"].map(|reason| metrics.sum(DROPPED, &[reason]));
    let accepted = server.accepted();
    assert_in_order_and_once(&accepted);
    assert!(evicted > 0.0 && refused == 1.0, "{}", metrics.text);
    assert_eq!(accepted.len() + (evicted + refused) as usize, 600);
    let said = agent.stop().stderr;
    assert!(said.contains("--max-disk") && said.contains("400 Bad Request"), "{said}");
}

#[test]
fn pushing_skips_older_history_and_follows_a_new_store() {
    let (host, server) = (Host::busy(), StandIn::start("ok"));
    open(host.data.folder(), ROOMY).append(&window(minutes_ago(1), 10, "api;old 1")).unwrap();
    let agent = host.agent(&["--pyroscope", &server.url]);
    server.await_step("ok", 6);
    agent.stop();
    let before = server.accepted();
    assert!(!sum(&before).contains_key("old"));

    fs::write(host.data.path("history.sqlite"), "no database").unwrap();
    let agent = host.agent(&["--pyroscope", &server.url]);
    wait::until("more profiles", || server.accepted().len() > before.len());
    host.drain(agent);
    assert_eq!(sum(&server.accepted()[before.len()..]), host.history());
}

#[test]
fn a_wrong_setup_is_explained_before_any_window_closes() {
    let (host, files) = (Host::idle(), Scratch::new());
    let [certificate, key] = certificate(&files, "server");
    let (plain, tls) = (StandIn::start("ok"), StandIn::with_tls("ok", &[&certificate, &key]));
    let headers = files.write("headers", format!("Authorization: Bearer {SECRET}"));
    let malformed = files.write("malformed", format!("# a token\n{SECRET}"));
    for (plan, url, headers, words) in [
        ("401", &plain.url, &headers, "credentials are wrong"),
        ("404", &plain.url, &headers, "check --pyroscope"),
        ("307", &plain.url, &headers, "redirects are not followed"),
        ("ok", &tls.url, &headers, "--pyroscope-ca-file"),
        ("ok", &plain.url, &malformed, "line 2"),
    ] {
        plain.follow(plan);
        let pushing = ["--pyroscope", url, "--pyroscope-headers-file", headers, "-vvv"];
        let agent =
            Agent::start(&[&pushing[..], &["--window", "1h", "-p", &host.target.pid()]].concat());
        let warning = agent.process.await_output("stderr", "warning: cannot push to ");
        assert!(warning.contains(words), "{warning}");
        assert!(!agent.stop().stderr.contains(SECRET));
    }
    assert!(plain.pushes().iter().all(|push| push.path != "/elsewhere"));
}

#[test]
fn windows_wait_for_a_mended_credential_which_is_never_shown() {
    let (host, files, server) = (Host::busy(), Scratch::new(), StandIn::start("503,401"));
    let headers = files.write("headers", format!("Authorization: Bearer {SECRET}"));
    let url = format!("{}?key={SECRET}", server.url);
    let agent = host.agent(&["--otlp", &url, "--otlp-headers-file", &headers, "-vvv"]);
    server.await_step("401", 1);
    fs::rename(files.write("new", "Authorization: Bearer mended"), headers).unwrap();
    let is_mended = || server.pushes().pop().unwrap().headers["authorization"] == "Bearer mended";
    wait::until("the new token", is_mended);
    server.follow("ok");
    let metrics = agent.await_metrics(|metrics| metrics.sum(DELIVERED, &[]) > 0.0);
    let said = host.drain(agent);
    assert!(said.contains("503 Service Unavailable: you sent …"), "{said}");
    assert!(!said.contains(SECRET) && !metrics.text.contains(SECRET), "{said}");
    assert_eq!(sum(&server.accepted()), host.history());
}

#[test]
fn opentelemetry_variables_set_the_endpoint_headers_certificates_and_resource() {
    let (host, files) = (Host::busy(), Scratch::new());
    let ([ours, key], [client, client_key]) =
        (certificate(&files, "server"), certificate(&files, "client"));
    let server = StandIn::with_tls("ok", &[&ours, &key, &client]);
    let mut command = host.command(&[]);
    for (ending, value) in [
        ("ENDPOINT", &format!("{}/unused", server.url)),
        ("PROFILES_ENDPOINT", &format!("{}/own/profiles", server.url)),
        ("HEADERS", &"authorization=Bearer%20x,x-team=a".into()),
        ("COMPRESSION", &"none".into()),
        ("CERTIFICATE", &ours),
        ("CLIENT_CERTIFICATE", &client),
        ("CLIENT_KEY", &client_key),
    ] {
        command.env(format!("OTEL_EXPORTER_OTLP_{ending}"), value);
    }
    command.env("OTEL_RESOURCE_ATTRIBUTES", "cloud.region=far%20north,service.name=mine");
    let _agent = Agent::launch(&mut command);
    server.await_step("ok", 1);
    let push = server.pushes().pop().unwrap();
    assert_eq!((&*push.path, push.headers.get("content-encoding")), ("/own/profiles", None));
    assert_has(&push.headers, &[("authorization", "Bearer x"), ("x-team", "a")]);
    let resource = [("cloud.region", "far north"), ("service.name", "chain")];
    assert_has(&push.profiles[0].labels, &resource);
}

#[test]
fn check_config_refuses_what_cannot_work_and_repeats_no_secret() {
    let (host, files) = (Host::idle(), Scratch::new());
    let (text, url) = (files.write("text", SECRET), "https://back-end.invalid");
    let with_password = format!("https://me:{SECRET}@back-end.invalid");
    for (arguments, status, cause) in [
        (&["--pyroscope", &with_password][..], 2, "may not hold a user or a password"),
        (&["--otlp", "grpc://back-end.invalid"], 2, "not an HTTP or HTTPS URL"),
        (&["--pyroscope", url, "--pyroscope-user", "me"], 2, "a user and a password"),
        (&["--otlp", url, "--otlp-headers-file", &text], 1, "line 1"),
        (&["--otlp", url, "--otlp-headers-file", &files.path("none")], 1, "no such file"),
        (&["--otlp", url, "--otlp-ca-file", &text], 1, "holds no certificate"),
    ] {
        let refusal = run(host.command(arguments).arg("--check-config"));
        assert!(!refusal.assert_status(status).assert_explains(cause).stderr.contains(SECRET));
    }
}

#[test]
fn otlp_counts_follow_the_weights_of_thinned_samples() {
    let (host, server) = (Host::idle(), StandIn::start("ok"));
    let mut thinned = window(minutes_ago(1), 10, "api;early 90\napi;late 10");
    let (late, _) = thinned.samples().last().unwrap();
    // Those ten were taken at a ninth of the rate.
    thinned.add(late, Value { samples: 0, weight: 80 * 10_000_000 });
    let _agent = host.agent_behind(&["--otlp", &server.url], ROOMY, &[thinned]);
    let is_ours = |profile: &Received| profile.stacks.contains_key("late");
    let profile = wait::until_some("the window", || server.accepted().into_iter().find(is_ours));
    let times = ["early", "late"].map(|stack| profile.stacks[stack] * profile.period);
    assert_eq!(times, [900_000_000; 2]);
}

#[test]
fn a_password_arrives_byte_for_byte() {
    const LATIN_1: &[u8] = b"caf\xe9\xa0";
    let (host, files) = (Host::idle(), Scratch::new());
    let sent = |variable: &[u8], file: &[u8]| {
        let server = StandIn::start("ok");
        let mut command = host.command(&["--pyroscope", &server.url, "--pyroscope-user", "me"]);
        command.env("PILOTLIGHT_PYROSCOPE_PASSWORD", OsStr::from_bytes(variable));
        if !file.is_empty() {
            command.args(["--pyroscope-password-file", &files.write("password", file)]);
        }
        let _agent = Agent::launch(&mut command);
        let mut push = wait::until_some("a request", || server.pushes().pop());
        let header = push.headers.remove("authorization").unwrap();
        BASE64_STANDARD.decode(header.strip_prefix("Basic ").unwrap()).unwrap()
    };
    let expected = [b"me:", LATIN_1].concat();
    assert_eq!(sent(b"", &[LATIN_1, b"\n"].concat()), expected);
    assert_eq!(sent(LATIN_1, b""), expected);
    assert_eq!(sent(b"", "\u{feff}caf\u{e9}\r\n".as_bytes()), "me:caf\u{e9}".as_bytes());
}

#[test]
fn a_scrape_passes_parcas_checks_also_when_it_is_empty() {
    let (host, files) = (Host::busy(), Scratch::new());
    let agent = host.agent(&[]);
    let scrape = || {
        let profile = agent.get("/debug/pprof/profile?seconds=1");
        let file = files.write("scrape.pb.gz", &profile.assert_status(200).body);
        run(python("parca.py").arg(file)).assert_status(0).stdout.trim().parse::<u64>().unwrap()
    };
    wait::until("a scrape with samples", || scrape() > 0);
    host.target.signal(libc::SIGSTOP);
    wait::until("an empty scrape", || scrape() == 0);
}
