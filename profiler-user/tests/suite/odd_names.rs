//! Programs choose their own names. None of them breaks a format.

use std::process::Command;

use serde_json::Value;

use crate::formats::go_pprof;
use crate::support::agent::Agent;
use crate::support::process::{Process, run};
use crate::support::record::record;
use crate::support::scratch::Scratch;
use crate::support::workload::{ENDLESS, build_in};

/// The process and the stack of `chain` after `odd_chain`, as folded text has them.
const PROCESS: &str = "p:q \"r\" \u{fffd}\u{fffd}\\";
const FRAMES: [&str; 4] =
    ["main", "<[u8: 4] as T>::f", "a:b c [d] \"e\" &\\", "line break\u{fffd}[2J\u{fffd}"];

/// Builds `chain` with odd names, and returns a script that becomes it.
pub fn odd_chain(files: &Scratch) -> String {
    build_in(
        files.folder(),
        r#"$CC $SOURCES/chain.c -o plain
        objcopy --redefine-sym 'outer=<[u8; 4] as T>::f' --redefine-sym 'middle=a;b c [d] "e" &\' \
            --redefine-sym "inner=$(printf 'line\nbreak\033[2J\377')" plain odd
        mv odd "$(printf 'p;q "r"\n\001\377\\')""#,
    );
    format!(r#"exec {}/p\;* "$@""#, files.folder())
}

#[test]
fn odd_names_are_one_frame_each_in_every_format() {
    let files = Scratch::new();
    let script = odd_chain(&files);
    let outputs = ["a.svg", "a.pb.gz", "a.speedscope.json", "a.jsonl"].map(|name| files.path(name));
    let mut arguments: Vec<&str> = outputs.iter().flat_map(|path| ["-o", path]).collect();
    arguments.extend(["--", "sh", "-c", &script, "sh", "300"]);
    let recorded = record(&arguments);

    let burning = recorded.profile.count(|stack| stack.process == PROCESS && stack.is(&FRAMES));
    assert!(burning >= 200, "{}", recorded.profile);
    assert!(!recorded.output.stderr.contains('\x1b'), "{:?}", recorded.output.stderr);

    let titles = "import sys, xml.dom.minidom as xml
for title in xml.parse(sys.argv[1]).getElementsByTagName('title'): print(title.firstChild.data)";
    let titles =
        run(Command::new("/usr/bin/python3").args(["-X", "utf8", "-c", titles, &outputs[0]]));
    let in_svg = &titles.assert_status(0).stdout;
    let in_pprof = go_pprof(&outputs[1], &["-raw"]);
    let speedscope: Value = serde_json::from_str(&files.read("a.speedscope.json")).unwrap();
    let in_speedscope = speedscope["shared"]["frames"].to_string();
    let samples = files.read("a.jsonl");
    let in_samples: String = samples
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap().to_string())
        .collect();
    for text in [in_svg, &in_pprof, &in_speedscope, &in_samples] {
        // Formats that can hold a `;` keep it.
        let text = text.replace(';', ":");
        assert!(text.contains(FRAMES[1]) && text.contains("a:b c [d] "), "{text}");
    }
}

#[test]
fn odd_names_leave_the_metrics_valid() {
    let files = Scratch::new();
    let chain =
        Process::spawn(Command::new("sh").args(["-c", &odd_chain(&files), "sh", "0", ENDLESS]));
    chain.await_output("stdout", "ready");
    let agent = Agent::start(&["-F", "499", "--window", "200ms", "-p", &chain.pid()]);
    let metrics = agent.await_metrics(|metrics| metrics.text.contains("break"));
    assert!(!metrics.text.contains(|c: char| c.is_control() && c != '\n'), "{:?}", metrics.text);
    files.write("metrics", &metrics.text);
    build_in(files.folder(), "promtool check metrics < metrics");
}
