//! `cargo xtask bpf`: profiler-ebpf's sources in, the committed BPF objects out.
//! They are committed so that users need only stable cargo.

mod sources;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::command::Checked;
use crate::{cargo, install};

const PACKAGE: &str = "pilotlight-ebpf";
const TARGET: &str = "bpfel-unknown-none";
const CARGO_FLAGS: [&str; 8] =
    ["--bin", "programs", "--profile", "bpf", "--target", TARGET, "-Z", "build-std=core"];
const RUSTC_FLAGS: [&str; 2] = ["-Cdebuginfo=2", "-Clink-arg=--btf"];

pub struct Object {
    file: &'static str,
    architecture: &'static str,
    feature: &'static str,
}

/// Kernels before 5.17 lack the helpers that walking takes.
pub const OBJECTS: [Object; 4] = [
    Object { file: "x86_64-walk.o", architecture: "x86_64", feature: "walk" },
    Object { file: "x86_64-copy.o", architecture: "x86_64", feature: "programs" },
    Object { file: "aarch64-walk.o", architecture: "aarch64", feature: "walk" },
    Object { file: "aarch64-copy.o", architecture: "aarch64", feature: "programs" },
];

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

impl Object {
    /// Flags differ by architecture, and a change of flags rebuilds `core`.
    fn build_folder(&self) -> Result<PathBuf> {
        cargo::cache(&format!("bpf-{}", self.architecture))
    }

    /// A cargo command, such as `build` or `clippy`, on this object's code.
    pub fn cargo(&self, subcommand: &str) -> Result<Command> {
        let mut flags = RUSTC_FLAGS.map(String::from).to_vec();
        flags.push(format!("--cfg=bpf_target_arch=\"{}\"", self.architecture));
        // BTF names source files, and no path of the builder's machine belongs in the repository.
        for (path, name) in [
            (cargo::workspace().to_owned(), "/pilotlight"),
            (cargo::home()?, "/cargo"),
            (cargo::sysroot()?, "/rust"),
        ] {
            flags.push(format!("--remap-path-prefix={}={name}", path.display()));
        }
        let mut command = cargo::command();
        command
            .env("RUSTC_BOOTSTRAP", "1")
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
            .args([subcommand, "--package", PACKAGE, "--features", self.feature])
            .args(CARGO_FLAGS)
            .arg("--target-dir")
            .arg(self.build_folder()?);
        Ok(command)
    }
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
