//! `cargo xtask dist`: static binaries and .debs for x86-64 and arm64, in `target/dist`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail, ensure};

use crate::command::Checked;
use crate::{arm64, cargo, install};

const TARGET: &str = "x86_64-unknown-linux-musl";

pub fn main(arguments: &[String]) -> Result<()> {
    let folder = cargo::cache("dist")?;
    // A script, so that the tests can pack their binary as root, who may have no cargo.
    let pack = |binary: &Path, native: &Path| {
        Command::new(cargo::workspace().join("deploy/debian/build"))
            .args([binary, &folder, native])
            .run()
    };
    let is_for_both = match arguments {
        [] => true,
        [flag] if flag == "--native" => false,
        [flag, path] if flag == "--binary" => {
            ensure!(Path::new(path).is_file(), "there is no file {path}");
            return pack(path.as_ref(), path.as_ref());
        }
        _ => bail!("usage: cargo xtask dist [--native | --binary PATH]"),
    };
    let native = build_native(&[], folder.join("pilotlight"))?;
    pack(&native, &native)?;
    if is_for_both {
        let (arguments, strip) = (arm64::cargo_arguments()?, format!("{}-strip", arm64::TOOLS));
        pack(
            &build_static(
                &[vec!["--release".into()], arguments].concat(),
                &strip,
                folder.join("pilotlight-arm64"),
            )?,
            &native,
        )?;
    }
    Ok(())
}

pub fn build_native(more: &[&str], binary: PathBuf) -> Result<PathBuf> {
    install::packages(&["binutils", "musl-tools"])?;
    install::rust_target(TARGET)?;
    let usual = [
        "--release",
        "--target",
        TARGET,
        "--config",
        "env.CC_x86_64_unknown_linux_musl='musl-gcc'",
    ];
    build_static(&Vec::from_iter(usual.iter().chain(more).map(|&it| it.into())), "strip", binary)
}

fn build_static(arguments: &[String], strip: &str, binary: PathBuf) -> Result<PathBuf> {
    let mut build = cargo::command();
    build.args(["build", "--locked", "--bin", "pilotlight"]).args(arguments);
    let [built] = cargo::executables(&mut build, [cargo::Product::Binary])?;
    let segments = Command::new("readelf").arg("--program-headers").arg(&built).read()?;
    ensure!(
        !segments.contains("INTERP"),
        "{} is not static\n  try: unset RUSTFLAGS",
        built.display()
    );
    Command::new(strip).arg(built).arg("-o").arg(&binary).run()?;
    println!("{}", binary.display());
    Ok(binary)
}
