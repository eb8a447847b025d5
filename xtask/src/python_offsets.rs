//! `cargo xtask python-offsets`: the headers of each CPython in, the table of their offsets out.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::command::Checked;
use crate::{cargo, gcc, runtimes};

const TABLE: &str = "profiler-user/crates/engine/src/runtime/python/layouts.rs";
const PREAMBLE: &str = "\
//! Written by `cargo xtask python-offsets`, from each version's own headers.

use pilotlight_ebpf::runtime::python::{ABSENT, Offsets};

pub struct Layout {
    pub minor: u8,
    pub offsets: Offsets,
    /// Where a build says each offset itself, in its `_Py_DebugOffsets`.
    pub debug_places: Option<Offsets>,
}

pub const LAYOUTS: &[Layout] = &[
";

pub fn main(arguments: &[String]) -> Result<()> {
    ensure!(arguments.is_empty(), "usage: cargo xtask python-offsets");
    let (mut text, program) = (PREAMBLE.to_owned(), cargo::cache("python-offsets")?.join("print"));
    for version in runtimes::PYTHONS {
        let headers = runtimes::python(version)?.join(format!("include/python{version}"));
        let folders =
            [headers.join("internal"), headers].map(|folder| format!("-I{}", folder.display()));
        gcc::compile(
            "xtask/src/python_offsets.c",
            &["-std=gnu11", &folders[0], &folders[1]],
            &program,
        )?;
        text += &Command::new(&program).read()?;
    }
    let path = cargo::workspace().join(TABLE);
    fs::write(&path, text + "];")?;
    Command::new("rustfmt").args(["--edition", "2024"]).arg(path).run()
}
