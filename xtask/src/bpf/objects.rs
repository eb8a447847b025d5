//! The BPF objects, and how cargo builds each.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::cargo;

pub const PACKAGE: &str = "pilotlight-ebpf";
pub const TARGET: &str = "bpfel-unknown-none";
pub const CARGO_FLAGS: [&str; 8] =
    ["--bin", "programs", "--profile", "bpf", "--target", TARGET, "-Z", "build-std=core"];
pub const RUSTC_FLAGS: [&str; 2] = ["-Cdebuginfo=2", "-Clink-arg=--btf"];

pub struct Object {
    pub file: &'static str,
    architecture: &'static str,
    pub feature: &'static str,
}

/// Kernels before 5.17 lack the helpers that walking takes.
pub const OBJECTS: [Object; 4] = [
    Object { file: "x86_64-walk.o", architecture: "x86_64", feature: "walk" },
    Object { file: "x86_64-copy.o", architecture: "x86_64", feature: "programs" },
    Object { file: "aarch64-walk.o", architecture: "aarch64", feature: "walk" },
    Object { file: "aarch64-copy.o", architecture: "aarch64", feature: "programs" },
];

impl Object {
    /// Flags differ by architecture, and a change of flags rebuilds `core`.
    pub fn build_folder(&self) -> Result<PathBuf> {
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
