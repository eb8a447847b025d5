//! Services by their own names and versions, and one version against the last.

use std::process::Command;

use serde_json::Value;

use crate::support::agent::Agent;
use crate::support::cart::{build, marked_line};
use crate::support::cgroup::Cgroup;
use crate::support::history::{self, HOUR, MINUTE, ROOMY};
use crate::support::host::pilotlight;
use crate::support::process::{Process, run};
use crate::support::runtime::with_priority;
use crate::support::scratch::Scratch;
use crate::support::wait;
use crate::support::workload::build_in;

const SECRET: &str = "hunter2";

struct Shop {
    agent: Agent,
    files: Scratch,
    cgroup: Cgroup,
}

impl Shop {
    fn open(sources: &[&str], options: &[&str]) -> Self {
        let (files, cgroup) = (Scratch::new(), Cgroup::new());
        sources.iter().for_each(|file| build(&files, file));
        let usual = ["-F", "199", "--window", "500ms", "--cgroup", &cgroup.path];
        let agent = with_priority(|| Agent::start(&[&usual[..], options].concat()));
        Self { agent, files, cgroup }
    }

    fn start(&self, line: &str) -> Process {
        let script = format!(
            "echo $$ > {}/cgroup.procs; exec env PASSWORD={SECRET} {line} {SECRET}",
            self.cgroup.path
        );
        Process::spawn(Command::new("sh").current_dir(self.files.folder()).args(["-ec", &script]))
    }

    fn ask(&self, command: &str, arguments: &[&str]) -> String {
        let mut pilotlight = pilotlight();
        let output = run(pilotlight.args([command, "--agent", &self.agent.url()]).args(arguments));
        output.assert_status(0).stdout.clone()
    }

    fn query(&self, matchers: &str, arguments: &[&str]) -> Value {
        serde_json::from_str(
            &self.ask("query", &[&["--json", "--match", matchers], arguments].concat()),
        )
        .unwrap()
    }

    /// Waits until that many seconds have been sampled under `price_cart`.
    fn await_pricing(&self, matchers: &str, seconds: f64) {
        let query = crate::support::http::encoded(matchers);
        wait::until(matchers, || {
            let tree = self
                .agent
                .get(&format!("/api/v1/tree?max_nodes=1&focus=price_cart&match={query}"))
                .json();
            tree["total"]["weight"].as_f64().unwrap() >= seconds * 1e9
        });
    }
}

#[test]
fn services_in_one_cgroup_have_their_own_names_versions_and_functions() {
    let shop = Shop::open(&["cart.py", "cart.js", "Cart.java", "cart.go"], &[]);
    let go_build = build_in(
        shop.files.folder(),
        "mv cart api; readelf --notes api | sed -n 's/.*Build ID: //p' | tail -1 | grep . || go tool buildid api | sed 's,.*/,,'",
    );
    build(&shop.files, "cart.c");
    build_in(
        shop.files.folder(),
        r#"mkdir mail front; cp cart.py mail/app.py; cp cart.py billing.py; cp cart.js front/server.js; ln -s cart cache-server
           echo '{"name": "store", "version": "2.0.1", "scripts": {"start": "node server.js 300"}}' > front/package.json"#,
    );
    let notes = build_in(shop.files.folder(), "readelf --notes cart");
    let build_id = &notes.split("Build ID: ").nth(1).unwrap()[..12];
    for (line, name, version) in [
        ("/usr/bin/python3 mail/app.py 300", "mail/app", ""),
        ("/usr/bin/python3 -m billing 300", "billing", ""),
        ("java -jar cart-1.4.jar 300", "cart", "1.4"),
        ("java -cp . com.shop.Cart 300", "com.shop.Cart", ""),
        ("npm --no-update-notifier --prefix front start --", "store/server", "2.0.1"),
        ("./api 300", "api", &go_build[..12]),
        ("./cache-server 300000 titled", "cache-server", build_id),
        ("OTEL_SERVICE_NAME=cache DD_VERSION=7 ./cart 300000 titled", "cache", "7"),
        ("OTEL_SERVICE_NAME=other ./cart 300000 published", "checkout", "3.1"),
    ] {
        let (process, matchers) =
            (shop.start(line), format!("service_name={name:?},service_version={version:?}"));
        shop.await_pricing(&matchers, 1.0);
        let rows = shop.query(&matchers, &["--top", "3"])["functions"].to_string();
        assert!(rows.contains("price_cart"), "{line}: {rows}");
        let series = [&*format!("service_name={name:?}"), "price_cart"];
        shop.agent
            .await_metrics(|it| it.sum("pilotlight_function_cpu_seconds_total", &series) > 0.4);
        drop(process);
    }
    let stored =
        formats::input::parse(&shop.agent.get("/api/v1/profile?format=pprof").body).unwrap();
    assert_eq!(stored.strings().find(|text| text.contains(SECRET)), None);
}

#[test]
fn no_declared_name_gets_a_process_past_a_rule() {
    let rules = ["--exclude", r#"service_name=~"vault|signer""#];
    let shop = Shop::open(&["cart.c", "cart.py"], &rules);
    build_in(shop.files.folder(), "cp cart vault");
    let spawner = "import multiprocessing, runpy, sys\nif __name__ == '__main__':\n \
        multiprocessing.get_context('spawn').Process(target=runpy.run_path, args=['cart.py']).start()\n";
    for name in ["vault.py", "mail.py"] {
        shop.files.write(name, spawner);
    }
    for (line, is_excluded) in [
        ("OTEL_SERVICE_NAME=harmless ./vault 300000", true),
        ("OTEL_SERVICE_NAME=signer ./cart 300000", true),
        ("OTEL_SERVICE_NAME=signer ./cart 300000 titled", true),
        ("OTEL_SERVICE_NAME=harmless DD_SERVICE=signer ./cart 300000", true),
        ("/usr/bin/python3 vault.py 300", true),
        ("OTEL_SERVICE_NAME=cart ./cart 300000", false),
    ] {
        let process = shop.start(line);
        let seen = shop.start("OTEL_SERVICE_NAME=witness ./cart 300000");
        shop.await_pricing(&format!("pid={}", seen.pid()), 0.5);
        drop(process);
        let answer = shop.query(r#"service_name!="witness""#, &["--focus", "price_cart"]);
        assert_eq!(answer["total"] == 0, is_excluded, "{line}: {answer}");
    }
    let _with_worker = shop.start("/usr/bin/python3 mail.py 300");
    shop.await_pricing("service_name=mail", 0.2);
}

#[test]
fn one_command_names_the_handler_and_the_line_that_a_deploy_slowed() {
    let shop = Shop::open(&["cart.py"], &[]);
    let none_yet = run(pilotlight().args(["diff", "--versions", "--agent", &shop.agent.url()]));
    none_yet.assert_status(1).assert_explains("no service has changed its version");
    let deploy = |version: &str, how: &str, seconds| {
        let line = format!(
            "OTEL_RESOURCE_ATTRIBUTES=service.version={version} /usr/bin/python3 cart.py 300 {how}"
        );
        // One that waits for a CPU uses less of it than its work needs.
        let service = with_priority(|| shop.start(&line));
        shop.await_pricing(&format!("service_version={version}"), seconds);
        service
    };
    drop(deploy("1.0", "paced", 0.3));
    let _running = deploy("1.1", "paced slow", 2.0);
    let said = shop.ask("diff", &["--versions"]);
    let line = format!(
        "  price_cart (cart.py)  at {}:{}",
        shop.files.path("cart.py"),
        marked_line("cart.py", "slow").0
    );
    assert!(said.lines().any(|said| said == line), "{said}");
    let by_line = shop.ask("diff", &["--versions", "--lines", "--json"]);
    let first = serde_json::from_str::<Value>(&by_line).unwrap()["functions"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["after_self"].as_f64() > it["before_self"].as_f64())
        .cloned();
    assert_eq!(
        first.unwrap()["name"],
        format!("price_cart (cart.py:{})", marked_line("cart.py", "slow").0)
    );
    // Where both have just been rolled up into one block, only the next tells which was the later.
    wait::until("the timeline to mark the deploy", || {
        shop.ask("query", &["--timeline"]).contains("cart: version 1.0 → 1.1")
    });
}

/// Stores windows of `length` seconds, in which `api` ran each version for so many seconds.
fn store_versions(folder: &str, mut start: i64, length: i64, versions: [(&str, i64); 2]) {
    let mut store = history::open(folder, ROOMY);
    for (version, seconds) in versions {
        for _ in 0..seconds / length {
            let mut window = history::window(start, length, &format!("api;main {length}"));
            window.relabel(|_, _| Some(vec![("service_version".into(), version.into())]));
            store.insert(&window).unwrap();
            store.maintain(window.span.unwrap().end_ns).unwrap();
            start += length;
        }
    }
}

#[test]
fn sides_of_a_deploy_lose_only_their_outermost_windows_wherever_it_falls() {
    let minute = host::clock::unix_ns() / 1_000_000_000 / MINUTE * MINUTE;
    let since = format!("{}..now", minute - HOUR);
    // The search begins just before the deploy; so does a range; a minute ends just after the start.
    for (age, length, [old, new], range, expected) in [
        (130 * MINUTE, MINUTE, [75 * MINUTE, 50 * MINUTE], None, [HOUR, 49 * MINUTE]),
        (
            130 * MINUTE,
            MINUTE,
            [75 * MINUTE, 50 * MINUTE],
            Some(&*since),
            [3 * MINUTE, 49 * MINUTE],
        ),
        (5 * MINUTE + 4, 1, [6, 70], None, [4, 69]),
    ] {
        let folder = Scratch::new();
        let store = folder.path("store");
        store_versions(&store, minute - age, length, [("1.0", old), ("1.1", new)]);
        let arguments = ["diff", "--versions", "--data-dir", &store];
        let output = run(pilotlight().args(arguments).args(range));
        let samples = ["before:", "after:"].map(|side| {
            let line = output.assert_status(0).stderr.lines().find(|it| it.starts_with(side));
            let count = line.unwrap().split_once(" samples").unwrap().0.rsplit(' ').next();
            count.unwrap().replace(',', "").parse::<i64>().unwrap()
        });
        assert_eq!(samples, expected, "{}", output.stderr);
    }
}
