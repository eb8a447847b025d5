//! Frames get the names that a programmer would look for.

use std::collections::BTreeSet;
use std::fs;

use crate::support::folded::MOSTLY;
use crate::support::record::{Recording, record};
use crate::support::scratch::Scratch;
use crate::support::workload::{CHAIN, workload};

#[test]
fn inlined_functions_are_frames_of_their_own() {
    let profile = record(&["--", &workload("inlined"), "500"]).profile;
    profile.assert_true_stack(&["main", "caller", "outer_inline_[i]", "inner_inline_[i]"]);
}

#[test]
fn no_inline_leaves_inlined_functions_out() {
    let recorded = record(&["--no-inline", "--", &workload("inlined"), "500"]);
    recorded.profile.assert_true_stack(&["main", "caller"]);
    assert!(!recorded.folded.contains("_[i]"), "{}", recorded.folded);
}

#[test]
fn cpp_names_are_demangled() {
    let profile = record(&["--", &workload("mangled-cpp"), "500"]).profile;
    profile.assert_share(MOSTLY, |stack| {
        let frames = stack.above_libc().unwrap_or_default().iter();
        let without_parameters = frames.map(|frame| frame.split('(').next().unwrap());
        without_parameters.eq(["main", "shapes::Box<int>::fill", "shapes::Circle::area"])
    });
}

#[test]
fn rust_names_are_demangled_without_their_hash() {
    let profile = record(&["--", &workload("mangled-rust"), "500"]).profile;
    profile.assert_share(MOSTLY, |stack| {
        stack.reaches_libc_entry()
            && stack.ends_with(&["mangled::main", "mangled::engine::Piston::fire"])
    });
}

#[test]
fn function_without_a_symbol_is_one_box_named_by_file_and_offset() {
    let profile = record(&["--", &workload("chain-stripped"), "500"]).profile;
    let burning = profile.only(|stack| {
        let tail = &stack.user[stack.user.len().saturating_sub(CHAIN.len())..];
        stack.reaches_libc_entry()
            && tail.iter().all(|frame| frame.starts_with("chain-stripped+0x"))
    });
    assert!(burning.total() > profile.total() * 9 / 10, "{profile}");
    let distinct: BTreeSet<_> = burning.stacks.iter().map(|stack| &stack.user).collect();
    assert_eq!(distinct.len(), 1, "{burning}");
}

#[test]
fn program_that_ended_and_was_deleted_keeps_its_names() {
    let files = Scratch::new();
    let program = files.write_executable("fleeting", fs::read(workload("chain")).unwrap());
    let script = format!("{program} 300; rm {program}");
    let profile = Recording::in_step(&[], &["sh", "-c", &script]).finish(0).profile;
    profile.only(|stack| stack.process == "fleeting").assert_true_stack(CHAIN);
}

#[test]
fn program_that_replaces_another_at_its_path_never_borrows_its_names() {
    let files = Scratch::new();
    let (program, chain, split) = (files.path("program"), workload("chain"), workload("split"));
    let script = format!(
        "cp {chain} {program}; {program} 300; rm {program}; cp {split} {program}; {program} 4"
    );
    let profile = Recording::in_step(&[], &["sh", "-c", &script]).finish(0).profile;
    for names in [CHAIN, &["main", "heavy"]] {
        assert!(profile.count(|stack| stack.is(names)) >= 250, "{names:?}:\n{profile}");
    }
}
