//! Thread-local contexts: under musl, on memory, in single samples, and from a hostile program.

use super::{BO, assert_never_mixed, assert_only_for, rows};
use crate::support::host::pilotlight;
use crate::support::process::run;
use crate::support::runtime::record_promptly;
use crate::support::scratch::Scratch;
use crate::support::workload::{build_in, start, workload};

#[test]
fn programs_and_libraries_of_musl_are_read() {
    let files = Scratch::new();
    let descriptors = if cfg!(target_arch = "aarch64") { "desc" } else { "gnu2" };
    let script = format!(
        "musl() {{ musl-gcc -O2 \"$@\"; }}
         musl -static -DBUILT_IN -DROOM=99 -o static $SOURCES/requests.c; musl -o late $SOURCES/requests.c
         musl -shared -fPIC -o old.so $SOURCES/publisher.c
         musl -shared -fPIC -mtls-dialect={descriptors} -o new.so $SOURCES/publisher.c"
    );
    build_in(files.folder(), &script);
    for (program, library) in [("static", ""), ("late", "old.so"), ("late", "new.so")] {
        println!("{program} {library}");
        let command = [&files.path(program), "switching", "500", &files.path(library)];
        assert_never_mixed(&rows(&record_promptly(&[], &command).pprof()));
    }
}

#[test]
fn allocations_have_their_trace_and_the_heap_its_endpoint() {
    let command = [&workload("requests"), "waiting", "1500"];
    let rows = rows(&record_promptly(&["-e", "alloc", "-e", "heap"], &command).pprof());
    assert_only_for(&rows, "alloc", "nap_for_bo", BO);
    assert_only_for(&rows, "heap", "nap_for_bo", "http.route=/search/all tenant=bo");
}

#[test]
fn json_lines_and_doctor_tell_of_requests() {
    let (files, service) = (Scratch::new(), start("requests", &["steady", "300000"]));
    let record = ["record", "-d", "1", "-o", &files.path("samples.jsonl"), "-p", &service.pid()];
    run(pilotlight().args(record)).assert_status(0);
    let last: serde_json::Value =
        files.read("samples.jsonl").lines().last().unwrap().parse().unwrap();
    assert_eq!(last["labels"]["http.route"], "/cart", "{last}");
    assert_eq!(last["labels"]["span_id"], "000000000000000a");
    let said = run(pilotlight().args(["doctor", "-p", &service.pid()])).stdout;
    assert!(said.contains("thread context in requests; custom labels in requests"), "{said}");
}

#[test]
fn hostile_records_are_bounded_counted_and_set_no_label_of_ours() {
    let recorded =
        record_promptly(&["--drop-label", "secret"], &[&workload("requests"), "hostile", "250"]);
    let rows = rows(&recorded.pprof());
    let sixteen = Vec::from_iter((1..=16).map(|length| "x".repeat(length) + "=a")).join(" ");
    for (function, request) in [
        (
            "with_our_names",
            "exported_host=evil exported_pod=vault exported_service.name=vault note=<b>\u{fffd}[2J\u{fffd} ",
        ),
        ("with_wild_pointers", ""),
        ("with_endless_count", ""),
        ("with_long_texts", &format!("query={}…", "x".repeat(253))),
        ("with_reserved_validity", ""),
        ("with_half_of_the_ids", ""),
        ("with_unknown_key", "span_id=0000000000000001 trace_id=00000000000000000000000000000001"),
        ("with_many_labels", &sixteen),
        ("with_untouched_constant", "tenant=far"),
    ] {
        assert_only_for(&rows, "cpu-clock", function, request);
    }
    assert!(
        rows.iter()
            .all(|row| row.labels["service_name"] != "vault" && !row.labels.contains_key("pod"))
    );
    for (reason, trials) in [("invalid", 4), ("bad_name", 1), ("unknown_key", 1), ("too_many", 1)] {
        let count = recorded.stat(&format!("request_labels_dropped/{reason}"));
        assert!((125 * trials..375 * trials).contains(&count), "{count} are {reason}");
    }
    assert!(recorded.output.stderr.contains("lack labels of their request"));
}

#[test]
fn operator_can_drop_every_label() {
    let recorded =
        record_promptly(&["--drop-label", "*"], &[&workload("requests"), "steady", "300"]);
    assert_only_for(&rows(&recorded.pprof()), "cpu-clock", "descend", "");
}
