//! Is told of every block, and fires the probes for a few.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use super::{libc, machine};
use crate::schedule::{Pace, RANGES, Schedule, range_of};
use crate::table::Table;

const OF_SERVICE: Pace = Pace { shortest_bytes: 512 << 10, gap_ns: 50_000_000 };
const OF_RECORDING: Pace = Pace { shortest_bytes: 4 << 10, gap_ns: 10_000_000 };

static SAMPLED: Table = Table::new();
static IS_RECORDING: AtomicBool = AtomicBool::new(false);
/// A `fn() -> bool`, which says whether the probes may fire. Until it is set, they do not.
static ON_SAMPLE: AtomicUsize = AtomicUsize::new(0);

#[repr(C)]
struct Thread {
    /// How many blocks it has been told of.
    blocks: usize,
    seed: u64,
    schedules: [Schedule; RANGES],
}

const _: () = assert!(size_of::<Thread>() <= machine::THREAD_BYTES);

#[inline(always)]
fn thread() -> *mut Thread {
    machine::thread_memory().cast()
}

pub fn start(on_sample: fn() -> bool) {
    IS_RECORDING.store(libc::has_variable(crate::RECORDING_VARIABLE), Relaxed);
    ON_SAMPLE.store(on_sample as usize, Relaxed);
}

fn may_fire() -> bool {
    // SAFETY: `start` has stored a function of this type, or else it is 0.
    let on_sample: Option<fn() -> bool> = unsafe { core::mem::transmute(ON_SAMPLE.load(Relaxed)) };
    machine::has_listener() && on_sample.is_some_and(|on_sample| on_sample())
}

pub fn is_recording() -> bool {
    IS_RECORDING.load(Relaxed)
}

/// Runs `allocate`, and counts its block unless that was done within: allocators call each other.
#[inline(always)]
pub fn allocating(bytes: usize, allocate: impl FnOnce() -> usize) -> usize {
    if machine::has_listener() { counting(bytes, allocate) } else { allocate() }
}

/// Apart, so that with no listener the caller needs no frame.
#[inline(never)]
fn counting(bytes: usize, allocate: impl FnOnce() -> usize) -> usize {
    let thread = thread();
    // SAFETY: the memory is this thread's, and any bytes are valid there. No reference lives across a call.
    unsafe {
        let blocks = (&raw const (*thread).blocks).read_volatile();
        let block = allocate();
        if block == 0 || (&raw const (*thread).blocks).read_volatile() != blocks {
            return block;
        }
        (*thread).blocks = blocks.wrapping_add(1);
        // If it is a sample already, it was freed in some way that we do not see.
        freeing(block);
        let schedule = (&raw mut (*thread).schedules).cast::<Schedule>().add(range_of(bytes));
        if (*schedule).passes(bytes) { block } else { sample(block, bytes) }
    }
}

/// Counts a block that is yet to be allocated, unless it is to be a sample. The caller can then jump to an
/// allocator that calls no other, and whose frees all come by.
#[inline(always)]
pub fn passes(bytes: usize) -> bool {
    // SAFETY: as above.
    unsafe {
        (*(&raw mut (*thread()).schedules).cast::<Schedule>().add(range_of(bytes))).passes(bytes)
    }
}

#[cold]
#[inline(never)]
fn sample(block: usize, bytes: usize) -> usize {
    let mut pace = if is_recording() { OF_RECORDING } else { OF_SERVICE };
    pace.shortest_bytes <<= SAMPLED.crowding();
    // SAFETY: as above. A signal handler that allocates meanwhile can only make one interval wrong.
    let Thread { seed, schedules, .. } = unsafe { &mut *thread() };
    let Some(schedule) = schedules.get_mut(range_of(bytes)) else { return block };
    let mut random = || {
        // The address tells apart runs and threads, and a forked child soon goes its own way.
        *seed = (*seed ^ block as u64).wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        *seed >> 24
    };
    let weight = schedule.weigh(bytes as u64, pace, &mut random);
    if weight != 0 && may_fire() {
        schedule.steer(libc::monotonic_ns(), pace);
        // A null pointer says that its free will not be told.
        machine::fire_alloc(if SAMPLED.insert(block) { block } else { 0 }, bytes, weight);
    }
    block
}

/// Call it while the block is still the caller's.
#[inline(always)]
pub fn freeing(block: usize) {
    if SAMPLED.may_hold(block) {
        forget(block);
    }
}

/// The same before `release`, which is then mostly a jump.
#[inline(always)]
pub fn releasing(block: usize, release: impl FnOnce()) {
    #[cold]
    #[inline(never)]
    fn forgetting(block: usize, release: impl FnOnce()) {
        forget(block);
        release();
    }
    if SAMPLED.may_hold(block) { forgetting(block, release) } else { release() }
}

#[cold]
#[inline(never)]
fn forget(block: usize) {
    if SAMPLED.remove(block) && may_fire() {
        machine::fire_free(block);
    }
}
