//! The heap is what has not been freed, whatever happens to its process or to its records.

use std::collections::BTreeMap;
use std::time::Duration;

use model::{Body, Event, MemoryNote, Pid, Profile, Record, Resident, Role, Sample, Subject};
use proptest::prelude::*;

use super::rig::*;
use crate::{Asked, gather_memory, parse_event};

fn rig(window: Option<Duration>) -> Rig {
    let mut rig = Rig::with(|config| {
        let parse =
            |name| parse_event(name, Asked { frequency: 1, count: None, precise: 0 }).unwrap();
        (config.events, config.window) = (Event::OF_MEMORY.map(parse).into(), window);
        config.tuning.memory.events = gather_memory(&mut config.events);
        config.tuning.memory.keeps_ended = true;
    });
    rig.at(0, [mapped(0, PID, 1)]);
    rig
}

/// The stack is `lib1+OFFSET`.
fn allocated(ms: u64, address: u64, offset: u64, weight: u64) -> Record {
    sample_of(ms, Subject { role: Role::Block { address }, ..subject(PID, 0, weight) }, offset)
}

fn note(ms: u64, note: MemoryNote) -> Record {
    record(ms, Body::Memory(note))
}

fn about(ms: u64, pid: Pid, role: Role) -> Record {
    record(
        ms,
        Body::Sample(
            Sample { subject: Subject { role, ..subject(pid, 0, 0) }, ..Sample::default() }.into(),
        ),
    )
}

fn reading(ms: u64) -> [Record; 2] {
    let size = Role::Size(Resident { anonymous: 1000, ..Resident::default() });
    [about(ms, PID, size), note(ms, MemoryNote::Pass { is_reading: true })]
}

fn of(profile: &Profile, event: &str) -> BTreeMap<String, u64> {
    stacks(&[profile.filtered(&model::Filter { event: Some(event.into()), ..Default::default() })])
}

proptest! {
    #[test]
    fn heap_is_the_blocks_that_are_left_however_often_it_is_read(steps in prop::collection::vec((1..6u64, 0..4u64, 0..100u64), 1..40)) {
        let (mut rig, mut live, mut total) = (rig(None), BTreeMap::new(), 0);
        for (ms, (address, offset, weight)) in (1..).zip(steps) {
            if weight < 40 {
                live.remove(&address);
                rig.at(ms, [note(ms, MemoryNote::Freed { pid: PID, address })]);
            } else {
                live.insert(address, (offset, weight));
                total += weight;
                rig.at(ms, [allocated(ms, address, offset, weight)]);
            }
            rig.at(ms, reading(ms));
        }
        let (profile, mut truth) = (rig.finish().remove(0), BTreeMap::new());
        live.into_values().for_each(|(offset, weight)| *truth.entry(format!("lib1+{offset:#x}")).or_default() += weight);
        prop_assert_eq!(of(&profile, Event::HEAP), truth);
        prop_assert_eq!(of(&profile, Event::ALLOC).values().sum::<u64>(), total);
    }
}

#[test]
fn blocks_whose_frees_may_have_been_missed_are_no_leak() {
    for loss in [
        note(2, MemoryNote::FreesLost { count: 1, until_ns: time_ns(3) }),
        Record { time_ns: 0, body: Body::Gap },
        record(2, Body::Exec { pid: PID }),
    ] {
        let mut rig = rig(None);
        rig.at(1, [allocated(1, 16, 1, 100)]);
        rig.at(2, [loss]);
        rig.at(3, reading(3));
        assert_eq!(of(&rig.finish()[0], Event::HEAP), expected([]));
    }
}

#[test]
fn block_from_while_frees_were_lost_is_no_leak_either() {
    let mut rig = rig(None);
    let loss = note(1, MemoryNote::FreesLost { count: 1, until_ns: time_ns(3) });
    rig.at(
        5,
        [loss, allocated(2, 16, 1, 100), allocated(4, 32, 2, 7)].into_iter().chain(reading(5)),
    );
    assert_eq!(rig.counts.memory.blocks_dropped.get(), 1);
    assert_eq!(of(&rig.finish()[0], Event::HEAP), expected([("lib1+0x2", 7)]));
}

#[test]
fn ended_process_stays_in_a_recording_and_leaves_a_window() {
    for (window, left) in [(None, 1), (Some(Duration::from_secs(100)), 0)] {
        let mut rig = rig(window);
        rig.at(1, [allocated(1, 16, 1, 100)]);
        [2, 3]
            .into_iter()
            .for_each(|ms| rig.at(ms, [note(ms, MemoryNote::Pass { is_reading: true })]));
        assert_eq!(of(&rig.finish()[0], Event::HEAP).len(), left);
    }
}

#[test]
fn kill_counts_once_and_weighs_the_victims_size() {
    let mut rig = rig(Some(Duration::from_secs(100)));
    let killed = about(3, PID, Role::Killed(Resident { anonymous: 900, file: 100, shared: 0 }));
    let again = about(3, PID, Role::Killed(Resident::default()));
    rig.at(3, [allocated(1, 16, 1, 600), allocated(2, 32, 2, 100), killed, again]);
    let profile = rig.finish().remove(0);
    assert_eq!(
        of(&profile, Event::OOM_KILL),
        expected([("lib1+0x1", 600), ("lib1+0x2", 100), ("[not in the heap profile]", 300)])
    );
    assert_eq!(profile.total(profile.event_named(Event::OOM_KILL).unwrap()).samples, 1);
    assert_eq!(Vec::from_iter(profile.kills().iter().map(|kill| kill.resident_bytes)), [1000]);
}
