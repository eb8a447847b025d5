use model::Accrual;

use super::{assert_refused, folded, read, totals};

const MAPS: &str = "\
00400000-00401000 r--p 00000000 00:00 7   /opt/my app
00401000-00402000 r-xp 00001000 00:00 7   /opt/my app
";

pub const GPERFTOOLS_HEAP: &str = "\
heap profile:      3:   4196 [     5:   4396] @ heapprofile
     1:   4096 [     1:   4096] @ 0x401021 0x401101
     2:    100 [     4:    300] @ 0x401031 0x900001

MAPPED_LIBRARIES:
00401000-00402000 r-xp 00001000 00:00 7   /opt/app
";

pub const JEMALLOC: &str = "\
heap_v2/4096
  t*: 3: 4196 [0: 0]
  t0: 3: 4196 [0: 0] main [thread]
@ 0x401021 0x401101
  t*: 1: 4096 [0: 0]
  t0: 1: 4096 [0: 0]
@ 0x401031
  t*: 2: 100 [0: 0]
  t0: 2: 100 [0: 0]

MAPPED_LIBRARIES:
00401000-00402000 r-xp 00001000 00:00 7   /opt/app
";

pub fn cpu_profile(word_bytes: usize, is_big_endian: bool) -> Vec<u8> {
    let records: [&[u64]; 4] = [
        &[0, 3, 0, 10_000, 0],
        &[5, 2, 0x401020, 0x401101],
        &[2, 3, 0x401020, 0x401020, 0x401101],
        &[0, 1, 0],
    ];
    let word = |word: u64| match is_big_endian {
        true => word.to_be_bytes()[8 - word_bytes..].to_vec(),
        false => word.to_le_bytes()[..word_bytes].to_vec(),
    };
    records.concat().into_iter().flat_map(word).chain(MAPS.bytes()).collect()
}

#[test]
fn cpu_profile_of_any_machine_has_its_calls_and_one_leaf() {
    for (word_bytes, is_big_endian) in [(8, false), (8, true), (4, false), (4, true)] {
        let profile = read(cpu_profile(word_bytes, is_big_endian));
        assert_eq!(totals(&profile), [("cpu-clock", 7, 70_000_000)]);
        assert_eq!(folded(&profile), "my app+0x1100;my app+0x1020 7\n");
    }
}

#[test]
fn cut_off_cpu_profile_keeps_its_whole_records_and_says_so() {
    let profile = read(&cpu_profile(8, false)[..12 * 8]);
    assert_eq!(totals(&profile), [("cpu-clock", 5, 50_000_000)]);
    assert!(profile.has_uncounted_loss && profile.warnings[0].contains("cut off"));
}

#[test]
fn heap_in_use_is_a_level_with_no_samples() {
    let profile = read(GPERFTOOLS_HEAP);
    let in_use = [("inuse_space", 0, 4196), ("inuse_objects", 0, 3)];
    assert_eq!(
        totals(&profile),
        [in_use, [("alloc_space", 0, 4396), ("alloc_objects", 0, 5)]].concat()
    );
    assert_eq!(profile.event(Default::default()).accrual, Accrual::Level);
    assert_eq!(folded(&profile), "[unknown]+0x900000;app+0x1030 100\napp+0x1100;app+0x1020 4096\n");
}

#[test]
fn sampled_heaps_are_scaled_by_the_chance_of_a_sample() {
    // 4096 / (1 - e^-1) + 100 / (1 - e^(-50/4096)) is 6479.8 + 8242.1.
    let expected = [("inuse_space", 0, 14721), ("inuse_objects", 0, 166)];
    assert_eq!(totals(&read(JEMALLOC)), expected);
    for kind in ["heap_v2/4096", "heap/8192"] {
        assert_eq!(totals(&read(GPERFTOOLS_HEAP.replace("heapprofile", kind)))[..2], expected);
    }
}

#[test]
fn heap_that_is_damaged_or_sampled_at_an_unknown_rate_is_refused() {
    assert_refused(GPERFTOOLS_HEAP.replace("0x900001", "0x9z"), "line 3");
    assert_refused(JEMALLOC.replace("t*: 2:", "t*: two:"), "line 8");
    assert_refused(GPERFTOOLS_HEAP.replace("heapprofile", "heap"), "how it was sampled");
}
