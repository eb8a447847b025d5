//! Each installed version of an interpreter, with and without its compiler.

use std::process::Command;

use super::cases::Language;
use crate::support::folded::{Profile, Stack};
use crate::support::process::{Process, run};
use crate::support::record::Recorded;
use crate::support::runtime::{attach, interrupt};
use crate::support::scratch::Scratch;
use crate::support::workload::build_in;

pub struct Run {
    pub language: &'static Language,
    program: String,
    pub version: (u32, u32),
    /// Empty for the interpreter alone.
    pub options: &'static str,
    files: Scratch,
}

impl Language {
    /// It says which each is as it is taken, for a failure's output.
    pub fn runs(&'static self) -> impl Iterator<Item = Run> {
        let listed = std::env::var(self.programs[0]).unwrap_or(self.programs[1].into());
        let mut runs = Vec::new();
        for program in listed.split(':') {
            let said = run(Command::new(program).args(self.version)).stdout;
            let numbers: Vec<u32> = said.split('.').take(2).map(|it| it.parse().unwrap()).collect();
            let has_it = |(options, question): &&(&str, &str)| {
                let mut command = Command::new(program);
                run(command.args(options.split(' ')).args([self.version[0], question]))
                    .stdout
                    .ends_with("on")
            };
            for options in std::iter::once("").chain(self.jits.iter().filter(has_it).map(|it| it.0))
            {
                let (program, version) = (program.into(), (numbers[0], numbers[1]));
                runs.push(Run { language: self, program, version, options, files: Scratch::new() });
            }
        }
        let has_jit = runs.iter().any(|run| !run.options.is_empty());
        assert!(has_jit || self.jits.is_empty(), "none of {listed} has its compiler");
        runs.into_iter().inspect(|run| println!("{} {}", run.program, run.options))
    }

    pub fn path(&self) -> String {
        format!("{}/tests/workloads/{}", env!("CARGO_MANIFEST_DIR"), self.script)
    }

    /// With its file.
    pub fn frame(&self, name: &str) -> String {
        format!("{name} ({})", self.script)
    }

    /// The script's own frames without their file, and the native ones that the cases name.
    pub fn outline(&self, stack: &Stack) -> String {
        let file = self.frame("");
        let names = stack.user.iter().filter_map(|frame| {
            let is_wanted = self.natives.contains(&&**frame) || frame == "[unknown]";
            frame.strip_suffix(&file).or(is_wanted.then_some(frame))
        });
        names.collect::<Vec<_>>().join(";")
    }

    /// The same up to `burn`; absent if it is not there.
    pub fn way_to_burn(&self, stack: &Stack) -> Option<String> {
        let outline = self.outline(stack);
        let (before, after) = outline.split_once(&format!(";{}", self.burn))?;
        (!after.contains("[unknown]")).then(|| before.into())
    }
}

impl Run {
    /// It waits for a line before `shapes`.
    pub fn start(&self, shapes: &[&str]) -> Process {
        let built = std::env::var("SUITE_BUILT");
        if built.is_err() && shapes.contains(&"callback") {
            build_in(self.files.folder(), "$CC -shared -fPIC $SOURCES/crossing.c -o crossing.so");
        }
        let mut command = Command::new(&self.program);
        command.env("BRIDGE", built.as_deref().unwrap_or(self.files.folder()));
        command.args(self.options.split_whitespace()).arg(self.language.path());
        let script = Process::spawn(command.args(["waiting", "0"]).args(shapes));
        script.await_output("stdout", "ready");
        script
    }

    /// The script stays until its frames have their names.
    pub fn record(&self, shapes: &[&str], options: &[&str]) -> Recorded {
        let script = self.start(&[shapes, &["waiting", "0"]].concat());
        let recording = attach(&script, &[&["--threads"], options].concat());
        script.send_newline();
        script.await_output("stdout", "ready\nready");
        interrupt(recording)
    }
}

/// Needs `--threads`, which makes the thread's name the first user frame.
pub fn of_thread(profile: &Profile, name: &str) -> Profile {
    profile.only(|stack| stack.user.first().is_some_and(|thread| thread == name))
}
