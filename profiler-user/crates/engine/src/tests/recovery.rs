//! No failure is believed for ever, and none costs much while it lasts.

use model::{Backing, Body, Ending, ProcessKey, Region, Truncation};

use super::rig::*;

fn sample_every_100_ms(rig: &mut Rig, seconds: std::ops::Range<u64>) {
    for ms in (1000 * seconds.start..1000 * seconds.end).step_by(100) {
        rig.at(ms + 1, [sample(ms + 1, PID)]);
    }
}

#[test]
fn process_that_cannot_be_read_is_tried_ever_more_rarely_until_it_can() {
    let mut rig = Rig::new(None);
    rig.host.world().processes.insert(PID, None);
    sample_every_100_ms(&mut rig, 0..60);
    // At first sight, at the next sample, and 1, 3, 7, 15 and 31 s after that.
    assert_eq!(rig.host.world().process_reads, 7);
    rig.host.world().processes.insert(PID, Some(vec![region(1)]));
    sample_every_100_ms(&mut rig, 60..70);
    assert_eq!(stacks(&rig.finish()), expected([("[truncated]", 631), ("lib1+0x0", 69)]));
}

#[test]
fn lost_file_is_sought_until_it_is_found_and_no_longer() {
    let mut rig = Rig::new(None);
    let path = rig.host.world().files.remove(&1).unwrap();
    rig.at(0, [mapped(0, PID, 1)]);
    sample_every_100_ms(&mut rig, 0..10);
    // When it is mapped, and 0, 1, 3 and 7 s after the first sample.
    assert_eq!(rig.host.world().file_searches, 5);
    rig.host.world().files.insert(1, path);
    sample_every_100_ms(&mut rig, 10..60);
    assert_eq!((rig.host.world().file_searches, rig.counts.open_files.get()), (6, 1));
}

#[test]
fn samples_around_lost_records_keep_their_names_only_if_nothing_can_have_changed() {
    for (gap_ms, file_afterwards, is_kept) in [(100, 1, true), (100, 2, false), (1500, 1, false)] {
        let mut rig = Rig::new(None);
        rig.at(1, [mapped(1, PID, 1)]);
        rig.host.world().processes.insert(PID, Some(vec![region(file_afterwards)]));
        rig.at(5000 + gap_ms, [record(5000, Body::Gap), sample(5050, PID)]);
        rig.at(9000, [sample(9000, PID)]);
        assert_eq!(rig.counts.truncated(Truncation::UnknownCode).get(), u64::from(!is_kept));
        let after = format!("lib{file_afterwards}+0x0");
        let truth = if is_kept {
            expected([(&after, 2)])
        } else {
            expected([("[truncated]", 1), (&after, 1)])
        };
        assert_eq!(stacks(&rig.finish()), truth, "{gap_ms} ms, then lib{file_afterwards}");
    }
}

#[test]
fn stack_that_the_kernel_walked_with_a_list_from_before_lost_records_is_not_believed() {
    let walked = |ms, generation, ending| {
        let mut record = sample(ms, PID);
        let Body::Sample(sample) = &mut record.body else { unreachable!() };
        sample.run = Some(ProcessKey { pid: PID, ..ProcessKey::default() });
        (sample.generation, sample.ending) = (generation, ending);
        record
    };
    let mut rig = Rig::new(None);
    let region_before = Region { backing: Backing::Anonymous, ..region(0) };
    let lesson = walked(2, 0, Ending::Resume { sp: 0, bp: 0, snapshot_refused: false });
    rig.at(2, [record(1, Body::Mapped { pid: PID, tid: PID, region: region_before }), lesson]);
    rig.host.world().processes.insert(PID, Some(vec![region(2)]));
    rig.at(2000, [record(50, Body::Gap)]);
    rig.at(2100, [walked(2050, 1, Ending::Root), walked(2060, 0, Ending::Root)]);
    let truth = [("[truncated];[anonymous code]", 1), ("[truncated]", 1), ("lib2+0x0", 1)];
    assert_eq!(stacks(&rig.finish()), expected(truth));
}

#[test]
fn process_that_ends_unreported_is_forgotten() {
    let mut rig = Rig::new(None);
    rig.at(1, [mapped(1, PID, 1)]);
    assert_eq!(rig.counts.processes.get(), 1);
    rig.host.world().processes.clear();
    [31_000, 32_000].into_iter().for_each(|ms| rig.at(ms, []));
    assert_eq!((rig.counts.processes.get(), rig.counts.open_files.get()), (0, 0));
}
