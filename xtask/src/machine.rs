//! `cargo xtask machine`: the package, the image and the manifests, on a whole Debian machine in QEMU.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::{Checked, as_root};
use crate::{cargo, dist, install};

/// The last release, from which the package must upgrade, and whose agents a page must understand.
const RELEASED: &str = "983455b";
const SCRIPT: &str = "xtask/src/machine.sh";

/// Makes what the tests need, but for the cluster's tools.
pub fn prepare() -> Result<()> {
    install::packages(&[
        "buildah",
        "busybox-static",
        "e2fsprogs",
        "mmdebstrap",
        "qemu-system-x86",
    ])?;
    let (folder, script) = (cargo::cache("machine")?, fs::read(cargo::workspace().join(SCRIPT))?);
    if fs::read(folder.join("made-by")).ok().as_ref() != Some(&script) {
        let kubelet = cluster_tools()?[0].join("kubelet");
        as_root("sh").arg(cargo::workspace().join(SCRIPT)).args([&folder, &kubelet]).run()?;
        fs::write(folder.join("made-by"), script)?;
    }
    released()?;
    dist::main(&["--native".into()])
}

/// The folders of kubectl with its servers, and of helm.
pub fn cluster_tools() -> Result<[PathBuf; 2]> {
    let servers = ["kubernetes-server", "kubernetes-client", "etcd"];
    let folders = [
        install::from_conda_forge("kubernetes", &servers)?,
        install::from_conda_forge("helm", &["kubernetes-helm"])?,
    ];
    Ok(folders.map(|folder| folder.join("bin")))
}

/// Builds the last release from the repository's history, and returns its binary. Its package is beside it.
pub fn released() -> Result<PathBuf> {
    let (folder, source) = (cargo::cache("released")?, cargo::cache("released/source")?);
    let binary = folder.join("pilotlight");
    if !binary.exists() {
        let archive = folder.join("source.tar");
        let written = Command::new("git")
            .args(["archive", RELEASED, "-o"])
            .arg(&archive)
            .current_dir(cargo::workspace())
            .run();
        written.context("the last release is not in this clone\n  try: git fetch --unshallow")?;
        Command::new("tar").arg("-xf").arg(&archive).current_dir(&source).run()?;
        let manifest = source.join("Cargo.toml").display().to_string();
        let target = cargo::workspace().join("target").display().to_string();
        let built = dist::build_native(
            &["--manifest-path", &manifest, "--target-dir", &target],
            folder.join("built"),
        )?;
        Command::new(source.join("deploy/debian/build")).args([&built, &folder]).run()?;
        fs::rename(built, &binary)?;
    }
    Ok(binary)
}
