//! Each language's own functions, in their true places among native frames. One table of cases drives
//! the same tests for each.

mod cases;
mod peers;
mod php_only;
mod runs;

use crate::support::folded::Stack;
use crate::support::host::pilotlight;
use crate::support::record::record;
use crate::support::runtime::{assert_reaches_everything, record_promptly};
use crate::support::scratch::Scratch;
use crate::support::workload::{CHAIN, build_in, source};
use cases::Language;
use runs::{SCHEDULING, in_program, of_thread};

/// A module with the tests that every language has, and some more.
macro_rules! tests_of {
    ($module:ident, $language:ident $(, $more:ident)*) => {
        tests_of!(@ $module, $language,
            known_chains_are_exact_and_in_order_across_c,
            code_that_takes_the_place_of_freed_code_never_lends_or_borrows_a_name,
            running_process_reaches_doctor_history_and_metrics,
            unknown_version_gives_native_frames_and_one_notice
            $(, $more)*
        );
    };
    (@ $module:ident, $language:ident $(, $test:ident)*) => {
        mod $module {
            $(#[test]
            fn $test() {
                super::$test(&super::cases::$language);
            })*
        }
    };
}

tests_of!(
    ruby,
    RUBY,
    sleeping_thread_has_its_frames,
    lines_and_files_reach_pprof_and_annotate,
    deep_stack_keeps_its_leaf_end
);
tests_of!(
    php,
    PHP,
    sleeping_thread_has_its_frames,
    lines_and_files_reach_pprof_and_annotate,
    deep_stack_keeps_its_leaf_end
);
tests_of!(
    perl,
    PERL,
    sleeping_thread_has_its_frames,
    lines_and_files_reach_pprof_and_annotate,
    deep_stack_keeps_its_leaf_end
);
tests_of!(dotnet, DOTNET, sleeping_thread_has_its_frames);
tests_of!(erlang, ERLANG, deep_stack_keeps_its_leaf_end);
tests_of!(
    lua,
    LUA,
    lines_and_files_reach_pprof_and_annotate,
    deep_stack_keeps_its_leaf_end,
    sleeping_thread_has_its_frames
);

fn known_chains_are_exact_and_in_order_across_c(language: &'static Language) {
    for run in language.runs() {
        let cases = || language.cases.iter().filter(|case| case.since <= run.version);
        let recorded = run.record(&Vec::from_iter(cases().flat_map(|it| [it.shape, "200"])), &[]);
        for case in cases() {
            let profile = in_program(&recorded.profile, case.shape);
            let is_exact = |stack: &Stack| {
                !stack.truncated && language.way_to_burn(stack).is_some_and(|it| it == case.chain)
            };
            println!(
                "  {}: {} of {} are exact",
                case.shape,
                profile.count(is_exact),
                profile.total()
            );
            profile.assert_share(98.0, is_exact);
            profile.assert_share(50.0, |stack| stack.has(&language.frame(language.spin)));
        }
    }
}

fn lines_and_files_reach_pprof_and_annotate(language: &'static Language) {
    let source = source(language.script);
    // Compiled code has no line of its own. LuaJIT compiles unless it is told not to.
    let interpreting = if language.name == "LuaJIT" { "-joff" } else { "" };
    for run in language.runs().filter(|run| run.options == interpreting) {
        let recorded = run.record(&["plain", "300"], &[]);
        let top = crate::formats::go_pprof(
            &recorded.pprof(),
            &["-top", "-lines", "-cum", "-show=sell|spin|function:"],
        );
        let name = language.frame(language.spin);
        let listed =
            crate::support::process::run(pilotlight().args(["annotate", &name, &recorded.pprof()]));
        assert!(listed.assert_status(0).stdout.contains("the hot line"), "{listed:?}");
        for comment in [" the call", " the hot line"] {
            let line = 1 + source.lines().position(|line| line.ends_with(comment)).unwrap();
            let row = top.lines().find(|row| row.ends_with(&format!("{}:{line}", language.path())));
            let share = row.and_then(|row| {
                row.split_whitespace().nth(4)?.strip_suffix('%')?.parse::<f64>().ok()
            });
            assert!(share.is_some_and(|share| share > 60.0), "{comment}:\n{top}");
        }
    }
}

fn code_that_takes_the_place_of_freed_code_never_lends_or_borrows_a_name(
    language: &'static Language,
) {
    for run in language.runs().filter(|run| run.options.is_empty()) {
        let shapes = language.recycled.iter().flat_map(|(shape, _)| [shape, "200"]);
        let profile = run.record(&Vec::from_iter(shapes), &[]).profile;
        for (shape, frame) in language.recycled {
            let is_of_shape = |stack: &Stack| {
                language.outline(stack).contains(shape) && language.way_to_burn(stack).is_some()
            };
            let turns =
                profile.only(|stack| is_of_shape(stack) && stack.user[0].starts_with("turn_"));
            let is_true = |stack: &Stack| stack.has(&frame.replace("TURN", &stack.user[0]));
            let is_wrong = |stack: &Stack| !is_true(stack) && !stack.has("[unknown]");
            assert_eq!(turns.count(is_wrong), 0, "{}", turns.only(is_wrong));
            assert!(turns.count(is_true) >= 20, "{shape}: {turns}");
        }
    }
}

fn deep_stack_keeps_its_leaf_end(language: &'static Language) {
    for run in language.runs().filter(|run| run.options.is_empty()) {
        let profile = run.record(&["deep", "200"], &[]).profile;
        let is_leaf_end = |chain: String| {
            let (first, rest) = chain.split_once(';').unwrap_or_default();
            first == "[unknown]"
                && rest.split(';').all(|it| it == language.deep)
                && rest.split(';').count() > 390
        };
        in_program(&profile, "deep")
            .assert_share(95.0, |it| language.way_to_burn(it).is_some_and(is_leaf_end));
    }
}

fn sleeping_thread_has_its_frames(language: &'static Language) {
    for run in language.runs() {
        let script = run.start(&["napping", "600000"]);
        script.send_newline();
        script.await_output("stdout", "napping");
        let recorded = record(&["--threads", "-e", "wall", "-d", "700ms", "-p", &script.pid()]);
        of_thread(&recorded.profile, "napping").assert_share(98.0, |stack| {
            !stack.truncated && language.outline(stack) == language.napping
        });
        let tags = crate::formats::go_pprof(&recorded.pprof(), &["-tags", "-focus=(?i)chains"]);
        assert!(tags.lines().any(|line| line.ends_with(": sleep")), "{tags}");
    }
}

fn running_process_reaches_doctor_history_and_metrics(language: &'static Language) {
    let run = language.runs().last().unwrap();
    let script = run.start(&["plain", "300000"]);
    script.send_newline();
    let runtime = format!("{} {}", language.name, run.version.0);
    assert_reaches_everything(
        &script,
        &runtime,
        language.frame(language.spin).trim_end_matches("_[j]"),
    )
    .only(|stack| !stack.has(SCHEDULING))
    .assert_share(95.0, |stack| {
        !stack.truncated
            && language.way_to_burn(stack).is_some_and(|it| it == language.cases[0].chain)
    });
}

fn unknown_version_gives_native_frames_and_one_notice(language: &'static Language) {
    let ([code, notice], files) = (language.future, Scratch::new());
    files.write("more.c", code);
    build_in(files.folder(), "$CC -rdynamic $SOURCES/chain.c more.c -o future");
    let twice = format!("{0} 200; {0} 200", files.path("future"));
    let recorded = record_promptly(&[], &["sh", "-c", &twice]);
    assert_eq!(recorded.output.stderr.matches(notice).count(), 1, "{}", recorded.output.stderr);
    recorded.profile.only(|stack| stack.has("inner")).assert_share(100.0, |stack| stack.is(CHAIN));
}

#[test]
fn erlang_process_has_its_frames_under_a_built_in_function() {
    for run in cases::ERLANG.runs() {
        let profile = in_program(
            &run.record(&["built_in", "100", "built_in", "700"], &[]).profile,
            "built_in",
        );
        profile.assert_share(95.0, |stack| {
            let outline = cases::ERLANG.outline(stack);
            let callee = outline.strip_prefix("main/1;run/1;built_in/1;until/2;");
            matches!(callee, Some("-built_in/1-fun-0-/1" | "cpu_ms/0"))
        });
        profile.assert_share(50.0, |stack| stack.user.iter().any(|frame| frame.contains("32")));
    }
}
