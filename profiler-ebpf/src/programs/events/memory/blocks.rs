//! Sends a sample of what is allocated, and the end of each sampled block.

use core::ffi::c_void;

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use aya_ebpf::programs::TracePointContext;
use pilotlight_ebpf::config::THINNING_SCALE;
use pilotlight_ebpf::events::memory::{Buffer, Free, Site};
use pilotlight_ebpf::record::{area, counter, kind};
use pilotlight_ebpf::table::opaque;

use super::sites::{MEMORY, Probed};
use crate::lottery::{scrambled, wins};
use crate::maps::{SAMPLES, count};
use crate::sample::{self, Cause};
use crate::scratch::Scratch;
use crate::task::{self, Task};
use crate::{target, thinning};

/// Where every call comes by, a block of this size is always taken, and a smaller one in proportion.
const SURE_BYTES: u64 = 64 << 10;
/// But one in so many at least.
const RAREST: u64 = 8;
/// More is a negative number, or a request that must fail.
const MAX_BYTES: u64 = 1 << 46;
const BUFFER_SLOTS: u32 = 1 << 11;
const MARK_WORDS: u32 = 1 << 14;

/// Of addresses that have been sampled where every call comes by. Others' frees need not be sent.
#[map]
static MARKS: Array<[u8; 8]> = Array::with_max_entries(MARK_WORDS, 0);

/// Threads that share one are charged each new buffer whole.
#[map]
static BUFFERS: Array<Buffer> = Array::with_max_entries(BUFFER_SLOTS, 0);

#[inline(always)]
pub fn mark_of<'a>(address: u64) -> Option<&'a mut u8> {
    let place = scrambled(address) >> 32;
    // SAFETY: a mark is one byte, which is only ever set.
    let word = unsafe { &mut *MARKS.get_ptr_mut((place / 8) as u32 % MARK_WORDS)? };
    Some(&mut word[opaque(place) as usize % 8])
}

/// The weight of an allocation that is drawn, or else 0.
#[inline(always)]
pub fn drawn(bytes: u64) -> u64 {
    if bytes == 0 || bytes > MAX_BYTES {
        return 0;
    }
    let weight = (RAREST * bytes).min(SURE_BYTES).max(bytes);
    if wins(bytes, weight) { weight } else { 0 }
}

#[inline(never)]
pub fn send(context: *mut c_void, kind: u32, address: u64, weight: u64) {
    let event = setting!(MEMORY => event) as u8;
    if weight == 0
        || weight > MAX_BYTES
        || !wins(THINNING_SCALE, thinning::stretched(event, THINNING_SCALE))
    {
        return;
    }
    // The last quarter of the ring is for frees: a block that is lost only makes the heap smaller.
    count(counter::TAKEN, 1);
    if SAMPLES.query(BPF_RB_AVAIL_DATA.into()) > u64::from(setting!(ring_bytes) / 4 * 3) {
        return count(counter::RING_FULL, 1);
    }
    let period = thinning::stretched(event, weight);
    Scratch::with(area::PROBE, |scratch| {
        let cause = Cause { area: area::PROBE, event, flags: 0, state: 0, period };
        sample::begin(scratch, cause, Task::current(), task::current_ids());
        (scratch.header.kind, scratch.header.address) = (kind, address);
        sample::take_stacks(&TracePointContext::new(context), scratch);
        sample::finish(&TracePointContext::new(context), scratch);
    });
}

/// Each probe has an entry for a site that user space has described, and one for our own sampler.
macro_rules! entries {
    ($($handler:ident: $described:ident $own:ident,)+) => {$(
        #[unsafe(link_section = "kprobe")]
        #[unsafe(no_mangle)]
        fn $described(context: *mut c_void) -> u32 {
            if let Some(site) = Probed::at(context).site(task::current_ids().0) {
                $handler(context, site);
            }
            0
        }

        #[unsafe(link_section = "kprobe")]
        #[unsafe(no_mangle)]
        fn $own(context: *mut c_void) -> u32 {
            $handler(context, Site::OF_SAMPLER);
            0
        }
    )+};
}

entries! {
    allocated: on_allocation on_own_allocation,
    released: on_release on_own_release,
}

/// A sampler's probe, or a collector's slow path.
#[inline(always)]
fn allocated(context: *mut c_void, site: Site) {
    if target::includes_current(task::current_ids().0) {
        let probed = Probed::at(context);
        let (mut bytes, (_, tid)) = (probed.read(site.bytes), task::current_ids());
        if site.buffer != 0
            && let Some(buffer) = BUFFERS.get_ptr_mut(tid % BUFFER_SLOTS)
        {
            // SAFETY: it holds only integers, and says whose they are.
            bytes = unsafe { &mut *buffer }.weigh(tid, site.buffer, bytes);
        }
        let (kind, weight) =
            if site.is_sampled != 0 { (kind::BLOCK, bytes) } else { (kind::OBJECT, drawn(bytes)) };
        send(context, kind, probed.read(site.subject), weight);
    }
}

#[inline(always)]
fn released(context: *mut c_void, site: Site) {
    let (probed, (pid, _)) = (Probed::at(context), task::current_ids());
    let address = probed.read(site.subject);
    let may_be_sampled = site.is_sampled != 0 || mark_of(address).is_some_and(|mark| *mark != 0);
    if address == 0 || !may_be_sampled || !target::includes_current(pid) {
        return;
    }
    // SAFETY: the helper takes no arguments.
    let time_ns = unsafe { helpers::bpf_ktime_get_ns() };
    let is_filling = SAMPLES.query(BPF_RB_AVAIL_DATA.into()) > u64::from(setting!(ring_bytes) / 4);
    let wakeup = if is_filling { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    let free = Free { kind: kind::FREE, pid, time_ns, address };
    if SAMPLES.output::<Free>(&free, wakeup.into()).is_err() {
        count(counter::FREES_LOST, 1);
    }
}
