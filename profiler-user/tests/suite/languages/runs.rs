//! Each installed version of a language, with and without its compiler.

use std::process::Command;
use std::sync::LazyLock;

use regex::Regex;

use super::cases::Language;
use crate::support::folded::{Profile, Stack};
use crate::support::process::{Process, run};
use crate::support::record::Recorded;
use crate::support::runtime::{attach, interrupt};
use crate::support::scratch::Scratch;
use crate::support::workload::source;

static LUA_SOURCE: LazyLock<String> = LazyLock::new(|| source("chains.lua"));

pub struct Run {
    pub language: &'static Language,
    program: String,
    pub version: (u32, u32),
    /// Empty for the interpreter alone.
    pub options: &'static str,
    files: Scratch,
}

fn command(program: &str, options: &str) -> Command {
    let mut command = Command::new(program);
    for word in options.split_whitespace() {
        match word.split_once('=') {
            Some((name, value)) if !word.starts_with('-') => command.env(name, value),
            _ => command.arg(word),
        };
    }
    command
}

impl Language {
    /// It says which each is as it is taken, for a failure's output.
    pub fn runs(&'static self) -> impl Iterator<Item = Run> {
        let listed = std::env::var(self.programs[0]).unwrap_or(self.programs[1].into());
        let (version, mut runs) = (Regex::new(r"(\d+)\.(\d+)\.").unwrap(), Vec::new());
        for program in listed.split(':') {
            let said = run(Command::new(program).args(self.version)).stdout;
            let (_, numbers) = version.captures(&said).unwrap().extract();
            let numbers: [u32; 2] = numbers.map(|number| number.parse().unwrap());
            let has_it = |(options, question): &&(&str, &[&str])| {
                question.is_empty()
                    || run(command(program, options).args(*question)).stdout.ends_with("on")
            };
            for options in std::iter::once("").chain(self.jits.iter().filter(has_it).map(|it| it.0))
            {
                let (program, version) = (program.into(), (numbers[0], numbers[1]));
                runs.push(Run { language: self, program, version, options, files: Scratch::new() });
            }
        }
        let has_jit = runs.iter().any(|run| !run.options.is_empty());
        // Debian's Ruby for arm64 has none.
        let is_excused =
            self.jits.is_empty() || (self.name == "Ruby" && cfg!(target_arch = "aarch64"));
        assert!(has_jit || is_excused, "none of {listed} has its compiler");
        runs.into_iter().inspect(|run| println!("{} {}", run.program, run.options))
    }

    pub fn path(&self) -> String {
        format!("{}/tests/workloads/{}", env!("CARGO_MANIFEST_DIR"), self.script)
    }

    pub fn frame(&self, name: &str) -> String {
        self.renamed(name).map_or_else(|| self.around.join(name), |name| self.around.join(&name))
    }

    /// A Lua function has only its line.
    fn renamed(&self, name: &str) -> Option<String> {
        let starts = |line: &str| line.contains(&format!("function {name}("));
        let line = self.script.ends_with(".lua").then(|| LUA_SOURCE.lines().position(starts))??;
        Some(format!("function:{}", line + 1))
    }

    /// The script's own frames without their file, and the native ones that the cases name.
    pub fn outline<'a>(&self, stack: &'a Stack) -> String {
        let [before, after] = self.around;
        let names = stack.user.iter().filter_map(|frame| {
            let is_wanted = self.natives.contains(&&**frame) || frame == "[unknown]";
            frame
                .strip_prefix(before)
                .and_then(|it| it.strip_suffix(after))
                .or(is_wanted.then_some(frame))
        });
        let as_written = |name: &'a str| {
            let line = LUA_SOURCE
                .lines()
                .nth(name.strip_prefix("function:")?.parse::<usize>().ok()? - 1)?;
            Some(line.split_once("function ")?.1.split_once('(')?.0)
        };
        names.map(|name| as_written(name).unwrap_or(name)).collect::<Vec<_>>().join(";")
    }

    /// The same up to `burn`; absent if it is not there.
    pub fn way_to_burn(&self, stack: &Stack) -> Option<String> {
        let outline = self.outline(stack);
        let (before, after) = outline.split_once(&format!(";{}", self.burn))?;
        self.under_burn.contains(&after).then(|| before.into())
    }
}

impl Run {
    /// It waits for a line before `shapes`.
    pub fn start(&self, shapes: &[&str]) -> Process {
        let mut prepare = Command::new("sh");
        prepare.args(["-ec", self.language.prepare, "sh", &self.program, &self.language.path()]);
        let prepared = run(prepare.current_dir(self.files.folder()));
        assert!(prepared.status.success(), "{prepared:?}");
        let mut command = command(&self.program, self.options);
        command.current_dir(self.files.folder()).args(prepared.stdout.split_whitespace());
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

/// Between any two turns of Erlang's processes, no process runs.
pub const SCHEDULING: &str = "erts_schedule";

pub fn in_program(profile: &Profile, thread: &str) -> Profile {
    of_thread(profile, thread).only(|stack| !stack.has(SCHEDULING))
}
