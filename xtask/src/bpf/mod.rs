//! `cargo xtask bpf`: profiler-ebpf's sources in, the committed BPF objects out.
//! They are committed so that users need only stable cargo.

mod objects;
mod sources;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

pub use self::objects::OBJECTS;
use self::objects::TARGET;
use crate::command::Checked;
use crate::{cargo, install};

pub fn main(arguments: &[String]) -> Result<()> {
    match arguments {
        [] => build(),
        [flag] if flag == "--check" => check(),
        _ => bail!("usage: cargo xtask bpf [--check]"),
    }
}

fn folder() -> PathBuf {
    cargo::workspace().join("profiler-user/crates/capture/bpf")
}

fn hash_file() -> PathBuf {
    folder().join("sources.sha256")
}

fn build() -> Result<()> {
    install::bpf_toolchain()?;
    fs::create_dir_all(folder())?;
    // Taken first, so that an edit during the build leaves the objects stale.
    let hash = sources::hash()?;
    for object in &OBJECTS {
        object.cargo("build")?.run()?;
        let linked = object.build_folder()?.join(TARGET).join("bpf/programs");
        let stripped = linked.with_extension("stripped");
        // This drops DWARF and keeps BTF, which the kernel needs.
        Command::new(Path::new(&install::llvm_tools()).join("llvm-objcopy"))
            .arg("--strip-debug")
            .args([&linked, &stripped])
            .run()?;
        let bytes = fs::read(&stripped)?;
        let path = folder().join(object.file);
        // Rewriting the same bytes would rebuild the product.
        if fs::read(&path).ok().as_ref() != Some(&bytes) {
            fs::write(&path, &bytes).with_context(|| format!("cannot write {}", path.display()))?;
        }
        eprintln!("Built {} ({} bytes)", path.display(), bytes.len());
    }
    Ok(fs::write(hash_file(), hash + "\n")?)
}

/// Fails if the committed objects were built from other sources. Their bytes depend on the
/// toolchain, so this compares a hash of what went in.
pub fn check() -> Result<()> {
    let recorded = fs::read_to_string(hash_file()).unwrap_or_default();
    let all_present = OBJECTS.iter().all(|object| folder().join(object.file).exists());
    ensure!(
        all_present && recorded.trim() == sources::hash()?,
        "the BPF objects in profiler-user/crates/capture/bpf do not match their sources\n  try: cargo xtask bpf"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn committed_objects_match_their_sources() {
        check().unwrap();
    }

    #[test]
    fn committed_objects_have_btf_and_no_dwarf_or_local_paths() {
        for object in &OBJECTS {
            let bytes = fs::read(folder().join(object.file)).unwrap();
            let text = String::from_utf8_lossy(&bytes);
            assert!(text.contains(".BTF.ext"), "{} has no BTF", object.file);
            for unwanted in [".debug_info", "/.cargo/", "/.rustup/", "/home/", "/root/"] {
                assert!(!text.contains(unwanted), "{} holds {unwanted}", object.file);
            }
        }
    }
}
