use model::{Event, EventId, Measure, Profile, SampleKey, Unit, Value};
use proptest::prelude::*;

use super::{assert_refused, folded, read, totals, written};
use crate::Format;

pub const SAMPLED: &str = r#"{
"profiles": [
  {"type": "sampled", "name": "one", "unit": "milliseconds", "samples": [[0, 1], [0], [0, 1]], "weights": [1.5, 2, 1]},
  {"type": "sampled", "name": "two", "unit": "seconds", "samples": [[0]], "weights": [0.25]},
  {"type": "sampled", "name": "heap", "unit": "bytes", "samples": [[1]], "weights": [64]}],
"shared": {"frames": [{"name": "main", "file": "a.py", "line": 3}, {"name": "work", "file": null}]}}
"#;

pub const EVENTED: &str = r#"{"shared": {"frames": [{"name": "main"}, {"name": "work"}]},
"profiles": [{"type": "evented", "name": "p", "unit": "none", "events": [
  {"type": "O", "frame": 0, "at": 10}, {"type": "O", "frame": 1, "at": 11}, {"type": "C", "frame": 1, "at": 15},
  {"type": "C", "frame": 0, "at": 17}, {"type": "O", "frame": 1, "at": 30}, {"type": "C", "frame": 1, "at": 32}]}]}
"#;

pub const CPU_PROFILE: &str = r#"{"nodes": [
  {"id": 1, "callFrame": {"functionName": "(root)", "url": ""}, "children": [2, 7]},
  {"id": 2, "callFrame": {"functionName": "", "url": "file:///srv/app.js"}, "hitCount": 1, "children": [3]},
  {"id": 3, "callFrame": {"functionName": "read", "url": "node:internal/fs"}, "hitCount": 2},
  {"id": 7, "callFrame": {"functionName": "(idle)", "url": ""}, "hitCount": 1}],
"startTime": 5000, "endTime": 6000, "samples": [2, 3, 7, 3], "timeDeltas": [100, 200, 400, -100]}
"#;

#[test]
fn sampled_profiles_add_up_by_unit_and_keep_their_names() {
    let profile = read(SAMPLED);
    assert_eq!(totals(&profile), [("time", 0, 254_500_000), ("bytes", 0, 64)]);
    assert_eq!(folded(&profile), "main 252000\nmain;work 2500\n");
    let names = profile.samples().filter_map(|(key, _)| profile.label(key.labels, "profile"));
    assert_eq!(names.collect::<Vec<_>>(), ["one", "one", "two", "heap"]);
    let on_heap = SAMPLED.replacen('{', r#"{"activeProfileIndex": 2,"#, 1);
    assert_eq!(folded(&read(on_heap)), "work 64\n");
}

#[test]
fn evented_time_goes_to_the_innermost_open_frame() {
    assert_eq!(folded(&read(EVENTED)), "main 3\nmain;work 4\nwork 2\n");
    assert_eq!(totals(&read(EVENTED.replace("32", "32.5"))), [("millionths", 0, 9_500_000)]);
}

#[test]
fn cpu_profile_s_samples_last_until_the_next_in_time() {
    let profile = read(CPU_PROFILE);
    assert_eq!(totals(&profile), [("time", 4, 900_000)]);
    let script = "<anonymous> (app.js)";
    assert_eq!(
        folded(&profile),
        format!("(idle) 300\n{script} 200\n{script};read (node:internal/fs) 400\n")
    );
    let only_hits = CPU_PROFILE.replace("\"samples\"", "\"other\"");
    assert_eq!(totals(&read(only_hits)), [("samples", 4, 4)]);
}

#[test]
fn what_does_not_hold_together_is_refused() {
    for (text, from, to, words) in [
        (SAMPLED, "[[1]]", "[[9]]", "frame 9 is missing"),
        (SAMPLED, "[64]", "[]", "1 samples have 0 weights"),
        (SAMPLED, "[64]", "[-64]", "difference"),
        (SAMPLED, "0.25", "1e30", "too large"),
        (SAMPLED, "bytes", "furlongs", "furlongs"),
        (SAMPLED, "]}}", "", "cut-off JSON"),
        (EVENTED, "15", "9", "event 2 is earlier"),
        (EVENTED, r#"1, "at": 15"#, r#"0, "at": 15"#, "event 2 closes"),
        (EVENTED, r#""C", "frame": 1, "at": 32"#, r#""O", "frame": 1, "at": 32"#, "never closed"),
        (CPU_PROFILE, "[2, 3, 7, 3]", "[2, 3, 7, 8]", "node 8 is missing"),
        (CPU_PROFILE, ", -100", "", "4 samples have 3 times"),
        (CPU_PROFILE, "[3]", "[3, 1]", "its own ancestor"),
        (CPU_PROFILE, "[2, 7]", "[2, 3, 7]", "two parents"),
    ] {
        assert_refused(text.replace(from, to), words);
    }
}

#[test]
fn small_file_of_ever_deeper_stacks_is_refused() {
    let steps = |kind, times: std::ops::Range<u32>| {
        times.map(move |at| format!(r#"{{"type":"{kind}","frame":0,"at":{at}}}"#))
    };
    let events: Vec<_> = steps("O", 0..3000).chain(steps("C", 3000..6000)).collect();
    let (name, events) = ("f".repeat(4000), events.join(","));
    let profiles = format!(r#"[{{"type":"evented","unit":"none","events":[{events}]}}]"#);
    let text = format!(r#"{{"shared":{{"frames":[{{"name":"{name}"}}]}},"profiles":{profiles}}}"#);
    assert_refused(text, "than the limit");
}

#[test]
fn our_speedscope_keeps_its_events() {
    for event in [
        Event::cpu(997),
        Event::bare(),
        Event::flow("off-cpu", Unit::Nanoseconds, Measure::Microseconds, 0),
        Event::flow("page-faults", Unit::Count, Measure::Weight, 10),
    ] {
        let mut profile = Profile::default();
        let frame = profile.named_frame("main", Default::default());
        let (id, stack) = (profile.intern_event(&event), profile.intern_stack(&[frame]));
        let value = Value { samples: 3, weight: 3 * event.period.max(event.step()) };
        profile.add(SampleKey { event: id, labels: Default::default(), stack }, value);
        let again = read(written(&profile, Format::Speedscope, id));
        assert_eq!((again.event(id), folded(&again)), (&event, folded(&profile)));
    }
}

proptest! {
    #[test]
    fn our_speedscope_reads_back_with_each_stack_s_weight(original in model::arbitrary::profile()) {
        let weights = |profile: &Profile| {
            let outline = profile.outline(EventId(0), &["comm".into()]);
            let name = |&index: &u32| {
                let (name, kind) = outline.names[index as usize];
                format!("{name}{}", kind.suffix())
            };
            let mut stacks = std::collections::BTreeMap::<Vec<_>, u64>::new();
            for (stack, value) in &outline.stacks {
                *stacks.entry(stack.iter().map(name).collect()).or_default() += value.weight;
            }
            stacks
        };
        let again = read(written(&original, Format::Speedscope, EventId(0)));
        prop_assert_eq!(weights(&again), weights(&original));
    }
}
