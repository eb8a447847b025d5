//! Pods' labels from a real API server, and what is excluded.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::agent::Agent;
use crate::support::cgroup::Cgroup;
use crate::support::cluster::Cluster;
use crate::support::folded::Profile;
use crate::support::host::pilotlight;
use crate::support::http::encoded;
use crate::support::process::{Process, run};
use crate::support::scratch::Scratch;
use crate::support::wait;
use crate::support::workload::{CHAIN, ENDLESS, workload};

const MANIFESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/kubernetes");

/// A copy of `chain` under a name of its own, started inside a cgroup.
struct Placed {
    process: Process,
    _cgroups: Vec<Cgroup>,
    _files: Scratch,
}

impl Placed {
    fn start(name: &str, parent: &Cgroup, folders: &[String]) -> Self {
        let mut cgroups: Vec<Cgroup> = Vec::new();
        for folder in folders {
            cgroups.insert(0, cgroups.first().unwrap_or(parent).child(folder));
        }
        let files = Scratch::new();
        let script = format!(
            "echo $$ >{}/cgroup.procs; cp {} {2}; exec nice {2} 0 {ENDLESS}",
            cgroups[0].path,
            workload("chain"),
            files.path(name)
        );
        let process = Process::spawn(Command::new("sh").args(["-ec", &script]));
        process.await_output("stdout", "ready");
        Self { process, _cgroups: cgroups, _files: files }
    }

    /// As the kubelet's systemd driver and containerd lay it out.
    fn in_pod(name: &str, parent: &Cgroup, uid: &str) -> Self {
        let pod = format!("kubepods-burstable-pod{}.slice", uid.replace('-', "_"));
        Self::start(name, parent, &[pod, format!("cri-containerd-{}.scope", container_id(uid))])
    }
}

fn container_id(uid: &str) -> String {
    uid.replace('-', "").repeat(2)
}

/// Returns the UID of a pod of the deployment `name`, whose container has been reported.
fn create_pod(cluster: &Cluster, name: &str, node: &str, more: Value) -> String {
    let owner = json!({ "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{name}-5d4f"), "uid": "1", "controller": true });
    let mut metadata = json!({ "name": format!("{name}-5d4f-x"), "labels": { "pod-template-hash": "5d4f", "app.io/team": "red" }, "ownerReferences": [owner] });
    metadata.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    let container = json!({ "name": "server", "image": "registry:5000/shop/server:1.2.3" });
    let spec = json!({ "nodeName": node, "containers": [container] });
    let uid = cluster
        .create(&json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec }));
    let status = json!({ "name": "server", "image": "sha256:ab", "imageID": "", "ready": true, "restartCount": 0, "containerID": format!("containerd://{}", container_id(&uid)) });
    let patch = json!({ "status": { "containerStatuses": [status] } }).to_string();
    cluster
        .kubectl(&["patch", "pod", &format!("{name}-5d4f-x"), "--subresource=status", "-p", &patch])
        .assert_status(0);
    uid
}

fn stacks_of(agent: &Agent, matchers: &str) -> Profile {
    Profile::parse(
        &agent
            .get(&format!("/api/v1/profile?match={}", encoded(matchers)))
            .assert_status(200)
            .text(),
    )
}

#[track_caller]
fn await_true_stacks(agent: &Agent, matchers: &str) {
    wait::until(matchers, || stacks_of(agent, matchers).count(|stack| stack.is(CHAIN)) >= 20);
}

/// Neither its stacks nor its program have been touched.
#[track_caller]
fn assert_unread(agent: &Agent, name: &str) {
    let profile = stacks_of(agent, &format!("comm={name}"));
    assert_eq!(
        profile.count(|stack| !stack.user.is_empty() || !stack.kernel.is_empty()),
        0,
        "{profile}"
    );
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", agent.process.pid())).unwrap();
    let mut files =
        descriptors.filter_map(|descriptor| std::fs::read_link(descriptor.ok()?.path()).ok());
    assert!(!files.any(|file| file.ends_with(name)), "{name} is open");
}

#[test]
fn manifests_rights_suffice_to_label_pods_through_a_restart_of_the_server() {
    let (mut cluster, node) = (Cluster::start(), Cgroup::new());
    let applied =
        cluster.kubectl(&["apply", "--validate=strict", "--warnings-as-errors", "-k", MANIFESTS]);
    assert!(applied.assert_status(0).stdout.contains("daemonset.apps/pilotlight created"));
    let may = |action: &str| {
        let identity = "--as=system:serviceaccount:pilotlight:pilotlight";
        let words: Vec<_> =
            ["auth", "can-i", identity].into_iter().chain(action.split(' ')).collect();
        cluster.kubectl(&words).status.success()
    };
    wait::until("the role to take effect", || may("watch pods"));
    assert!(!may("get secrets") && !may("delete pods"));

    let early = create_pod(&cluster, "api", "node-1", json!({}));
    let shy = create_pod(
        &cluster,
        "shy",
        "node-1",
        json!({ "annotations": { "pilotlight/profile": "false" } }),
    );
    let ruled_out =
        create_pod(&cluster, "vault", "node-1", json!({ "labels": { "app.io/team": "secret" } }));
    let token = cluster.kubectl(&["create", "token", "pilotlight", "-n", "pilotlight"]).stdout;
    let mut command = pilotlight();
    command.env("KUBECONFIG", cluster.kubeconfig("agent", token.trim()));
    let options = "--kubernetes --node-name node-1 --pod-label app.io/team --exclude pod_label_app_io_team=secret --exclude comm=sshd -F 199 --window 500ms --cgroup";
    let agent =
        Agent::start_with(command, &options.split(' ').chain([&*node.path]).collect::<Vec<_>>());
    // The time of a pod that is not known yet is counted, whatever the rules will say of it.
    agent.await_metrics(|metrics| metrics.sum("pilotlight_pods", &[]) == 3.0);
    let placed = [("first", early), ("shy", shy), ("vault", ruled_out)]
        .map(|(name, uid)| Placed::in_pod(name, &node, &uid));

    let labels = r#"namespace="default",pod="api-5d4f-x",container="server",workload="api",service_name="api",service_version="1.2.3",pod_label_app_io_team="red""#;
    await_true_stacks(&agent, labels);
    let series = [r#"service_name="api""#, r#"service_namespace="default""#];
    agent.await_metrics(|metrics| metrics.sum("pilotlight_cpu_seconds_total", &series) > 0.0);
    for name in ["shy", "vault"] {
        assert_unread(&agent, name);
        assert_eq!(stacks_of(&agent, &format!("comm={name}")).total(), 0);
    }
    drop(placed);

    // The kubelet starts a static pod before the server knows of it.
    cluster.kill_server();
    const STATIC_UID: &str = "0123456789abcdef0123456789abcdef";
    let unknown = Placed::in_pod("unknown", &node, STATIC_UID);
    agent.await_metrics(|metrics| metrics.sum("pilotlight_pod_watch_failures_total", &[]) > 0.0);
    wait::until("its time to be counted", || stacks_of(&agent, "comm=unknown").total() > 10);
    assert_unread(&agent, "unknown");
    unknown.process.signal(libc::SIGSTOP);
    cluster.start_server();
    create_pod(
        &cluster,
        "late",
        "node-1",
        json!({ "annotations": { "kubernetes.io/config.mirror": STATIC_UID } }),
    );
    unknown.process.signal(libc::SIGCONT);
    await_true_stacks(&agent, "workload=late,comm=unknown");
    drop(unknown);

    let dozing = Placed::in_pod("dozing", &node, &create_pod(&cluster, "nap", "node-1", json!({})));
    dozing.process.signal(libc::SIGSTOP);
    let waited = || agent.settled().sum("pilotlight_wait_seconds_total", &[r#""nap""#]);
    wait::until("its wait", || waited() > 0.5);
    let annotation = ["annotate", "pod", "nap-5d4f-x", "pilotlight/profile=false"];
    cluster.kubectl(&annotation).assert_status(0);
    wait::until("a pod that opts out asleep to be left alone", || waited() == waited());
    drop(dozing);

    let gone = create_pod(&cluster, "gone", "node-1", json!({}));
    cluster.kubectl(&["delete", "pod", "gone-5d4f-x", "--force"]).assert_status(0);
    let _outliving = Placed::in_pod("outliving", &node, &gone);
    await_true_stacks(&agent, "workload=gone,container=server");

    let said = agent.stop().stderr;
    assert!(said.contains("cannot watch pods") && said.contains("watched again"), "{said}");
    assert!(!said.contains(token.trim()));
}

#[test]
fn rules_keep_cgroups_and_single_programs_from_being_read() {
    let host = Cgroup::new();
    let rules = [
        "--include",
        r#"unit=~"(web|db).service""#,
        "--exclude",
        "unit=db.service",
        "--exclude",
        "comm=agent",
    ];
    for rules in [&rules[..4], &rules] {
        let agent = Agent::start(
            &[rules, &["-F", "199", "--window", "200ms", "--cgroup", &host.path]].concat(),
        );
        let web = host.child("web.service");
        let _placed = [
            ("wanted", &web, "a"),
            ("agent", &web, "b"),
            ("db", &host, "db.service"),
            ("other", &host, "other.service"),
        ]
        .map(|(name, parent, folder)| Placed::start(name, parent, &[folder.into()]));
        await_true_stacks(&agent, "comm=wanted");
        for name in ["db", "other"].into_iter().chain((rules.len() > 4).then_some("agent")) {
            assert_unread(&agent, name);
            assert_eq!(stacks_of(&agent, &format!("comm={name}")).total(), 0, "{name}");
        }
    }
}

#[test]
fn kernel_copies_no_stack_of_an_excluded_program() {
    let host = Cgroup::new();
    for rule in ["unit=db.service", "comm=db"] {
        let agent = Agent::start(&[
            "--exclude",
            rule,
            "--unwind",
            "snapshot",
            "-F",
            "499",
            "--window",
            "200ms",
            "--cgroup",
            &host.path,
        ]);
        let placed = Placed::start("db", &host, &["db.service".into()]);
        let copied = || {
            placed.process.await_cpu_time(std::time::Duration::from_millis(200));
            // The shell that started it was no `db`, and its copies must all have been counted.
            agent.settled().sum("pilotlight_snapshot_bytes_total", &[])
        };
        assert_eq!(copied(), copied(), "{rule}");
    }
}

#[test]
fn rule_that_could_never_match_and_a_missing_cluster_are_explained() {
    let files = Scratch::new();
    let refusal = |options: &[&str]| {
        let mut agent = pilotlight();
        agent
            .env("KUBECONFIG", files.write("config", "users: [{user: {token: hunter2}"))
            .env_remove("KUBERNETES_SERVICE_HOST");
        agent.args(["agent", "--listen", "127.0.0.1:0", "--data-dir", files.folder()]);
        run(agent.args(options).args(["--", &workload("chain"), "1"]))
    };
    refusal(&["--exclude", "namespace=shop"]).assert_status(2).assert_explains("`namespace`");
    assert!(
        !refusal(&["--kubernetes"])
            .assert_status(125)
            .assert_explains("kubeconfig")
            .stderr
            .contains("hunter2")
    );
}

#[test]
fn pod_monitor_and_the_agents_share_one_metrics_token() {
    let files = Scratch::new();
    run(Command::new("cp").args(["-rT", MANIFESTS, files.folder()])).assert_status(0);
    let with_all = files
        .read("kustomization.yaml")
        .replace("# components:", "components:")
        .replace("#   - ", "  - ");
    files.write("page/token", "other");
    files.write("kustomization.yaml", with_all);
    files.write("pod-monitor/metrics-token", "secret");
    let built = run(Command::new("kubectl").args(["kustomize", files.folder()]));
    let text = built.assert_status(0).stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in [
        "data: metrics-token: c2VjcmV0 kind: Secret",
        "name: pilotlight-metrics namespace: pilotlight type: Opaque",
        "credentials: key: metrics-token name: pilotlight-metrics ",
        "name: metrics-token secret: defaultMode: 256 secretName: pilotlight-metrics ",
        "mountPath: /etc/pilotlight/metrics name: metrics-token ",
        "name: PILOTLIGHT_METRICS_TOKEN_FILE value: /etc/pilotlight/metrics/metrics-token ",
        "name: PILOTLIGHT_NODE_NAME",
    ] {
        assert!(text.contains(part), "no `{part}` in {text}");
    }
}
