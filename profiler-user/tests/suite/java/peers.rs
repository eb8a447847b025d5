//! A real program, against the JVM's own profiler.

use std::collections::HashMap;

use super::*;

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
    let is_method =
        |name: &&str| ["com.", "java.", "jdk.", "sun."].iter().any(|start| name.starts_with(start));
    let leaf = frames.find(|name| {
        !name.contains("$$Lambda") && !name.contains("LambdaForm$") && !name.contains("$Holder.")
    });
    leaf.filter(is_method).filter(|_| stack.kernel.is_empty())
}

fn hottest<'a>(shares: &HashMap<&'a str, f64>, count: usize) -> Vec<&'a str> {
    let mut names: Vec<&str> = shares.keys().copied().collect();
    names.sort_by(|one, other| shares[other].total_cmp(&shares[one]));
    names.truncate(count);
    names
}

/// Overloads and inference keep the type checker busy, for long enough to rank methods of 1% each.
fn write_sources(files: &Scratch) {
    for class in 0..40 {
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
    // Before 17, its settings cannot be given on the command line.
    for Jdk { home, .. } in since(17) {
        let files = Scratch::new();
        write_sources(&files);
        let sources: Vec<String> = files.names().iter().map(|name| files.path(name)).collect();
        let flight = files.path("javac.jfr");
        let start = format!(
            "-J-XX:StartFlightRecording=filename={flight},settings=none,\
                 +jdk.ExecutionSample#enabled=true,+jdk.ExecutionSample#period=2ms"
        );
        let javac = format!("{home}/bin/javac");
        // Without these flags, the two give the time of short inlined methods to different ones.
        let command =
            [&*javac, &start, "-J-XX:+UnlockDiagnosticVMOptions", "-J-XX:+DebugNonSafepoints"]
                .into_iter()
                .chain(sources.iter().map(|path| &**path));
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
            profile.stacks.iter().filter_map(|stack| Some((innermost_method(stack)?, stack.count))),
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
        let shared = hottest(&ours, 2 * TOP).iter().filter(|name| their_top.contains(name)).count();
        assert!(shared >= TOP / 2, "{our_top:?}\n{their_top:?}");
    }
}
