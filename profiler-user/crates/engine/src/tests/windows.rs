//! Windows follow each other with no gap, and each sample is in one.

use std::time::Duration;

use model::{Profile, SECOND_NS};
use proptest::prelude::*;

use super::rig::*;

const SECOND: Option<Duration> = Some(Duration::from_secs(1));

fn bounds(window: &Profile) -> (i64, i64) {
    window.span.map(|span| (span.start_ns, span.end_ns)).unwrap()
}

fn samples(window: &Profile) -> usize {
    window.samples().map(|(_, value)| value.samples as usize).sum()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn each_sample_is_in_the_window_of_its_time(pauses in prop::collection::vec(1..2500u64, 1..40), length_ms in 100..3000u64) {
        let (mut rig, mut times) = (Rig::new(Some(Duration::from_millis(length_ms))), Vec::new());
        for pause in pauses {
            let ms = times.last().unwrap_or(&0) + pause;
            rig.at(ms + 1, [sample(ms, PID)]);
            times.push(ms);
        }
        let windows = rig.finish();
        for pair in windows.windows(2) {
            prop_assert_eq!(bounds(&pair[0]).1, bounds(&pair[1]).0);
            prop_assert_eq!(bounds(&pair[0]).1 as u64 % (length_ms * MILLISECOND_NS), 0);
        }
        for window in &windows {
            let (start_ns, end_ns) = bounds(window);
            let within = times.iter().filter(|&&ms| (start_ns..end_ns).contains(&(time_ns(ms) as i64)));
            prop_assert_eq!(samples(window), within.count());
        }
        prop_assert_eq!(windows.iter().map(samples).sum::<usize>(), times.len());
    }
}

#[test]
fn wall_clock_that_jumps_moves_later_windows_and_loses_no_sample() {
    const SECOND_APART: i64 = SECOND_NS as i64;
    let mut rig = Rig::new(SECOND);
    rig.host.world().wall_offset_ns = -500 * SECOND_APART;
    rig.at(2500, [500, 1500, 2400].map(|ms| sample(ms, PID)));
    let found: Vec<_> =
        rig.finish().iter().map(|it| (bounds(it).0 / SECOND_APART, samples(it))).collect();
    assert_eq!(found, [(1000, 1), (501, 1), (502, 1)]);
}

#[test]
fn window_that_outgrows_its_memory_closes_early_and_whole() {
    let mut rig = Rig::with(|config| (config.window, config.max_profile_bytes) = (SECOND, 10_000));
    let distinct = (0..200).map(|offset| sample_of(2, subject(PID, CPU, 1), offset));
    rig.at(300, distinct.chain([mapped(1, PID, 1)]));
    let windows = rig.finish();
    assert_eq!(bounds(&windows[0]).1 as u64, time_ns(300));
    assert_eq!(stacks(&windows[..1]).len(), 200);
}
