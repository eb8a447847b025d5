//! Reads the frames of a language runtime, for the processes that user space has found one in.

mod hotspot;
mod interpreter;
mod python;
mod settings;
mod v8;
mod words;

use pilotlight_ebpf::record::flag;
use pilotlight_ebpf::runtime::kind;
use pilotlight_ebpf::table::opaque;

#[cfg(feature = "walk")]
pub use interpreter::generated::rule_of_runtime;
pub use settings::inherit;

use crate::scratch::{Scratch, barrier};
use settings::settings;

/// V8's walker finds for itself the caller that a frame pointer skips.
#[inline(always)]
pub fn mends_leaf(scratch: &Scratch) -> bool {
    settings(scratch).is_some_and(|settings| settings.kind == kind::V8)
}

/// Appends the runtime's words after the user chain.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn walk_runtime(area: u32) -> i32 {
    let Some(scratch) = Scratch::held(area) else { return 0 };
    let Some(settings) = settings(scratch) else { return 0 };
    match settings.kind {
        kind::SNAPSHOT => scratch.header.flags |= flag::URGENT,
        kind::VIRTUAL_THREADS => hotspot::walk(scratch, settings.own()),
        kind::PYTHON => python::walk(scratch, settings.own()),
        kind::V8 => v8::walk(area),
        kind::RUBY..=kind::LUA => interpreter::walk(scratch, settings),
        _ => {}
    }
    barrier();
    opaque(0) as i32
}
