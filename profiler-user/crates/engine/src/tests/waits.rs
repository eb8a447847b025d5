//! A wait's sample is held until its end says what it weighs.

use std::time::Duration;

use model::{Body, Record, Subject};
use pilotlight_ebpf::events::off_cpu::UNIT_WEIGHT;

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
