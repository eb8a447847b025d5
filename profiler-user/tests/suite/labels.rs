//! Labels: which host, service, container, process and thread a sample came from.

use std::process::Command;

use crate::support::agent::Agent;
use crate::support::cgroup::{Cgroup, mount_point};
use crate::support::host::sysctl;
use crate::support::http::encoded;
use crate::support::process::{Process, run};
use crate::support::wait;
use crate::support::workload::{start, workload};

fn values(agent: &Agent, label: &str, matchers: &str) -> Vec<String> {
    let path = format!("/api/v1/label/{label}/values?match={}", encoded(matchers));
    serde_json::from_value(agent.get(&path).json()["values"].take()).unwrap()
}

#[test]
fn sample_names_its_host_program_build_process_and_thread() {
    let family = start("family", &["100000"]);
    let options = ["-F", "499", "--window", "200ms", "--label", "team=core", "-p", &family.pid()];
    let agent = Agent::start(&options);
    let of_elder = r#"thread="elder""#;
    wait::until("a sample of the thread", || !values(&agent, "comm", of_elder).is_empty());

    let notes = run(Command::new("readelf").args(["--notes", &workload("family")])).stdout;
    let build_id = notes.lines().find_map(|line| line.trim().strip_prefix("Build ID: ")).unwrap();
    for (label, expected) in [
        ("host", sysctl("kernel/hostname").as_str()),
        ("comm", "family"),
        ("pid", &family.pid()),
        ("service_version", &build_id[..12]),
        ("team", "core"),
    ] {
        assert_eq!(values(&agent, label, of_elder), [expected], "{label}");
    }
}

/// Who names a cgroup so; its path; and its service, where it is not a container.
const LAYOUTS: [(&str, &str, Option<&str>); 10] = [
    ("systemd", "system.slice/api.service", Some("api")),
    ("systemd, delegated", "system.slice/db.service/workers", Some("db")),
    ("nobody", "batch", Some("chain")),
    ("Docker, systemd driver", "system.slice/docker-ID.scope", None),
    ("Docker, cgroupfs driver", "docker/ID", None),
    (
        "containerd, systemd driver",
        "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podPOD.slice/cri-containerd-ID.scope",
        None,
    ),
    ("containerd, cgroupfs driver", "kubepods/besteffort/podPOD/ID", None),
    ("CRI-O", "kubepods.slice/kubepods-podPOD.slice/crio-ID.scope", None),
    ("Podman", "machine.slice/libpod-ID.scope/container", None),
    ("Podman, rootless", "user.slice/user@1000.service/user.slice/libpod-ID.scope", None),
];

/// Cgroups below one root, removed deepest first.
struct Tree(Vec<Cgroup>);

impl Tree {
    fn make(&mut self, path: &str) -> String {
        path.split('/').fold(self.0[0].path.clone(), |parent, name| {
            let child = format!("{parent}/{name}");
            if !self.0.iter().any(|cgroup| cgroup.path == child) {
                let parent = self.0.iter().find(|cgroup| cgroup.path == parent).unwrap();
                self.0.push(parent.child(name));
            }
            child
        })
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        while self.0.pop().is_some() {}
    }
}

#[test]
fn cgroups_of_systemd_and_each_container_engine_name_the_service() {
    let mut tree = Tree(vec![Cgroup::new()]);
    let agent = Agent::start(&["-F", "499", "--window", "200ms", "--cgroup", &tree.0[0].path]);
    for (number, (engine, layout, service)) in LAYOUTS.into_iter().enumerate() {
        let id = format!("{number:x}0123456789abcde").repeat(4);
        let pod = "3f0c1a52_7b1d_4c7e_9a10_5d2e8c4b6a97";
        let folder = tree.make(&layout.replace("ID", &id).replace("POD", pod));
        // It is gone before its window closes, as a short job is.
        let script = r#"echo $$ > "$0/cgroup.procs" && exec "$1" 100"#;
        let job =
            Process::spawn(Command::new("sh").args(["-c", script, &folder, &workload("chain")]));
        let of_job = format!(r#"pid="{}",comm="chain""#, job.pid());
        job.finish().assert_status(0);

        wait::until("the job's samples", || !values(&agent, "cgroup", &of_job).is_empty());
        let value = |label| values(&agent, label, &of_job).pop();
        assert_eq!(value("cgroup").as_deref(), folder.strip_prefix(&mount_point()), "{engine}");
        assert_eq!(value("service_name").as_deref(), service.or(Some("chain")), "{engine}");
        assert_eq!(value("container_id"), service.is_none().then_some(id), "{engine}");
        if engine.starts_with("systemd") {
            assert_eq!(value("unit"), service.map(|name| format!("{name}.service")), "{engine}");
        }
    }
}
