//! What differs between kernels and processors.

use super::{ADA, BO, assert_never_mixed, assert_only_for, rows};
use crate::support::host::is_guest;
use crate::support::record::record;
use crate::support::workload::{start, workload};

/// Most samples must come after the process has been read, which is slow under emulation.
fn length_ms() -> &'static str {
    if is_guest() { "3000" } else { "1000" }
}

#[test]
fn thread_that_switches_all_the_time_never_has_another_requests_labels() {
    let recorded = record(&["--", &workload("requests"), "switching", length_ms()]);
    println!("{}", recorded.output.stdout);
    assert_never_mixed(&rows(&recorded.pprof()));
}

#[test]
fn library_that_is_loaded_later_is_read_however_it_reaches_its_variables() {
    for library in ["publisher.so", "publisher-large.so", "publisher-old.so", "publisher-exec.so"] {
        println!("{library}");
        let command =
            ["--", &workload("requests-late"), "switching", length_ms(), &workload(library)];
        assert_never_mixed(&rows(&record(&command).pprof()));
    }
}

#[test]
fn waits_have_their_requests_also_if_they_began_earlier() {
    let service = start("requests-late", &["waiting", "300000", &workload("publisher-large.so")]);
    let rows =
        rows(&record(&["-e", "wall", "-e", "off-cpu", "-d", "2", "-p", &service.pid()]).pprof());
    for event in ["wall", "off-cpu"] {
        assert_only_for(&rows, event, "sleep_for_ada", ADA);
        assert_only_for(&rows, event, "nap_for_bo", BO);
    }
}
