//! The `red` and `blue` workloads, whose process name says which one's code a sample fell in.

use std::process::Command;

use super::folded::{Profile, Stack};
use super::process::run;
use super::record::Recording;
use super::workload::workload;

/// The command line of the `steps` workload. `@red.so` stands for the path of that workload.
pub fn steps(script: &str) -> Vec<String> {
    let word = |word: &str| word.strip_prefix('@').map_or_else(|| word.to_owned(), workload);
    ["@steps"].into_iter().chain(script.split_whitespace()).map(word).collect()
}

pub fn record_steps(options: &[&str], script: &str) -> Recording {
    let steps = steps(script);
    let steps: Vec<&str> = steps.iter().map(String::as_str).collect();
    Recording::start(&[options, &["--"], &steps].concat())
}

/// Written by a process of its own: a file that another test's fork holds open cannot run.
pub fn copy(name: &str, path: &str) {
    run(Command::new("cp").args([&workload(name), path])).assert_status(0);
}

pub fn is_whole(stack: &Stack) -> bool {
    let colour = &stack.process;
    stack.is(&["main", &format!("{colour}_run"), &format!("{colour}_work")])
}

/// Asserts that neither colour bears the other's names, and that what is not whole is marked.
#[track_caller]
pub fn assert_never_wrong(profile: &Profile) {
    for (colour, other) in [("red", "blue"), ("blue", "red")] {
        let wrong = profile.only(|stack| {
            let is_marked = stack.truncated || stack.above_libc().is_some_and(|f| f.len() == 3);
            stack.process == colour
                && (!is_marked || stack.user.iter().any(|frame| frame.starts_with(other)))
        });
        assert_eq!(wrong.total(), 0, "wrong stacks:\n{wrong}");
    }
}

/// Asserts that no stack is wrong, and that `percent` of each colour's are whole.
#[track_caller]
pub fn assert_whole(profile: &Profile, colours: &[&str], percent: f64) {
    assert_never_wrong(profile);
    for colour in colours {
        profile.only(|stack| stack.process == *colour).assert_share(percent, is_whole);
    }
}
