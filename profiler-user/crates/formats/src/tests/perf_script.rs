use proptest::prelude::*;

use super::{assert_refused, folded, read, totals};

pub const CHAINS: &str = "\
# ========
# cmdline : perf record -g
#
my app 2   931 [001]   703.948480:    1000000 cpu-clock:pppH: \n\
\tffffffff823d8e20 clear_page+0x40 ([kernel.kallsyms])
\t            11b0 step+0x40 (inlined)
\t            11b0 run<void (int)>+0x40 (/opt/my app (deleted))
\t           27249 [unknown] (/usr/lib/libc.so.6)
\t           27304 start_impl+0x84 (inlined)
\tffffffffffffffff [unknown] ([unknown])

my app 2   931 [001]   703.949480:          7 page-faults:u: \n\
\t    7f1e214c24d9 JS:*tick app.js:3 (/tmp/perf-931.map)

";

#[test]
fn chains_keep_their_frames_kinds_and_events() {
    let profile = read(CHAINS);
    assert_eq!(
        folded(&profile),
        "my app 2;[unknown];start_impl;[libc.so.6];run<void (int)>;step_[i];clear_page_[k] 1\n"
    );
    assert_eq!(totals(&profile), [("cpu-clock", 1, 1_000_000), ("page-faults:u", 1, 7)]);
    let faults = super::written(&profile, crate::Format::Folded, model::EventId(1));
    assert_eq!(faults, "my app 2;JS:*tick app.js:3_[j] 7\n");
    assert_eq!(profile.warnings, [""; 0]);
}

#[test]
fn fields_are_told_apart_with_and_without_a_chain() {
    for (comm, fields, event, weight) in [
        ("dd", "  931   703.948480:         50 cycles: ", "cycles", 50),
        (
            "job 12345",
            "  931/940   [001] K       703.948480661:         50 cpu/x=1/: ",
            "cpu/x=1/",
            50,
        ),
        ("tmux: server", "  931 cycles: ", "samples", 1),
        ("tmux: server", "  931         50 cycles:k: ", "cycles:k", 50),
        ("app 2", "        50 cycles: ", "cycles", 50),
        ("app 2", "  703.948480: cpu-clock: ", "samples", 1),
        ("app 2", "  931/940           50 ", "events", 50),
        ("app 2", "[001] ", "samples", 1),
        ("app 2", "", "samples", 1),
        (
            "#1",
            "   -1 [001]   703.948480: sched:sched_switch: prev=7 next=a: 1",
            "sched:sched_switch",
            1,
        ),
    ] {
        let chained = format!("{comm} {fields}\n\t{:>16} work\n\t{:>16} main\n\n", 4011, "a0");
        let flat = format!("{comm:>16} {fields} {:>16} work (/a)\n", 4011);
        for (text, frames) in [(chained, "main;work"), (flat, "work")] {
            let profile = read(text.repeat(2));
            assert_eq!(totals(&profile), [(event, 2, 2 * weight)], "{text}");
            assert_eq!(folded(&profile), format!("{comm};{frames} {}\n", 2 * weight), "{text}");
        }
    }
}

#[test]
fn address_of_data_is_no_frame() {
    let (head, data) = ("a   931 1.000000: faults: ", "ffff888012345678");
    for (rest, stack) in [
        (format!("{data} table (/a)"), "a 1\n"),
        (format!("freed {data} in time"), "a 1\n"),
        (format!("{data} table (/a) {:>16} work (/a)", 4011), "a;work 1\n"),
    ] {
        assert_eq!(folded(&read(format!("{head}{rest}\n"))), stack, "{rest}");
    }
}

#[test]
fn frames_alone_are_samples() {
    let chains = "\n\t            11b0 work\n\t            1074 main\n\n".repeat(3);
    assert_eq!(folded(&read(chains)), "main;work 3\n");
    assert_eq!(folded(&read("     560e889e6210 work\n".repeat(3))), "work 3\n");
}

#[test]
fn samples_with_no_period_never_pass_for_what_the_counter_counts() {
    let text = "a   931 1.000000: cycles: \na   931 1.000001: cpu-clock: \n";
    assert_eq!(totals(&read(text)), [("samples-of-cycles", 1, 1), ("samples-of-cpu-clock", 1, 1)]);
}

#[test]
fn source_lines_go_to_their_frames() {
    let text = "a   931 1.000000: cycles: \n\t11b0 step\n  a.c:9 (inlined)\n\t11b0 run (/a)\n  a.c:18\n\
                \t10a0 _start (/a)\n  ??:0\n\n";
    let profile = read(text);
    assert_eq!(folded(&profile), "a;_start;run;step_[i] 1\n");
    let sources: Vec<_> = profile.frames().map(|it| (profile.string(it.file), it.line)).collect();
    assert_eq!(sources, [("", 0), ("a.c", 18), ("a.c", 9)]);
}

#[test]
fn other_records_and_stray_lines_are_no_samples() {
    let records = "a   931 1.000000: PERF_RECORD_COMM exec: a:931/931\n\
                   a   931 1.000000: PERF_RECORD_LOST lost 12\nPERF_RECORD_FINISHED_ROUND\n";
    let profile = read(format!("Warning: odd\n{records}{CHAINS}"));
    assert_eq!((totals(&profile), profile.lost), (totals(&read(CHAINS)), 12));
    assert!(profile.warnings[0].contains("line 1: `Warning: odd`"), "{:?}", profile.warnings);
}

#[test]
fn damaged_chain_never_gives_a_wrong_stack() {
    assert_refused(CHAINS.replace("\t           27249", "?"), "line 9 is a frame of no sample");
    let cut = read(CHAINS.split_once("ck app.js").unwrap().0);
    assert_eq!(totals(&cut), [("cpu-clock", 1, 1_000_000)]);
    assert!(cut.has_uncounted_loss && cut.warnings[0].contains("cut off"));
    assert_refused("\t11b0 again\n".repeat(70_000), "65,536 frames");
}

proptest! {
    #[test]
    fn every_sample_counts_with_its_period_and_name(
        comm in "[a-f][a-f0-9 :/#é]{0,5}[a-f1]",
        samples in prop::collection::vec((1..5_000_000u32, 1..u64::from(u32::MAX) * 9, 0..3usize), 1..9),
    ) {
        let sample = |&(tid, period, depth): &(u32, u64, usize)| {
            let chain = format!("\t{:>16} f (/a)\n", tid).repeat(depth);
            format!("{comm} {tid:>5} {:>12}: {period:>10} cycles: \n{chain}\n", "1.000000")
        };
        let profile = read(samples.iter().map(sample).collect::<String>());
        let weight = samples.iter().map(|(_, period, _)| period).sum();
        prop_assert_eq!(totals(&profile), [("cycles", samples.len() as u64, weight)]);
        prop_assert!(profile.samples().all(|(key, _)| profile.label(key.labels, "comm") == Some(&comm)));
    }
}

#[test]
fn mangled_names_are_as_ours_and_a_bare_kernel_frame_keeps_its_module() {
    let text = "app  1234 1.000001: 1 cycles:\n\tffffffffc087cbc0 [unknown] ([nvidia])\n\t 6f1 _Z5gammav (/a)\n";
    assert_eq!(folded(&read(text)), "app;gamma();[nvidia]_[k] 1\n");
}
