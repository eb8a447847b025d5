//! Gives each frame's code its fingerprint, and reads only what can have changed since the last.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use pilotlight_ebpf::runtime::hash::mix;
use pilotlight_ebpf::runtime::python::identity::Identity;
use pilotlight_ebpf::runtime::python::{Changes, changes};
use pilotlight_ebpf::table::opaque;

use super::state::State;
use crate::runtime::words::note;
use crate::scratch::{Scratch, barrier};
use crate::user_memory::{read_user, read_word, read_words};

const SLOT_BITS: u32 = 13;
/// A kept fingerprint expires within 2^32 ns, about four seconds.
const LIFE_SHIFT: u32 = 32;

/// Half of a key, over the fingerprint that was found for it. One word, so no reader sees it torn.
#[map]
static PYTHON_CODE: Array<u64> = Array::with_max_entries(1 << SLOT_BITS, 0);

#[inline(always)]
fn slot<'a>(key: u64) -> Option<&'a mut u64> {
    // SAFETY: two CPUs that write one slot only cause another miss.
    PYTHON_CODE.get_ptr_mut((key >> (64 - SLOT_BITS)) as u32).map(|slot| unsafe { &mut *slot })
}

#[inline(always)]
fn tag(key: u64) -> u64 {
    key << SLOT_BITS >> 32
}

/// 0 if it is not known. A counter of code that has wrapped stays at 0 too.
#[inline(always)]
fn number_of(Changes { kind, place }: Changes, interpreter: u64) -> u64 {
    match kind {
        changes::CODE_IN_FILE => read_word(place) & 0xffff_ffff,
        changes::CODE_IN_INTERPRETER => read_word(interpreter.wrapping_add(place)) & 0xffff_ffff,
        _ => 0,
    }
}

#[inline(always)]
pub fn begin(scratch: &mut Scratch) {
    let (header, state) = (&scratch.header, scratch.runtime.of::<State>());
    let (changes, interpreter) = (state.settings.changes, state.search.interpreter);
    let number = number_of(changes, interpreter);
    let process = u64::from(header.process.pid) << 32 | u64::from(header.process.exec_id);
    let last = &mut state.code;
    last.salt =
        [process, interpreter, header.time_ns >> LIFE_SHIFT, number].into_iter().fold(0, mix);
    last.counts_code = (number != 0).into();
    (last.address, last.fingerprint, last.file.address) = (0, 0, 0);
}

#[inline(always)]
pub fn fingerprint(scratch: &mut Scratch, address: u64) -> u32 {
    let area = scratch.area();
    let last = &mut scratch.runtime.of::<State>().code;
    if core::mem::replace(&mut last.address, address) != address {
        last.fingerprint = 0;
        let key = last.key();
        match slot(key).map(|slot| *slot) {
            Some(kept) if last.counts_code != 0 && kept >> 32 == tag(key) => {
                last.fingerprint = kept as u32
            }
            _ => _ = examine_python_code(area),
        }
        barrier();
    }
    last.fingerprint
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn examine_python_code(area: u32) -> i32 {
    let Some(scratch) = Scratch::held(area) else { return 0 };
    let State { code: last, settings, .. } = scratch.runtime.of();
    let (into, from) = (&raw mut last.identity, Identity::address(last.address, &settings.offsets));
    // SAFETY: the size is that of the destination.
    if !unsafe { read_user(into.cast(), size_of::<Identity>(), from) } {
        return 0;
    }
    let read = |address| read_words(address).unwrap_or_default();
    last.fingerprint = last.identity.fingerprint(&settings.offsets, &mut last.file, read);
    let (key, address, found) = (last.key(), last.address, u64::from(last.fingerprint));
    if last.counts_code != 0
        && let Some(slot) = slot(key)
    {
        *slot = tag(key) << 32 | found;
    }
    note(scratch, address ^ found << 32);
    opaque(1) as i32
}
