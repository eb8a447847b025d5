//! A wait's sample is held until its end says what it weighs.

use std::time::Duration;

use model::{Body, Miss, Record, Role, Subject, Tallies, Tally};
use pilotlight_ebpf::survey::UNIT_WEIGHT;

use super::rig::*;

fn leaves(ms: u64, state: u8) -> Record {
    sample_of(ms, Subject { state, ..subject(PID, OFF_CPU, UNIT_WEIGHT) }, 0)
}

fn is_back(ms: u64, unreported_ms: u64) -> Record {
    record(ms, Body::Ended(subject(PID, OFF_CPU, unreported_ms * MILLISECOND_NS).into()))
}

#[test]
fn wait_weighs_its_length_in_its_state_unless_it_is_too_short() {
    let mut rig = Rig::with(|config| config.tuning.shortest = Duration::from_millis(2));
    rig.at(1, [mapped(0, PID, 1), leaves(1, 0)]);
    rig.at(
        200,
        [
            is_back(31, 0),
            leaves(40, 1),
            is_back(45, 0),
            leaves(50, 0),
            is_back(51, 0),
            is_back(150, 70),
        ],
    );
    let truth = [
        ("blocked;lib1+0x0", 30),
        ("preempted;lib1+0x0;[preempted]", 5),
        ("blocked;[truncated]", 70),
    ];
    assert_eq!(
        stacks(&rig.finish()),
        expected(truth.map(|(stack, ms)| (stack, ms * MILLISECOND_NS)))
    );
}

#[test]
fn wait_that_goes_on_is_counted_once_and_in_every_window() {
    let mut rig = Rig::new(Some(Duration::from_secs(1)));
    rig.at(100, [mapped(0, PID, 1), leaves(1, 0)]);
    (2..=35).for_each(|tenths| rig.at(100 * tenths, []));
    let weights: Vec<_> = rig
        .finish()
        .iter()
        .map(|it| it.samples().map(|(_, value)| value.weight).sum::<u64>() / MILLISECOND_NS)
        .collect();
    assert_eq!(weights, [99, 1000, 1000, 1400]);
}

fn tally(ms: u64, id: u64, weight: u64, is_last: bool) -> Record {
    let entries = vec![Tally { id, samples: 1, weight, is_last }];
    record(ms, Body::Tallies(Tallies { event: WALL, entries, are_last: false }))
}

#[test]
fn held_stack_counts_with_each_tally_until_it_is_let_go() {
    let mut rig = Rig::new(None);
    let held = |ms, id| {
        sample_of(ms, Subject { role: Role::Held(id), state: 2, ..subject(PID, WALL, 1) }, 0)
    };
    rig.at(
        10,
        [mapped(0, PID, 1), held(1, 1), held(2, 2), tally(3, 1, 10, true), tally(4, 2, 100, false)],
    );
    rig.at(20, [tally(11, 2, 1000, true), tally(12, 2, 10_000, false)]);
    assert_eq!(rig.counts.missed(Miss::Forgotten).get(), 1);
    assert_eq!(stacks(&rig.finish()), expected([("blocked;lib1+0x0", 1112)]));
}

#[test]
fn wait_in_turns_has_its_waker_and_the_thread_that_held_the_lock_longest() {
    let mut rig = Rig::with(|config| config.tuning.has_wakers = true);
    let wakes = |ms, tid, woken| {
        let role = Role::WakerOf(woken);
        sample_of(ms, Subject { role, tid, futex: 1 << 20, ..subject(PID, OFF_CPU, 0) }, tid.into())
    };
    let turns = [leaves(1, 0), is_back(31, 0), leaves(31, 0), is_back(61, 0)];
    rig.at(100, [mapped(0, PID, 1), wakes(55, 1, 2), wakes(60, 2, PID)].into_iter().chain(turns));
    let truth = "blocked;lib1+0x0;[woken by];lib1+0x2;[woken by];lib1+0x1";
    assert_eq!(stacks(&rig.finish()), expected([(truth, 60 * MILLISECOND_NS)]));
}
