//! A workload with a known stack, and the check that a profile of it shows that stack.
//! Frames are compared by address, so that it works in a stripped build too.

use std::hint::black_box;
use std::ops::Range;

use anyhow::{Context, Result};
use engine::{Binary, FrameTable, guarded};
use model::{ElfAddress, FrameKind, ProcessAddress, Profile, problem};

pub const WORKLOAD_COMMAND: &str = "self-test-workload";
const CPU_NS: i64 = 1_000_000_000;
const MIN_TRUE_SHARE: f64 = 0.8;

#[inline(never)]
pub fn workload() -> u64 {
    black_box(middle()) + 1
}

#[inline(never)]
fn middle() -> u64 {
    black_box(inner()) + 2
}

#[inline(never)]
fn inner() -> u64 {
    let mut turns = 0;
    loop {
        while {
            turns = black_box(turns + 1);
            turns % 500_000 != 0
        } {}
        let used = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
        if used.tv_sec * 1_000_000_000 + used.tv_nsec >= CPU_NS {
            return turns;
        }
    }
}

/// Where the workload's functions are in our own file, outermost first.
fn known_stack() -> Option<Vec<Range<ElfAddress>>> {
    let (binary, maps) =
        (Binary::open("/proc/self/exe".as_ref()).ok()?, std::fs::read("/proc/self/maps").ok()?);
    let (contents, layout) = (binary.contents()?, binary.layout()?);
    let range = |function: fn() -> u64| {
        let address = ProcessAddress(function as usize as u64);
        let region = host::procfs::parse_maps(&maps)
            .find(|region| (region.start..region.end).contains(&address))?;
        let address =
            ElfAddress(layout.address_of_mapping(region.offset)?.0 + (address.0 - region.start.0));
        guarded(&contents, || {
            Some(FrameTable::new(&contents, layout).function_at(address)?.range())
        })?
    };
    [workload, middle, inner].into_iter().map(range).collect()
}

/// Says what was found, or what is wrong with it.
pub fn check_profile(profile: &Profile) -> Result<String> {
    let known = known_stack().context("cannot read pilotlight's own unwind tables")?;
    let (mut total, mut correct) = (0, 0);
    for (key, value) in profile.samples() {
        let frames = profile.stack(key.stack).iter().map(|&id| profile.frame(id));
        let frames: Vec<_> = frames.filter(|frame| frame.kind != FrameKind::Inlined).collect();
        let has_known = frames.windows(known.len()).any(|run| {
            std::iter::zip(run, &known)
                .all(|(frame, range)| range.contains(&ElfAddress(frame.address)))
        });
        total += value.samples;
        correct += if has_known && frames[0].kind != FrameKind::Marker { value.samples } else { 0 };
    }
    let found = format!("{correct} of {total} samples have the known stack, whole");
    if total > 0 && correct as f64 >= MIN_TRUE_SHARE * total as f64 {
        Ok(found)
    } else {
        Err(problem(found, "please report this, with the output of `pilotlight -v doctor`"))
    }
}
