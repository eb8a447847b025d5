//! Downloads and unpacks Debian's packages of any release and architecture, and installs nothing.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::command::Checked;

/// apt with sources and state of its own, so that it needs no root and the host's stay as they are.
pub struct Archive {
    scratch: PathBuf,
    architecture: &'static str,
}

impl Archive {
    /// Each of `suites` is a name such as `bookworm` or `bookworm-security`.
    pub fn open(scratch: &Path, architecture: &'static str, suites: &[&str]) -> Result<Self> {
        fs::create_dir_all(scratch.join("lists/partial"))?;
        fs::create_dir_all(scratch.join("sources.list.d"))?;
        let source = |suite: &&str| {
            let area = if suite.ends_with("-security") { "debian-security" } else { "debian" };
            let key = "signed-by=/usr/share/keyrings/debian-archive-keyring.gpg";
            format!("deb [arch={architecture} {key}] http://deb.debian.org/{area} {suite} main\n")
        };
        fs::write(scratch.join("sources.list"), suites.iter().map(source).collect::<String>())?;
        let archive = Self { scratch: scratch.into(), architecture };
        archive.apt("apt-get").args(["-qq", "update"]).run()?;
        Ok(archive)
    }

    fn apt(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        for (option, path) in [
            ("Dir::Etc::SourceList", "sources.list"),
            ("Dir::Etc::SourceParts", "sources.list.d"),
            ("Dir::State::Lists", "lists"),
            ("Dir::Cache", "."),
        ] {
            command.arg("-o").arg(format!("{option}={}", self.scratch.join(path).display()));
        }
        command.args(["-o", "Dir::State::Status=/dev/null", "-o", "APT::Sandbox::User=root"]);
        command.arg("-o").arg(format!("APT::Architecture={}", self.architecture));
        command.arg("-o").arg(format!("APT::Architectures={}", self.architecture));
        command.args(["-o", "Dir::Cache::Archives=archives/"]);
        command.current_dir(&self.scratch).env("LC_ALL", "C");
        command
    }

    pub fn first_dependency(&self, package: &str) -> Result<String> {
        let dependencies = self.apt("apt-cache").args(["depends", package]).read()?;
        let first = dependencies.lines().find_map(|line| line.trim().strip_prefix("Depends: "));
        first.map(Into::into).with_context(|| format!("{package} depends on nothing"))
    }

    pub fn unpack(&self, package: &str, into: &Path) -> Result<()> {
        eprintln!("Downloading {package}");
        self.apt("apt-get").args(["-qq", "download", package]).run()?;
        self.extract(into)
    }

    pub fn unpack_with_dependencies(&self, packages: &str, into: &Path) -> Result<()> {
        eprintln!("Downloading {packages}, with dependencies");
        fs::create_dir_all(self.scratch.join("archives/partial"))?;
        let options =
            ["-qq", "-o", "Debug::NoLocking=1", "--download-only", "--no-install-recommends"];
        self.apt("apt-get").args(options).arg("install").args(packages.split(' ')).run()?;
        self.extract(into)
    }

    fn extract(&self, into: &Path) -> Result<()> {
        ensure!(find(&self.scratch, "*.deb")?.is_some(), "apt downloaded no package");
        while let Some(file) = find(&self.scratch, "*.deb")? {
            Command::new("dpkg-deb").arg("--extract").args([&file, into]).run()?;
            fs::remove_file(file)?;
        }
        Ok(())
    }
}

pub fn find(folder: &Path, pattern: &str) -> Result<Option<PathBuf>> {
    let found = Command::new("find").arg(folder).args(["-type", "f", "-name", pattern]).read()?;
    Ok(found.lines().next().map(PathBuf::from))
}
