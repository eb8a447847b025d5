//! `diff` and its gate on what real programs recorded.

use std::process::Command;

use super::{REGRESSION, diff, function, json, record_runs};
use crate::formats::go_pprof;
use crate::support::host::pilotlight;
use crate::support::process::{Process, run};
use crate::support::runtime::{attach, interrupt};
use crate::support::scratch::Scratch;
use crate::support::workload::{build_in, source, start_chain, workload};

const PYTHON: &str = "/usr/bin/python3";

fn gate(sides: &[&str]) -> i32 {
    diff(&[sides, &["--fail-above", "10"]].concat()).status.code().unwrap()
}

#[test]
fn command_that_got_slower_throughout_fails_the_gate_with_its_true_totals() {
    let (files, split) = (Scratch::new(), workload("split"));
    let [before, after] =
        ["6", "9"].map(|rounds| record_runs(&files, rounds, &[], &[&split, rounds]));
    assert_eq!(gate(&[&before, &after]), REGRESSION);
    let report = json(&diff(&[&before, &after, "--json"]));
    for (key, seconds) in [("before_total", 0.6), ("after_total", 0.9)] {
        let share = report[key].as_f64().unwrap() / 1e9 / seconds;
        assert!((0.85..1.15).contains(&share), "{key} is {share} of the truth");
    }
}

#[test]
fn timed_recordings_are_scaled_by_time_and_a_mixed_pair_asks() {
    let (files, chain) = (Scratch::new(), start_chain("chain"));
    let [short, long] = ["1s", "2s"].map(|time| {
        let file = files.path(&format!("{time}.pb.gz"));
        run(pilotlight().args(["record", "-o", &file, "-d", time, "-p", &chain.pid()]))
            .assert_status(0);
        file
    });
    let report = json(&diff(&[&short, &long, "--json"]));
    assert_eq!(report["normalization"], "time");
    // A stall makes a recording longer than was asked.
    let [short_seconds, long_seconds] = [&short, &long].map(|file| {
        let top = go_pprof(file, &["-top"]);
        let (length, _) = top.split_once("Duration: ").unwrap().1.split_once(',').unwrap();
        length.parse::<jiff::SignedDuration>().unwrap().as_secs_f64()
    });
    assert!(short_seconds > 0.95 && long_seconds > 1.95, "{short_seconds} s, {long_seconds} s");
    let scale = report["scale"].as_f64().unwrap();
    assert!((scale * short_seconds / long_seconds - 1.0).abs() < 0.02, "{scale}");

    let folded = files.write("short.folded", "chain;main 100\n");
    diff(&[&folded, &long]).assert_status(1).assert_explains("no samples of cpu-clock");
}

#[test]
fn repeat_labels_each_run_and_the_gate_judges_by_their_spread() {
    let (files, stages) = (Scratch::new(), workload("stages"));
    let repeated = |name, runs, ms| {
        record_runs(&files, name, &["-F", "2999", "--repeat", runs], &[&stages, ms, "0", "2999"])
    };
    let (before, after) = (repeated("before", "10", "100"), repeated("after", "8", "130"));
    let report = json(&diff(&[&before, &after, "--json"]));
    assert_eq!([&report["before_runs"], &report["after_runs"]], [10, 8]);
    let percent = function(&report, "parse")["percent"].as_f64().unwrap();
    assert!((20.0..40.0).contains(&percent), "{percent}");
    assert_eq!(gate(&[&before, &after]), REGRESSION);
    assert_eq!(gate(&[&after, &before]), 0);
    assert!(go_pprof(&before, &["-tags"]).contains(" run: Total"));
}

#[test]
fn rise_passes_where_the_runs_themselves_differ_enough_to_explain_it() {
    let files = Scratch::new();
    let side = |name: &str, counts: [u32; 4]| {
        let write =
            |count| files.write(&format!("{name}{count}"), format!("job;main;parse {count}\n"));
        counts.map(write)
    };
    for (before, after, status) in [
        ([9900, 10_000, 10_050, 10_100], [12_900, 13_000, 13_050, 13_100], REGRESSION),
        ([9900, 10_000, 10_050, 10_100], [11_100, 11_200, 11_250, 11_300], 0),
        ([7000, 9000, 11_000, 13_000], [9000, 12_000, 14_000, 17_000], 0),
    ] {
        let (before, after) = (side("before", before), side("after", after));
        let mut arguments = vec!["--normalize", "none", "--before"];
        arguments.extend(before.iter().map(String::as_str).chain(["--after"]));
        arguments.extend(after.iter().map(String::as_str));
        assert_eq!(gate(&arguments), status);
    }
}

#[test]
fn repeat_stops_at_a_run_that_fails_and_gives_its_status() {
    let files = Scratch::new();
    let script = format!("echo ran; [ ! -e {0} ] || exit 7; touch {0}", files.path("flag"));
    let options =
        ["record", "--repeat", "5", "-o", &files.path("out.pb.gz"), "--", "sh", "-c", &script];
    let output = run(pilotlight().args(options));
    assert_eq!(output.assert_status(7).stdout, "ran\nran\n");
    assert!(output.stderr.contains("3 runs were not made"), "{}", output.stderr);
}

#[test]
fn single_runs_of_one_python_script_pass_in_every_pair_from_any_folder() {
    let files = Scratch::new();
    let record = |number: u32| {
        let checkout = Scratch::new();
        let script = checkout.write("job.py", source("job.py"));
        record_runs(&files, &number.to_string(), &[], &[PYTHON, "-S", &script, "1", "1", "500"])
    };
    let runs = [1, 2, 3, 4, 5].map(record);
    for (before, after) in runs.iter().flat_map(|a| runs.iter().map(move |b| (a, b))) {
        let output = diff(&[before, after, "--fail-above", "10"]);
        assert!(output.status.success(), "{}{}", output.stdout, output.stderr);
    }
}

#[test]
fn heap_profiles_are_not_scaled_and_get_no_invented_counts() {
    let files = Scratch::new();
    let [before, after] = ["before.prof", "after.prof"].map(|name| files.path(name));
    let program = files.write("leaky.go", source("leaky.go"));
    run(Command::new("go").args(["run", &program, &before, &after])).assert_status(0);
    let report = json(&diff(&[&before, &after, "--json"]));
    let first = &report["functions"][0];
    let grown = first["after_self"].as_f64().unwrap() - first["before_self"].as_f64().unwrap();
    assert_eq!((first["name"].as_str(), (grown / 1048576.0).round()), (Some("main.leak"), 64.0));
    assert!(first["sigmas"].is_null() && first["significant"] == true, "{first}");
    assert_eq!(gate(&[&before, &after]), REGRESSION);

    let [svg, pprof] = ["heap.svg", "heap.pb.gz"].map(|name| files.path(name));
    run(pilotlight().args(["convert", &after, "-o", &svg, "-o", &pprof])).assert_status(0);
    assert!(!files.read("heap.svg").contains(" samples, "));
    assert!(!go_pprof(&pprof, &["-raw"]).contains("samples/count"));
}

#[test]
fn modules_of_one_name_in_four_packages_stay_apart() {
    let files = Scratch::new();
    let packages = ["north", "east", "south", "west"];
    // A module's code would be freed at its end, perhaps before it has been read.
    let module = "import sys, time
code, end = sys._getframe().f_code, time.process_time() + 0.1
while time.process_time() < end: sum(range(1000))";
    for package in packages {
        std::fs::create_dir(files.path(package)).unwrap();
        files.write(&format!("{package}/__init__.py"), module);
    }
    let main = format!("input('ready\\n')\nimport {}\ninput('done\\n')", packages.join(", "));
    let script = Process::spawn(Command::new(PYTHON).arg(files.write("main.py", main)));
    script.await_output("stdout", "ready");
    let file = files.path("run.pb.gz");
    let recording = attach(&script, &["-o", &file]);
    script.send_newline();
    script.await_output("stdout", "done");
    let folded = interrupt(recording).folded;
    let (report, top) =
        (json(&diff(&[&file, &file, "--json"])), go_pprof(&file, &["-top", "-cum"]));
    for name in packages.map(|package| format!("<module> ({package}/__init__.py)")) {
        let total = function(&report, &name)["after_total"].as_f64().unwrap();
        let share = total / report["after_total"].as_f64().unwrap();
        assert!((0.1..0.4).contains(&share), "{name} has {share}");
        assert!(folded.contains(&name) && top.contains(&name), "{top}");
    }
}

mod thorough {
    use std::time::{Duration, Instant};

    use super::*;

    const TRIALS: usize = 20;

    /// The job's size, in hundredths, at which it runs for `length` on this machine. In a shorter
    /// run, the program's start takes much of the rise away.
    fn size_for(command: &[&str], length: Duration) -> u32 {
        const TRIED: u32 = 400;
        let time = |_| {
            let (size, start) = (TRIED.to_string(), Instant::now());
            run(Command::new(command[0]).args(&command[1..]).args([&size, &size])).assert_status(0);
            start.elapsed()
        };
        (f64::from(TRIED) * length.div_duration_f64((0..3).map(time).min().unwrap())) as u32
    }

    /// Recordings of the same case from trials that follow each other are the unchanged pairs.
    fn judge(language: &str, command: &[&str], run_length: Duration) {
        let (files, size) = (Scratch::new(), size_for(command, run_length));
        let record = |name: String, percents: [u32; 2]| {
            let [parse, others] = percents.map(|percent| (size * percent / 100).to_string());
            record_runs(&files, &name, &["--repeat", "10"], &[command, &[&parse, &others]].concat())
        };
        let bases = |trial| {
            [("all", [100, 100]), ("hot", [160, 0])]
                .map(|(name, work)| record(format!("{name}{trial}"), work))
        };
        let (mut earlier, mut caught, mut false_alarms) = (bases(0), [0; 3], 0);
        for trial in 1..=TRIALS {
            let cases = [(0, [130, 100]), (0, [130, 130]), (1, [240, 0])];
            for (caught, (base, work)) in caught.iter_mut().zip(cases) {
                *caught += usize::from(
                    gate(&[&earlier[base], &record("slower".into(), work)]) == REGRESSION,
                );
            }
            let later = bases(trial);
            false_alarms +=
                (0..2).filter(|&base| gate(&[&earlier[base], &later[base]]) != 0).count();
            earlier = later;
        }
        println!(
            "{language}: of {TRIALS}, caught {caught:?} for one +30%, all +30% and the only hot one +50%; \
             {false_alarms} false alarms in {}",
            2 * TRIALS
        );
        assert!(caught.iter().all(|&caught| caught >= TRIALS - 1) && false_alarms <= 1);
    }

    #[test]
    #[ignore = "takes minutes"]
    fn gate_catches_19_in_20_and_cries_wolf_at_most_once_in_40_in_c_and_go() {
        let programs = Scratch::new();
        build_in(programs.folder(), "$CC -o C $SOURCES/job.c; go build -o Go $SOURCES/job.go");
        // Side by side, as on a CI machine that has other jobs.
        std::thread::scope(|scope| {
            for language in ["C", "Go"] {
                let program = programs.path(language);
                scope.spawn(move || judge(language, &[&program], Duration::from_millis(200)));
            }
        });
    }

    #[test]
    #[ignore = "takes minutes"]
    fn gate_catches_19_in_20_and_cries_wolf_at_most_once_in_40_in_python() {
        let files = Scratch::new();
        let job = files.write("job.py", source("job.py"));
        judge("Python", &[PYTHON, &job], Duration::from_millis(300));
    }
}
