//! Puts a language runtime from conda-forge into the guest, with what its tests need.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail};

use super::initramfs::Initramfs;
use crate::command::Checked;
use crate::{arm64, cargo, install, runtimes};

/// The parts of the C library that the suite itself does not load.
const LIBRARIES: [&str; 5] =
    ["libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1", "libutil.so.1"];

/// `package` is such as `python=3.14`. Returns the variable that names it to the suite.
pub fn add(image: &mut Initramfs, package: &str, is_arm64: bool) -> Result<String> {
    let (name, _) = package.split_once('=').context("--runtime takes NAME=VERSION")?;
    let fetch =
        if is_arm64 { install::from_conda_forge_for_arm64 } else { install::from_conda_forge };
    let folder = fetch(&package.replace('=', "-"), &[package])?.canonicalize()?;
    let sources = cargo::workspace().join("profiler-user/tests/workloads");
    image.add_tree(&folder, is_needed_to_run)?;
    image.add_tree(&sources, |_| true)?;
    let libraries = if is_arm64 {
        format!("/usr/{}/lib", arm64::TOOLS)
    } else {
        "/lib/x86_64-linux-gnu".into()
    };
    for library in LIBRARIES {
        image.add_file(Path::new("/lib").join(library), &Path::new(&libraries).join(library))?;
    }
    let (variable, path) = match name {
        "python" => ("SUITE_PYTHONS", folder.join("bin/python3")),
        "nodejs" => ("SUITE_NODES", folder.join("bin/node")),
        "openjdk" => {
            let home = runtimes::java_home(folder);
            add_classes(image, &home, &sources, is_arm64)?;
            ("SUITE_JAVA_HOMES", home)
        }
        _ => bail!("there is no runtime {name}\n  try: nodejs, openjdk or python"),
    };
    Ok(format!("{variable}={}", super::quote(&path.to_string_lossy())))
}

fn is_needed_to_run(name: &str) -> bool {
    const FOLDERS: [&str; 7] =
        ["conda-meta", "fonts", "include", "jmods", "node_modules", "share", "test"];
    !FOLDERS.contains(&name) && ![".a", ".sym", ".zip"].iter().any(|end| name.ends_with(end))
}

/// A compiler would take minutes in the guest.
fn add_classes(image: &mut Initramfs, home: &Path, sources: &Path, is_arm64: bool) -> Result<()> {
    const SCRIPT: &str = r#"
        javac --release 8 -Xlint:-options -encoding UTF-8 -d . $(grep -l '^package example' "$1"/*.java)
        "$2" -O2 -shared -fPIC -I"$3/include" -I"$3/include/linux" "$1/bridge.c" -o bridge.so"#;
    let folder = cargo::cache(&format!("vm/classes-{}", std::process::id()))?;
    let compiler = if is_arm64 { format!("{}-gcc", arm64::TOOLS) } else { "gcc".into() };
    let mut shell = Command::new("sh");
    shell
        .args(["-ec", SCRIPT, "sh"])
        .arg(sources)
        .arg(compiler)
        .arg(home)
        .current_dir(&folder)
        .run()?;
    image.add_folder("/opt/java", &folder)?;
    image.add_folder("/opt/java/example", &folder.join("example"))?;
    Ok(fs::remove_dir_all(folder)?)
}
