//! Under sudo, root is used for sampling and for nothing else.
//! sudo itself never runs, so that the host's sudoers and users stay as they are.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use crate::support::folded::Profile;
use crate::support::host::{NOBODY, forget_sudo, pilotlight};
use crate::support::process::run;
use crate::support::scratch::Scratch;
use crate::support::workload::{CHAIN, workload};

/// pilotlight as `nobody` would start it through sudo.
pub fn under_sudo() -> Command {
    let (mut command, id) = (pilotlight(), NOBODY.to_string());
    command.envs([("SUDO_UID", id.as_str()), ("SUDO_GID", &id), ("SUDO_USER", "nobody")]);
    command
}

#[test]
fn command_and_files_belong_to_the_invoking_user() {
    let home = Scratch::owned_by(NOBODY);
    let mut command = under_sudo();
    command.current_dir(home.folder()).args([
        "record",
        "-o",
        "out.folded",
        "--stats",
        "stats.json",
    ]);
    let script = "id -u; id -ru; id -G; grep CapPrm /proc/self/status";
    let output = run(command.args(["--", "sh", "-c", script]));
    assert_eq!(output.assert_status(0).stdout, "65534\n65534\n65534\nCapPrm:\t0000000000000000\n");
    for name in ["out.folded", "stats.json"] {
        let file = fs::metadata(home.path(name)).unwrap();
        assert_eq!((file.uid(), file.gid()), (NOBODY, NOBODY), "{name}");
    }
}

#[test]
fn output_that_only_root_could_write_is_refused() {
    let roots = Scratch::new();
    let file = roots.write("kept.folded", "root's own");
    let output = run(under_sudo().args(["record", "-o", &file, "--", "true"]));
    output.assert_status(125).assert_explains(&file);
    assert_eq!(roots.read("kept.folded"), "root's own");
}

#[test]
fn as_root_keeps_root() {
    let home = Scratch::owned_by(NOBODY);
    let options = ["record", "--as-root", "-o", &home.path("out.folded")];
    let output = run(under_sudo().args(options).args(["--", "id", "-u"]));
    assert_eq!(output.assert_status(0).stdout, "0\n");
}

/// Like sudo, it resets the environment and PATH. It gets root from a capability that the test
/// lends to this one process tree.
const STAND_IN_SUDO: &str = r#"#!/bin/sh
[ "$1" = -- ] && shift
exec setpriv --reuid=0 --regid=0 --clear-groups --inh-caps=-all --ambient-caps=-all \
    env -i PATH=/usr/bin:/bin HOME=/root SUDO_UID="$(id -u)" SUDO_GID="$(id -g)" \
    SUDO_USER=nobody "$@"
"#;

#[test]
fn sudo_option_gains_root_and_gives_the_command_the_environment_of_the_caller() {
    let home = Scratch::owned_by(NOBODY);
    home.write_executable("sudo", STAND_IN_SUDO);
    home.write_executable("chain", fs::read(workload("chain")).unwrap());
    home.copy_of_pilotlight();

    let mut command = Command::new("setpriv");
    forget_sudo(&mut command)
        .args([format!("--reuid={NOBODY}"), format!("--regid={NOBODY}")])
        .args(["--clear-groups", "--inh-caps=+setuid,+setgid", "--ambient-caps=+setuid,+setgid"])
        .current_dir(home.folder())
        .env("PATH", format!("{}:/usr/bin:/bin", home.folder()))
        .env("GREETING", "two words")
        .args(["pilotlight", "record", "--sudo", "-o", "out.folded", "--"])
        .args(["sh", "-c", "id -u; echo \"$GREETING\"; chain 300; exit 7"]);
    assert_eq!(run(&mut command).assert_status(7).stdout, "65534\ntwo words\n");

    let profile = Profile::parse(&home.read("out.folded"));
    profile.only(|stack| stack.process == "chain").assert_true_stack(CHAIN);
    assert_eq!(fs::metadata(home.path("out.folded")).unwrap().uid(), NOBODY);
}
