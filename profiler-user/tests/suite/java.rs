//! Java methods by name, in each JDK of `SUITE_JAVA_HOMES`, or else that of `javac`.

use std::collections::HashMap;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fs};

use crate::formats::go_pprof;

use crate::support::folded::{MOSTLY, Profile, Stack};
use crate::support::process::Process;
use crate::support::record::Recorded;
use crate::support::runtime::{assert_reaches_everything, attach, interrupt, record_promptly};
use crate::support::scratch::Scratch;
use crate::support::workload::{CHAIN, build_in, source, workload};

const EXACT: f64 = 95.0;

const INTERPRETER: &str = "-Xint";
const C1: &str = "-XX:TieredStopAtLevel=1";
const C2: &str = "-XX:-TieredCompilation";

struct Jdk {
    home: String,
    /// The compiled workloads.
    classes: String,
}

static JDKS: LazyLock<Vec<Jdk>> = LazyLock::new(|| {
    let homes = env::var("SUITE_JAVA_HOMES").unwrap_or_else(|_| {
        build_in("/", r#"dirname "$(dirname "$(readlink -e "$(command -v javac)")")""#)
    });
    let build = |home: &str| {
        let classes = format!("{}/java/{}", env!("CARGO_TARGET_TMPDIR"), home.replace('/', "_"));
        fs::create_dir_all(&classes).unwrap();
        build_in(
            &classes,
            &format!(
                "'{home}/bin/javac' -J{C1} -encoding UTF-8 -d . $SOURCES/*.java
                $CC -shared -fPIC -I'{home}/include' -I'{home}/include/linux' $SOURCES/bridge.c -o bridge.so"
            ),
        );
        Jdk { home: home.into(), classes }
    };
    homes.trim().split(':').map(build).collect()
});

impl Jdk {
    /// Returns once it has warmed up. An option that is not a flag is a command to the compiler.
    /// `main` is always interpreted.
    fn start(&self, class: &str, options: &str) -> Process {
        println!("{} {class} {options}", self.home);
        let options = ["quiet", "exclude,*::main", "-Xbatch", "-XX:+PerfDisableSharedMem"]
            .into_iter()
            .chain(options.split(' '))
            .map(|word| match word.starts_with('-') {
                true => word.to_owned(),
                false => format!("-XX:CompileCommand={word}"),
            });
        let mut java = Command::new(format!("{}/bin/java", self.home));
        java.args(options).args(["-cp", &self.classes, &format!("example.{class}")]);
        let java = Process::spawn(java.arg(format!("{}/bridge.so", self.classes)));
        java.await_output("stdout", "ready");
        // The work changes here, so some of it is compiled again.
        java.await_cpu_time(Duration::from_millis(100));
        java
    }

    fn record(&self, class: &str, options: &str, arguments: &[&str]) -> Recorded {
        let java = self.start(class, options);
        record_while(&java, arguments, |_| java.await_cpu_time(Duration::from_millis(600)))
    }
}

fn record_while(java: &Process, arguments: &[&str], work: impl FnOnce(&Process)) -> Recorded {
    let recording = attach(java, arguments);
    work(&recording.process);
    let mut recorded = interrupt(recording);
    // The JVM's own threads wake by the wall clock, so their share grows on a busy machine.
    recorded.profile = recorded.profile.only(|stack| stack.truncated || !is_housekeeping(stack));
    recorded
}

fn is_housekeeping(stack: &Stack) -> bool {
    !stack.user.iter().any(|frame| is_launcher(frame) || frame.starts_with("example."))
}

fn is_launcher(frame: &str) -> bool {
    frame.contains("JavaMain") || frame.starts_with("libjli.so")
}

/// Lets the profiler run and stops it in turn, so that it reads the JVM long after its samples.
fn record_with_lag(java: &Process) -> Profile {
    let stall = |profiler: &Process| {
        for ms in [60, 90, 130, 170] {
            java.await_cpu_time(Duration::from_millis(60));
            profiler.signal(libc::SIGSTOP);
            java.await_cpu_time(Duration::from_millis(ms));
            profiler.signal(libc::SIGCONT);
        }
    };
    record_while(java, &[], stall).profile
}

/// The frames above the launcher's call of `main`, with no package, if the stack is whole.
fn above_launcher(stack: &Stack) -> Option<Vec<&str>> {
    let stub = stack.user.iter().position(|frame| frame == "call_stub_[j]")?;
    let is_launched = stack.user[..stub].iter().any(|frame| is_launcher(frame));
    let frames = stack.user[stub + 1..].iter().map(|frame| frame.trim_start_matches("example."));
    (!stack.truncated && is_launched).then(|| frames.collect())
}

#[track_caller]
fn assert_exact(profile: &Profile, is_good: impl Fn(&[&str]) -> bool) {
    let is_good = |stack: &Stack| above_launcher(stack).is_some_and(|frames| is_good(&frames));
    println!("  {} of {} samples are exact", profile.count(is_good), profile.total());
    profile.assert_share(EXACT, is_good);
}

#[test]
fn each_tier_gives_the_true_chain_with_files_and_lines() {
    let text = source("Chain.java");
    let cases = [
        (INTERPRETER, "", ["Chain.outer", "Chain.middle", "Chain.inner"]),
        (
            C1,
            " dontinline,example.*::*",
            ["Chain.outer_[j]", "Chain.middle_[j]", "Chain.inner_[j]"],
        ),
        (C2, " inline,example.*::*", ["Chain.outer_[j]", "Chain.middle_[i]", "Chain.inner_[i]"]),
    ];
    for jdk in &*JDKS {
        for (tier, commands, chain) in cases {
            let files = Scratch::new();
            let output = ["-o", &files.path("a.pb.gz")];
            let recorded = jdk.record("Chain", &format!("{tier}{commands}"), &output);
            assert_exact(&recorded.profile, |frames| {
                frames.split_first() == Some((&"Chain.main", &chain))
            });

            let locations = go_pprof(&files.path("a.pb.gz"), &["-raw"]);
            for method in ["main", "outer", "middle", "inner"] {
                let mark = format!("// in {method}");
                let line = 1 + text.lines().position(|line| line.ends_with(&mark)).unwrap();
                let place = format!(" example.Chain.{method} Chain.java:{line}");
                assert!(locations.contains(&place), "no{place} in {locations}");
            }
        }
    }
}

#[test]
fn a_jvm_with_its_usual_tiers_reaches_doctor_history_and_metrics() {
    let names = ["main", "outer", "middle", "inner"].map(|name| format!("Chain.{name}"));
    for jdk in &*JDKS {
        let java = jdk.start("Chain", "-XX:+TieredCompilation");
        let stored = assert_reaches_everything(&java, "HotSpot", "example.Chain.inner");
        assert_exact(&stored.only(|stack| stack.has("example.Chain.main")), |frames| {
            frames.iter().map(|frame| frame.split("_[").next().unwrap()).eq(&names)
        });
    }
}

#[test]
fn young_collections_cost_a_late_profiler_no_names() {
    for jdk in &*JDKS {
        for collector in ["G1", "Parallel", "Serial"] {
            let java = jdk.start("Litter", &format!("{INTERPRETER} -Xmn2m -XX:+Use{collector}GC"));
            let profile = record_with_lag(&java).only(|stack| stack.has("call_stub_[j]"));
            assert_exact(&profile, |frames| {
                frames.first() == Some(&"Litter.main") && !frames.contains(&"[unknown]")
            });
        }
    }
}

#[test]
fn frames_that_are_half_built_keep_their_callers() {
    const NO_INLINING: &str = "dontinline,example.*::*";
    let is_true = |frames: &[&str]| {
        let methods: Vec<&str> = frames
            .iter()
            .map(|frame| frame.trim_end_matches("_[j]"))
            .take_while(|frame| frame.starts_with("Calls"))
            .map(|frame| frame.rsplit_once('.').unwrap().1)
            .collect();
        let is_stray = |frame: &&str| frame.starts_with("Calls") || *frame == "[unknown]";
        !methods.is_empty()
            && ["main", "rounds", "round", "take", "leaf"].starts_with(&methods)
            && !frames[methods.len()..].iter().any(is_stray)
    };
    for jdk in &*JDKS {
        for options in [
            INTERPRETER.to_owned(),
            format!("{C1} {NO_INLINING}"),
            format!("{C2} {NO_INLINING}"),
            format!("{C2} {NO_INLINING} exclude,*::take"),
        ] {
            let profile = jdk.record("Calls", &options, &[]).profile;
            assert_exact(&profile, is_true);
            profile
                .assert_share(10.0, |stack| stack.user.iter().any(|frame| frame.contains(".take")));
        }
    }
}

#[test]
fn each_stub_has_its_own_name_and_its_callers() {
    const PARTS: [(&str, &str); 5] = [
        ("hashLong", "sha512_implCompress"),
        ("hashShort", "sha256_implCompress"),
        ("encrypt", "ghash_processBlocks"),
        ("checksum", "updateBytesCRC32"),
        ("power", "libmPow"),
    ];
    let method = |frame: &str| frame.trim_end_matches("_[j]").to_owned();
    for jdk in &*JDKS {
        // The interpreter calls some stubs too, and builds no frame for that.
        let java = jdk.start("Intrinsics", "dontinline,example.*::* exclude,*::power");
        // The least of the stubs has a twentieth of the time.
        let work = |_: &Process| java.await_cpu_time(Duration::from_secs(1));
        let profile = record_while(&java, &["-F", "3989"], work).profile;
        let working = profile.only(|stack| stack.truncated || stack.has("example.Intrinsics.main"));
        let is_exact = |stack: &Stack| {
            above_launcher(stack).is_some_and(|frames| {
                frames.first() == Some(&"Intrinsics.main")
                    && frames.get(1).is_none_or(|part| part.starts_with("Intrinsics."))
                    && !frames.iter().any(|it| it.starts_with("StubRoutines") || *it == "[unknown]")
            })
        };
        println!("  {} of {} samples are exact", working.count(is_exact), working.total());
        working.assert_share(98.0, is_exact);
        for (part, stub) in PARTS {
            let in_stub =
                profile.only(|stack| stack.user.last().is_some_and(|it| it.starts_with(stub)));
            let part = format!("example.Intrinsics.{part}");
            in_stub
                .assert_share(98.0, |stack| stack.user.iter().any(|frame| method(frame) == part));
        }
    }
}

#[test]
fn generated_classes_have_the_same_names_however_the_run_began() {
    for jdk in &*JDKS {
        let [first, second] = [0, 3].map(|others| {
            let java = jdk.start("Generated", &format!("{INTERPRETER} -Dothers={others}"));
            let work = |_: &Process| java.await_cpu_time(Duration::from_millis(200));
            let profile = record_while(&java, &[], work).profile;
            let hottest = profile.stacks.iter().max_by_key(|stack| stack.count).unwrap();
            let chain = above_launcher(hottest).unwrap().join(";");
            assert_exact(&profile, |frames| frames.join(";") == chain);
            chain
        });
        assert_eq!(first, second);
        for part in
            ["Generated$$Lambda.run", "jdk.proxy.$Proxy.run", "Method.invoke", "Generated.burn"]
        {
            assert!(first.contains(part), "no {part} in {first}");
        }
    }
}

#[test]
fn inlined_method_never_gets_the_time_of_its_neighbour() {
    for jdk in &*JDKS {
        let options = format!("{C2} inline,*::divide inline,*::report dontinline,*::store");
        let profile = jdk.record("Neighbours", &options, &[]).profile;
        let truth = ["Neighbours.main", "Neighbours.work_[j]", "Neighbours.divide_[i]"];
        profile.assert_share(90.0, |stack| {
            above_launcher(stack)
                .is_some_and(|frames| frames.len() > 1 && truth.starts_with(&frames))
        });
        // With this flag, the compiler records every instruction.
        let options = format!("{options} -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints");
        let profile = jdk.record("Neighbours", &options, &[]).profile;
        profile.assert_share(80.0, |stack| above_launcher(stack).is_some_and(|it| it == truth));
    }
}

#[test]
fn jni_keeps_the_true_order_in_both_directions() {
    for jdk in &*JDKS {
        for (tier, suffix) in [(INTERPRETER, ""), (C2, "_[j]")] {
            let [down, up, spin] =
                ["down", "up", "spin"].map(|name| format!("Bridge.{name}{suffix}"));
            // Frames of libjvm lie between the two.
            let start = ["Bridge.main", &down, "Java_example_Bridge_down", "call_java"];
            let end = ["call_stub_[j]", &up, &spin, "Java_example_Bridge_spin"];
            let profile = jdk.record("Bridge", tier, &[]).profile;
            assert_exact(&profile, |frames| frames.starts_with(&start) && frames.ends_with(&end));
        }
    }
}

#[test]
fn a_deoptimized_frame_keeps_its_inlined_methods() {
    let chain = ["Outdated.main", "Outdated.hopeful_[j]", "Outdated.inlined_[i]", "Outdated.bürn𐐀"];
    for jdk in &*JDKS {
        let profile = jdk.record("Outdated", &format!("{C2} exclude,example.*::b*"), &[]).profile;
        assert_exact(&profile, |frames| frames.starts_with(&chain));
    }
}

#[test]
fn an_unloaded_class_never_lends_its_names() {
    let has = |stack: &Stack, part: &str| stack.user.iter().any(|frame| frame.contains(part));
    for jdk in &*JDKS {
        let compiled = "-Dcalls=60000 -XX:ReservedCodeCacheSize=3m exclude,example.Turns::*";
        for (options, is_late) in [
            (format!("{INTERPRETER} -Dcalls=5000 -XX:+UseSerialGC -XX:-UsePerfData"), false),
            (format!("{INTERPRETER} -Dcalls=5000 -XX:+UseSerialGC"), true),
            (format!("{C1} {compiled} -XX:+UseSerialGC"), false),
            (format!("{C2} {compiled} -XX:+UseG1GC"), true),
        ] {
            let files = Scratch::new();
            let options = format!("{options} -Xlog:class+unload:file={}", files.path("unloaded"));
            let profile = match is_late {
                true => record_with_lag(&jdk.start("Turns", &options)),
                false => jdk.record("Turns", &options, &[]).profile,
            };
            assert!(files.read("unloaded").contains("Turns$Blue"));
            for (caller, own, other) in
                [("asPink", "$Pink.", "$Blue."), ("asBlue", "$Blue.", "$Pink.")]
            {
                let turn = profile.only(|stack| has(stack, caller));
                let named = turn.count(|stack| has(stack, own));
                println!("  {named} of {} samples are named", turn.total());
                assert_eq!(turn.count(|stack| has(stack, other)), 0, "{turn}");
                // A turn's first samples may be the last turn's, for all that can be known.
                if !is_late {
                    turn.assert_share(50.0, |stack| has(stack, own));
                }
            }
        }
    }
}

#[test]
fn an_unknown_jvm_gives_native_frames_and_one_notice() {
    for (version, cause) in
        [("11.0.2+9", "HotSpot 11"), ("21+35", "does not export"), ("", "version")]
    {
        let files = Scratch::new();
        let line = format!("Some VM ({version}) for linux-amd64");
        files.write("jvm.c", format!(r#"void *gHotSpotVMStructs; const char line[] = "{line}";"#));
        build_in(files.folder(), "$CC -shared -fPIC jvm.c -o libjvm.so");
        let preload = format!("LD_PRELOAD={}", files.path("libjvm.so"));
        let recorded = record_promptly(&[], &["env", &preload, &workload("chain"), "0", "200"]);
        recorded.profile.assert_share(MOSTLY, |stack| stack.is(CHAIN));
        let said = &recorded.output.stderr;
        let notices: Vec<_> =
            said.lines().filter(|line| line.contains("only native frames")).collect();
        assert!(matches!(notices[..], [notice] if notice.contains(cause)), "{said}");
    }
}

mod peers {
    use super::*;
    use crate::support::process::run;

    const TOP: usize = 10;

    /// Each method's percentage of the samples in which it is the innermost one.
    fn shares<'a>(leaves: impl Iterator<Item = (&'a str, u64)>) -> HashMap<&'a str, f64> {
        let mut counts = HashMap::<&str, f64>::new();
        leaves.for_each(|(name, count)| *counts.entry(name).or_default() += count as f64);
        let total: f64 = counts.values().sum();
        assert!(total >= 200.0, "only {total} samples");
        counts.into_iter().map(|(name, count)| (name, 100.0 * count / total)).collect()
    }

    /// Flight Recorder samples only threads that run Java code, and leaves out generated classes.
    fn innermost_method(stack: &Stack) -> Option<&str> {
        let mut frames = stack
            .user
            .iter()
            .rev()
            .map(|frame| frame.trim_end_matches("_[j]").trim_end_matches("_[i]"));
        let is_method = |name: &&str| {
            ["com.", "java.", "jdk.", "sun."].iter().any(|start| name.starts_with(start))
        };
        let leaf = frames.find(|name| {
            !name.contains("$$Lambda")
                && !name.contains("LambdaForm$")
                && !name.contains("$Holder.")
        });
        leaf.filter(is_method).filter(|_| stack.kernel.is_empty())
    }

    fn hottest<'a>(shares: &HashMap<&'a str, f64>, count: usize) -> Vec<&'a str> {
        let mut names: Vec<&str> = shares.keys().copied().collect();
        names.sort_by(|one, other| shares[other].total_cmp(&shares[one]));
        names.truncate(count);
        names
    }

    /// Overloads and inference keep the type checker busy.
    fn write_sources(files: &Scratch) {
        for class in 0..5 {
            let method = |number| {
                format!(
                    "Map<String, List<Integer>> m{number}(List<String> words) {{
                        StringBuilder text = new StringBuilder().append({number}).append(words).append('c');
                        return words.stream().filter(word -> word.length() > text.length())
                            .collect(Collectors.groupingBy(word -> word + {class},
                                Collectors.mapping(String::length, Collectors.toList())));
                    }}"
                )
            };
            let methods: String = (0..40).map(method).collect();
            let text = format!(
                "import java.util.*; import java.util.stream.*; class C{class} {{ {methods} }}"
            );
            files.write(&format!("C{class}.java"), text);
        }
    }

    #[test]
    #[ignore = "runs with --all-runtimes"]
    fn javac_has_the_hottest_methods_that_flight_recorder_finds() {
        for Jdk { home, .. } in &*JDKS {
            let files = Scratch::new();
            write_sources(&files);
            let sources: Vec<String> = files.names().iter().map(|name| files.path(name)).collect();
            let flight = files.path("javac.jfr");
            let start = format!(
                "-J-XX:StartFlightRecording=filename={flight},settings=none,\
                 +jdk.ExecutionSample#enabled=true,+jdk.ExecutionSample#period=2ms"
            );
            let javac = format!("{home}/bin/javac");
            let command = [&*javac, &start].into_iter().chain(sources.iter().map(|path| &**path));
            let profile = record_promptly(&["-F", "499"], &Vec::from_iter(command)).profile;
            let in_java = profile.only(|stack| {
                stack.user.iter().any(|frame| {
                    frame.ends_with("_[j]") || frame.starts_with("com.sun.") || frame == "[unknown]"
                })
            });
            let is_whole = |stack: &Stack| !stack.truncated && !stack.has("[unknown]");
            in_java.assert_share(EXACT, is_whole);
            let whole = in_java.count(is_whole);
            println!("{home}: {whole} of {} Java stacks are whole and named", in_java.total());

            let print = ["print", "--stack-depth", "1", "--events", "jdk.ExecutionSample", &flight];
            let printed = run(Command::new(format!("{home}/bin/jfr")).args(print));
            let events = printed.assert_status(0).stdout.split("stackTrace = [").skip(1);
            let theirs =
                shares(events.filter_map(|event| Some((event.trim_start().split_once('(')?.0, 1))));
            let ours = shares(
                profile
                    .stacks
                    .iter()
                    .filter_map(|stack| Some((innermost_method(stack)?, stack.count))),
            );

            let (our_top, their_top) = (hottest(&ours, TOP), hottest(&theirs, TOP));
            let only_ours = our_top.iter().filter(|name| !their_top.contains(name));
            for name in their_top.iter().chain(only_ours) {
                let [our, their] =
                    [&ours, &theirs].map(|shares| shares.get(name).copied().unwrap_or(0.0));
                println!("  {our:5.1}% here, {their:5.1}% there: {name}");
                assert!((our - their).abs() <= 5.0, "{name}");
            }
            // The profile is flat, so chance alone reorders it.
            let shared =
                hottest(&ours, 2 * TOP).iter().filter(|name| their_top.contains(name)).count();
            assert!(shared >= TOP / 2, "{our_top:?}\n{their_top:?}");
        }
    }
}
