//! The interpreters and virtual machines that the tests profile, from Debian and conda-forge.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::command::{Checked, succeeds};
use crate::install;

pub const PYTHONS: [&str; 6] = ["3.9", "3.10", "3.11", "3.12", "3.13", "3.14"];
/// conda-forge's build of it has nearly all of the interpreter's loop in a cold part.
const ODD_PYTHON: &str = "3.12.3";

const JAVAS: [&str; 6] = ["8", "11", "17", "21", "23", "25"];

/// Besides Debian's and the one on PATH.
const GOS: [&str; 7] = ["1.20", "1.21", "1.22", "1.23", "1.24", "1.25", "1.26"];

/// One that the suite has in its table of languages.
pub struct Language {
    variable: &'static str,
    /// Debian's package and its program, which is stripped.
    debian: Option<[&'static str; 2]>,
    /// conda-forge's packages, and their program. Every run has the first `usual` of them.
    conda: (&'static [&'static str], &'static str),
    usual: usize,
}

pub const RUBY: Language = Language {
    variable: "SUITE_RUBIES",
    debian: Some(["ruby", "/usr/bin/ruby"]),
    conda: (&["ruby=4.0", "ruby=3.4", "ruby=3.3", "ruby=3.2"], "bin/ruby"),
    usual: 1,
};
pub const PHP: Language = Language {
    variable: "SUITE_PHPS",
    debian: Some(["php-cli", "/usr/bin/php"]),
    conda: (&["php=8.5", "php=8.1", "php=8.0"], "bin/php"),
    usual: 0,
};
pub const PERL: Language = Language {
    variable: "SUITE_PERLS",
    debian: Some(["perl", "/usr/bin/perl"]),
    conda: (&["perl=5.44", "perl=5.32"], "bin/perl"),
    usual: 0,
};
pub const DOTNET: Language = Language {
    variable: "SUITE_DOTNETS",
    debian: None,
    conda: (&["dotnet-sdk=10", "dotnet-runtime=9", "dotnet-runtime=8"], "lib/dotnet/dotnet"),
    usual: 1,
};
/// Debian's would start a service.
pub const ERLANG: Language = Language {
    variable: "SUITE_ERLANGS",
    debian: None,
    conda: (&["erlang=29", "erlang=28", "erlang=27", "erlang=26"], "bin/erl"),
    usual: 1,
};
pub const LUAJIT: Language = Language {
    variable: "SUITE_LUAJITS",
    debian: Some(["luajit", "/usr/bin/luajit"]),
    conda: (&["luajit=2.1"], "bin/luajit"),
    usual: 0,
};

impl Language {
    fn program_of(&self, package: &str) -> Result<PathBuf> {
        Ok(install::from_conda_forge(&package.replace('=', "-"), &[package])?.join(self.conda.1))
    }

    pub fn newest(&self) -> Result<PathBuf> {
        self.program_of(self.conda.0[0])
    }

    fn install(&self, is_all: bool) -> Result<String> {
        let packages = if is_all { self.conda.0 } else { &self.conda.0[..self.usual] };
        let mut programs =
            packages.iter().map(|it| self.program_of(it)).collect::<Result<Vec<_>>>()?;
        if let Some([package, program]) = self.debian {
            install::packages(&[package])?;
            programs.push(program.into());
        }
        variable(self.variable, programs)
    }
}

/// The folder that it is installed in.
pub fn python(version: &str) -> Result<PathBuf> {
    from_conda_forge("python", version)
}

/// Of a JDK that is installed in `folder`.
fn java_home(folder: PathBuf) -> PathBuf {
    Some(folder.join("lib/jvm")).filter(|home| home.exists()).unwrap_or(folder)
}

/// A folder with pytest's Python, memray and py-spy.
pub fn python_tools() -> Result<PathBuf> {
    Ok(install::python_environment("python-tools", &["memray", "pytest", "py-spy"])?.join("bin"))
}

fn from_conda_forge(name: &str, version: &str) -> Result<PathBuf> {
    install::from_conda_forge(&format!("{name}-{version}"), &[&format!("{name}={version}")])
}

/// One whose compiler takes profiles, as Debian's does not.
pub fn go_with_profiles() -> Result<PathBuf> {
    if succeeds(Command::new("sh").args(["-c", "go help build | grep -q -e -pgo"])) {
        return Ok("go".into());
    }
    Ok(newest_go()?.join("go"))
}

/// The folder of its tools.
pub fn newest_go() -> Result<PathBuf> {
    Ok(from_conda_forge("go-nocgo", GOS[GOS.len() - 1])?.join("bin"))
}

/// Installs them, and returns the variables that name them to the suite. Debian's Python, which
/// is stripped, is always one. Tests that are not about a runtime take the JDK and Node on PATH.
pub fn install(is_all: bool) -> Result<Vec<String>> {
    let mut pythons = vec![PathBuf::from("/usr/bin/python3")];
    let all = [&[ODD_PYTHON][..], &PYTHONS].concat();
    for version in if is_all { &all[..] } else { &all[all.len() - 1..] } {
        pythons.push(python(version)?.join("bin/python3"));
    }
    for version in if is_all { &["3.13", "3.14"][..] } else { &[] } {
        pythons.push(from_conda_forge("python-freethreading", version)?.join("bin/python3"));
    }
    install::packages(&["libpython3-dev", "python3-gevent"])?;
    if !succeeds(Command::new("javac").arg("-version")) {
        install::packages(&["default-jdk-headless"])?;
    }
    let mut variables = vec![variable("SUITE_PYTHONS", pythons)?];
    variables.push(variable("SUITE_NEW_GO", vec![go_with_profiles()?])?);
    let javas = if is_all { &JAVAS[..] } else { &JAVAS[JAVAS.len() - 1..] };
    let javas = javas
        .iter()
        .map(|version| from_conda_forge("openjdk", version).map(java_home))
        .collect::<Result<_>>()?;
    variables.push(variable("SUITE_JAVA_HOMES", javas)?);
    for language in [RUBY, PHP, PERL, DOTNET, ERLANG, LUAJIT] {
        variables.push(language.install(is_all)?);
    }
    variables.push(variable("SUITE_PHP_FPM", vec![install::php_fpm()?])?);
    variables.push(variable("SUITE_DOTNET_SDK", vec![DOTNET.newest()?.with_file_name("")])?);
    if is_all {
        install::packages(&["heaptrack", &python_test_suite()?])?;
        install::packages(&["libclang-dev", "python3-venv"])?;
        install::packages(&["php-codesniffer", "php-excimer", "ruby-stackprof"])?;
        let nodes = ["20", "22", "24", "26"]
            .map(|version| Ok(from_conda_forge("nodejs", version)?.join("bin/node")));
        // This build brings no C compiler of its own, and takes ours.
        let gos = GOS.map(|version| Ok(from_conda_forge("go-nocgo", version)?.join("bin/go")));
        variables.push(variable("SUITE_MORE_GOS", gos.into_iter().collect::<Result<_>>()?)?);
        variables.push(variable("SUITE_NODES", nodes.into_iter().collect::<Result<_>>()?)?);
        let gevent = install::from_conda_forge("gevent-3.14", &["python=3.14", "gevent"])?;
        let with_gevent = vec!["/usr/bin/python3".into(), gevent.join("bin/python3")];
        variables.push(variable("SUITE_GEVENT_PYTHONS", with_gevent)?);
        variables.push(variable("SUITE_PYTHON_TOOLS", vec![python_tools()?])?);
    }
    Ok(variables)
}

fn python_test_suite() -> Result<String> {
    let version = Command::new("/usr/bin/python3")
        .args(["-c", "import sys; print(sys.version_info[1])"])
        .read()?;
    Ok(format!("libpython3.{version}-testsuite"))
}

fn variable(name: &str, paths: Vec<PathBuf>) -> Result<String> {
    Ok(format!("{name}={}", std::env::join_paths(paths)?.display()))
}
