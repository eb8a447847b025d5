//! An agent on a service whose every request has a new trace and a new tenant.

use std::collections::BTreeSet;

use crate::support::agent::{Agent, ROOM};
use crate::support::host::pilotlight;
use crate::support::http::encoded;
use crate::support::process::run;
use crate::support::stand_in::StandIn;
use crate::support::wait;
use crate::support::workload::start;

const SLOW_TRACE: &str = "00000000000000000000000000005105";
const CPU: &str = "pilotlight_cpu_seconds_total";

#[test]
fn requests_reach_queries_metrics_and_back_ends_and_make_few_series() {
    let (service, pyroscope, otlp) =
        (start("requests", &["serving", "300000"]), StandIn::start("ok"), StandIn::start("ok"));
    let sampling = ["-F", "499", "--window", "500ms", "--label", "env=prod", "-p", &service.pid()];
    let metrics = ["--metrics-label", "http.route", "--metrics-max-label-values", "2"];
    let pushes = ["--pyroscope", &pyroscope.url, "--otlp", &otlp.url];
    let agent = Agent::start(&[&sampling[..], &metrics, &pushes, &ROOM].concat());
    let metrics = agent.await_metrics(|it| it.sum(CPU, &[]) > 2.5);
    let route = |name: &str| metrics.sum(CPU, &[&format!(r#"http_route="{name}""#)]);
    assert!(
        route("/cart") > route("/search") && route("/search") > 0.0 && route("[other]") > 0.0,
        "{}",
        metrics.text
    );

    let query = |arguments: &[&str]| {
        let output = run(pilotlight().args(["query", "--agent", &agent.url()]).args(arguments));
        output.assert_status(0);
        output.stdout
    };
    let by_route = query(&["--group-by", "http.route", "--match", "http_route!=/cart", "-o", "-"]);
    assert!(by_route.contains("/pay;requests;") && !by_route.contains("/cart"), "{by_route}");
    let traces = query(&["--traces", "--focus", "^render$"]);
    assert_eq!(traces.lines().count(), 2, "{traces}");
    assert!(
        traces.contains(SLOW_TRACE)
            && traces.contains("requests env=prod http.route=/report tenant=ada"),
        "{traces}"
    );
    let waits = wait::until_some("the trace's waits", || {
        let folded = agent
            .get("/api/v1/profile?trace_id=5105&event=wall&hide_idle=1")
            .assert_status(200)
            .text();
        (folded.contains("ask_database") && folded.contains("render")).then_some(folded)
    });
    assert!(!waits.contains(";parse"), "{waits}");
    let timeline = agent.get("/api/v1/timeline?group_by=http.route").json();
    assert_eq!(timeline["series"][0]["name"], "/cart");
    let [report, pay] = ["/report", "/pay"].map(|route| encoded(&format!("http.route={route}")));
    let diff = agent.get(&format!("/api/v1/diff?match={report}&baseline_match={pay}")).json();
    let render =
        diff["functions"].as_array().unwrap().iter().find(|it| it["name"] == "render").unwrap();
    assert_eq!((&render["before_total"], &render["significant"]), (&0.0.into(), &true.into()));

    agent.stop();
    let [of_pyroscope, of_otlp] = [pyroscope, otlp].map(|stand_in| stand_in.accepted());
    for profile in of_pyroscope.iter().chain(&of_otlp) {
        assert_eq!(profile.labels["env"], "prod");
        assert!(
            profile.labels.keys().all(|name| !name.ends_with("_id") && name != "tenant"),
            "{:?}",
            profile.labels
        );
    }
    let values = |profiles: &[crate::support::stand_in::Received], name: &str| {
        BTreeSet::from_iter(
            profiles
                .iter()
                .flat_map(|it| &it.requests)
                .filter_map(|labels| labels.get(name).cloned()),
        )
    };
    assert_eq!(values(&of_pyroscope, "tenant").len(), 101);
    assert_eq!(values(&of_pyroscope, "http_route").len(), 4);
    assert!(
        values(&of_pyroscope, "span_id").contains(&SLOW_TRACE[16..])
            && values(&of_pyroscope, "trace_id").is_empty()
    );
    assert!(values(&of_otlp, "link").contains(&format!("{SLOW_TRACE}/{}", &SLOW_TRACE[16..])));
    assert!(
        values(&of_otlp, "http.route").contains("/report")
            && values(&of_otlp, "tenant").len() > 300
    );
}

#[test]
fn id_is_refused_as_a_label_of_the_metric() {
    let output = run(pilotlight().args(["agent", "--check-config", "--metrics-label", "trace_id"]));
    assert!(
        output.assert_status(2).stderr.contains("a series of every request"),
        "{}",
        output.stderr
    );
}
