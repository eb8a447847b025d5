//! Real programs, against their languages' own profilers. Both watch the same run.

use std::collections::BTreeMap;

use crate::support::folded::Profile;
use crate::support::runtime::record_promptly;
use crate::support::scratch::Scratch;

/// Whole stacks, root first, each with its count.
type Stacks = Vec<(Vec<String>, u64)>;

fn parse(text: &str) -> Stacks {
    let stack = |line: &str| {
        let (frames, count) = line.rsplit_once(' ').unwrap();
        (frames.split(';').map(String::from).collect(), count.parse().unwrap())
    };
    text.lines().map(stack).collect()
}

/// The percentage of each function among the innermost that `name_of` knows.
fn shares(stacks: &Stacks, name_of: impl Fn(&str) -> Option<String>) -> BTreeMap<String, f64> {
    let mut shares = BTreeMap::<String, f64>::new();
    for (frames, count) in stacks {
        if let Some(name) = frames.iter().rev().find_map(|frame| name_of(frame)) {
            *shares.entry(name).or_default() += *count as f64;
        }
    }
    let total: f64 = shares.values().sum();
    shares.into_iter().map(|(name, count)| (name, 100.0 * count / total)).collect()
}

#[track_caller]
fn assert_agree(
    profile: &Profile,
    ours: impl Fn(&str) -> Option<String>,
    theirs: BTreeMap<String, f64>,
) {
    let is_whole = |it: &crate::support::folded::Stack| !it.truncated && !it.has("[unknown]");
    println!("{} of {} samples are whole", profile.count(is_whole), profile.total());
    profile.assert_share(98.0, is_whole);
    let ours = shares(&profile.stacks.iter().map(|it| (it.user.clone(), it.count)).collect(), ours);
    let mut hottest = Vec::from_iter(theirs);
    hottest.sort_by(|a, b| b.1.total_cmp(&a.1));
    assert!(hottest.len() > 20);
    for (name, share) in &hottest[..10] {
        let own = ours.get(name).copied().unwrap_or(0.0);
        println!("{own:5.1} {share:5.1} {name}");
        assert!(own > 0.0 && (own - share).abs() < 5.0, "{name}: {own}% against {share}%");
    }
}

#[test]
#[ignore = "runs with --all-runtimes"]
fn rubocop_has_the_hottest_methods_that_stackprof_finds() {
    const SCRIPT: &str = r#"
        require "rubocop"; require "stackprof"
        files = Dir[RbConfig::CONFIG["rubylibdir"] + "/{optparse,set,time,fileutils,pp,resolv,ipaddr}.rb"]
        found = StackProf.run(mode: :cpu, raw: true) { RuboCop::CLI.new.run(%w[--cache false -o /dev/null] + files) }
        raw, lines = found[:raw], []
        while (length = raw.shift)
          frames = raw.shift(length).map { |id| found[:frames][id] }.select { |it| it[:file]&.end_with?(".rb") }
          lines << frames.map { |it| it[:name] + " (" + File.basename(it[:file]) + ")" }.join(";") + " #{raw.shift}"
        end
        File.write(ARGV[0], lines.join("\n"))"#;
    let files = Scratch::new();
    let profile =
        record_promptly(&[], &["/usr/bin/ruby", "-e", SCRIPT, &files.path("theirs")]).profile;
    // It knows a block by its method, and one that `define_method` got by its class.
    let name_of = |frame: &str| {
        let (name, file) =
            frame.strip_suffix(".rb)")?.rsplit_once(" (").filter(|it| !it.0.contains("<class:"))?;
        Some(format!("{} ({file}.rb)", name.rsplit(['#', '.', ' ']).next()?))
    };
    let in_run =
        profile.only(|stack| stack.user.iter().any(|it| it.starts_with("RuboCop::CLI#run")));
    assert_agree(&in_run, name_of, shares(&parse(&files.read("theirs")), name_of));
}

#[test]
#[ignore = "runs with --all-runtimes"]
fn php_codesniffer_has_the_hottest_functions_that_excimer_finds() {
    const SCRIPT: &str = "<?php
        $judge = new ExcimerProfiler();
        $judge->setPeriod(0.002);
        $judge->setEventType(EXCIMER_REAL);
        $judge->start();
        register_shutdown_function(fn() => file_put_contents(__DIR__ . '/theirs', $judge->getLog()->formatCollapsed()));";
    let files = Scratch::new();
    let first = format!("-dauto_prepend_file={}", files.write("judge.php", SCRIPT));
    let options = [
        "--standard=PSR12",
        "--report-file=/dev/null",
        "--runtime-set",
        "ignore_errors_on_exit",
        "1",
    ];
    let command =
        ["/usr/bin/php", &first, "/usr/bin/phpcs", "-n", "/usr/share/php/PHP/CodeSniffer/src"];
    let profile = record_promptly(&[], &[&command[..], &options].concat()).profile;
    let is_named = |name: &&str| !name.contains('{') && !name.starts_with('/');
    let ours = |frame: &str| {
        Some(frame.strip_suffix(".php)")?.rsplit_once(" (")?.0).filter(is_named).map(Into::into)
    };
    let theirs =
        shares(&parse(&files.read("theirs")), |frame| Some(frame).filter(is_named).map(Into::into));
    assert_agree(&profile, ours, theirs);
}
