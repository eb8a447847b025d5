//! A hash of all that decides what the BPF objects do.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::objects::{CARGO_FLAGS, OBJECTS, PACKAGE, RUSTC_FLAGS};
use crate::cargo;

pub fn hash() -> Result<String> {
    let workspace = cargo::workspace();
    let read = |path: &Path| {
        fs::read_to_string(workspace.join(path))
            .with_context(|| format!("cannot read {}", path.display()))
    };

    let mut files = BTreeSet::from([PathBuf::from("profiler-ebpf/Cargo.toml")]);
    list_files(workspace, Path::new("profiler-ebpf/src"), &mut files)?;
    let mut inputs = Vec::new();
    for file in files {
        inputs.extend([file.display().to_string(), read(&file)?]);
    }
    inputs.extend(CARGO_FLAGS.into_iter().chain(RUSTC_FLAGS).map(String::from));
    inputs.extend(OBJECTS.iter().map(|object| format!("{} {}", object.file, object.feature)));
    inputs.push(table(&read(Path::new("Cargo.toml"))?, "[profile.bpf]"));
    inputs.extend(locked_dependencies(&read(Path::new("Cargo.lock"))?, PACKAGE));
    sha256(inputs.join("\0").as_bytes())
}

fn list_files(root: &Path, folder: &Path, files: &mut BTreeSet<PathBuf>) -> Result<()> {
    for entry in fs::read_dir(root.join(folder))? {
        let entry = entry?;
        let path = folder.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            list_files(root, &path, files)?;
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.insert(path);
        }
    }
    Ok(())
}

/// The settings of one table of a manifest.
fn table(manifest: &str, header: &str) -> String {
    manifest
        .lines()
        .skip_while(|line| *line != header)
        .skip(1)
        .take_while(|line| !line.starts_with('['))
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .collect()
}

/// `NAME VERSION CHECKSUM` of `package` and all below it, so that updating a dependency of the
/// user half alone leaves the objects fresh.
fn locked_dependencies(lock_file: &str, package: &str) -> BTreeSet<String> {
    let entries: Vec<&str> = lock_file.split("[[package]]").skip(1).collect();
    let mut found = BTreeSet::new();
    let mut wanted = vec![package];
    while let Some(reference) = wanted.pop() {
        // A reference has a version only where the lock file holds several.
        let mut words = reference.split(' ');
        let (name, version) = (words.next(), words.next());
        let entry = entries.iter().find(|entry| {
            field(entry, "name") == name
                && (version.is_none() || field(entry, "version") == version)
        });
        let Some(entry) = entry else { continue };
        let identity = ["name", "version", "checksum"].map(|key| field(entry, key).unwrap_or("-"));
        if found.insert(identity.join(" ")) {
            let references =
                entry.lines().filter_map(|line| line.strip_prefix(" \"")?.strip_suffix("\","));
            wanted.extend(references);
        }
    }
    found
}

fn field<'a>(entry: &'a str, key: &str) -> Option<&'a str> {
    entry.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(" = \"")?.strip_suffix('"'))
}

fn sha256(bytes: &[u8]) -> Result<String> {
    let mut child = Command::new("sha256sum")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot run sha256sum")?;
    child.stdin.take().expect("it is piped").write_all(bytes)?;
    let output = String::from_utf8(child.wait_with_output()?.stdout)?;
    Ok(output.split_whitespace().next().context("sha256sum printed nothing")?.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lock_entries_below_the_package_count() {
        let lock_file = r#"
[[package]]
name = "kernel-half"
version = "0.1.0"
dependencies = [
 "shared 2.0.0",
]

[[package]]
name = "shared"
version = "1.0.0"
checksum = "old"

[[package]]
name = "shared"
version = "2.0.0"
checksum = "new"

[[package]]
name = "user-half"
version = "0.1.0"
dependencies = [
 "kernel-half",
 "shared 1.0.0",
]
"#;
        let found = Vec::from_iter(locked_dependencies(lock_file, "kernel-half"));
        assert_eq!(found, ["kernel-half 0.1.0 -", "shared 2.0.0 new"]);
    }
}
