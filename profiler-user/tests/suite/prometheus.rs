//! The metrics, dashboards and rules, against a real Prometheus.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::Command;

use regex::Regex;
use serde_json::Value;

use crate::support::agent::{Agent, Metrics, ROOM};
use crate::support::cgroup::Cgroup;
use crate::support::host::NOBODY;
use crate::support::http::{self, encoded};
use crate::support::process::{Finished, Process, run};
use crate::support::scratch::Scratch;
use crate::support::stand_in::StandIn;
use crate::support::wait;
use crate::support::workload::{start_chain, workload};

const PROJECT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const TOKEN: &str = "metrics-0123456789abcdef\n";
const CPU: &str = "pilotlight_cpu_seconds_total";
const FUNCTIONS: &str = "pilotlight_function_cpu_seconds_total";
const WATCHED: &str = "pilotlight_watched_cpu_seconds_total";

fn project_file(name: &str) -> String {
    fs::read_to_string(format!("{PROJECT}/{name}")).unwrap()
}

/// A test has no day before, so the present stands in for it.
fn without_offsets(text: &str) -> String {
    text.replace(" offset 1d", "")
}

struct Prometheus {
    _process: Process,
    address: String,
    _files: Scratch,
}

impl Prometheus {
    /// Runs the example configuration, faster and on these agents.
    fn scraping(agents: &[&Agent]) -> Self {
        let targets: Vec<_> = agents.iter().map(|agent| &agent.address).collect();
        let mut config = project_file("dashboards/prometheus/prometheus.yml");
        let files = Scratch::owned_by(NOBODY);
        for (example, ours) in [
            (r#"["127.0.0.1:7411"]"#, format!("{targets:?}").as_str()),
            ("scrape_interval: 30s", "scrape_interval: 1s"),
            ("evaluation_interval: 1m", "evaluation_interval: 500ms"),
            ("# authorization:", "authorization:"),
            (
                "#   credentials_file: /etc/prometheus/pilotlight-token",
                &format!("  credentials_file: {}", files.write("token", TOKEN)),
            ),
        ] {
            assert!(config.contains(example), "the example has no `{example}`");
            config = config.replace(example, ours);
        }
        files.write("rules.yml", without_offsets(&project_file("dashboards/prometheus/rules.yml")));
        // As a user whom the agents do not trust, but who can reach a program in root's checkout.
        let mut setpriv = Command::new("setpriv");
        setpriv.args(["--reuid", &NOBODY.to_string(), "--pdeathsig", "KILL"]);
        setpriv.args(["--inh-caps", "+dac_read_search", "--ambient-caps", "+dac_read_search"]);
        let process = Process::spawn(setpriv.arg("prometheus").args([
            "--web.listen-address=127.0.0.1:0",
            &format!("--config.file={}", files.write("prometheus.yml", config)),
            &format!("--storage.tsdb.path={}", files.path("data")),
        ]));
        let listening = process.await_output("stderr", r#"msg="Listening on""#);
        let address = listening.split(' ').find_map(|word| word.strip_prefix("address="));
        let address = address.unwrap().to_owned();
        wait::until("Prometheus to be ready", || http::get(&address, "/-/ready").status == 200);
        Self { _process: process, address, _files: files }
    }

    #[track_caller]
    fn api(&self, path: &str) -> Value {
        http::get(&self.address, &format!("/api/v1/{path}")).json()["data"].take()
    }

    /// Waits until the query gives numbers, and returns the labels and value of each series.
    #[track_caller]
    fn await_data(&self, query: &str) -> Vec<(Value, f64)> {
        wait::until_some(&format!("data from {query}"), || {
            let answer = self.api(&format!("query?query={}", encoded(query)));
            let series: Vec<(Value, f64)> = items(&answer["result"])
                .map(|one| (one["metric"].clone(), text(&one["value"][1]).parse().unwrap()))
                .collect();
            let has_data = !series.is_empty() && series.iter().all(|(_, value)| value.is_finite());
            has_data.then_some(series)
        })
    }

    fn rules(&self) -> Vec<Value> {
        let answer = self.api("rules");
        items(&answer["groups"]).flat_map(|group| items(&group["rules"])).cloned().collect()
    }
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string"))
}

/// The first group of each match.
fn found<'a>(pattern: &str, text: &'a str) -> BTreeSet<&'a str> {
    let pattern = Regex::new(pattern).unwrap();
    pattern.captures_iter(text).map(|groups| groups.get(1).unwrap().as_str()).collect()
}

/// Fills in variables as Grafana does.
fn interpolated(query: &str, dashboard: &Value) -> String {
    let mut query = query.replace("$__rate_interval", "1m").replace("$__range", "5m");
    for variable in items(&dashboard["templating"]["list"]) {
        let value = variable["allValue"].as_str().unwrap_or("chain");
        query = query.replace(&format!("${}", text(&variable["name"])), value);
    }
    assert!(!query.contains('$'), "an unknown variable in {query}");
    without_offsets(&query)
}

/// Asserts that a link leads to the agent of its series, with a selection that has samples there.
fn follow(link: &str, labels: &Value, agents: &[&Agent]) {
    let now_ms = jiff::Timestamp::now().as_millisecond();
    let label = |name: &str| labels[name].as_str().unwrap_or("missing");
    let link = link
        .replace("${__field.labels.url:raw}", label("url"))
        .replace("${__field.labels.service_name:percentencode}", &encoded(label("service_name")))
        .replace("${service:percentencode}", "chain")
        .replace("${__from}", &(now_ms - 300_000).to_string())
        .replace("${__to}", &now_ms.to_string());
    let (url, selection) = link.split_once("/?").unwrap();
    let agent = agents.iter().find(|agent| agent.address == label("instance")).unwrap();
    assert_eq!(url, agent.url());
    let profile = agent.get(&format!("/api/v1/profile?{selection}"));
    let frame = if selection.contains("event=resident") { ";[anonymous memory]" } else { ";inner" };
    assert!(profile.assert_status(200).text().contains(frame), "nothing at {link}");
}

fn check_dashboard(name: &str, prometheus: &Prometheus, agents: &[&Agent]) {
    let dashboard: Value =
        serde_json::from_str(&project_file(&format!("dashboards/grafana/{name}.json"))).unwrap();
    for variable in items(&dashboard["templating"]["list"]).filter(|one| one["type"] == "query") {
        let query = interpolated(text(&variable["query"]), &dashboard);
        let arguments = query.strip_prefix("label_values(").unwrap().strip_suffix(')').unwrap();
        let (selector, label) = arguments.rsplit_once(", ").unwrap();
        assert!(prometheus.await_data(selector)[0].0[label].is_string(), "{query}");
    }

    let mut links_followed = 0;
    for panel in items(&dashboard["panels"]) {
        let title = &panel["title"];
        assert_eq!(panel["datasource"]["uid"], "${datasource}", "{title}");
        assert!(items(&panel["targets"]).next().is_some(), "{title} has no query");
        for target in items(&panel["targets"]) {
            let series = prometheus.await_data(&interpolated(text(&target["expr"]), &dashboard));
            let labels = &series[0].0;
            for label in found(r"\{\{(\w+)\}\}", text(&target["legendFormat"])) {
                // Only scripts have a file.
                assert!(
                    labels[label].is_string() || label == "file",
                    "the legend of {title} lacks {label}"
                );
            }
            let links = items(&panel["fieldConfig"]["defaults"]["links"]);
            for link in links.map(|link| text(&link["url"])).filter(|url| !url.starts_with("/d/")) {
                follow(link, labels, agents);
                links_followed += 1;
            }
        }
    }
    assert!(links_followed > 0, "{name} has no link to an agent");
}

fn check_rules(prometheus: &Prometheus) {
    let rules = prometheus.rules();
    assert!(!rules.is_empty());
    for rule in &rules {
        // An alert gives nothing while all is well, but all that it reads must be there.
        for metric in found(r"([\w:]*pilotlight_[\w:]+)", text(&rule["query"])) {
            prometheus.await_data(metric);
        }
        if rule["type"] == "recording" {
            prometheus.await_data(text(&rule["name"]));
        }
    }
    wait::until("every rule to evaluate", || {
        prometheus.rules().iter().all(|rule| rule["health"] == "ok")
    });
}

#[test]
fn every_panel_and_rule_has_data_from_two_agents() {
    let chain = start_chain("chain");
    let arguments = ["-F", "199", "--window", "500ms", "--watch", "work=^middle$"];
    let (backend, pid) = (StandIn::start("ok"), chain.pid());
    let start = |access: &[&str]| {
        Agent::start(&[&arguments[..], access, &["--otlp", &backend.url, "-p", &pid]].concat())
    };
    let files = Scratch::new();
    let first = start(&["--metrics-token-file", &files.write("token", TOKEN)]);
    let second = start(&["--metrics-open-functions"]);
    let agents = [&first, &second];
    let prometheus = Prometheus::scraping(&agents);
    prometheus.await_data(&format!("count(sum by (instance) (rate({FUNCTIONS}[1m])) > 0) == 2"));
    chain.signal(libc::SIGSTOP);

    for name in ["fleet", "service", "agent"] {
        check_dashboard(name, &prometheus, &agents);
    }
    check_rules(&prometheus);

    let address = second.address.clone();
    second.stop();
    prometheus
        .await_data(&format!(r#"ALERTS{{alertname="PilotlightAgentDown",instance="{address}"}}"#));
}

#[test]
fn promtool_fires_every_alert() {
    let folder = format!("{PROJECT}/dashboards/prometheus");
    for arguments in [["check", "config", "prometheus.yml"], ["test", "rules", "rules.test.yml"]] {
        let finished = run(Command::new("promtool").args(arguments).current_dir(&folder));
        assert!(finished.status.success(), "{}{}", finished.stdout, finished.stderr);
    }
    let rules = project_file("dashboards/prometheus/rules.yml");
    let tests = project_file("dashboards/prometheus/rules.test.yml");
    let fired = found(r"alertname: (\w+)\s+exp_alerts:\s+- ", &tests);
    assert_eq!(found(r"- alert: (\w+)", &rules), fired);
}

fn run_in(cgroup: &Cgroup, name: &str, arguments: &str) -> Finished {
    let script = r#"echo $$ > "$0/cgroup.procs" && exec "$@""#;
    let finished = run(Command::new("sh")
        .args(["-c", script, &cgroup.path, &workload(name)])
        .args(arguments.split(' ')));
    finished.assert_status(0);
    finished
}

#[test]
fn counters_agree_with_the_time_that_the_workload_burnt() {
    let cgroup = Cgroup::new();
    let watches = ["--watch", "all=^main$", "--watch", "light=^light$"];
    let sampling = ["-F", "1999", "--window", "500ms", "--cgroup", &cgroup.path];
    let agent =
        Agent::start(&[&sampling[..], &watches, &ROOM, &["--metrics-open-functions"]].concat());
    let prometheus = Prometheus::scraping(&[&agent]);
    let burnt = run_in(&cgroup, "split", "40 1999").stdout.trim().parse::<f64>().unwrap() / 1e9;
    let closed = agent.settled().sum("pilotlight_last_window_timestamp_seconds", &[]);
    prometheus.await_data(&format!("pilotlight_last_window_timestamp_seconds >= {closed}"));

    // What the kernel does under a function is not its own time, and grows on a busy machine.
    let profile = agent.await_profile(|_| true);
    let own_part = |name| {
        let stacks = profile.only(|stack| stack.has(name));
        stacks.count(|stack| stack.kernel.is_empty()) as f64 / stacks.total() as f64
    };
    for (metric, labels, share) in [
        (CPU, "", 1.0),
        (FUNCTIONS, "", 1.0),
        (FUNCTIONS, r#"function="heavy""#, 0.75 * own_part("heavy")),
        (FUNCTIONS, r#"function="light""#, 0.25 * own_part("light")),
        (WATCHED, r#"watch="all""#, 1.0),
        (WATCHED, r#"watch="light""#, 0.25),
    ] {
        let query = format!(r#"sum({metric}{{service_name="split",{labels}}})"#);
        let (counted, truth) = (prometheus.await_data(&query)[0].1, burnt * share);
        assert!((counted / truth - 1.0).abs() <= 0.05, "{query} is {counted}, not {truth}");
    }
}

fn profile_counters(metrics: &Metrics) -> BTreeMap<String, f64> {
    let lines = metrics.text.lines();
    lines
        .filter(|line| [CPU, FUNCTIONS, WATCHED].iter().any(|name| line.starts_with(name)))
        .map(|line| line.rsplit_once(' ').unwrap())
        .map(|(series, value)| (series.to_owned(), value.parse().unwrap()))
        .collect()
}

#[test]
fn counters_never_fall_and_stay_under_their_caps_as_the_hottest_change() {
    let cgroup = Cgroup::new();
    let caps = ["--metrics-max-functions", "3", "--metrics-max-services", "2"];
    let sampling = ["-F", "499", "--window", "200ms", "--cgroup", &cgroup.path];
    let agent = Agent::start(&[&sampling[..], &caps, &["--watch", "all=^main$"]].concat());

    let mut before = BTreeMap::new();
    for (name, argument) in
        [("stages", "50"), ("split", "3"), ("chain", "400"), ("wide", "1"), ("stages", "500")]
    {
        run_in(&cgroup, name, argument);
        let metrics = agent.settled();
        let (now, text) = (profile_counters(&metrics), &metrics.text);
        for (series, earlier) in &before {
            // A series may hand its place on, but must not start again when it comes back.
            assert!(now.get(series).is_none_or(|value| value >= earlier), "{series} fell:\n{text}");
        }
        let named = |series: &&String| {
            series.starts_with(FUNCTIONS) && !series.contains(r#"function="[other]""#)
        };
        assert!((1..=3).contains(&now.keys().filter(named).count()), "{text}");
        // Those that wait most or are largest are not those that run most, so each kind has its
        // own places.
        let kind_of = |line: &str| match line.split('_').nth(1) {
            Some("wait") => "waits",
            Some("resident" | "oom") => "memory",
            _ => "CPU",
        };
        for kind in ["CPU", "waits", "memory"] {
            let lines = Vec::from_iter(text.lines().filter(|it| kind_of(it) == kind)).join("\n");
            let services = found(r#"service_name="([^"]*)""#, &lines);
            assert!(services.iter().filter(|&&it| it != "[other]").count() <= 2, "{text}");
        }
        let rose = now.iter().any(|(series, value)| value > before.get(series).unwrap_or(&0.0));
        assert!(rose, "{name} added nothing:\n{text}");
        before.extend(now);
    }

    let metrics = agent.settled();
    for overflow in [r#"function="[other]""#, r#"service_name="[other]""#] {
        assert!(metrics.sum(FUNCTIONS, &[overflow]) > 0.0, "no {overflow}:\n{}", metrics.text);
    }
}

#[test]
fn scripts_that_share_a_name_get_a_series_each() {
    let files = Scratch::new();
    for package in ["shop", "billing"] {
        fs::create_dir(files.path(package)).unwrap();
        files.write(&format!("{package}/__init__.py"), "def run():\n for _ in range(99999): pass");
    }
    let program =
        "import shop, billing\nprint('ready', flush=True)\nwhile 1: shop.run(); billing.run()";
    let script =
        Process::spawn(Command::new("/usr/bin/python3").arg(files.write("main.py", program)));
    script.await_output("stdout", "ready");
    let agent = Agent::start(&["-F", "499", "--window", "200ms", "-p", &script.pid()]);
    let run = r#"function="run (__init__.py)""#;
    let metrics = agent.await_metrics(|metrics| metrics.sum(FUNCTIONS, &[run]) > 0.3);
    for package in ["shop", "billing"] {
        let file = format!(r#"file="{}/__init__.py""#, files.path(package));
        assert!(metrics.sum(FUNCTIONS, &[run, &file]) > 0.05, "{}", metrics.text);
    }
}

#[test]
fn manual_names_every_metric_and_reason() {
    let chain = start_chain("chain");
    let (backend, pid) = (StandIn::start("ok"), chain.pid());
    let options = ["--window", "200ms", "--watch", "all=main", "--otlp", &backend.url, "-p", &pid];
    let agent = Agent::start(&options);
    let metrics = agent.await_metrics(|metrics| metrics.sum(WATCHED, &[]) > 0.0);
    let manual = project_file("docs/metrics.md");
    for pattern in [r"# TYPE (pilotlight_\w+)", r#"reason="(\w+)""#] {
        let names = found(pattern, &metrics.text);
        assert!(!names.is_empty());
        for name in names {
            assert!(manual.contains(&format!("`{name}`")), "docs/metrics.md lacks {name}");
        }
    }
}
