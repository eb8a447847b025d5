//! Java methods by name, in each JDK of `SUITE_JAVA_HOMES`, or else that of `javac`.

mod peers;
mod virtual_threads;

use std::collections::HashSet;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fs};

use serde_json::Value;

use crate::support::folded::{MOSTLY, Profile, Stack};
use crate::support::host::{is_guest, pilotlight};
use crate::support::process::{Process, run};
use crate::support::record::{Recorded, record};
use crate::support::runtime::{assert_reaches_everything, attach, interrupt, record_promptly};
use crate::support::scratch::Scratch;
use crate::support::wait;
use crate::support::workload::{CHAIN, build_in, source, workload};

const EXACT: f64 = 95.0;

const INTERPRETER: &str = "-Xint";
const C1: &str = "-XX:TieredStopAtLevel=1";
const C2: &str = "-XX:-TieredCompilation";

struct Jdk {
    home: String,
    major: u32,
    /// The compiled workloads.
    classes: String,
}

static JDKS: LazyLock<Vec<Jdk>> = LazyLock::new(|| {
    let homes = env::var("SUITE_JAVA_HOMES").unwrap_or_else(|_| {
        build_in("/", r#"dirname "$(dirname "$(readlink -e "$(command -v javac)")")""#)
    });
    let build = |home: &str| {
        let said = run(Command::new(format!("{home}/bin/java")).arg("-fullversion")).stderr;
        let version = said.split('"').nth(1).unwrap().trim_start_matches("1.");
        let major = version.split(['.', '-', '+']).next().unwrap().parse().unwrap();
        let classes = if is_guest() { "/opt/java".into() } else { compile(home) };
        Jdk { home: home.into(), major, classes }
    };
    homes.trim().split(':').map(build).collect()
});

fn compile(home: &str) -> String {
    let classes = format!("{}/java/{}", env!("CARGO_TARGET_TMPDIR"), home.replace('/', "_"));
    fs::create_dir_all(&classes).unwrap();
    build_in(
        &classes,
        &format!(
            "'{home}/bin/javac' -J{C1} -encoding UTF-8 -d . $(grep -l '^package example' $SOURCES/*.java)
            $CC -shared -fPIC -I'{home}/include' -I'{home}/include/linux' $SOURCES/bridge.c -o bridge.so"
        ),
    );
    classes
}

fn since(major: u32) -> Vec<&'static Jdk> {
    let found = Vec::from_iter(JDKS.iter().filter(|jdk| jdk.major >= major));
    assert!(!found.is_empty(), "SUITE_JAVA_HOMES must name a JDK {major} or later");
    found
}

impl Jdk {
    /// The options that select each of those that it was built with.
    fn collectors(&self) -> Vec<String> {
        let all = ["Serial", "Parallel", "G1", "ConcMarkSweep", "Shenandoah", "Z"];
        let mut all = Vec::from(all.map(|name| format!("-XX:+Use{name}GC")));
        all.push("-XX:+UseZGC -XX:+ZGenerational".into());
        all.push("-XX:+UseShenandoahGC -XX:ShenandoahGCMode=generational".into());
        all.retain(|options| {
            let mut java = Command::new(format!("{}/bin/java", self.home));
            let said = run(java.args(options.split(' ')).args([INTERPRETER, "-version"]));
            said.status.success() && !(said.stdout + &said.stderr).contains("Ignoring option")
        });
        assert!(all.len() >= 4, "{all:?}");
        all
    }

    /// Returns once it is ready. An option that is not a flag is a command to the compiler.
    /// `main` is always interpreted.
    fn spawn(&self, class: &str, options: &str) -> Process {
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
        java
    }

    /// The same, once it has warmed up.
    fn start(&self, class: &str, options: &str) -> Process {
        let java = self.spawn(class, options);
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
    // After an old collection, nothing vouches for the samples from before the JVM is first read.
    wait::until_stopped(java);
    let recording = attach(java, arguments);
    java.signal(libc::SIGCONT);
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
            let output = ["-o", &files.path("a.jsonl")];
            let recorded = jdk.record("Chain", &format!("{tier}{commands}"), &output);
            assert_exact(&recorded.profile, |frames| {
                frames.split_first() == Some((&"Chain.main", &chain))
            });

            let samples = files.read("a.jsonl");
            let samples = samples.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
            let users =
                samples.flat_map(|it| it["callchain"]["user"].as_array().cloned()).flatten();
            let frames = users.flat_map(|it| it["runtime"].as_array().cloned()).flatten();
            let places = HashSet::<String>::from_iter(
                frames.map(|it| format!("{} {} {}", it["name"], it["file"], it["line"])),
            );
            for method in ["main", "outer", "middle", "inner"] {
                let mark = format!("// in {method}");
                let line = 1 + text.lines().position(|line| line.ends_with(&mark)).unwrap();
                let place = format!(r#""example.Chain.{method}" "Chain.java" {line}"#);
                assert!(places.contains(&place), "no {place} in {places:?}");
            }
        }
    }
}

#[test]
fn a_jvm_with_its_usual_tiers_reaches_doctor_history_and_metrics() {
    let names = ["main", "outer", "middle", "inner"].map(|name| format!("Chain.{name}"));
    for jdk in &*JDKS {
        let java = jdk.start("Chain", "-XX:+TieredCompilation");
        let stored = assert_reaches_everything(
            &java,
            &format!("HotSpot {}:", jdk.major),
            "example.Chain.inner",
        );
        assert_exact(&stored.only(|stack| stack.has("example.Chain.main")), |frames| {
            frames.iter().map(|frame| frame.split("_[").next().unwrap()).eq(&names)
        });
    }
}

#[test]
fn young_collections_cost_a_late_profiler_no_names() {
    for jdk in &*JDKS {
        // In JDK 8, G1's counters do not tell them apart.
        for collector in &["G1", "Parallel", "Serial"][usize::from(jdk.major == 8)..] {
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
    // With the first JDK that has the stub, and its names in any.
    const PARTS: [(&str, u32, &[&str]); 5] = [
        ("hashLong", 11, &["sha512_implCompress"]),
        ("hashShort", 11, &["sha256_implCompress"]),
        (
            "encrypt",
            8,
            &["ghash_processBlocks", "galoisCounterMode_AESCrypt", "counterMode_AESCrypt"],
        ),
        ("checksum", 8, &["updateBytesCRC32"]),
        ("power", 11, &["libmPow", "dpow", "SharedRuntime::dpow"]),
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
        for (part, _, names) in PARTS.into_iter().filter(|(_, since, _)| jdk.major >= *since) {
            let is_stub = |frame: &String| names.iter().any(|name| frame.starts_with(name));
            let in_stub = profile.only(|stack| stack.user.last().is_some_and(is_stub));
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
        for part in ["Generated$$Lambda.run", "proxy.$Proxy.run", "Method.invoke", "Generated.burn"]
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

fn is_concurrent(collector: &str) -> bool {
    ["Conc", "Shenandoah", "UseZ"].iter().any(|name| collector.contains(name))
}

#[test]
fn every_collector_leaves_compiled_stacks_whole_and_named() {
    for jdk in &*JDKS {
        for collector in jdk.collectors() {
            let options = format!("{collector} -Xmx256m dontinline,example.*::*");
            let files = Scratch::new();
            jdk.record("Litter", &options, &["-o", &files.path("a.jsonl")]);
            let samples = files.read("a.jsonl");
            let is_truncated = |sample: &&str| sample.contains(r#""truncated":true"#);
            let is_good =
                |sample: &&str| !is_truncated(sample) && sample.contains("example.Litter.");
            let own = samples.lines().filter(|it| is_truncated(it) || it.contains("call_stub"));
            // A collection can come between the first samples and the first reading of their code.
            let settled = Vec::from_iter(own.skip_while(|sample| !is_good(sample)));
            let (good, all) = (settled.iter().copied().filter(is_good).count(), settled.len());
            println!("  {good} of {all} samples are exact");
            assert!(all >= 100 && 100.0 * good as f64 >= EXACT * all as f64);
        }
    }
}

#[test]
fn an_unloaded_class_never_lends_its_names() {
    let has = |stack: &Stack, part: &str| stack.user.iter().any(|frame| frame.contains(part));
    for jdk in &*JDKS {
        let compiled = "-Dcalls=60000 -XX:ReservedCodeCacheSize=3m exclude,example.Turns::*";
        let mut cases = vec![
            (format!("{INTERPRETER} -Dcalls=5000 -XX:+UseSerialGC -XX:-UsePerfData"), false),
            (format!("{INTERPRETER} -Dcalls=5000 -XX:+UseSerialGC"), true),
            (format!("{C1} {compiled} -XX:+UseSerialGC"), false),
            (format!("{C2} {compiled} -XX:+UseG1GC"), true),
        ];
        for collector in jdk.collectors().into_iter().filter(|it| is_concurrent(it)) {
            for counters in ['+', '-'] {
                let options =
                    format!("{INTERPRETER} -Dcalls=5000 {collector} -XX:{counters}UsePerfData");
                cases.push((options, true));
            }
        }
        for (options, is_late) in cases {
            let profile = match is_late {
                true => record_with_lag(&jdk.start("Turns", &options)),
                false => jdk.record("Turns", &options, &[]).profile,
            };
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
    for (version, cause) in [
        ("(99+9) for linux-amd64", "HotSpot 99 does not export"),
        ("(25.9-b1) for linux-amd64 JRE (1.8.0_9)", "HotSpot 8 does not export"),
        ("", "HotSpot does not export"),
    ] {
        let files = Scratch::new();
        let line = format!("Some VM {version}");
        files.write("jvm.c", format!(r#"void *gHotSpotVMStructs; const char line[] = "{line}";"#));
        build_in(files.folder(), "$CC -shared -fPIC jvm.c -o libjvm.so");
        let preload = format!("LD_PRELOAD={}", files.path("libjvm.so"));
        let recorded = record_promptly(&[], &["env", &preload, &workload("chain"), "0", "200"]);
        recorded.profile.assert_share(MOSTLY, |stack| stack.is(CHAIN));
        assert_one_notice(&recorded, cause);
    }
}

#[track_caller]
fn assert_one_notice(recorded: &Recorded, cause: &str) {
    let said = &recorded.output.stderr;
    let notices = Vec::from_iter(said.lines().filter(|line| line.contains("only native frames")));
    assert!(matches!(notices[..], [notice] if notice.contains(cause)), "{said}");
}

#[test]
fn a_release_that_renames_a_field_says_which_it_lacks_and_gets_no_names() {
    let (jdk, files) = (&JDKS[0], Scratch::new());
    // The JVM finds its files from where libjvm really is.
    build_in(
        files.folder(),
        &format!(
            r#"cp -rs '{}/.' .
            for file in $(find . ! -type d '(' -name java -o -name libjli.so -o -name libjvm.so ')'); do
                cp --remove-destination "$(readlink -f $file)" $file
            done
            perl -pi -e 's/_scope_decode_offset\0/_scope_decode_OFFSET\0/g' $(find . -name libjvm.so)"#,
            jdk.home
        ),
    );
    let renamed =
        Jdk { home: files.folder().into(), major: jdk.major, classes: jdk.classes.clone() };
    let java = renamed.start("Chain", INTERPRETER);
    let cause = "its tables lack PcDesc::_scope_decode_offset";
    let recording = attach(&java, &[]);
    java.await_cpu_time(Duration::from_millis(200));
    let recorded = interrupt(recording);
    assert_eq!(recorded.profile.count(|it| it.user.iter().any(|it| it.contains("Chain."))), 0);
    assert_one_notice(&recorded, cause);
    let doctor = run(pilotlight().args(["doctor", "-p", &java.pid()])).stdout;
    assert!(doctor.contains(cause), "{doctor}");
}
