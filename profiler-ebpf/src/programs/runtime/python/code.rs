//! Gives each frame's code its fingerprint, with one read if nothing that it covers can have changed.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use pilotlight_ebpf::runtime::python::Settings;
use pilotlight_ebpf::runtime::python::identity::{FileName, Identity, mix};
use pilotlight_ebpf::table::opaque;

use crate::runtime::note;
use crate::scratch::{Scratch, barrier};
use crate::snapshot::{read_user, read_word, read_words};

const SLOT_BITS: u32 = 13;
/// A kept fingerprint expires within 2^32 ns, about four seconds.
const LIFE_SHIFT: u32 = 32;

/// Half of a key, over the fingerprint that was found for it. One word, so no reader sees it torn.
#[map]
static PYTHON_CODE: Array<u64> = Array::with_max_entries(1 << SLOT_BITS, 0);

/// The code of the frame before.
#[repr(C)]
pub struct Last {
    /// Of this sample's keys.
    salt: u64,
    /// Whether `salt` changes whenever an interned string is freed.
    watches_names: bool,
    fingerprint: u32,
    address: u64,
    identity: Identity,
    file: FileName,
}

impl Last {
    #[inline(always)]
    fn key(&self) -> u64 {
        let is_made_up = self.identity.file() == self.file.address && !self.file.is_absolute;
        let file = if is_made_up { self.file.hash } else { 0 };
        mix(self.salt ^ self.address ^ file, self.identity.hash())
    }
}

#[inline(always)]
fn slot<'a>(key: u64) -> Option<&'a mut u64> {
    // SAFETY: two CPUs that write one slot only cause another miss.
    PYTHON_CODE.get_ptr_mut((key >> (64 - SLOT_BITS)) as u32).map(|slot| unsafe { &mut *slot })
}

#[inline(always)]
fn tag(key: u64) -> u64 {
    key << SLOT_BITS >> 32
}

/// The count of changes that the table of interned strings last had, if the table is known.
#[inline(always)]
fn interned_version(settings: &Settings) -> Option<u64> {
    let table = (settings.interned != 0).then(|| read_word(settings.interned))?;
    let [_references, kind, _length, version] = read_words(table)?;
    (kind == settings.dict_type).then_some(version)
}

#[inline(always)]
pub fn begin(scratch: &mut Scratch) {
    let (header, state) = (&scratch.header, &mut scratch.runtime.python);
    let version = interned_version(&state.settings);
    let process = u64::from(header.process.pid) << 32 | u64::from(header.process.exec_id);
    state.code.salt = mix(mix(mix(0, process), header.time_ns >> LIFE_SHIFT), version.unwrap_or(0));
    state.code.watches_names = version.is_some();
    (state.code.address, state.code.file.address) = (0, 0);
}

#[inline(always)]
pub fn fingerprint(scratch: &mut Scratch, address: u64) -> u32 {
    let area = scratch.area();
    let (last, settings) = (&mut scratch.runtime.python.code, &scratch.runtime.python.settings);
    if core::mem::replace(&mut last.address, address) != address {
        let (into, from) = (&raw mut last.identity, Identity::address(address, &settings.offsets));
        // SAFETY: the size is that of the destination.
        if !unsafe { read_user(into.cast(), size_of::<Identity>(), from) } {
            last.fingerprint = 0;
            return 0;
        }
        let key = last.key();
        match slot(key).map(|slot| *slot) {
            Some(kept) if kept >> 32 == tag(key) => last.fingerprint = kept as u32,
            _ => drop(examine_python_code(area)),
        }
        barrier();
    }
    last.fingerprint
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn examine_python_code(area: u32) -> i32 {
    let Some(scratch) = Scratch::held(area) else { return 0 };
    let (last, settings) = (&mut scratch.runtime.python.code, &scratch.runtime.python.settings);
    let read = |address| read_words(address).unwrap_or_default();
    let found = last.identity.fingerprint(settings, &mut last.file, read);
    last.fingerprint = found.value;
    let will_hold =
        last.identity.has_serial(settings) || (last.watches_names && found.is_name_interned);
    let (key, address) = (last.key(), last.address);
    if let Some(slot) = slot(key).filter(|_| will_hold) {
        *slot = tag(key) << 32 | u64::from(found.value);
    }
    note(scratch, address ^ u64::from(found.value) << 32);
    opaque(0) as i32
}
