//! Each sample is unwound with the mappings of its own moment.

use std::collections::BTreeMap;

use model::Body;
use proptest::prelude::*;

use super::rig::*;

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    /// Each step maps a file or takes a sample. It arrives up to three rounds early, in any order.
    #[test]
    fn names_do_not_depend_on_how_records_arrive(steps in prop::collection::vec((prop::option::of(0..4u64), 0..4usize, any::<u8>()), 1..60)) {
        const STEPS_A_ROUND: usize = 5;
        let (mut truth, mut file) = (BTreeMap::new(), None);
        let mut rounds: Vec<Vec<_>> = (0..=steps.len() / STEPS_A_ROUND).map(|_| Vec::new()).collect();
        for (index, &(inode, early, place)) in steps.iter().enumerate() {
            let ms = index as u64 + 1;
            file = inode.or(file);
            if inode.is_none() {
                *truth.entry(file.map_or("[truncated]".into(), |file| format!("lib{file}+0x0"))).or_default() += 1;
            }
            let record = inode.map_or(sample(ms, PID), |inode| mapped(ms, PID, inode));
            rounds[(index / STEPS_A_ROUND).saturating_sub(early)].push((place, record));
        }
        let mut rig = Rig::new(None);
        for (round, mut records) in rounds.into_iter().enumerate() {
            records.sort_by_key(|(place, _)| *place);
            rig.at(((round + 1) * STEPS_A_ROUND) as u64, records.into_iter().map(|(_, record)| record));
        }
        prop_assert_eq!(stacks(&rig.finish()), truth);
    }
}

#[test]
fn child_keeps_the_mappings_of_its_fork_until_its_exec() {
    let (mut rig, child) = (Rig::new(None), PID + 1);
    rig.host.world().processes.insert(child, None);
    let fork = Body::Forked { parent: PID, parent_tid: PID, child };
    rig.at(
        9,
        [
            sample(6, child),
            record(5, Body::Exec { pid: child }),
            sample(4, child),
            sample(4, PID),
            mapped(3, PID, 2),
            record(2, fork),
            mapped(1, PID, 1),
        ],
    );
    assert_eq!(
        stacks(&rig.finish()),
        expected([("[truncated]", 1), ("lib1+0x0", 1), ("lib2+0x0", 1)])
    );
}
