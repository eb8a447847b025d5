//! JavaScript functions are named in every tier of V8, in each Node that `SUITE_NODES` lists.

use std::process::Command;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use crate::support::folded::{Profile, Stack};
use crate::support::process::{Process, run};
use crate::support::runtime::{assert_reaches_everything, attach, interrupt, record_promptly};
use crate::support::scratch::Scratch;
use crate::support::workload::{build_in, source};

const CHAIN: [&str; 4] = ["run", "outer", "middle", "inner"];
const NOT_INLINING: &str = "--no-turbo-inlining --no-maglev-inlining";

pub fn nodes() -> Vec<String> {
    let list = std::env::var("SUITE_NODES").unwrap_or_else(|_| "node".into());
    list.split(':').map(str::to_owned).collect()
}

struct Run {
    /// From the start, with the kind of each frame.
    all: Profile,
    /// From the first sample that is named. JavaScript frames read `name (script):line`.
    settled: Profile,
}

fn profile(node: &str, flags: &str, script: &str, mode: &str) -> Run {
    let files = Scratch::new();
    let mut command = Command::new(node);
    // Then no other thread compiles or collects, and every sample has the workload's stack.
    command.arg("--single-threaded").args(flags.split_whitespace());
    let process = Process::spawn(command.arg(files.write(script, source(script))).arg(mode));
    process.await_output("stdout", "ready");
    // The endless loop that begins here is compiled anew.
    process.await_cpu_time(Duration::from_millis(100));
    let recording = attach(&process, &["-o", &files.path("samples.jsonl")]);
    process.await_cpu_time(Duration::from_millis(650));
    let all = interrupt(recording).profile;
    let samples = files.read("samples.jsonl");
    let stacks = samples.lines().map(|line| stack_of(&serde_json::from_str(line).unwrap()));
    // Node 26 collects on other threads all the same.
    let stacks = stacks.filter(|stack| !has_part(stack, "PlatformWorkerThread"));
    let settled = stacks.skip_while(|stack| !has_part(stack, script) || !is_whole(stack));
    Run { all, settled: Profile { stacks: settled.collect() } }
}

fn stack_of(sample: &Value) -> Stack {
    let name = |frame: &Value| frame["name"].as_str().unwrap_or("[unknown]").to_owned();
    let with_line = |frame: &Value| format!("{}:{}", name(frame), frame["line"]);
    let user = sample["callchain"]["user"].as_array().unwrap().iter().flat_map(|native| {
        let frames = native["runtime"].as_array();
        frames.map_or_else(|| vec![name(native)], |frames| frames.iter().map(with_line).collect())
    });
    let (user, truncated) = (user.rev().collect(), sample["truncated"] == true);
    Stack { process: String::new(), truncated, user, kernel: Vec::new(), count: 1 }
}

/// The functions of tiers.js from `run` on, each with its line or the suffix of its kind.
fn chain(stack: &Stack) -> Vec<(&str, &str)> {
    let frames = stack.user.iter().filter_map(|frame| frame.split_once(" (tiers.js)"));
    frames.skip_while(|(name, _)| *name != "run").collect()
}

fn is_whole(stack: &Stack) -> bool {
    !stack.truncated && !stack.has("[unknown]:0")
}

fn has_chain(stack: &Stack) -> bool {
    is_whole(stack) && chain(stack).iter().map(|(name, _)| *name).eq(CHAIN)
}

/// Whether it names a function that was not there, or lacks a caller and does not say so.
fn is_wrong(stack: &Stack) -> bool {
    let frames = stack.user.iter().skip_while(|frame| !frame.contains(" (tiers.js):"));
    let mut named = frames.filter(|frame| frame.contains(".js):") || frame.contains(" (node:"));
    let mut truth = ["<anonymous>"].iter().chain(&CHAIN).map(|name| format!("{name} (tiers.js):"));
    if is_whole(stack) {
        !named.all(|frame| truth.next().is_some_and(|name| frame.starts_with(&name)))
    } else {
        !named.all(|frame| truth.any(|name| frame.starts_with(&name)))
    }
}

fn has_part(stack: &Stack, part: &str) -> bool {
    stack.user.iter().any(|frame| frame.contains(part))
}

#[track_caller]
fn assert_exact(case: &str, profile: &Profile, is_exact: impl Fn(&Stack) -> bool) {
    println!("{case}: {} of {} samples", profile.count(&is_exact), profile.total());
    profile.assert_share(95.0, is_exact);
}

#[test]
fn each_tier_gives_the_true_stack_with_its_lines() {
    // A name, V8's flags, and the kind that `inner` then has. A Node that was built without Maglev
    // stays in Sparkplug.
    let tiers = [
        ("interpreter", "--no-sparkplug --no-maglev --no-turbofan".to_owned(), Some("")),
        ("Sparkplug", "--always-sparkplug --no-maglev --no-turbofan".to_owned(), Some("_[j]")),
        ("Maglev", format!("--maglev --no-turbofan {NOT_INLINING}"), Some("_[j]")),
        ("Maglev, inlining", "--maglev --no-turbofan".to_owned(), None),
        ("TurboFan", format!("--no-maglev {NOT_INLINING}"), Some("_[j]")),
        ("inlined", "--no-maglev".to_owned(), Some("_[i]")),
    ];
    let script = source("tiers.js");
    let lines = CHAIN.map(|name| {
        let line = script.lines().position(|line| line.ends_with(&format!("// in {name}")));
        format!(":{}", line.unwrap() + 1)
    });
    let expected = Vec::from_iter(CHAIN.into_iter().zip(lines.iter().map(String::as_str)));
    for node in nodes() {
        let version = run(Command::new(&node).arg("--version")).stdout;
        for (tier, flags, kind) in &tiers {
            // In Node 24, Maglev records where its calls are, and nothing between them.
            let lines =
                if tier.starts_with("Maglev") && version.starts_with("v24") { 3 } else { 4 };
            let Run { all, settled } = profile(&node, flags, "tiers.js", "arithmetic");
            assert_exact(&format!("{node}, {tier}"), &settled, |stack| {
                has_chain(stack) && chain(stack)[..lines] == expected[..lines]
            });
            if let Some(kind) = kind {
                all.only(has_chain).assert_share(95.0, |stack| chain(stack)[3].1 == *kind);
            }
        }
    }
}

#[test]
fn node_with_no_flags_reaches_doctor_history_and_metrics() {
    for node in nodes() {
        let files = Scratch::new();
        let script = files.write("tiers.js", source("tiers.js"));
        let process = Process::spawn(Command::new(&node).args([&script, "arithmetic"]));
        process.await_output("stdout", "ready");
        let stored = assert_reaches_everything(&process, "V8", "inner (tiers.js)");
        let in_script = stored.only(|stack| has_part(stack, "(tiers.js)"));
        assert_exact(&format!("{node}, no flags"), &in_script, has_chain);
    }
}

#[test]
fn function_without_a_frame_yet_keeps_its_caller() {
    for node in nodes() {
        let Run { settled, .. } = profile(&node, NOT_INLINING, "tiers.js", "brief");
        assert_exact(&format!("{node}, brief calls"), &settled, |stack| {
            let names = Vec::from_iter(chain(stack).into_iter().map(|(name, _)| name));
            is_whole(stack) && (names == CHAIN || names == CHAIN[..3])
        });
        settled.assert_share(15.0, has_chain);
    }
}

#[test]
fn names_hold_while_the_collector_moves_functions_and_code() {
    // Maglev records no position for the slow path of an allocation.
    let flags = "--no-maglev --stress-compaction --gc-global --min-semi-space-size=64";
    // V8 gets round to compiling the callers at some moment, and `inner` is not running then.
    let running = |profile: &Profile| profile.only(|stack| !has_part(stack, "CompileOptimized"));
    for node in nodes() {
        let Run { settled, .. } = profile(&node, "--no-maglev", "tiers.js", "garbage");
        assert_exact(&format!("{node}, garbage"), &running(&settled), has_chain);
        settled.assert_share(100.0, |stack| !is_wrong(stack));
        settled.assert_share(5.0, |stack| has_part(stack, "CollectGarbage"));

        let Run { settled, .. } = profile(&node, flags, "tiers.js", "garbage");
        // Code that moves before it is read gives a frame marked unknown, and never a wrong one.
        println!("{node}, compaction: {} of {} samples", settled.count(has_chain), settled.total());
        settled.assert_share(70.0, has_chain);
        settled.assert_share(100.0, |stack| !is_wrong(stack));
        // The rest is the callers' own time, or `[anonymous code]` under the C library.
        running(&settled).only(is_whole).assert_share(95.0, has_chain);
        settled.assert_share(5.0, |stack| has_part(stack, "MarkCompact"));
    }
}

#[test]
fn worker_thread_has_its_own_functions() {
    for node in nodes() {
        let Run { settled, .. } = profile(&node, "", "tiers.js", "worker");
        assert_exact(&format!("{node}, worker"), &settled, |stack| {
            has_chain(stack) && has_part(stack, "Worker::Run")
        });
    }
}

#[test]
fn native_library_sits_above_the_javascript_that_called_it() {
    let order = ["inner (tiers.js)", "processChunkSync (node:zlib)", "deflate"];
    for node in nodes() {
        let Run { settled, .. } = profile(&node, "", "tiers.js", "library");
        let is_compressing = |stack: &Stack| stack.has("deflate");
        settled.assert_share(50.0, is_compressing);
        assert_exact(&format!("{node}, zlib"), &settled.only(is_compressing), |stack| {
            let mut frames = stack.user.iter();
            has_chain(stack) && order.iter().all(|part| frames.any(|frame| frame.contains(part)))
        });
    }
}

#[test]
fn every_kind_of_string_comes_out_as_utf_8() {
    let expected = [
        "holder.inferred (names.js):25",
        "<anonymous> (names.js):25",
        "𝒻 (lone-\u{fffd}.js):13",
        "計算 (切片.js):13",
        "größe (joined-3.js):13",
        "plain (plain.js):13",
        "burn (names.js):17",
    ];
    for node in nodes() {
        let Run { settled, .. } = profile(&node, "--no-maglev", "names.js", "");
        assert_exact(&format!("{node}, names"), &settled, |stack| {
            let named = Vec::from_iter(stack.user.iter().filter(|frame| frame.contains(".js):")));
            named.len() > expected.len()
                && named[named.len() - expected.len()..] == expected
                && has_part(stack, "emit (node:events):")
                && !stack.has("emit (node:events):0")
        });
    }
}

#[test]
fn unknown_version_gives_native_frames_and_one_notice() {
    let program = "int v8dbg_SmiTag; int major __asm__(\"_ZN2v88internal7Version6major_E\") = 99;
        int minor __asm__(\"_ZN2v88internal7Version6minor_E\") = 1; long clock(void);
        int main(void) { while (clock() < 200000); }";
    let files = Scratch::new();
    files.write("node.c", program);
    build_in(files.folder(), "$CC -rdynamic node.c -o node");
    let recorded = record_promptly(&[], &[&files.path("node")]);
    let notices = recorded.output.stderr.matches("V8 99.1 is not supported").count();
    assert_eq!(notices, 1, "{}", recorded.output.stderr);
    recorded.profile.assert_share(75.0, |stack| stack.has("main"));
}

#[test]
fn webassembly_has_its_names_in_both_tiers_and_in_order_with_javascript() {
    const CHAIN: [&str; 5] = [
        "run (assembly.js)",
        "outer (wasm)",
        "middle (wasm)",
        "back (assembly.js)",
        "wasm-function[3] (wasm)",
    ];
    for node in nodes() {
        // Node 22 has another name for it.
        let options = run(Command::new(&node).arg("--v8-options")).stdout;
        let prefix = if options.contains("  --wasm-inlining ") { "" } else { "experimental-" };
        for flags in ["--no-wasm-tier-up --no-wasm-dynamic-tiering", "--no-liftoff"] {
            // An inlined function's time would go to its caller.
            let flags = format!(
                "{flags} --no-turbo-inline-js-wasm-calls --no-{prefix}wasm-inlining {NOT_INLINING}"
            );
            let Run { settled, .. } = profile(&node, &flags, "assembly.js", "");
            assert_exact(&format!("{node}, {flags}"), &settled, |stack| {
                let named = stack.user.iter().filter_map(|frame| Some(frame.rsplit_once(':')?.0));
                is_whole(stack) && named.filter(|it| CHAIN.contains(it)).eq(CHAIN)
            });
        }
    }
}

#[test]
fn source_map_gives_the_names_and_lines_that_were_written_until_its_script_is_replaced() {
    const SCRIPT: &str = "function a(){for(;;)b()}function b(){for(let c=0;c<1e6;c++)d^=c}let d=0;console.log('ready');a()\n";
    // `a` is `serve` of line 3, which calls in line 4. `b` is `total` of line 7, which loops in line 8.
    const MAP: &str = r#"{"version": 3, "sources": ["src/cart.ts"], "names": ["serve", "total"],
        "mappings": "AAEA,SAAAA,IACA,WAGA,SAAAC,IACA,2BAEA"}"#;
    let inline = format!("data:application/json;base64,{}", BASE64_STANDARD.encode(MAP));
    for node in nodes() {
        for (address, is_replaced) in
            [("made.js.map", false), (&*inline, true), ("made.js.map", true)]
        {
            let files = Scratch::new();
            files.write("made.js.map", MAP);
            let script =
                files.write("made.js", format!("{SCRIPT}//# sourceMappingURL={address}\n"));
            let process = Process::spawn(Command::new(&node).args([
                "--single-threaded",
                "--no-turbofan",
                "--no-maglev",
                &script,
            ]));
            process.await_output("stdout", "ready");
            if is_replaced {
                files.write("made.js", format!("\n{SCRIPT}//# sourceMappingURL={address}\n"));
            }
            let recording = attach(&process, &["-o", &files.path("samples.jsonl")]);
            process.await_cpu_time(Duration::from_millis(300));
            interrupt(recording);
            let samples = files.read("samples.jsonl");
            let stacks = samples.lines().map(|line| stack_of(&serde_json::from_str(line).unwrap()));
            let profile =
                Profile { stacks: stacks.filter(|stack| has_part(stack, "s):")).collect() };
            let expected = match is_replaced && address != inline {
                true => ["a (made.js):1", "b (made.js):1"],
                false => ["serve (cart.ts):4", "total (cart.ts):8"],
            };
            profile.assert_share(90.0, |stack| expected.iter().all(|frame| stack.has(frame)));
        }
    }
}

mod peers {
    use std::collections::{HashMap, HashSet};

    use super::*;

    const PROJECT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../web-tests");

    #[test]
    #[ignore = "runs with --all-runtimes"]
    fn node_24_marks_the_inlined_callers_that_maglev_does_not_record() {
        let version = |node: &str| run(Command::new(node).arg("--version")).stdout;
        let node = nodes().into_iter().find(|node| version(node).starts_with("v24")).unwrap();
        let Run { settled, .. } = profile(&node, "--maglev --no-turbofan", "tiers.js", "litter");
        let collecting = settled.only(|stack| has_part(stack, "CollectGarbage"));
        assert_exact("Maglev, collecting", &collecting, |stack| {
            has_chain(stack) || stack.has("[unknown]:0")
        });
    }

    /// Percentages of the samples in tsc's own functions: as the leaf, and anywhere in the stack.
    #[derive(Default)]
    struct Shares {
        own: HashMap<String, f64>,
        total: HashMap<String, f64>,
    }

    impl Shares {
        /// Each stack is leaf first.
        fn of(mut stacks: Vec<(Vec<&str>, u64)>) -> Self {
            stacks.iter_mut().for_each(|(names, _)| names.retain(|name| !is_unnamed(name)));
            stacks.retain(|(names, _)| !names.is_empty());
            let samples: u64 = stacks.iter().map(|(_, count)| count).sum();
            let mut shares = Self::default();
            for (names, count) in stacks {
                let percent = 100.0 * count as f64 / samples as f64;
                *shares.own.entry(names[0].into()).or_default() += percent;
                for name in HashSet::<&str>::from_iter(names) {
                    *shares.total.entry(name.into()).or_default() += percent;
                }
            }
            shares
        }
    }

    fn is_unnamed(name: &str) -> bool {
        name.is_empty() || name == "<anonymous>"
    }

    fn hottest(shares: &HashMap<String, f64>, count: usize) -> Vec<&str> {
        let mut names = Vec::from_iter(shares.keys().map(String::as_str));
        names.sort_by(|one, other| shares[*other].total_cmp(&shares[*one]));
        names.truncate(count);
        names
    }

    /// V8 counts collecting apart, and does not see itself write its profile.
    fn ours(profile: &Profile) -> Shares {
        let is_apart = |frame: &String| {
            ["Heap::CollectGarbage", "disableCPUProfiler"].iter().any(|it| frame.contains(it))
        };
        let stacks = profile.stacks.iter().filter(|stack| !stack.user.iter().any(is_apart));
        let stacks = stacks.map(|stack| {
            let frames = stack.user.iter().rev().filter_map(|it| it.split_once(" (_tsc.js)"));
            (frames.map(|(name, _)| name).collect(), stack.count)
        });
        Shares::of(stacks.collect())
    }

    fn theirs(profile: &Value) -> Shares {
        let nodes = profile["nodes"].as_array().unwrap();
        let mut parents = HashMap::new();
        for node in nodes {
            let children = node["children"].as_array().into_iter().flatten();
            parents.extend(children.map(|child| (child.as_u64(), node)));
        }
        let stacks = nodes.iter().map(|leaf| {
            let path =
                std::iter::successors(Some(leaf), |it| parents.get(&it["id"].as_u64()).copied());
            let frames = path
                .map(|node| &node["callFrame"])
                .filter(|frame| frame["url"].as_str().unwrap().ends_with("/_tsc.js"));
            let names = frames.map(|frame| frame["functionName"].as_str().unwrap());
            (names.collect(), leaf["hitCount"].as_u64().unwrap())
        });
        Shares::of(stacks.collect())
    }

    /// Both profile the same run, as V8 compiles differently each time. V8 also samples a thread
    /// that waits for a CPU, so no other may take it.
    #[test]
    #[ignore = "runs with --all-runtimes"]
    fn tsc_has_the_hottest_functions_that_node_itself_finds() {
        let tsc = format!("{PROJECT}/node_modules/typescript/lib/_tsc.js");
        for node in nodes() {
            let files = Scratch::new();
            let folder = format!("--cpu-prof-dir={}", files.folder());
            // The profile is flat, so it takes many samples to put its functions in order.
            let profiling =
                ["--cpu-prof", "--cpu-prof-interval=500", &folder, "--cpu-prof-name=tsc.json"];
            let command = [&[&node, "--single-threaded"], &profiling[..], &[&tsc, "-p", PROJECT]];
            let recorded = record_promptly(&["-F", "1999"], &command.concat());
            let ours = ours(&recorded.profile);
            let theirs = theirs(&serde_json::from_str(&files.read("tsc.json")).unwrap());
            for (what, least, ours, theirs) in
                [("own", 7, ours.own, theirs.own), ("total", 8, ours.total, theirs.total)]
            {
                let (our_top, their_top) = (hottest(&ours, 20), hottest(&theirs, 10));
                let common = their_top.iter().filter(|name| our_top.contains(name)).count();
                let share = |shares: &HashMap<String, f64>, name| *shares.get(name).unwrap_or(&0.0);
                let gaps = our_top.iter().chain(&their_top);
                let gaps =
                    gaps.map(|&name| ((share(&ours, name) - share(&theirs, name)).abs(), name));
                let (gap, name) = gaps.max_by(|one, other| one.0.total_cmp(&other.0)).unwrap();
                let summary = format!(
                    "{node}, {what} time: {common} of its 10 hottest are among our 20; \
                     the largest difference is {gap:.1} points, for {name}"
                );
                println!("{summary}");
                assert!(common >= least && gap <= 5.0, "{summary}\n{our_top:?}\n{their_top:?}");
            }
        }
    }
}
