//! Installing the tools that a task lacks, on Debian.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cargo;
use crate::command::{Checked, as_root, succeeds};

/// bpf-linker reads rustc's bitcode, so this must be the LLVM that rustc uses.
const LLVM_VERSION: u32 = 22;
const BPF_LINKER_VERSION: &str = "0.13.0";

/// Installs those of the Debian packages that are missing.
pub fn packages(names: &[&str]) -> Result<()> {
    let missing: Vec<&str> = names.iter().copied().filter(|name| !is_installed(name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    ensure!(
        succeeds(Command::new("apt-get").arg("--version")),
        "cannot install {} without apt\n  try: run this task on Debian",
        missing.join(", ")
    );
    eprintln!("Installing {}", missing.join(", "));
    update_package_lists();
    apt_get().args(["install", "--yes", "--no-install-recommends"]).args(missing).run()
}

fn update_package_lists() {
    // One unreachable third-party source fails the update, but need not fail the install.
    if let Err(error) = apt_get().arg("update").run() {
        eprintln!("warning: {error:#}");
    }
}

fn apt_get() -> Command {
    let mut command = as_root("env");
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
    command.args(["-o", "DPkg::Lock::Timeout=300"]);
    command
}

fn is_installed(package: &str) -> bool {
    Command::new("dpkg-query")
        .args(["--show", "--showformat=${db:Status-Status}", package])
        .output()
        .is_ok_and(|output| output.stdout.starts_with(b"installed"))
}

/// Returns `path` with prometheus and promtool. Installing them would start a service, so the
/// packages are only unpacked.
pub fn prometheus(path: &str) -> Result<String> {
    let folder = cargo::cache("prometheus")?;
    let path = format!("{path}:{}/usr/bin", folder.display());
    // promtool has a package of its own since Debian 13. Before, the first package brings both.
    for program in ["prometheus", "promtool"] {
        if succeeds(Command::new(program).arg("--version").env("PATH", &path)) {
            continue;
        }
        unpack(program, &folder)?;
    }
    Ok(path)
}

/// The same for the FPM of the installed PHP. Returns the program.
pub fn php_fpm() -> Result<PathBuf> {
    packages(&["libapparmor1", "php-cli"])?;
    let version = Command::new("php")
        .args(["-r", "echo PHP_MAJOR_VERSION, '.', PHP_MINOR_VERSION;"])
        .read()?;
    let folder = cargo::cache("php-fpm")?;
    let program = folder.join(format!("usr/sbin/php-fpm{version}"));
    if !program.exists() {
        unpack(&format!("php{version}-fpm"), &folder)?;
    }
    Ok(program)
}

fn unpack(package: &str, folder: &Path) -> Result<()> {
    eprintln!("Downloading {package}");
    update_package_lists();
    Command::new("apt-get").args(["-qq", "download", package]).current_dir(folder).run()?;
    Command::new("sh")
        .args(["-c", "dpkg-deb --extract ./*.deb . && rm ./*.deb"])
        .current_dir(folder)
        .run()
}

/// Installs packages from PyPI into a virtual environment of their own, and returns its folder.
pub fn python_environment(name: &str, requirements: &[&str]) -> Result<PathBuf> {
    let folder = cargo::cache(name)?;
    let (wanted, installed) = (requirements.join("\n"), folder.join("requirements.txt"));
    if fs::read_to_string(&installed).ok().as_ref() != Some(&wanted) {
        packages(&["ca-certificates", "python3-venv"])?;
        Command::new("/usr/bin/python3").args(["-m", "venv", "--clear"]).arg(&folder).run()?;
        let quickly = ["install", "--quiet", "--no-compile", "--disable-pip-version-check"];
        Command::new(folder.join("bin/pip")).args(quickly).args(requirements).run()?;
        fs::write(installed, wanted)?;
    }
    Ok(folder)
}

/// Installs packages that Debian lacks into a folder of their own, and returns it.
pub fn from_conda_forge(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let folder = cargo::cache("conda")?.join(name);
    if !folder.join("conda-meta/history").exists() {
        let installer = python_environment("installer", &["py-rattler>=0.15,<1"])?;
        eprintln!("Installing {}", packages.join(", "));
        Command::new(installer.join("bin/python"))
            .args(["-c", include_str!("conda.py")])
            .arg(&folder)
            .args(packages)
            .run()?;
    }
    Ok(folder)
}

pub fn llvm_tools() -> String {
    format!("/usr/lib/llvm-{LLVM_VERSION}/bin")
}

/// The sources of `core`, which the BPF target has no prebuilt copy of.
pub fn rust_sources() -> Result<()> {
    if cargo::sysroot()?.join("lib/rustlib/src/rust/library/core").exists() {
        return Ok(());
    }
    rust_component("rust-src")
}

/// rustfmt and clippy, which a minimal toolchain lacks.
pub fn linters() -> Result<()> {
    for (subcommand, component) in [("fmt", "rustfmt"), ("clippy", "clippy")] {
        if !succeeds(cargo::command().args([subcommand, "--version"])) {
            rust_component(component)?;
        }
    }
    Ok(())
}

fn rust_component(name: &str) -> Result<()> {
    Command::new("rustup")
        .args(["component", "add", name])
        .run()
        .with_context(|| format!("cannot install the Rust component {name}"))
}

/// The standard library for another target.
pub fn rust_target(target: &str) -> Result<()> {
    if cargo::sysroot()?.join("lib/rustlib").join(target).exists() {
        return Ok(());
    }
    Command::new("rustup")
        .args(["target", "add", target])
        .run()
        .with_context(|| format!("cannot install the Rust target {target}"))
}

/// All that building the BPF objects takes.
pub fn bpf_toolchain() -> Result<()> {
    packages(&[&format!("llvm-{LLVM_VERSION}-dev")])?;
    rust_sources()?;
    let version = Command::new("bpf-linker").arg("--version").read();
    if version.is_ok_and(|version| version.contains(BPF_LINKER_VERSION)) {
        return Ok(());
    }
    let path = format!("{}:{}", llvm_tools(), std::env::var("PATH").unwrap_or_default());
    cargo::command()
        .env("PATH", path)
        .args(["install", "bpf-linker", "--locked", "--version", BPF_LINKER_VERSION])
        .args(["--no-default-features", "--features", &format!("llvm-{LLVM_VERSION}")])
        .run()
}
