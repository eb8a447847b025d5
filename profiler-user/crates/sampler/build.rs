//! Compiles this crate once more, as the library that programs preload.
//!
//! It is linked against no C library, so its imports have no versions and any glibc or musl serves it.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, io};

fn compile(compiler: &mut Command) -> io::Result<()> {
    let variable = |name| env::var_os(name).unwrap_or_default();
    compiler.args(["--edition=2024", "--crate-type=cdylib", "--target"]).arg(variable("TARGET"));
    let options = [
        "opt-level=3",
        "lto",
        "panic=abort",
        "force-unwind-tables",
        "strip=debuginfo",
        "target-feature=-crt-static",
        "link-arg=-nostdlib",
    ];
    compiler.args(options.map(|option| format!("-C{option}")));
    compiler.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    if compiler.status()?.success() { Ok(()) } else { Err(io::Error::other("rustc failed")) }
}

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src");
    let folder = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default());
    let rustc = env::var_os("RUSTC").unwrap_or_default();

    // Before glibc 2.34 `dlsym` is in libdl. An empty one makes the library ask for the real one.
    let (empty, libdl) = (folder.join("empty.rs"), folder.join("libdl.so"));
    fs::write(
        &empty,
        "#![no_std]\n#[panic_handler]\nfn f(_: &core::panic::PanicInfo) -> ! { loop {} }",
    )?;
    compile(
        Command::new(&rustc)
            .arg(empty)
            .arg("-Clink-arg=-Wl,-soname,libdl.so.2")
            .arg("-o")
            .arg(&libdl),
    )?;

    let wrapper = env::var_os("RUSTC_WORKSPACE_WRAPPER").filter(|wrapper| !wrapper.is_empty());
    let mut compiler = Command::new(wrapper.as_ref().unwrap_or(&rustc));
    compiler.args(wrapper.map(|_| &rustc));
    compiler.args(["src/lib.rs", "--crate-name=pilotlight_heap", "--cfg=preloaded"]);
    compiler.args(["-Clink-arg=-Wl,--no-as-needed", &format!("-Clink-arg={}", libdl.display())]);
    compile(compiler.arg("--out-dir").arg(folder))
}
