//! Every thread's time. Threads are looked at from outside, so a switch costs nothing. Only one that
//! has moved since user space read it is reported in full.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use pilotlight_ebpf::events::wall::Settings;
use pilotlight_ebpf::survey::{NOTE_SLOTS, STALE, UNIT_WEIGHT, kind};

use crate::lottery::{Lottery, noise, scrambled};
use crate::maps::BPF_F_MMAPABLE;
use crate::survey::{Context, Visit};

const PLACE: u32 = 0;
/// Processes that share a slot share its draws.
const LOTTERY_SLOTS: u32 = 1 << 10;

#[unsafe(no_mangle)]
static WALL: Settings = Settings { exact_per_process: 0 };

/// User space writes each thread's here once it has its stack. Two go in a word.
#[map]
static NOTES: Array<[u32; 2]> = Array::with_max_entries(NOTE_SLOTS / 2, BPF_F_MMAPABLE);

#[map]
static LOTTERIES: Array<Lottery> = Array::with_max_entries(LOTTERY_SLOTS, 0);

#[unsafe(link_section = "iter/task")]
#[unsafe(no_mangle)]
fn survey_threads(context: *const Context) -> u32 {
    if let Some(visit) = Visit::of(context)
        && let Some(kind) = look(&visit)
    {
        visit.glance(kind);
    }
    0
}

/// Returns the kind of a glance that is still to be written.
#[inline(always)]
fn look(visit: &Visit) -> Option<u32> {
    let task = visit.task;
    // A verdict can change while a thread sleeps.
    let is_withheld = setting!(has_gate) != 0 && visit.identify(PLACE)?.is_withheld != 0;
    let (switches, is_runnable) = (task.switches(), task.is_runnable());
    let unread = if is_withheld { kind::WITHHELD } else { kind::UNREAD };
    // But for us, the second would be running, and the clock counts that.
    if task.is_on_cpu() || (is_runnable && task.is_displaced_by_current()) {
        return Some(unread);
    }
    let identity = scrambled(scrambled(task.address() ^ u64::from(visit.tid)) ^ task.cgroups());
    let progress = (switches as u32) << 2 | u32::from(is_runnable) << 1 | u32::from(is_withheld);
    let note = ((identity >> 32) as u32 ^ progress) << 1;
    let [even, odd] = *NOTES.get(visit.tid % NOTE_SLOTS / 2)?;
    let noted = if visit.tid.is_multiple_of(2) { even } else { odd };
    if noted == note {
        return Some(kind::UNCHANGED);
    }
    // SAFETY: one thread runs this program.
    let lottery = unsafe { &mut *LOTTERIES.get_ptr_mut(visit.pid % LOTTERY_SLOTS)? };
    let exact = setting!(WALL => exact_per_process);
    let is_stale = noted == note | STALE;
    let Some(weight) = lottery.draw(visit.pass_number(), noise(), exact, UNIT_WEIGHT) else {
        return Some(if is_stale { kind::UNCHANGED } else { unread });
    };
    let sighting = visit.identify(PLACE)?;
    sighting.weight = if is_stale { UNIT_WEIGHT } else { weight };
    (sighting.note, sighting.switches, sighting.is_runnable) = (note, switches, is_runnable.into());
    visit.report(sighting);
    None
}
