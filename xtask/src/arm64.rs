//! Building for arm64 on an x86-64 host.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::command::Checked;
use crate::debian::Archive;
use crate::{cargo, install};

pub const TARGET: &str = "aarch64-unknown-linux-musl";
/// How the names of the cross tools start, and where their C library is.
pub const TOOLS: &str = "aarch64-linux-gnu";

pub const LOADER: &str = "ld-linux-aarch64.so.1";

/// A folder with arm64's busybox and musl's headers.
pub fn root() -> Result<PathBuf> {
    let (root, scratch) = (cargo::cache("arm64/root")?, cargo::cache("arm64/download")?);
    if !root.join("bin/busybox").exists() {
        let archive = Archive::open(&scratch, "arm64", &["bookworm"])?;
        ["musl-dev", "busybox-static"].iter().try_for_each(|name| archive.unpack(name, &root))?;
    }
    fs::remove_dir_all(scratch)?;
    Ok(root)
}

/// Installs what is missing, and returns cargo's arguments for a static build.
pub fn cargo_arguments() -> Result<Vec<String>> {
    install::packages(&["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"])?;
    install::rust_target(TARGET)?;
    let (compiler, variable) = (format!("{TOOLS}-gcc"), TARGET.replace('-', "_"));
    let own_headers = Command::new(&compiler).arg("-print-file-name=include").read()?;
    let musl = root()?.join("usr/include/aarch64-linux-musl");
    let flags = format!(
        "-nostdinc -isystem {} -isystem {own_headers} -mno-outline-atomics -U_FORTIFY_SOURCE",
        musl.display()
    );
    let settings = [
        format!("target.{TARGET}.linker='{compiler}'"),
        format!("env.CC_{variable}='{compiler}'"),
        format!("env.CFLAGS_{variable}='{flags}'"),
    ];
    let settings = settings.into_iter().flat_map(|setting| ["--config".into(), setting]);
    Ok(["--target", TARGET].map(String::from).into_iter().chain(settings).collect())
}
