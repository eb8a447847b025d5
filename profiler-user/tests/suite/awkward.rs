//! Stacks that break simple unwinders come out whole, and no frame is ever wrong.

mod copied_code;
pub mod go;

use std::collections::BTreeMap;

use regex::Regex;

use crate::support::folded::Stack;
use crate::support::record::Recorded;
use crate::support::runtime::record_promptly;
use crate::support::scratch::Scratch;
use crate::support::workload::build_in;

/// A name for the process, the program and its shape, and a pattern for its true stacks.
type Case = (&'static str, &'static str, &'static str);

/// In a pattern, `GLIBC` stands for this.
const GLIBC: &str = r"_start;__libc_start_main\w*;(__libc_start_call_main|libc\.so\.6\+0x\w+)";
const PLAIN: &str = "GLIBC;main;plain;middle;leaf";

/// The user stacks of the main thread while it had `name`, with their counts.
fn stacks_of(folded: &str, name: &str) -> BTreeMap<String, u64> {
    let (prefix, mut stacks) = (format!("{name};{name};"), BTreeMap::new());
    for line in folded.lines().filter_map(|line| line.strip_prefix(&prefix)) {
        let (frames, count) = line.rsplit_once(' ').unwrap();
        // Only libc has inlined frames here, and only where its debug information is installed.
        let is_kept = |frame: &&str| !frame.ends_with("_[k]") && !frame.ends_with("_[i]");
        let stack = frames.split(';').filter(is_kept).collect::<Vec<_>>().join(";");
        *stacks.entry(stack).or_default() += count.parse::<u64>().unwrap();
    }
    stacks
}

/// Whether 98% of the samples are true, and each of the rest is the marked end of a true stack.
fn is_sound(stacks: &BTreeMap<String, u64>, pattern: &str) -> bool {
    let pattern = Regex::new(&format!("^({})$", pattern.replace("GLIBC", GLIBC))).unwrap();
    let (good, rest): (Vec<_>, Vec<_>) =
        stacks.iter().partition(|(stack, _)| pattern.is_match(stack));
    let is_cut_short = |stack: &str| {
        let Some(end) = stack.strip_prefix("[truncated]") else { return false };
        good.iter().any(|(whole, _)| format!("{whole};").contains(&format!("{end};")))
    };
    let whole: u64 = good.iter().map(|(_, count)| **count).sum();
    whole >= 100
        && whole * 100 >= stacks.values().sum::<u64>() * 98
        && rest.iter().all(|(stack, _)| is_cut_short(stack))
}

/// Builds the programs, and runs all cases in one recording for each way to unwind.
#[track_caller]
fn assert_sound(build: &str, cases: &[Case]) -> String {
    let files = Scratch::new();
    build_in(files.folder(), build);
    let commands = cases.iter().map(|(name, program, _)| format!("./{program} {name} 200"));
    let script = format!("cd {}; {}", files.folder(), commands.collect::<Vec<_>>().join("; "));
    let (mut faults, mut all) = (Vec::new(), String::new());
    for unwind in ["auto", "snapshot"] {
        let folded =
            record_promptly(&["--threads", "--unwind", unwind], &["sh", "-ec", &script]).folded;
        for (name, _, pattern) in cases {
            let stacks = stacks_of(&folded, name);
            if !is_sound(&stacks, pattern) {
                faults.push(format!("{name}, by {unwind}: expected {pattern}, got {stacks:#?}"));
            }
        }
        all += &folded;
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    all
}

#[test]
fn only_true_stacks_and_their_marked_ends_are_sound() {
    for (other, count, expected) in [
        ("[truncated];b;c", 2, true),
        ("[truncated];b;c", 9, false),
        ("b;c", 1, false),
        ("[truncated];a;c", 1, false),
    ] {
        let stacks = [("root;a;b;c".to_owned(), 200), (other.to_owned(), count)].into();
        assert_eq!(is_sound(&stacks, "root;a;b;c"), expected, "{other} {count}");
    }
}

#[test]
fn odd_frames_unwind_to_start() {
    // The signal trampoline has a name only where libc's debug information is installed.
    let cases = [
        (
            "nested",
            "app nested",
            "GLIBC;main;nested;[^;]+;on_outer_signal;[^;]+;on_inner_signal;leaf",
        ),
        ("fault", "app fault", "GLIBC;main;fault;faulty;[^;]+;on_fault;leaf"),
        ("vdso", "app vdso", r"GLIBC;main;vdso(;[^;]*(clock_gettime|vdso)[^;]*)*"),
        ("realigned", "app realigned", "GLIBC;main;realigned;middle;leaf"),
        ("doomed", "app doomed", "GLIBC;main;doomed;last_words;leaf"),
    ];
    // Binding at the start keeps the loader's resolver out of the stacks.
    assert_sound("$CC -Wl,-z,now $SOURCES/awkward.c -o app", &cases);
}

#[test]
fn alternate_stacks_and_vast_frames_unwind_to_start() {
    let cases = [
        ("alternate", "app alternate", "GLIBC;main;alternate;[^;]+;on_inner_signal;leaf"),
        ("vast", "app vast", "GLIBC;main;vast;middle;leaf"),
        ("immense", "app immense", "GLIBC;main;immense;vast;middle;leaf"),
    ];
    assert_sound("$CC $SOURCES/awkward.c -o app", &cases);
}

#[test]
fn plt_stubs_of_each_linker_unwind_and_are_named() {
    const PLT: &str = "GLIBC;main;plt(;toascii|;toascii@plt)?";
    // Binding at the start keeps the loader's resolver out of the stacks.
    let build = "$CC -c $SOURCES/awkward.c
        for linker in bfd lld mold; do gcc -Wl,-z,now -fuse-ld=$linker awkward.o -o $linker; done
        gcc -Wl,-z,ibtplt,-z,now awkward.o -o ibt";
    let cases = [
        ("by-bfd", "bfd plt", PLT),
        ("by-lld", "lld plt", PLT),
        ("by-mold", "mold plt", PLT),
        ("by-ibt", "ibt plt", PLT),
    ];
    let folded = assert_sound(build, &cases);
    for (name, ..) in cases {
        let stacks = stacks_of(&folded, name);
        assert!(stacks.keys().any(|stack| stack.ends_with(";toascii@plt")), "{name}: {stacks:#?}");
    }
}

#[test]
fn odd_files_unwind_to_start() {
    let build = "$CC -c $SOURCES/awkward.c
        gcc awkward.o -Wl,--section-start=far=0x800000 -o segments
        test $(readelf -lW segments | grep -c 'LOAD.* R E ') = 2
        $CC -DHUGE_BSS $SOURCES/awkward.c -o bss
        $CC -g -fno-asynchronous-unwind-tables $SOURCES/awkward.c -o debug-frame
        readelf -SW debug-frame | grep -q .debug_frame
        objcopy --compress-debug-sections=zlib debug-frame packed-frame";
    let cases = [
        ("two-segments", "segments plain", PLAIN),
        ("huge-bss", "bss plain", PLAIN),
        ("frame-alone", "debug-frame plain", PLAIN),
        ("frame-packed", "packed-frame plain", PLAIN),
    ];
    assert_sound(build, &cases);
}

#[test]
fn musl_programs_unwind_to_start() {
    const MUSL: &str =
        r"(_start;)?(\w*libc_start_main\w*|libc\.so\+0x\w+|ld-musl[^;]+);main;plain;middle;leaf";
    let build = "musl-gcc -std=gnu2x -O2 -c $SOURCES/awkward.c
        musl-gcc awkward.o -o dynamic
        musl-gcc awkward.o -static -o static";
    assert_sound(build, &[("shared", "dynamic plain", MUSL), ("alone", "static plain", MUSL)]);
}

#[test]
fn program_of_32_bits_unwinds_by_frame_pointers_and_is_marked() {
    let build = "$CC -m32 -idirafter /usr/include/x86_64-linux-gnu -fno-omit-frame-pointer -fno-pie -no-pie $SOURCES/awkward.c -o app";
    let pattern =
        r"\[truncated\];(__libc_start_call_main|libc\.so\.6\+0x\w+);main;plain;middle;leaf";
    assert_sound(build, &[("narrow", "app plain", pattern)]);
}

#[test]
fn generated_code_keeps_its_caller_while_it_has_no_frame() {
    let files = Scratch::new();
    build_in(files.folder(), "$CC $SOURCES/stubs.c -o stubs");
    let script = format!(
        r"printf '10000000 10 first\n10000010 6 second\n' > /tmp/perf-$$.map
          echo $$; exec {} 600",
        files.path("stubs")
    );
    for unwind in ["auto", "snapshot"] {
        let Recorded { profile, output, .. } =
            record_promptly(&["--unwind", unwind], &["sh", "-ec", &script]);
        std::fs::remove_file(format!("/tmp/perf-{}.map", output.stdout.lines().next().unwrap()))
            .unwrap();
        let in_second = profile.only(|stack| stack.has("second_[j]"));
        let is_exact = |stack: &Stack| stack.is(&["main", "enter", "first_[j]", "second_[j]"]);
        println!("by {unwind}: {} of {} exact", in_second.count(is_exact), in_second.total());
        in_second.assert_share(99.0, is_exact);
    }
}
