//! The image, the manifests and the chart, with real pods.

use serde_json::{Value, json};

use crate::support::agent::Metrics;
use crate::support::folded::Profile;
use crate::support::node::{DEPLOY, Node};
use crate::support::process::run;
use crate::support::scratch::Scratch;
use crate::support::workload::build_in;

const TOKEN: &str = "correct-horse";
const WINDOW_MS: f64 = 10_000.0;
const GO: &str = "/srv/go 9999";
/// The emulator makes all work a hundred times as dear. The rule is on the path as the node has it.
const SETTINGS: &str = r#"
max-cpu = "100%"
frequency = 49
snapshot-budget = "64MiB"
pod-label = ["team"]
page-url = "https://pilotlight.example.org"
exclude = ['cgroup=~"/kubepods.slice/kubepods-besteffort.slice/.*"']
"#;

/// With its name, its command and the outermost frame of its hot function.
const SERVICES: [[&str; 3]; 3] = [
    ["python", "/usr/bin/python3 /cart.py 9999", "<module> (cart.py)"],
    [
        "java",
        "/usr/lib/jvm/java-21-openjdk-amd64/bin/java -Xshare:auto -XX:+UseSerialGC -cp / com.shop.Cart 9999",
        "com.shop.Cart.main",
    ],
    ["go", GO, "main.main"],
];

fn deploy(node: &Node, name: &str, command: &str, annotations: Value, resources: Value) {
    let labels = json!({ "app.kubernetes.io/name": name, "team": "red" });
    let container = json!({
        "name": "server", "image": "shop:1.4", "command": Vec::from_iter(command.split(' ')), "resources": resources,
        "volumeMounts": [{ "name": "srv", "mountPath": "/srv" }],
    });
    let pod = json!({ "containers": [container], "volumes": [{ "name": "srv", "hostPath": { "path": "/srv" } }], "terminationGracePeriodSeconds": 1 });
    let template =
        json!({ "metadata": { "labels": labels, "annotations": annotations }, "spec": pod });
    let spec = json!({ "selector": { "matchLabels": labels }, "template": template });
    node.cluster.create(&json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": name }, "spec": spec }));
}

fn now(node: &Node) -> String {
    node.machine.run("date +%s").trim().into()
}

fn assert_pods_are_profiled(node: &Node, server: &Value, token: &str, when: &str) {
    let since = now(node);
    for [name, _, root] in SERVICES {
        let pod = node.pod("default", name)["metadata"]["name"].as_str().unwrap().to_owned();
        let labels = format!(
            r#"service_name="{name}",service_version="1.4",namespace="default",pod="{pod}",container="server",pod_label_team="red",host="node-1""#
        );
        let profile = node.machine.until_ok(&labels, || {
            let folded = node.get(
                server,
                token,
                "/api/v1/profile",
                &format!("since={since}\nmatch={labels}"),
            )?;
            let profile = Profile::parse(&folded);
            let is_hot = |frame: &String| frame.contains("price_cart");
            let hot = profile.count(|stack| {
                stack.user.iter().any(is_hot) && stack.user.iter().any(|it| it.starts_with(root))
            });
            if hot >= 200 { Ok(profile) } else { Err(folded) }
        });
        let whole = 100.0 * profile.count(|stack| !stack.truncated) as f64 / profile.total() as f64;
        println!("{when}: {whole:.1}% of {name}'s {} stacks are whole", profile.total());
        profile.assert_share(98.0, |stack| !stack.truncated);
    }
}

/// Their stacks are withheld until the agent has the list of pods, which takes the emulator seconds.
fn await_window_with_known_pods(node: &Node, agent: &Value) {
    node.machine.until_ok("the list of pods", || {
        let metrics = Metrics { text: node.get(agent, "none", "/metrics", "")? };
        if metrics.sum("pilotlight_pods", &[]) > 0.0 { Ok(()) } else { Err(metrics.text) }
    });
    node.machine.run(&format!("sleep {}", WINDOW_MS / 1e3));
}

fn log_of_agents(node: &Node) -> String {
    node.machine.run("cat /var/log/pods/*/agent/*.log")
}

#[test]
#[ignore = "needs the machine"]
fn daemon_set_profiles_pods_through_updates_and_never_opens_what_is_excluded() {
    let (node, files) = (Node::start(), Scratch::new());
    let machine = &node.machine;
    machine.run(
        "sysctl -q kernel.perf_event_paranoid=4; for name in go shy vault; do cp /opt/cart /srv/$name; done
        systemd-run --quiet -p StandardOutput=file:/tmp/opened python3 /opt/openers.py /srv/go /srv/shy /srv/vault",
    );
    machine.until("grep ready /tmp/opened");
    files.write("settings", SETTINGS);
    build_in(
        files.folder(),
        &format!(
            "cp -r {DEPLOY}/kubernetes/. .; echo {TOKEN} >page/token; cat settings >>pilotlight.toml; echo 'components: [page]' >>kustomization.yaml"
        ),
    );
    node.cluster.kubectl(&["apply", "-k", files.folder()]).assert_status(0);
    let (agent, page) = (node.rolled_out("pilotlight"), node.pod("pilotlight", "pilotlight-page"));

    let [some, little] = ["200m", "50m"].map(|cpu| json!({ "limits": { "cpu": cpu } }));
    SERVICES
        .iter()
        .for_each(|[name, command, _]| deploy(&node, name, command, json!({}), some.clone()));
    deploy(&node, "shy", "/srv/shy 9999", json!({ "pilotlight/profile": "false" }), little);
    deploy(
        &node,
        "vault",
        "/usr/bin/python3 -c __import__('os').nice(19);__import__('os').execv('/srv/vault',['vault','9999'])",
        json!({}),
        json!({}),
    );
    for name in ["python", "java", "go", "shy", "vault"] {
        node.pod("default", name);
    }
    machine.until("pgrep -x vault && test $(ps -o times= -C java) -gt 15");
    assert_pods_are_profiled(&node, &page, TOKEN, "at 4");
    for pod in [&agent, &page] {
        assert!(node.get(pod, "wrong", "/api/v1/profile", "").unwrap_err().contains("401"));
    }
    let metrics = node.get(&agent, "none", "/metrics", "").unwrap();
    assert!(metrics.contains(r#"url="https://pilotlight.example.org/hosts/node-1""#), "{metrics}");
    let cgroups = node.get(&page, TOKEN, "/api/v1/label/cgroup/values", "").unwrap();
    assert!(
        cgroups.contains("\"/system.slice/kubelet.service\"") && !cgroups.contains("/.."),
        "{cgroups}"
    );
    assert!(!log_of_agents(&node).contains("CAP_"), "{}", log_of_agents(&node));

    machine.run("sysctl -q kernel.perf_event_paranoid=2");
    let since = now(&node);
    node.cluster
        .kubectl(&["rollout", "restart", "-n", "pilotlight", "daemonset/pilotlight"])
        .assert_status(0);
    assert_ne!(node.rolled_out("pilotlight")["metadata"]["uid"], agent["metadata"]["uid"]);
    machine.run("sleep 20");
    let until = now(&node);
    assert_pods_are_profiled(&node, &page, TOKEN, "at 2");
    let [since, until] = [since, until].map(|time| time.parse::<u64>().unwrap() / 10 * 10);
    let timeline = node.get(
        &page,
        TOKEN,
        "/api/v1/timeline",
        &format!("since={since}\nuntil={until}\npoints=1000"),
    );
    let timeline: Value = serde_json::from_str(&timeline.unwrap()).unwrap();
    let sampled_ms: f64 =
        timeline["sampled_ms"].as_array().unwrap().iter().map(|it| it.as_f64().unwrap()).sum();
    let lost_ms = (until - since) as f64 * 1e3 - sampled_ms;
    println!("an update of {} s lost {:.1} s", until - since, lost_ms / 1e3);
    assert!((-100.0..=WINDOW_MS + 100.0).contains(&lost_ms), "{timeline}");

    // The chart, with the least that a node at 2 needs, on the same history.
    node.cluster
        .kubectl(&[
            "delete",
            "--wait=false",
            "-n",
            "pilotlight",
            "daemonset/pilotlight",
            "deployment/pilotlight-page",
        ])
        .assert_status(0);
    node.cluster
        .kubectl(&["delete", "clusterrole,clusterrolebinding", "pilotlight"])
        .assert_status(0);
    let config = json!({ "max-cpu": "100%", "frequency": 49, "snapshot-budget": "64MiB", "pod-label": ["team"], "exclude": ["workload=vault"], "event": ["cpu-clock", "sched:sched_process_exec"] });
    let values =
        files.write("values.json", json!({ "sysAdmin": false, "config": config }).to_string());
    let options = [
        "install",
        "pilotlight",
        &format!("{DEPLOY}/helm"),
        "-n",
        "charted",
        "--create-namespace",
        "-f",
        &values,
    ];
    run(node.cluster.client("helm").args(options)).assert_status(0);
    let charted = node.rolled_out("charted");
    await_window_with_known_pods(&node, &charted);
    let token = node
        .cluster
        .kubectl(&[
            "get",
            "secret",
            "-n",
            "charted",
            "pilotlight-token",
            "-o",
            "go-template={{.data.token|base64decode}}",
        ])
        .stdout;
    let page = node.pod("charted", "pilotlight-page");
    assert_pods_are_profiled(&node, &page, &token, "at 2, without SYS_ADMIN");
    let ask = |query: &str| node.get(&page, &token, "/api/v1/profile", query).unwrap();
    assert!(ask("event=sched:sched_process_exec").contains("curl"));
    assert!(ask(&format!("since={since}\nuntil={until}")).contains("price_cart"));

    let opened = machine.run("grep ^/usr/bin/pilotlight /tmp/opened");
    assert!(opened.lines().all(|line| line.ends_with("/srv/go")), "{opened}");
    assert!(!ask("since=1h\nmatch=comm=~\"shy|vault\"").contains("main."));
}
