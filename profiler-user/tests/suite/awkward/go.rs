//! Go's stacks are named and whole in each link mode, and wherever its runtime changes stacks.

use std::os::unix::fs::symlink;

use regex::Regex;

use crate::support::folded::{Profile, Stack};
use crate::support::runtime::record_promptly;
use crate::support::scratch::Scratch;
use crate::support::workload::build_in;

/// A shape of `crossings.go`, a frame that marks its samples, and their true frames up to the last
/// such one. `RUN` stands for the way to `main.Run`, and `<C>` for a C function, which may be unnamed.
type Shape = (&'static str, &'static str, &'static str);

const INLINING: Shape = (
    "inlining",
    "main.leaf",
    r"RUN;main.repeat;main.inlining;main.outer_\[i\];main.inner_\[i\];main.leaf",
);
const IN_C: Shape = ("in-c", "runtime.asmcgocall", "RUN;TO_C(c_outer)");
const CALLED_BACK: Shape = (
    "called-back",
    "runtime.asmcgocall",
    r"RUN;TO_C(c_caller);(<C>;){2,3}FROM_C(calledBack);TO_C(c_outer)",
);
const GROWING: Shape = (
    "growing",
    "runtime.copystack",
    "runtime.goexit;main.grow(;main.ping;main.pong)*(;main.ping)?;runtime.morestack;runtime.newstack;runtime.copystack",
);
const OTHERS: [Shape; 6] = [
    (
        "system-stack",
        "runtime.readmemstats_m",
        "RUN;main.repeat;main.onSystemStack;runtime.ReadMemStats;runtime.systemstack;runtime.ReadMemStats.func1;runtime.readmemstats_m",
    ),
    // The scheduler works for no goroutine.
    (
        "yielding",
        "runtime.schedule",
        r"(runtime.mcall;|runtime.morestack;runtime.newstack;)[^;]+(;runtime.gopreempt_m\S*)?;runtime.goschedImpl;runtime.schedule",
    ),
    ("timing", "time.Now", r"RUN;main.repeat;main.timing;time.Now"),
    (
        "signalling",
        "runtime.sigtrampgo",
        r"RUN;main.repeat;main.signalling;syscall.Tgkill(;[^;]*Syscall[^;]*)+;<C>;runtime.sigtramp;runtime.sigtrampgo",
    ),
    ("faulting", "runtime.sigpanic", "RUN;main.repeat;main.faulting;main.load;runtime.sigpanic"),
    ("faulting", "runtime.sigpanic0", "RUN;main.repeat;main.faulting;main.load;runtime.sigpanic0"),
];

const IN_PROGRAM: &str = r"runtime.goexit;runtime.main;main.main;main.Run";
const IN_LIBRARY: &str = r"_start;__libc_start_main\w*;<C>;main;Run;FROM_C(Run)";

/// Debian's, the one on PATH, and those that `--all-runtimes` adds.
pub fn gos() -> Vec<String> {
    let more = std::env::var("SUITE_MORE_GOS").unwrap_or_default();
    ["/usr/bin/go", "go"].into_iter().chain(more.split_terminator(':')).map(Into::into).collect()
}

fn expand(pattern: &str, run: &str) -> Regex {
    let to_c = r"(main\.[\w.]+;)?main._Cfunc_$1;runtime.cgocall;runtime.asmcgocall";
    // Wrappers between calling conventions have the name of what they call.
    let from_c = r"crosscall2;runtime.cgocallback;(runtime.cgocallbackg;)+runtime.cgocallbackg1;(_cgoexp_\w+;)+main.$1(_\[i\])?";
    let mut pattern = pattern.replace("RUN", run).replace("<C>", "[^;]+");
    for (name, frames) in [("TO_C", to_c), ("FROM_C", from_c)] {
        let call = Regex::new(&format!(r"{name}\((\w+)\)")).unwrap();
        pattern = call.replace_all(&pattern, frames).into_owned();
    }
    Regex::new(&format!("^{pattern}$")).unwrap()
}

/// Runs each shape in a process of its name. `app` must have been built in `files`.
fn record_shapes(files: &Scratch, shapes: &[Shape], options: &[&str]) -> Profile {
    let mut script = format!("cd {}", files.folder());
    for (shape, ..) in shapes {
        let _ = symlink("app", files.path(shape));
        if !script.ends_with(shape) {
            // A fault's time is nearly all in the kernel and the handler, where it has no mark.
            let ms = if *shape == "faulting" { 750 } else { 250 };
            script += &format!("; MS={ms} SHAPE={shape} ./{shape}");
        }
    }
    record_promptly(&[options, &["-F", "1999"]].concat(), &["sh", "-ec", &script]).profile
}

/// Whether it is the whole stack of a thread's creation, or of one of the runtime's own goroutines.
fn is_starting_up(stack: &Stack) -> bool {
    let is_ours = stack.has("main.Run") || stack.has("main.grow");
    !stack.truncated && (stack.has("runtime.newm1") || (stack.has("runtime.goexit") && !is_ours))
}

/// 98% of each shape's samples are whole, and 98% of those with its mark are exact. None is shown
/// as whole that starts in the program's own code.
#[track_caller]
fn assert_exact(profile: &Profile, shapes: &[Shape], run: &str, context: &str) {
    for (shape, mark, pattern) in shapes {
        let pattern = expand(pattern, run);
        let is_exact = |stack: &Stack| {
            let Some(last) = stack.user.iter().rposition(|frame| frame == mark) else {
                return false;
            };
            !stack.truncated && pattern.is_match(&stack.user[..=last].join(";"))
        };
        let all = profile.only(|stack| stack.process == *shape);
        let marked = all.only(|stack| stack.has(mark) && !is_starting_up(stack));
        println!(
            "{context}, {shape}: {} of {} whole, {} of {} exact",
            all.count(|stack| !stack.truncated),
            all.total(),
            marked.count(is_exact),
            marked.total()
        );
        all.assert_share(98.0, |stack| !stack.truncated);
        marked.assert_share(98.0, is_exact);
        all.assert_share(100.0, |stack| {
            stack.truncated || stack.user.first().is_none_or(|root| !root.starts_with("main."))
        });
    }
}

fn build(files: &Scratch, go: &str, options: &str) {
    let line = format!("CGO_ENABLED=1 CC=gcc {go} build {options} $SOURCES/crossings.go");
    build_in(files.folder(), &line);
}

#[test]
fn work_on_other_stacks_is_under_the_goroutine_that_caused_it() {
    let shapes = [&[INLINING, IN_C, CALLED_BACK, GROWING][..], &OTHERS].concat();
    for go in gos() {
        let files = Scratch::new();
        build(&files, &go, "-o app");
        for unwind in ["auto", "snapshot"] {
            let profile = record_shapes(&files, &shapes, &["--unwind", unwind]);
            assert_exact(&profile, &shapes, IN_PROGRAM, &format!("{go} by {unwind}"));
        }
    }
}

#[test]
fn stripped_programs_are_named_and_whole_in_each_link_mode() {
    let shapes = [INLINING, CALLED_BACK];
    for go in gos() {
        for (mode, linker) in [
            ("exe", "-linkmode=internal"),
            ("exe", "-linkmode=external"),
            ("pie", "-linkmode=internal"),
            ("pie", "-linkmode=external"),
            // This one leaves to the loader the words that say where the code is.
            ("pie", "-linkmode=external -extldflags=-fuse-ld=lld"),
        ] {
            let (files, options) =
                (Scratch::new(), format!("-buildmode={mode} -ldflags='-s -w {linker}'"));
            build(&files, &go, &format!("{options} -o app"));
            let profile = record_shapes(&files, &shapes, &[]);
            assert_exact(&profile, &shapes, IN_PROGRAM, &format!("{go} {options}"));
        }
    }
}

#[test]
fn stripped_library_is_named_and_whole_under_the_c_that_calls_it() {
    let shapes = [INLINING, CALLED_BACK, GROWING];
    for go in gos() {
        let files = Scratch::new();
        build(&files, &go, "-buildmode=c-shared -ldflags='-s -w' -o libapp.so");
        // Its thread-local variable takes the place where a Go program has its own.
        files.write(
            "app.c",
            "__thread long own[4]; void Run(void); int main(void) { Run(); return own[0]; }",
        );
        build_in(files.folder(), "$CC app.c -L. -lapp -Wl,-rpath,$PWD -o app");
        for unwind in ["auto", "snapshot"] {
            let profile = record_shapes(&files, &shapes, &["--unwind", unwind]);
            assert_exact(&profile, &shapes, IN_LIBRARY, &format!("{go} c-shared by {unwind}"));
        }
    }
}

#[test]
fn frame_pointer_chain_that_skips_a_caller_is_marked() {
    let files = Scratch::new();
    build(&files, "/usr/bin/go", "-o app");
    let profile = record_shapes(&files, &[INLINING, OTHERS[2]], &["--unwind", "fp"]);
    let in_leaf = profile.only(|stack| stack.ends_with(&["main.leaf"]));
    in_leaf.assert_share(100.0, |stack| stack.truncated && !stack.has("main.inlining"));
    let whole = profile.only(|stack| !stack.truncated && stack.has("time.Now"));
    whole.assert_share(100.0, |stack| stack.has("main.timing"));
}
