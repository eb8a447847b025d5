//! Who gets a profile from the agent, and what a careless client can cost it.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use crate::support::agent::{Agent, Metrics, ROOM, agent_command};
use crate::support::folded::Profile;
use crate::support::host::{NOBODY, forget_sudo, pilotlight};
use crate::support::http::{self, Response};
use crate::support::process::{Process, run};
use crate::support::scratch::Scratch;
use crate::support::wait;
use crate::support::workload::{CHAIN, start_chain};

const PRIVATE_ROUTES: [&str; 6] = [
    "/api/v1/profile",
    "/api/v1/diff?baseline_since=30m",
    "/api/v1/timeline",
    "/api/v1/labels",
    "/api/v1/label/comm/values",
    "/debug/pprof/profile?seconds=1",
];

const TOKEN: &str = "profiles-0123456789abcdef";
const METRICS_TOKEN: &str = "metrics-0123456789abcdef";

fn agent_on_chain(options: &[&str]) -> (Agent, Process) {
    let chain = start_chain("chain");
    let target = ["-F", "499", "--window", "200ms", "-p", &chain.pid()];
    (Agent::start(&[options, &target].concat()), chain)
}

fn get_as_nobody(agent: &Agent, path: &str, token: &str) -> Response {
    let headers = [format!("Host: {}", agent.address), format!("Authorization: Bearer {token}")];
    http::as_user(NOBODY, || http::get_with(&agent.address, path, &[&headers[0], &headers[1]]))
}

#[track_caller]
fn assert_refused(response: &Response, what: &str) {
    assert!([401, 403].contains(&response.status), "{what}: {}", response.text());
    assert!(!response.error().is_empty(), "{what}");
}

#[test]
fn another_local_user_gets_no_profile_by_any_route_or_from_the_folder() {
    let (chain, home) = (start_chain("chain"), Scratch::owned_by(NOBODY));
    let data = home.path("data");
    let agent = Agent::start_in(&data, &["-F", "499", "--window", "200ms", "-p", &chain.pid()]);
    agent.await_profile(|profile| profile.total() >= 200);
    for path in PRIVATE_ROUTES {
        assert_refused(&http::get_as(NOBODY, &agent.address, path), path);
        assert_refused(&get_as_nobody(&agent, path, ""), path);
    }

    let copy = home.copy_of_pilotlight();
    for source in [["--agent", &agent.url()], ["--data-dir", &data]] {
        let mut command = Command::new(&copy);
        let output =
            run(forget_sudo(&mut command).uid(NOBODY).gid(NOBODY).arg("query").args(source));
        assert_eq!(output.assert_status(1).assert_explains("").stdout, "");
    }
}

#[test]
fn each_token_opens_its_own_routes_and_no_other() {
    let files = Scratch::new();
    let token = files.write("token", format!("{TOKEN}\n"));
    let metrics_token = files.write("metrics-token", format!("{METRICS_TOKEN}\r\n"));
    let (agent, _chain) =
        agent_on_chain(&["--token-file", &token, "--metrics-token-file", &metrics_token]);
    agent.await_profile(|profile| profile.total() > 0);

    for path in PRIVATE_ROUTES {
        get_as_nobody(&agent, path, TOKEN).assert_status(200);
        for wrong in ["", METRICS_TOKEN, &TOKEN[..TOKEN.len() - 1], &format!("{TOKEN}0")] {
            assert_refused(&get_as_nobody(&agent, path, wrong), path);
        }
    }
    get_as_nobody(&agent, "/metrics", METRICS_TOKEN).assert_status(200);
    assert_refused(&http::get_as(NOBODY, &agent.address, "/metrics"), "/metrics");
    for path in ["/healthz", "/readyz"] {
        http::get_as(NOBODY, &agent.address, path).assert_status(200);
    }

    let home = Scratch::owned_by(NOBODY);
    let mut query = Command::new(home.copy_of_pilotlight());
    forget_sudo(&mut query).uid(NOBODY).gid(NOBODY).args(["query", "--agent", &agent.url()]);
    let output = run(query.args(["--token-file", &home.write("token", TOKEN)]));
    assert!(output.assert_status(0).stdout.contains("inner"), "{output:?}");
    assert!(!agent.stop().stderr.contains(TOKEN));
}

#[test]
fn functions_and_watches_go_only_to_trusted_clients_unless_they_are_opened() {
    const SERIES: [&str; 2] =
        ["pilotlight_function_cpu_seconds_total", "pilotlight_watched_cpu_seconds_total"];
    let shows = |response: Response| {
        let metrics = Metrics { text: response.assert_status(200).text() };
        assert!(metrics.sum("pilotlight_cpu_seconds_total", &[]) > 0.0, "{}", metrics.text);
        let is_shown = metrics.text.contains(r#""inner""#);
        assert_eq!(SERIES.map(|name| metrics.text.contains(name)), [is_shown; 2]);
        let notice = format!("\npilotlight_functions_withheld {}\n", u8::from(!is_shown));
        assert!(metrics.text.contains(&notice), "{}", metrics.text);
        is_shown
    };
    let start = |options: &[&str]| {
        let (agent, chain) = agent_on_chain(&[options, &["--watch", "work=^middle$"]].concat());
        agent.await_metrics(|metrics| metrics.sum(SERIES[0], &[r#""inner""#]) > 0.0);
        chain.signal(libc::SIGSTOP);
        (agent, chain)
    };
    let files = Scratch::new();

    let (agent, _chain) = start(&["--token-file", &files.write("token", TOKEN)]);
    assert!(!shows(http::get_as(NOBODY, &agent.address, "/metrics")));
    assert!(!shows(get_as_nobody(&agent, "/metrics", METRICS_TOKEN)));
    for of_proxy in ["X-Forwarded-For: 127.0.0.2", "X-Real-IP: 127.0.0.2", "Via: 1.1 proxy"] {
        assert!(!shows(http::get_with(&agent.address, "/metrics", &[of_proxy])), "{of_proxy}");
    }
    assert!(shows(get_as_nobody(&agent, "/metrics", TOKEN)));
    assert!(shows(agent.get("/metrics")));

    let (agent, _chain) = start(&["--metrics-token-file", &files.write("other", METRICS_TOKEN)]);
    assert!(shows(get_as_nobody(&agent, "/metrics", METRICS_TOKEN)));

    let (agent, _chain) = start(&["--metrics-open-functions"]);
    assert!(shows(http::get_as(NOBODY, &agent.address, "/metrics")));
    assert_refused(&http::get_as(NOBODY, &agent.address, "/api/v1/profile"), "a profile");
}

fn has_answer(stream: &TcpStream) -> bool {
    stream.set_nonblocking(true).unwrap();
    let peeked = stream.peek(&mut [0]);
    stream.set_nonblocking(false).unwrap();
    peeked.is_ok()
}

#[track_caller]
fn assert_answer(mut stream: TcpStream, start: &str) {
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).unwrap();
    assert!(answer.starts_with(start.as_bytes()), "{}", String::from_utf8_lossy(&answer));
}

#[test]
fn running_scrapes_outlast_a_crowd_of_idle_connections() {
    let files = Scratch::new();
    let (agent, _chain) = agent_on_chain(&["--token-file", &files.write("token", TOKEN)]);
    let connect = |request: &str| {
        let mut stream = TcpStream::connect(&agent.address).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        stream
    };
    let scrape = format!(
        "GET /debug/pprof/profile?seconds=5 HTTP/1.0\r\nAuthorization: Bearer {TOKEN}\r\n\r\n"
    );
    let mut scrapes = Vec::from([(); 5].map(|()| connect(&scrape)));
    // Whichever comes fifth is turned away, which shows that the other four run.
    let fifth = wait::until_some("a refusal", || scrapes.iter().position(has_answer));
    assert_answer(scrapes.remove(fifth), "HTTP/1.0 429");

    let idle = ["", "GET /heal", "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"];
    let _crowd: Vec<_> = idle.iter().cycle().take(200).map(|request| connect(request)).collect();
    agent.get("/metrics").assert_status(200);
    for scrape in scrapes {
        assert_answer(scrape, "HTTP/1.0 200");
    }
}

#[test]
fn empty_or_missing_secret_stops_the_agent() {
    let (chain, files) = (start_chain("chain"), Scratch::new());
    let (empty, missing) = (files.write("empty", "\n"), files.path("missing"));
    for options in [
        &["--token-file", &empty][..],
        &["--token-file", &missing],
        &["--metrics-token-file", &empty],
        &["--tls-cert", &empty, "--tls-key", &empty],
    ] {
        let mut command = agent_command(pilotlight(), &files.path("data"), &["-p", &chain.pid()]);
        run(command.args(options)).assert_status(1).assert_explains(options[1]);
    }
}

#[test]
fn name_that_was_rebound_to_loopback_gets_no_profile() {
    let (agent, _chain) = agent_on_chain(&["--external-url", "http://profiles.example:8080"]);
    let port = agent.address.rsplit_once(':').unwrap().1;
    let get = |host: &str| {
        http::get_with(&agent.address, "/api/v1/profile", &[&format!("Host: {host}:{port}")])
    };
    for host in ["localhost", "127.0.0.1", "[::1]"] {
        get(host).assert_status(200);
    }
    for host in ["other.example", "localhost.other.example", "127.0.0.1.other.example"] {
        assert_refused(&get(host), host);
    }
}

/// Returns the paths of a certificate for 127.0.0.1 and of its key.
pub fn certificate(files: &Scratch, name: &str) -> [String; 2] {
    let [certificate, key] = ["crt", "key"].map(|ending| files.path(&format!("{name}.{ending}")));
    let request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=agent \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
    let mut openssl = Command::new("openssl");
    openssl.args(request.split(' ')).args(["-out", &certificate, "-keyout", &key]);
    run(&mut openssl).assert_status(0);
    [certificate, key]
}

#[test]
fn tls_serves_those_who_trust_the_certificate() {
    let (chain, files) = (start_chain("chain"), Scratch::new());
    let ([ours, key], [another, _]) = (certificate(&files, "ours"), certificate(&files, "another"));
    // As a Windows editor saves it.
    files.write("ours.crt", format!("\u{feff}{}", files.read("ours.crt").replace('\n', "\r\n")));
    let options = ["--tls-cert", &ours, "--tls-key", &key, "-F", "499", "-p", &chain.pid()];
    let agent =
        Process::spawn(agent_command(pilotlight(), &files.path("data"), &options).args(ROOM));
    let address = agent.await_output("stderr", "listening on https://");
    let address = address.split([' ', '/']).next().unwrap();
    let query = |scheme: &str, trust: &[&str]| {
        let url = format!("{scheme}://{address}");
        run(pilotlight().args(["query", "--agent", &url, "-o", "-"]).args(trust))
    };

    // One client that never shakes hands must not hold up the next.
    let _silent = TcpStream::connect(address).unwrap();
    chain.await_cpu_time(Duration::from_millis(200));
    wait::until_some("a profile over TLS", || {
        let profile =
            Profile::parse(&query("https", &["--ca-file", &ours]).assert_status(0).stdout);
        (profile.total() >= 50).then_some(profile)
    })
    .assert_true_stack(CHAIN);
    query("https", &[]).assert_status(1).assert_explains("certificate");
    query("https", &["--ca-file", &another]).assert_status(1).assert_explains("certificate");
    query("http", &[]).assert_status(1).assert_explains(address);
}

#[test]
fn slow_clients_are_dropped_and_cost_no_sample() {
    let (agent, chain) = agent_on_chain(&ROOM);
    let before = agent.await_metrics(|_| true).samples();
    let stalled: Vec<TcpStream> = (0..20)
        .map(|_| {
            let mut stream = TcpStream::connect(&agent.address).unwrap();
            stream.write_all(b"GET /api/v1/profile HTTP/1.1\r\nHost: loc").unwrap();
            stream
        })
        .collect();
    let metrics = agent.await_metrics(|metrics| metrics.samples() >= before + 200.0);
    assert_eq!(metrics.sum("pilotlight_samples_lost_total", &[]), 0.0);

    chain.signal(libc::SIGSTOP);
    for mut stream in stalled {
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        let end = stream.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
        assert!(matches!(end, Ok(_) | Err(ErrorKind::ConnectionReset)), "{end:?}");
    }
    agent.get("/api/v1/profile").assert_status(200);
}

#[test]
fn huge_requests_are_bounded() {
    let (agent, _chain) = agent_on_chain(&[]);
    let huge_pattern = http::encoded(r#"comm=~"((a{999}){999}){999}""#);
    for path in [
        "/debug/pprof/profile?seconds=999999999",
        "/debug/pprof/profile?seconds=-1",
        &format!("/api/v1/profile?match={huge_pattern}"),
        &format!("/api/v1/diff?baseline_since=1h&focus={}", http::encoded("((a{999}){999}){999}")),
    ] {
        assert!(!agent.get(path).assert_status(400).error().is_empty(), "{path}");
    }
    agent.await_profile(|profile| profile.total() > 0);
    assert!(agent.get("/api/v1/profile?since=18000d").assert_status(200).text().contains("inner"));
    assert!(agent.get("/api/v1/timeline?since=18000d").assert_status(200).body.len() < 1 << 20);
}
