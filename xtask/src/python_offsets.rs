//! `cargo xtask python-offsets`: the headers of each CPython in, the table of their offsets out.

use std::fs;
use std::process::Command;

use anyhow::{Result, bail, ensure};

use crate::command::Checked;
use crate::{cargo, gcc, runtimes};

const TABLE: &str = "profiler-user/crates/engine/src/runtime/python/layouts.rs";
const PREAMBLE: &str = concat!(include_str!("python_offsets.rs.in"), "\n");

pub fn main(arguments: &[String]) -> Result<()> {
    ensure!(arguments.is_empty(), "usage: cargo xtask python-offsets");
    let (mut text, program) = (PREAMBLE.to_owned(), cargo::cache("python-offsets")?.join("print"));
    let (mut layouts, [mut last_offsets, mut last_places, mut last_tasks]) =
        (String::new(), [None, None, None]);
    for version in runtimes::PYTHONS {
        let headers = runtimes::python(version)?.join(format!("include/python{version}"));
        let [internal, public] =
            [headers.join("internal"), headers].map(|folder| format!("-I{}", folder.display()));
        gcc::compile("xtask/src/python_offsets.c", &["-std=gnu11", &internal, &public], &program)?;
        let printed = Command::new(&program).read()?;
        let [offsets, places, tasks] = Vec::from_iter(printed.split("--"))[..] else {
            bail!("the offsets are cut short")
        };
        let minor = version.trim_start_matches("3.");
        text += &constant(&format!("OFFSETS_{minor}"), "Offsets", offsets, &mut last_offsets);
        text += &constant(&format!("TASKS_{minor}"), "TaskOffsets", tasks, &mut last_tasks);
        layouts += &format!(
            "Layout {{ minor: {minor}, offsets: OFFSETS_{minor}, tasks: TASKS_{minor}, debug_places: "
        );
        if places.trim().is_empty() {
            layouts += "None },";
        } else {
            text += &constant(&format!("PLACES_{minor}"), "Offsets", places, &mut last_places);
            layouts += &format!("Some(PLACES_{minor}) }},");
        }
    }
    let path = cargo::workspace().join(TABLE);
    fs::write(&path, format!("{text}pub const LAYOUTS: &[Layout] = &[{layouts}];"))?;
    Command::new("rustfmt").args(["--edition", "2024"]).arg(path).run()
}

/// Lists only the fields that differ from those of the `last` constant, whose place it then takes.
fn constant(name: &str, kind: &str, fields: &str, last: &mut Option<(String, String)>) -> String {
    let mut lines: Vec<_> = fields.trim().lines().map(String::from).collect();
    if let Some((base, inherited)) = last.replace((name.into(), fields.into())) {
        lines.retain(|line| !inherited.lines().any(|same| same == line));
        lines.push(format!("..{base}"));
    }
    format!("const {name}: {kind} = {kind} {{ {} }};\n\n", lines.concat())
}
