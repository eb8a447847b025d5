//! Debian's cloud kernels, downloaded and unpacked under `target`, and never installed.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cargo;
use crate::command::Checked;
use crate::debian::{Archive, find};

struct Series {
    name: &'static str,
    /// Later series reach a release through its security archive.
    suites: &'static [&'static str],
    /// The package that depends on the newest kernel of the series.
    meta_package: &'static str,
}

const SERIES: [Series; 6] = [
    Series { name: "5.10", suites: &["bullseye"], meta_package: "linux-image-cloud-amd64" },
    Series { name: "6.1", suites: &["bookworm"], meta_package: "linux-image-cloud-amd64" },
    Series {
        name: "6.12",
        suites: &["bookworm", "bookworm-security"],
        meta_package: "linux-image-6.12-cloud-amd64",
    },
    Series { name: "arm64-5.10", suites: &["bullseye"], meta_package: "linux-image-cloud-arm64" },
    Series { name: "arm64", suites: &["bookworm"], meta_package: "linux-image-cloud-arm64" },
    Series { name: "arm64-16k", suites: &["trixie"], meta_package: "linux-image-arm64-16k" },
];

/// File systems that containers use, a hash that a process can burn CPU in through `AF_ALG`, and
/// vhost's network device with what it needs.
const MODULES: [&str; 10] = [
    "overlay",
    "fuse",
    "af_alg",
    "algif_hash",
    "wp512",
    "tun",
    "tap",
    "vhost_iotlb",
    "vhost",
    "vhost_net",
];

pub struct Kernel {
    pub image: PathBuf,
    /// A folder of `NAME.ko` files. A module that is built into the kernel has none.
    pub modules: PathBuf,
}

fn names() -> impl Iterator<Item = &'static str> {
    SERIES.iter().map(|series| series.name)
}

pub fn is_arm64(name: &str) -> bool {
    name.starts_with("arm64")
}

pub fn fetch(name: &str) -> Result<Kernel> {
    let series = SERIES.iter().find(|series| series.name == name).with_context(|| {
        let names = Vec::from_iter(names()).join(", ");
        format!("there is no kernel {name}\n  try: one of {names}")
    })?;
    let folder = cargo::cache(&format!("vm/linux-{name}"))?;
    let kernel = Kernel { image: folder.join("vmlinuz"), modules: folder.join("modules") };
    let lock = File::create(folder.join("lock"))?;
    lock.lock()?;
    // A folder from an earlier run may hold other modules.
    let (list, wanted) = (folder.join("modules.txt"), MODULES.join("\n"));
    if !kernel.image.exists() || fs::read_to_string(&list).ok().as_ref() != Some(&wanted) {
        let scratch = folder.join("download");
        let unpacked = scratch.join("unpacked");
        Archive::open(&scratch, if is_arm64(name) { "arm64" } else { "amd64" }, series.suites)
            .and_then(|archive| {
                archive.unpack(&archive.first_dependency(series.meta_package)?, &unpacked)
            })
            .with_context(|| format!("cannot fetch Linux {name} from Debian's archive"))?;
        pick_files(&unpacked, &kernel)?;
        fs::write(list, wanted)?;
        fs::remove_dir_all(&scratch)?;
    }
    Ok(kernel)
}

fn pick_files(unpacked: &Path, kernel: &Kernel) -> Result<()> {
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
