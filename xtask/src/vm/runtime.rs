//! Puts one of Debian's language runtimes into the arm64 guest, with what its tests need.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use super::initramfs::Initramfs;
use crate::command::{Checked, quote};
use crate::debian::Archive;
use crate::{arm64, cargo};

const JAVA: &[&str] = &[
    "java::a_deoptimized",
    "java::each_stub",
    "java::each_tier",
    "java::frames_that_are_half_built",
    "java::jni",
];

/// With the tests whose truth does not depend on how fast each instruction is emulated.
pub const TESTED: [(&str, &[&[&str]]); 3] = [
    ("trixie/openjdk-25", &[JAVA, &["java::virtual_threads"]]),
    (
        "trixie/nodejs",
        &[&["node::every_kind", "node::function_without", "node::native", "node::worker"]],
    ),
    (
        "trixie/python3.13",
        &[&["python::code_that_takes", "python::known_chains", "python::threads_have"]],
    ),
];

/// Of the packages' files. Their tools would hide busybox's.
const FOLDERS: [&str; 4] = ["etc", "lib", "usr/lib", "usr/share/nodejs"];

/// `runtime` is such as `trixie/openjdk-25`. Returns the commands that show it to the suite.
pub fn add(image: &mut Initramfs, runtime: &str) -> Result<String> {
    let (suite, name) = runtime.split_once('/').context("--runtime takes RELEASE/NAME")?;
    let is_java = name.starts_with("openjdk-");
    let (variable, package, path) = match name {
        "nodejs" => ("SUITE_NODES", name.into(), "usr/bin/node".into()),
        _ if name.starts_with("python3.") => {
            ("SUITE_PYTHONS", name.into(), format!("usr/bin/{name}"))
        }
        _ if is_java => {
            let home = format!("usr/lib/jvm/java-{}-openjdk-arm64", &name["openjdk-".len()..]);
            ("SUITE_JAVA_HOMES", format!("{name}-jre-headless"), home)
        }
        _ => bail!("there is no runtime {name}\n  try: nodejs, openjdk-25 or python3.13"),
    };
    let (root, guest) = (unpack(suite, &package)?, Path::new("/"));
    let parts = FOLDERS.into_iter().chain((!is_java).then_some(&*path));
    for part in parts.filter(|part| root.join(part).exists()) {
        image.add_tree(&guest.join(part), &root.join(part), is_needed_to_run)?;
    }
    // Since trixie, `/lib` is only a link.
    if root.join("usr/lib").join(arm64::LOADER).exists() {
        image.add_link(
            &guest.join("lib").join(arm64::LOADER),
            &guest.join("usr/lib").join(arm64::LOADER),
        );
    }
    let sources = cargo::workspace().join("profiler-user/tests/workloads").canonicalize()?;
    image.add_tree(Path::new("/opt/sources"), &sources, |_| true)?;
    if is_java {
        add_classes(image, &sources)?;
    }
    // The suite knows them by the host's path, which a mount of the guest might hide.
    let link = quote(&sources.to_string_lossy());
    Ok(format!(
        "mkdir -p \"$(dirname {link})\"\nln -s /opt/sources {link}\nexport {variable}=/{path}"
    ))
}

fn unpack(suite: &str, package: &str) -> Result<PathBuf> {
    let folder = cargo::cache(&format!("arm64/{suite}-{package}"))?;
    let (root, scratch) = (folder.join("root"), folder.join("download"));
    if !root.exists() {
        let unpacked = scratch.join("root");
        Archive::open(&scratch, "arm64", &[suite])?.unpack_with_dependencies(package, &unpacked)?;
        fs::rename(unpacked, &root)?;
        fs::remove_dir_all(scratch)?;
    }
    Ok(root)
}

fn is_needed_to_run(name: &str) -> bool {
    !["gconv", "perl-base", "systemd", "classes_nocoops.jsa"].contains(&name)
        && !name.ends_with("coh.jsa")
}

/// A compiler would take minutes in the guest.
fn add_classes(image: &mut Initramfs, sources: &Path) -> Result<()> {
    const SCRIPT: &str = r#"
        headers=$(dirname "$(readlink -e "$(command -v javac)")")/../include
        javac --release 8 -Xlint:-options -encoding UTF-8 -d . $(grep -l '^package example' "$1"/*.java)
        "$2-gcc" -O2 -shared -fPIC -I"$headers" -I"$headers/linux" "$1/bridge.c" -o bridge.so"#;
    let folder = cargo::cache(&format!("vm/classes-{}", std::process::id()))?;
    Command::new("sh")
        .args(["-ec", SCRIPT, "sh"])
        .arg(sources)
        .arg(arm64::TOOLS)
        .current_dir(&folder)
        .run()?;
    image.add_tree(Path::new("/opt/java"), &folder, |_| true)?;
    Ok(fs::remove_dir_all(folder)?)
}
