//! What the page is served and sent: `view`, the call tree, `.html` and `--open`.
//! web-tests/ tries the page itself.

use serde_json::{Value, json};

use crate::support::agent::Agent;
use crate::support::host::{NOBODY, pilotlight};
use crate::support::http::{self, Response, encoded};
use crate::support::process::{Process, run};
use crate::support::scratch::Scratch;
use crate::support::wait;
use crate::support::workload::{start_chain, workload};

const STACKS: &str = "app;main;hot;read_[k] 60\napp;main;warm;leaf 30\napp;[truncated];lib.so+0x10 7\napp;main;cold;leaf 3\n";

struct Viewing {
    _process: Process,
    address: String,
}

impl Viewing {
    fn start(files: &[&str]) -> Self {
        let process = Process::spawn(pilotlight().args(["view", "--no-open"]).args(files));
        Self { address: process.await_output("stderr", "listening on http://"), _process: process }
    }

    fn tree(&self, parameters: &str) -> Value {
        http::get(&self.address, &format!("/api/v1/tree?{parameters}")).json()
    }
}

/// A tree document as sorted folded lines, with no suffixes.
fn folded(tree: &Value, column: &str) -> Vec<String> {
    let number = |group: &str, name: &str, index: i64| {
        tree[group][name][index as usize].as_f64().unwrap() as i64
    };
    let line = |sample| {
        let parent =
            |&node: &i64| Some(number("nodes", "parent", node)).filter(|&parent| parent >= 0);
        let nodes = std::iter::successors(Some(number("samples", "node", sample)), parent);
        let name = |node| {
            &tree["names"][number("frames", "name", number("nodes", "frame", node)) as usize]
        };
        let mut names: Vec<_> = nodes.map(|node| name(node).as_str().unwrap()).collect();
        names.reverse();
        format!("{} {}", names.join(";"), number("samples", column, sample))
    };
    let mut lines: Vec<_> =
        (0..tree["samples"]["node"].as_array().unwrap().len() as i64).map(line).collect();
    lines.sort();
    lines
}

#[test]
fn tree_is_pruned_to_its_heaviest_part_and_keeps_exact_totals() {
    let files = Scratch::new();
    let view = Viewing::start(&[&files.write("a.folded", STACKS)]);
    for (parameters, expected) in [
        ("max_nodes=4", &["app;[pruned] 7", "app;main;[pruned] 33", "app;main;hot;read 60"][..]),
        ("max_nodes=4&through=cold&through=leaf", &["app;main;cold;leaf 3"]),
        ("through=hot&hide_kernel=1", &["app;main;hot 60"]),
        ("max_nodes=4&inverted=1&through=leaf", &["[pruned];leaf 33"]),
    ] {
        let tree = view.tree(&format!("{parameters}&search=^LEAF"));
        assert_eq!(folded(&tree, "weight"), expected, "{parameters}");
        let figures =
            ["/total/weight", "/truncated", "/unnamed", "/matched", "/unnamed_files/0/path"];
        assert_eq!(json!(figures.map(|path| tree.pointer(path))), json!([100, 7, 7, 33, "lib.so"]));
    }
    let tree = view.tree("max_nodes=1");
    let second = tree["functions"]["name"][1].as_u64().unwrap() as usize;
    assert_eq!(
        json!([tree["names"][second], tree["functions"]["self"][1], tree["is_pruned"]]),
        json!(["leaf", 33, true])
    );
}

#[test]
fn files_are_told_apart_by_a_label_and_can_be_compared() {
    let files = Scratch::new();
    let view =
        Viewing::start(&[&files.write("a", "m;x 10\nm;y 10"), &files.write("b", "m;x 30\nm;z 5")]);
    assert_eq!(folded(&view.tree(""), "weight"), ["m;x 40", "m;y 10", "m;z 5"]);
    let tree = view.tree("match=file=b&baseline_match=file=a&normalize=none");
    assert_eq!(folded(&tree, "weight"), ["m;x 30", "m;y 0", "m;z 5"]);
    assert_eq!(folded(&tree, "before"), ["m;x 10", "m;y 10", "m;z 0"]);
    assert!(view.tree("match=file=c")["warnings"][0].as_str().unwrap().contains("a, b"));
}

#[test]
fn view_serves_only_its_user_and_takes_files_only_from_its_page() {
    let view = Viewing::start(&[]);
    http::get_as(NOBODY, &view.address, "/api/v1/tree").assert_status(403);
    let upload =
        |headers: &str, body| http::post(&view.address, "/api/v1/files?name=a", headers, body);
    upload("Content-Type: text/plain", STACKS).assert_status(403);
    let refusal = upload("Pilotlight-Upload: 1", "\0\0PNG").assert_status(400).error();
    assert!(refusal.starts_with("cannot read a:") && refusal.contains("pprof"), "{refusal}");
    for name in ["a", "a (2)"] {
        assert_eq!(upload("Pilotlight-Upload: 1", STACKS).json()["name"], name);
    }
    assert_eq!(view.tree(&format!("match={}", encoded(r#"file="a (2)""#)))["total"]["weight"], 100);
}

#[test]
fn file_that_is_no_profile_gets_the_list_of_formats() {
    let files = Scratch::new();
    for content in [&b"\x89PNG\0\0"[..], b"", b"dear diary\nno stacks today\n"] {
        let refused = run(pilotlight().args(["view", &files.write("notes", content)]));
        assert!(refused.assert_status(1).assert_explains("notes").stderr.contains("pprof"));
    }
}

#[test]
fn stranger_gets_the_page_with_a_strict_policy_and_no_profile() {
    let (chain, files) = (start_chain("chain"), Scratch::new());
    let agent =
        Agent::start(&["--token-file", &files.write("token", "secret"), "-p", &chain.pid()]);
    let as_browser = |path: &str| -> Response {
        http::as_user(NOBODY, || http::get_with(&agent.address, path, &["Accept: text/html"]))
    };
    let page = as_browser("/");
    let policy = page.assert_status(401).header("Content-Security-Policy").unwrap();
    assert!(
        policy.starts_with("default-src 'none'; script-src 'nonce-") && !policy.contains("unsafe")
    );
    assert_ne!(Some(policy), as_browser("/").header("Content-Security-Policy"));
    assert!(as_browser("/api/v1/tree").assert_status(401).error().contains("token"));
}

#[test]
fn markup_in_a_name_cannot_leave_the_data_of_an_offline_page() {
    let (files, name) = (Scratch::new(), "</script><!--<script>alert(1)</script>");
    let input = files.write("in.folded", format!("main;{name} 4"));
    run(pilotlight().args(["convert", &input, "-o", &files.path("out.html")])).assert_status(0);
    let page = files.read("out.html");
    let data = page.split_once(r#"id="embedded">"#).unwrap().1.split_once('<').unwrap().0;
    let embedded: Value = serde_json::from_str(data).unwrap();
    assert_eq!(folded(&embedded["trees"][0], "weight"), [format!("main;{name} 4")]);
}

#[test]
fn open_shows_the_page_in_the_browser_of_the_user_who_ran_sudo() {
    let files = Scratch::owned_by(NOBODY);
    let browser = files.write("browser", r#"echo "$(id -u) $1" >draft; mv draft opened"#);
    let program = files.path("chain");
    crate::support::colour::copy("chain", &program);
    let mut command = pilotlight();
    command.current_dir(files.folder()).env("BROWSER", format!("missing:sh {browser} %s"));
    command.envs(["SUDO_UID", "SUDO_GID"].map(|name| (name, NOBODY.to_string())));
    run(command.args(["record", "--open", "--", &program, "50"])).assert_status(0);
    wait::until("the browser to start", || files.names().contains(&"opened".into()));
    assert_eq!(files.read("opened"), format!("{NOBODY} {}\n", files.path("flamegraph.html")));

    let refused =
        run(pilotlight().args(["record", "--open", "-o", "-", "--", &workload("chain"), "1"]));
    refused.assert_status(2).assert_explains("--open");
}
