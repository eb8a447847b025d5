//! The systemd unit and the Debian package.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::agent::{Agent, ROOM};
use crate::support::folded::Profile;
use crate::support::host::{self, NOBODY, forget_sudo, pilotlight};
use crate::support::process::{Finished, Process, run};
use crate::support::scratch::Scratch;
use crate::support::workload::{CHAIN, ENDLESS, workload};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");
const DROP_IN: &str = "etc/systemd/system/pilotlight.service.d/perf-event-paranoid.conf";
const ENABLED: &str = "etc/systemd/system/multi-user.target.wants/pilotlight.service";
const CONFIG: &str = "etc/pilotlight/pilotlight.toml";

fn deployed(name: &str) -> String {
    fs::read_to_string(format!("{DEPLOY}/{name}")).unwrap()
}

#[test]
fn systemd_accepts_the_unit_and_its_drop_in() {
    let files = Scratch::new();
    // systemd checks that the program exists.
    let unit = deployed("pilotlight.service").replace("/usr/bin/pilotlight", host::binary());
    fs::create_dir(files.path("pilotlight.service.d")).unwrap();
    files.write("pilotlight.service.d/paranoid.conf", deployed("perf-event-paranoid.conf"));
    let unit = files.write("pilotlight.service", unit);
    let verified = run(Command::new("systemd-analyze").args(["verify", "--man=no", &unit]));
    // A misspelt setting is only a warning.
    let said = &verified.assert_status(0).stderr;
    assert!(!said.contains("pilotlight.service"), "{said}");
}

/// A list of capabilities in the unit as it would be installed here, in setpriv's words.
fn capabilities(setting: &str) -> String {
    let mut unit = deployed("pilotlight.service");
    if host::sysctl("kernel/perf_event_paranoid").parse::<i32>().unwrap() > 2 {
        unit += &deployed("perf-event-paranoid.conf");
    }
    let lists = unit.lines().filter_map(|line| line.strip_prefix(setting)?.strip_prefix('='));
    let names = lists.flat_map(str::split_whitespace);
    names.fold("-all".to_owned(), |all, name| all + &name.replace("CAP_", ",+").to_lowercase())
}

#[test]
fn units_capabilities_suffice_for_true_stacks_of_roots_processes() {
    // Only root may read this program, and only its mapping still leads to it.
    let private = Scratch::new();
    let program = private.path("chain");
    run(Command::new("install").args(["-m", "700", &workload("chain"), &program])).assert_status(0);
    let chain = Process::spawn(Command::new(&program).args(["0", ENDLESS]));
    chain.await_output("stdout", "ready");
    fs::remove_file(program).unwrap();

    let home = Scratch::owned_by(NOBODY);
    let (user, ambient) = (NOBODY.to_string(), capabilities("AmbientCapabilities"));
    let mut command = Command::new("setpriv");
    forget_sudo(&mut command)
        .args(["--reuid", &user, "--regid", &user, "--clear-groups", "--no-new-privs"])
        .args(["--inh-caps", &ambient, "--ambient-caps", &ambient, "--pdeathsig", "KILL"])
        .args(["--bounding-set", &capabilities("CapabilityBoundingSet")])
        .args([&home.copy_of_pilotlight(), "agent", "-F", "997", "-p", &chain.pid()])
        .args(["--config", &format!("{DEPLOY}/pilotlight.toml")])
        // The default budget would thin the samples until none fell in the kernel.
        .args(["--max-cpu", "100%"])
        .args(ROOM)
        .args(["--listen", "127.0.0.1:0", "--data-dir", &home.path("history")]);
    let agent = Agent::launch(&mut command);

    let names_kernel = |profile: &Profile| {
        profile.count(|stack| stack.kernel.iter().any(|frame| frame.contains("clock_gettime"))) > 0
    };
    let profile = agent.await_profile(|profile| profile.total() >= 200 && names_kernel(profile));
    profile.assert_true_stack(CHAIN);
    let said = agent.stop().stderr;
    assert!(!said.contains("CAP_"), "it misses a capability:\n{said}");
}

#[test]
fn example_configuration_has_only_real_keys() {
    let example = deployed("pilotlight.toml");
    // These name or need files that a test does not have. The others are checked with their values.
    let is_file =
        |line: &str| line.contains("\"/etc/pilotlight/") || line.starts_with("pyroscope-user");
    let settings = example.lines().filter_map(|line| line.strip_prefix('#'));
    let (of_files, others): (Vec<_>, Vec<_>) =
        settings.filter(|line| !line.starts_with(' ')).partition(|line| is_file(line));

    let files = Scratch::new();
    let config = files.write("pilotlight.toml", others.join("\n"));
    let own_pid = std::process::id().to_string();
    run(pilotlight().args(["agent", "--check-config", "--config", &config, "-p", &own_pid]))
        .assert_status(0);
    let help = run(pilotlight().args(["agent", "--help"])).stdout;
    for (key, _) in of_files.iter().map(|line| line.split_once(" = ").unwrap()) {
        assert!(help.contains(&format!("--{key} ")), "no option {key}");
    }
}

/// A system for dpkg to install into, in place of the host's.
struct Root(Scratch);

impl Root {
    fn new(perf_event_paranoid: &str) -> Self {
        let root = Scratch::new();
        for folder in ["etc", "proc/sys/kernel", "var/lib/dpkg"] {
            fs::create_dir_all(root.path(folder)).unwrap();
        }
        root.write("etc/passwd", "root:x:0:0::/root:/bin/sh\n");
        root.write("etc/group", "root:x:0:\n");
        root.write("proc/sys/kernel/perf_event_paranoid", perf_event_paranoid);
        Self(root)
    }

    #[track_caller]
    fn dpkg(&self, action: &str, package: &str) -> Finished {
        let finished = run(Command::new("dpkg")
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .args(["--root", self.0.folder(), "--log", &self.0.path("dpkg.log")])
            // The root has no shell and no other packages, and container images leave out manuals.
            .args(["--force-script-chrootless", "--force-depends", "--path-include=*"])
            .args(["--force-unsafe-io", action, package]));
        finished.assert_status(0);
        finished
    }

    fn has(&self, name: &str) -> bool {
        Path::new(&self.0.path(name)).symlink_metadata().is_ok()
    }

    fn has_account(&self) -> [bool; 2] {
        ["etc/passwd", "etc/group"].map(|file| self.0.read(file).contains("\npilotlight:"))
    }
}

#[test]
fn package_installs_records_upgrades_and_purges() {
    let files = Scratch::new();
    let mut build = Command::new(format!("{DEPLOY}/debian/build"));
    build.args([host::binary(), files.folder()]).env("DPKG_DEB_COMPRESSOR_TYPE", "none");
    let package = run(&mut build).assert_status(0).stdout.trim().to_owned();

    let root = Root::new("3\n");
    assert!(root.dpkg("--install", &package).stdout.contains("CAP_SYS_ADMIN"));
    assert_eq!(root.has_account(), [true; 2]);
    for name in [
        CONFIG,
        DROP_IN,
        ENABLED,
        "lib/systemd/system/pilotlight.service",
        "usr/share/bash-completion/completions/pilotlight",
        "usr/share/doc/pilotlight/LICENSE-MIT",
        "usr/share/fish/vendor_completions.d/pilotlight.fish",
        "usr/share/man/man1/pilotlight.1.gz",
        "usr/share/man/man1/pilotlight-agent.1.gz",
        "usr/share/pilotlight/dashboards/grafana/fleet.json",
        "usr/share/pilotlight/dashboards/prometheus/rules.yml",
        "usr/share/pilotlight/perf-event-paranoid.conf",
        "usr/share/zsh/vendor-completions/_pilotlight",
    ] {
        assert!(root.has(name), "no {name}");
    }

    let mut record = Command::new(root.0.path("usr/bin/pilotlight"));
    forget_sudo(&mut record).args(["record", "-o", "-", "--", &workload("chain"), "300"]);
    Profile::parse(&run(&mut record).assert_status(0).stdout).assert_true_stack(CHAIN);

    root.0.write(CONFIG, "frequency = 49\n");
    for choice in [DROP_IN, ENABLED] {
        fs::remove_file(root.0.path(choice)).unwrap();
    }
    root.dpkg("--install", &package);
    assert_eq!(root.0.read(CONFIG), "frequency = 49\n");
    assert!(!root.has(DROP_IN) && !root.has(ENABLED), "the upgrade undid a choice");

    let fresh = Root::new("2\n");
    fresh.dpkg("--install", &package);
    assert!(!fresh.has(DROP_IN), "CAP_SYS_ADMIN where the kernel does not ask for it");

    let used = Root::new("3\n");
    used.dpkg("--install", &package);
    fs::create_dir(used.0.path("var/lib/pilotlight")).unwrap();
    used.0.write("var/lib/pilotlight/history", "");
    used.dpkg("--remove", "pilotlight");
    assert!(used.has("var/lib/pilotlight/history") && used.has(CONFIG));
    used.dpkg("--purge", "pilotlight");
    assert_eq!(used.has_account(), [false; 2]);
    let left =
        run(Command::new("find").args([".", "-name", "*pilotlight*"]).current_dir(used.0.folder()));
    assert_eq!(left.assert_status(0).stdout, "");
}
