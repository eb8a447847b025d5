//! `cargo xtask dist`: a static binary and a .deb, in `target/dist`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail, ensure};

use crate::command::Checked;
use crate::{cargo, install};

const TARGET: &str = "x86_64-unknown-linux-musl";

pub fn main(arguments: &[String]) -> Result<()> {
    let folder = cargo::cache("dist")?;
    let binary = match arguments {
        [] => build_static(&folder)?,
        [flag, path] if flag == "--binary" => {
            ensure!(Path::new(path).is_file(), "there is no file {path}");
            path.into()
        }
        _ => bail!("usage: cargo xtask dist [--binary PATH]"),
    };
    // A script, so that the tests can pack their binary as root, who may have no cargo.
    Command::new(cargo::workspace().join("deploy/debian/build")).arg(binary).arg(folder).run()
}

fn build_static(folder: &Path) -> Result<PathBuf> {
    install::packages(&["binutils", "musl-tools"])?;
    install::rust_target(TARGET)?;
    let arguments = ["build", "--release", "--locked", "--bin", "pilotlight", "--target", TARGET];
    let c_compiler = ["--config", "env.CC_x86_64_unknown_linux_musl='musl-gcc'"];
    let [built] = cargo::executables(&[&arguments[..], &c_compiler].concat(), ["pilotlight"])?;
    let segments = Command::new("readelf").arg("--program-headers").arg(&built).read()?;
    ensure!(
        !segments.contains("INTERP"),
        "{} is not static\n  try: unset RUSTFLAGS",
        built.display()
    );

    let binary = folder.join("pilotlight");
    Command::new("strip").arg(built).arg("-o").arg(&binary).run()?;
    println!("{}", binary.display());
    Ok(binary)
}
