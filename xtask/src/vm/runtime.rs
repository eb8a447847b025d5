//! Puts one of Debian's language runtimes into the arm64 guest, with what its tests need.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use super::initramfs::Initramfs;
use crate::command::{Checked, quote};
use crate::debian::Archive;
use crate::{arm64, cargo};

/// With the tests whose truth does not depend on how fast each instruction is emulated.
pub const TESTED: [(&str, &str); 7] = [
    (
        "trixie/openjdk-25",
        "java::a_deoptimized java::each_stub java::each_tier java::frames_that_are_half_built java::jni \
        java::virtual_threads",
    ),
    ("trixie/nodejs", "node::every_kind node::function_without node::native node::worker"),
    ("trixie/python3.13", "python::code_that_takes python::known_chains python::threads_have"),
    ("trixie/ruby3.3", "ruby::deep_stack ruby::known_chains"),
    ("trixie/php8.4", "php::deep_stack php::known_chains"),
    ("trixie/luajit", "lua::deep_stack lua::known_chains"),
    ("trixie/perl", "perl::deep_stack perl::known_chains"),
];

/// Of the packages' files. Their tools would hide busybox's.
const FOLDERS: [&str; 6] =
    ["etc", "lib", "usr/lib", "usr/share/nodejs", "usr/share/perl", "usr/share/zoneinfo"];

/// `runtime` is such as `trixie/openjdk-25`. Returns the commands that show it to the suite.
pub fn add(image: &mut Initramfs, runtime: &str) -> Result<String> {
    let (suite, name) = runtime.split_once('/').context("--runtime takes RELEASE/NAME")?;
    let is_java = name.starts_with("openjdk-");
    let (variable, package, path) = match name {
        "nodejs" => ("SUITE_NODES", name.into(), "usr/bin/node".into()),
        _ if name.starts_with("python3.") => {
            ("SUITE_PYTHONS", name.into(), format!("usr/bin/{name}"))
        }
        _ if name.starts_with("ruby3.") => ("SUITE_RUBIES", name.into(), format!("usr/bin/{name}")),
        _ if name.starts_with("php8.") => {
            ("SUITE_PHPS", format!("{name}-cli"), format!("usr/bin/{name}"))
        }
        "luajit" => ("SUITE_LUAJITS", name.into(), "usr/bin/luajit".into()),
        "perl" => ("SUITE_PERLS", name.into(), "usr/bin/perl".into()),
        _ if is_java => {
            let home = format!("usr/lib/jvm/java-{}-openjdk-arm64", &name["openjdk-".len()..]);
            ("SUITE_JAVA_HOMES", format!("{name}-jre-headless"), home)
        }
        _ => bail!(
            "there is no runtime {name}\n  try: luajit, nodejs, openjdk-25, perl, php8.4, python3.13 or ruby3.3"
        ),
    };
    let (root, guest) = (unpack("arm64", suite, &package)?, Path::new("/"));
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
        add_built(image, "/opt/java", BUILD_CLASSES, &sources)?;
    }
    add_built(
        image,
        "/opt/built",
        r#""$2-gcc" -shared -fPIC "$1/crossing.c" -o crossing.so"#,
        &sources,
    )?;
    // The suite knows them by the host's path, which a mount of the guest might hide.
    let link = quote(&sources.to_string_lossy());
    Ok(format!(
        "mkdir -p \"$(dirname {link})\"\nln -s /opt/sources {link}\nexport {variable}=/{path}"
    ))
}

/// Returns a root with the files of `packages`, which are parted by spaces, and of all that they need.
pub fn unpack(architecture: &'static str, suite: &str, packages: &str) -> Result<PathBuf> {
    let folder = cargo::cache(&format!("{architecture}/{suite}-{}", packages.replace(' ', "+")))?;
    let (root, scratch) = (folder.join("root"), folder.join("download"));
    if !root.exists() {
        let unpacked = scratch.join("root");
        Archive::open(&scratch, architecture, &[suite])?
            .unpack_with_dependencies(packages, &unpacked)?;
        fs::rename(unpacked, &root)?;
        fs::remove_dir_all(scratch)?;
    }
    Ok(root)
}

fn is_needed_to_run(name: &str) -> bool {
    !["gconv", "systemd", "classes_nocoops.jsa"].contains(&name) && !name.ends_with("coh.jsa")
}

const BUILD_CLASSES: &str = r#"
        headers=$(dirname "$(readlink -e "$(command -v javac)")")/../include
        javac --release 8 -Xlint:-options -encoding UTF-8 -d . $(grep -l '^package example' "$1"/*.java)
        "$2-gcc" -O2 -shared -fPIC -I"$headers" -I"$headers/linux" "$1/bridge.c" -o bridge.so"#;

/// A compiler would take minutes in the guest.
fn add_built(image: &mut Initramfs, place: &str, script: &str, sources: &Path) -> Result<()> {
    let folder = cargo::cache(&format!("vm/built-{}", std::process::id()))?;
    Command::new("sh")
        .args(["-ec", script, "sh"])
        .arg(sources)
        .arg(arm64::TOOLS)
        .current_dir(&folder)
        .run()?;
    image.add_tree(Path::new(place), &folder, |_| true)?;
    Ok(fs::remove_dir_all(folder)?)
}
