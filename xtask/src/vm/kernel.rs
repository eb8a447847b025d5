//! Debian's cloud kernels, downloaded and unpacked under `target`, and never installed.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cargo;
use crate::command::Checked;

struct Series {
    name: &'static str,
    suite: &'static str,
    /// The package that depends on the newest kernel of the series.
    meta_package: &'static str,
}

const SERIES: [Series; 3] = [
    Series { name: "5.10", suite: "bullseye", meta_package: "linux-image-cloud-amd64" },
    Series { name: "6.1", suite: "bookworm", meta_package: "linux-image-cloud-amd64" },
    Series { name: "6.12", suite: "bookworm", meta_package: "linux-image-6.12-cloud-amd64" },
];

/// File systems that containers use, and a hash that a process can burn CPU in through `AF_ALG`.
const MODULES: [&str; 5] = ["overlay", "fuse", "af_alg", "algif_hash", "wp512"];

pub struct Kernel {
    pub image: PathBuf,
    /// A folder of `NAME.ko` files. A module that is built into the kernel has none.
    pub modules: PathBuf,
}

pub fn names() -> [&'static str; 3] {
    SERIES.map(|series| series.name)
}

pub fn fetch(name: &str) -> Result<Kernel> {
    let series = SERIES.iter().find(|series| series.name == name).with_context(|| {
        let names = names().join(", ");
        format!("there is no kernel {name}\n  try: one of {names}")
    })?;
    let folder = cargo::cache(&format!("vm/linux-{name}"))?;
    let kernel = Kernel { image: folder.join("vmlinuz"), modules: folder.join("modules") };
    let lock = File::create(folder.join("lock"))?;
    lock.lock()?;
    if !kernel.image.exists() {
        let scratch = folder.join("download");
        let package = download(series, &scratch)
            .with_context(|| format!("cannot fetch Linux {name} from Debian's archive"))?;
        unpack(&package, &scratch.join("unpacked"), &kernel)?;
        fs::remove_dir_all(&scratch)?;
    }
    Ok(kernel)
}

/// apt gets sources and state of its own, so that it needs no root and the host's stay as they are.
fn download(series: &Series, scratch: &Path) -> Result<PathBuf> {
    fs::create_dir_all(scratch.join("lists/partial"))?;
    fs::create_dir_all(scratch.join("sources.list.d"))?;
    let source = "deb [arch=amd64 signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]";
    let suite = series.suite;
    let mut sources = format!("{source} http://deb.debian.org/debian {suite} main\n");
    // Later series reach a release through its security archive.
    if series.meta_package.contains(series.name) {
        sources +=
            &format!("{source} http://deb.debian.org/debian-security {suite}-security main\n");
    }
    fs::write(scratch.join("sources.list"), sources)?;

    let apt = |program: &str| {
        let mut command = Command::new(program);
        for (option, path) in [
            ("Dir::Etc::SourceList", "sources.list"),
            ("Dir::Etc::SourceParts", "sources.list.d"),
            ("Dir::State::Lists", "lists"),
            ("Dir::Cache", "."),
        ] {
            command.arg("-o").arg(format!("{option}={}", scratch.join(path).display()));
        }
        command.args(["-o", "Dir::State::Status=/dev/null", "-o", "APT::Sandbox::User=root"]);
        command.current_dir(scratch).env("LC_ALL", "C");
        command
    };
    apt("apt-get").args(["-qq", "update"]).run()?;
    let dependencies = apt("apt-cache").args(["depends", series.meta_package]).read()?;
    let package = dependencies
        .lines()
        .find_map(|line| line.trim().strip_prefix("Depends: "))
        .with_context(|| format!("{} names no kernel", series.meta_package))?;
    eprintln!("Downloading {package}");
    apt("apt-get").args(["-qq", "download", package]).run()?;
    find(scratch, "*.deb")?.context("apt downloaded no package")
}

fn unpack(package: &Path, unpacked: &Path, kernel: &Kernel) -> Result<()> {
    Command::new("dpkg-deb").arg("--extract").args([package, unpacked]).run()?;
    fs::create_dir_all(&kernel.modules)?;
    for name in MODULES {
        let file = format!("{name}.ko");
        if let Some(compressed) = find(unpacked, &format!("{file}.xz"))? {
            Command::new("unxz").arg(compressed).run()?;
        }
        if let Some(module) = find(unpacked, &file)? {
            fs::rename(module, kernel.modules.join(file))?;
        }
    }
    ensure!(fs::read_dir(&kernel.modules)?.next().is_some(), "the package has none of the modules");
    // Last, since the image's presence says that all is in place.
    let image = find(unpacked, "vmlinuz-*")?.context("the package has no kernel image")?;
    Ok(fs::rename(image, &kernel.image)?)
}

fn find(folder: &Path, pattern: &str) -> Result<Option<PathBuf>> {
    let found = Command::new("find").arg(folder).args(["-type", "f", "-name", pattern]).read()?;
    Ok(found.lines().next().map(PathBuf::from))
}
