//! What a language's frames cost: BPF time against a native stack as deep, and memory for each process.

use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use super::bpf_time;
use super::process::Process;
use super::report::Figure;
use super::setup::{Bench, FramePointers, HERTZ, MEBIBYTE};
use crate::command::Checked;
use crate::runtimes::{DOTNET, ERLANG, LUAJIT, Language, PERL, PHP, RUBY};

pub const DEPTH: usize = 30;
const REPEATS: usize = 5;
const PROCESSES: usize = 16;

/// It spins under distinct functions, as frames of one function share their reads.
struct Script {
    name: &'static str,
    language: Language,
    file: &'static str,
    /// Its start with `f1`, a function `fTHIS` that calls `fNEXT`, and its end, which calls `fNEXT`.
    parts: [&'static str; 3],
    /// Gets the program.
    compile: &'static str,
    arguments: &'static str,
}

const RUBY_SCRIPT: Script = Script {
    name: "Ruby",
    language: RUBY,
    file: "deep.rb",
    parts: ["def f1; while true do end end", "def fTHIS = fNEXT + 1", "fNEXT"],
    compile: "",
    arguments: "deep.rb",
};

const SCRIPTS: [Script; 7] = [
    RUBY_SCRIPT,
    Script {
        name: "Ruby with YJIT",
        arguments: "--yjit --yjit-call-threshold=1 deep.rb",
        ..RUBY_SCRIPT
    },
    Script {
        name: "PHP",
        language: PHP,
        file: "deep.php",
        parts: [
            "<?php function f1() { while (true); }",
            "function fTHIS() { fNEXT(); }",
            "fNEXT();",
        ],
        compile: "",
        arguments: "deep.php",
    },
    Script {
        name: "Perl",
        language: PERL,
        file: "deep.pl",
        parts: ["sub f1 { $turn++ while 1 }", "sub fTHIS { fNEXT() }", "fNEXT()"],
        compile: "",
        arguments: "deep.pl",
    },
    Script {
        name: "LuaJIT",
        language: LUAJIT,
        file: "deep.lua",
        parts: ["function f1() while true do end end", "function fTHIS() fNEXT() end", "fNEXT()"],
        compile: "",
        arguments: "deep.lua",
    },
    Script {
        name: "Erlang",
        language: ERLANG,
        file: "deep.erl",
        parts: [
            "-module(deep). -export([start/0, f1/0]). f1() -> case get(a) of undefined -> deep:f1(); N -> N end.",
            "fTHIS() -> fNEXT() + 1.",
            "start() -> fNEXT().",
        ],
        compile: r#""$1"c deep.erl"#,
        arguments: "+S1 -noinput -s deep",
    },
    Script {
        name: ".NET",
        language: DOTNET,
        file: "Deep.cs",
        parts: [
            "class Deep { static int f1() { while (true) {} }",
            "static int fTHIS() => fNEXT() + 1;",
            "static int Main() => fNEXT(); }",
        ],
        compile: r#"
            runtime=$(ls -d "${1%/*}"/shared/Microsoft.NETCore.App/*)
            "$1" "${1%/*}"/sdk/*/Roslyn/bincore/csc.dll -nologo -out:Deep.dll Deep.cs -r:"$runtime"/System.Private.CoreLib.dll
            printf '{"runtimeOptions": {"framework": {"name": "Microsoft.NETCore.App", "version": "%s"}}}' \
                "${runtime##*/}" >Deep.runtimeconfig.json"#,
        arguments: "Deep.dll",
    },
];

pub fn measure(bench: &Bench) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for Script { name, language, file, parts: [start, call, end], compile, arguments } in SCRIPTS {
        let numbered = |part: &str, this: usize| {
            part.replace("THIS", &this.to_string()).replace("NEXT", &(this - 1).to_string()) + "\n"
        };
        let calls = String::from_iter((2..DEPTH).map(|depth| numbered(call, depth)));
        fs::write(bench.folder.join(file), format!("{start}\n{calls}{}", numbered(end, DEPTH)))?;
        let command = |program: &std::ffi::OsStr| {
            let mut command = Command::new(program);
            command.current_dir(&bench.folder).env("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1");
            command
        };
        let program = language.newest()?;
        command("sh".as_ref()).args(["-ec", compile, "sh"]).arg(&program).run()?;
        let start = || {
            let process = Process::spawn(command(program.as_ref()).args(arguments.split(' ')))?;
            sleep(Duration::from_millis(300));
            Ok(process)
        };
        figures.extend(against_native(bench, name, start)?);
        let growth = [growth_in_mebibytes(bench, start)?];
        figures
            .push(Figure::new(&format!("RSS for each further {name}"), "MiB", growth).at_most(1.0));
    }
    Ok(figures)
}

pub fn against_native(
    bench: &Bench,
    name: &str,
    start: impl Fn() -> Result<Process>,
) -> Result<[Figure; 2]> {
    let _statistics = bpf_time::enable_statistics()?;
    let time = |process| bpf_time::microseconds_per_sample(bench, &[], &process, bpf_time::FAST);
    let mut native = Command::new(bench.compile("deep", FramePointers::Omitted)?);
    native.args([&(DEPTH - 5).to_string(), "600000"]);
    let pair =
        |_| -> Result<(f64, f64)> { Ok((time(start()?)?, time(Process::spawn(&mut native)?)?)) };
    let pairs = (0..REPEATS).map(pair).collect::<Result<Vec<_>>>()?;
    let ratios = pairs.iter().map(|(own, native)| own / native);
    Ok([
        Figure::new(&format!("BPF time, {name}"), "µs", pairs.iter().map(|(own, _)| *own)),
        Figure::new(&format!("{name} / native"), "times", ratios).at_most(2.0),
    ])
}

/// Of the profiler's peak RSS, for each further process.
pub fn growth_in_mebibytes(bench: &Bench, start: impl Fn() -> Result<Process>) -> Result<f64> {
    let first = start()?;
    let peak = |others: &[Process]| -> Result<f64> {
        sleep(Duration::from_secs(1));
        let mut record = bench.record(&first, HERTZ);
        record.args(others.iter().map(|other| format!("--pid={}", other.pid())));
        Ok(Process::run(record.args(["-d", "3"]))?.peak_resident_bytes as f64)
    };
    let alone = peak(&[])?;
    let others = (0..PROCESSES).map(|_| start()).collect::<Result<Vec<_>>>()?;
    Ok((peak(&others)? - alone) / PROCESSES as f64 / MEBIBYTE)
}
