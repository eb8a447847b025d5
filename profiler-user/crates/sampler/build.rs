//! Compiles this crate once more, as the library that programs preload.
//!
//! It is linked against no C library, so its imports have no versions and any glibc or musl serves it.

use std::process::Command;
use std::{env, io};

const OPTIONS: [&str; 7] = [
    "opt-level=3",
    "lto",
    "panic=abort",
    "force-unwind-tables",
    "strip=debuginfo",
    "target-feature=-crt-static",
    "link-arg=-nostdlib",
];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src");
    let variable = |name| env::var_os(name).unwrap_or_default();
    // Under clippy, that is the only way to lint it.
    let wrapper = Some(variable("RUSTC_WORKSPACE_WRAPPER")).filter(|wrapper| !wrapper.is_empty());
    let mut compiler = Command::new(wrapper.clone().unwrap_or(variable("RUSTC")));
    compiler.args(wrapper.map(|_| variable("RUSTC")));
    compiler.args([
        "src/lib.rs",
        "--edition=2024",
        "--crate-type=cdylib",
        "--crate-name=pilotlight_heap",
        "--cfg=preloaded",
    ]);
    compiler.arg("--target").arg(variable("TARGET")).arg("--out-dir").arg(variable("OUT_DIR"));
    compiler.args(OPTIONS.map(|option| format!("-C{option}")));
    compiler.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    if compiler.status()?.success() { Ok(()) } else { Err(io::Error::other("rustc failed")) }
}
