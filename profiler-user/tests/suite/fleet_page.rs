//! `view --agent`: one page and one API over several agents, and the targets that a scraper finds.

use std::io::Write;
use std::process::Command;

use serde_json::{Value, json};

use crate::fleet::{assert_names, named_host};
use crate::support::agent::Agent;
use crate::support::history::{MIDNIGHT, MINUTE, rows, total};
use crate::support::host::{NOBODY, pilotlight};
use crate::support::http::{self, Response, encoded};
use crate::support::mock::Mock;
use crate::support::process::{Process, run};
use crate::support::scratch::Scratch;
use crate::support::stand_in::python;
use crate::support::wait;
use crate::support::workload::{start_chain, workload};

struct Page {
    _process: Process,
    address: String,
}

impl Page {
    fn over(urls: &[&str], options: &[&str]) -> Self {
        let process = Process::spawn(
            pilotlight().args(["view", "--no-open", "--agent", &urls.join(",")]).args(options),
        );
        Self { address: process.await_output("stderr", "listening on http://"), _process: process }
    }

    /// Of the first two minutes.
    fn get(&self, route: &str, query: &str) -> Response {
        let until = MIDNIGHT + 2 * MINUTE;
        http::get(&self.address, &format!("/api/v1/{route}?since={MIDNIGHT}&until={until}&{query}"))
    }

    fn json(&self, route: &str, query: &str) -> Value {
        self.get(route, query).assert_status(200).json()
    }
}

fn warnings(answer: &Value) -> String {
    Vec::from_iter(answer["warnings"].as_array().unwrap().iter().map(|it| it.as_str().unwrap()))
        .join("\n")
}

#[test]
fn page_sums_splits_and_compares_hosts() {
    let usual = "api;work 3000";
    let hosts = [
        named_host("a", &[usual, usual], &[]),
        named_host("b", &[usual, usual], &[]),
        named_host("c", &["", "api;work 4500\ndb;scan 600"], &[]),
    ];
    let urls = hosts.each_ref().map(|host| host.agent.url());
    let page = Page::over(&urls.each_ref().map(String::as_str), &["--alive-timeout=2m"]);
    assert_eq!(page.json("about", "")["host"], "3 agents");
    assert_eq!(page.get("profile", "").text(), "api;work 16500\ndb;scan 600\n");
    assert_eq!(page.get("profile", "group_by=host&focus=scan").text(), "c;db;scan 600\n");
    assert_eq!(page.json("tree", "")["total"]["samples"], 17_100);
    assert_eq!(page.json("label/host/values", "")["values"], json!(["a", "b", "c"]));
    assert_eq!(page.json("labels", "")["events"], json!(["cpu-clock"]));
    let expected = json!([{ "name": "a", "values": [30e9, 30e9] }, { "name": "b", "values": [30e9, 30e9] }, { "name": "c", "values": [0.0, 51e9] }]);
    assert_eq!(page.json("timeline", "group_by=host&points=2")["series"], expected);

    // One host that ran for one minute, against two that ran for two.
    let diff = page.json("diff", &format!("match=host%3Dc&baseline_match={}", encoded("host!=c")));
    let work =
        diff["functions"].as_array().unwrap().iter().find(|it| it["name"] == "work").unwrap();
    assert_eq!(work["percent"], 50.0, "{diff}");

    let link = http::get(&page.address, "/hosts/c/?since=1h&match=service_name%3Ddb");
    let place = link.assert_status(307).header("location");
    assert_eq!(place, Some("../../?match=service_name%3Ddb%2Chost%3D%22c%22&since=1h"));
}

#[test]
fn agent_prunes_before_it_answers_but_spares_what_is_looked_at() {
    let rare = String::from_iter(
        (0..300).map(|index| format!("api;main;f{index};leaf {}\n", 1 + index % 2)),
    );
    let host = named_host("a", &[&format!("{rare}api;main;hot 900")], &[]);
    let ask = |more: &str| {
        host.agent
            .get(&format!("/api/v1/profile?since={MIDNIGHT}&until={}&{more}", MIDNIGHT + MINUTE))
            .text()
    };
    let [pruned, detailed] = ["max_nodes=10", "max_nodes=10&detail=^f200$"].map(ask);
    assert!(
        rows(&pruned).count() <= 10 && pruned.contains("main;hot 900") && !pruned.contains("f200"),
        "{pruned}"
    );
    assert!(detailed.contains("main;f200;leaf 1\n"), "{detailed}");
    assert_eq!([total(&pruned), total(&detailed)], [1350; 2]);
    let everywhere = ask("max_nodes=10&detail=^leaf$");
    let with_leaf = rows(&everywhere).filter(|(stack, _)| stack.ends_with(";leaf"));
    assert_eq!(with_leaf.map(|(_, count)| count).sum::<u64>(), 450, "{everywhere}");
    assert!(everywhere.contains("main;[pruned];leaf ") && rows(&everywhere).count() <= 20);
    // The page takes this for plain text.
    assert_eq!(total(&ask("search=f(1")), 1350);
}

#[test]
fn agents_that_are_down_hung_or_wrong_are_named_and_the_rest_is_shown() {
    let [good, hung, down] =
        ["good", "hung", "down"].map(|name| named_host(name, &["api;main 5"], &[]));
    hung.agent.process.signal(libc::SIGSTOP);
    let (hung_url, down_url) =
        (hung.agent.url(), down.agent.url().replace("127.0.0.1", "127.0.0.5"));
    let mut bomb = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    bomb.write_all(&vec![0; 20 << 20]).unwrap();
    let steps = json!({ "event": "cpu-clock", "unit": "nanoseconds", "start_ms": 1, "step_ms": 1, "sampled_ms": [1], "series": [], "warnings": [] });
    let wrong =
        [bomb.finish().unwrap(), vec![b' '; 9 << 20], b"<html>".into(), steps.to_string().into()];
    let wrong = wrong.map(|body| Mock::answering("200 OK", "", body));
    let wrong = wrong.each_ref().map(|mock| &*mock.url);
    let other = named_host("other", &["api;main 7"], &[]);
    let urls = [&*good.agent.url(), &other.agent.url(), &hung_url, &down_url];
    // A test that waited for the hung one would never end.
    let page = Page::over(&[urls, wrong].concat(), &["--timeout=1h", "--alive-timeout=5s"]);
    let (tree, timeline) = (page.json("tree", ""), page.json("timeline", "points=2"));
    assert_eq!(
        (&tree["total"]["samples"], &timeline["series"][0]["values"][0]),
        (&json!(12), &json!(12e7))
    );
    for said in [&tree, &timeline].map(warnings) {
        assert!(said.starts_with("only 2 of the 8 agents"), "{said}");
        assert_names(&said, &[&hung_url], "did not answer in time");
        assert_names(&said, &[&down_url], "refused");
        assert_names(&said, &wrong, "cannot use the answer");
    }
    let none = Page::over(&[&down_url, wrong[2]], &[]).get("tree", "");
    assert!(none.assert_status(502).error().contains("none of the 2 agents"));
}

#[test]
fn page_is_closed_to_all_but_its_user_and_its_token() {
    let (host, files) = (named_host("a", &["api;main 5"], &[]), Scratch::new());
    let (url, [of_agents, own]) =
        (host.agent.url(), ["of-agents", "own"].map(|it| files.write(it, it)));
    let status = |page: &Page, token: &str| {
        let header = format!("Authorization: Bearer {token}");
        http::as_user(NOBODY, || http::get_with(&page.address, "/api/v1/profile", &[&header]))
            .status
    };
    let closed = Page::over(&[&url], &[]);
    assert_eq!(status(&closed, "any"), 403);
    for header in ["Host: rebound.example", "X-Forwarded-For: 10.0.0.1"] {
        http::get_with(&closed.address, "/api/v1/profile", &[header]).assert_status(403);
    }
    let shared = Page::over(&[&url], &["--token-file", &of_agents]);
    assert_eq!(["wrong", "of-agents"].map(|token| status(&shared, token)), [401, 200]);
    let apart = Page::over(&[&url], &["--token-file", &of_agents, "--page-token-file", &own]);
    assert_eq!(["of-agents", "own"].map(|token| status(&apart, token)), [401, 200]);
}

#[test]
fn scraper_finds_a_target_for_each_service_at_the_listed_address_alone() {
    let (programs, files) = (
        [
            start_chain("chain"),
            Process::spawn(Command::new(workload("deep")).args(["3", "600000"])),
        ],
        Scratch::new(),
    );
    let agent = Agent::start(&[
        "--window=500ms",
        "-F",
        "199",
        "-p",
        &programs[0].pid(),
        "-p",
        &programs[1].pid(),
    ]);
    let labels = json!({ "service_name": "x", "__address__": "elsewhere", "__scheme__": "https" });
    let liar = Mock::answering(
        "200 OK",
        "",
        json!([{ "targets": ["elsewhere"], "labels": labels }]).to_string(),
    );
    let page = Page::over(&[&agent.url(), &liar.url], &["--alive-timeout=2m"]);
    let groups = wait::until_some("three targets", || {
        let groups = http::get(&page.address, "/api/v1/targets").assert_status(200).json();
        groups.as_array().cloned().filter(|groups| groups.len() == 3)
    });
    let of =
        |service: &str| groups.iter().find(|it| it["labels"]["service_name"] == service).unwrap();
    let only = json!({ "service_name": "x", "__scheme__": "http", "__param_match": r#"service_name="x",namespace="""# });
    assert_eq!(*of("x"), json!({ "targets": [&liar.url["http://".len()..]], "labels": only }));
    assert_eq!(of("chain")["targets"], json!([agent.address]));

    let matchers = encoded(of("chain")["labels"]["__param_match"].as_str().unwrap());
    let scrape = || {
        let answer =
            agent.get(&format!("/debug/pprof/recent/cpu-clock?seconds=1&match={matchers}"));
        let file = files.write("scrape.pb.gz", &answer.assert_status(200).body);
        run(python("parca.py").arg(&file)).assert_status(0);
        run(pilotlight().args(["query", &file, "-o", "-"])).stdout
    };
    agent.settled();
    let folded = wait::until_some("a scrape with samples", || {
        Some(scrape()).filter(|it| it.contains("middle;inner"))
    });
    // One thread at 199 Hz, for a second and no more.
    assert!(total(&folded) <= 220 && !folded.contains("descend"), "{folded}");
    programs[0].signal(libc::SIGSTOP);
    wait::until("an empty scrape", || scrape().is_empty());
}
