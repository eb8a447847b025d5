//! Knows a CPython by its exported symbols, which stripping leaves in place.

use std::ops::Range;
use std::sync::Arc;

use model::ElfAddress;
use pilotlight_ebpf::runtime::python::{
    ABSENT, Changes, MAX_FRAME_BYTES, Offsets, Settings, THREAD_BYTES,
};

use super::changes;
use super::layouts::{LAYOUTS, Layout};
use super::objects::{TaskOffsets, Types};
use crate::runtime::function::Function;
use crate::runtime::image::Image;
use crate::runtime::kind::Recognized;

/// `_Py_DebugOffsets` starts with this, the version, and whether the build has no GIL.
const COOKIE: &[u8] = b"xdebugpy";
const FREE_THREADED: usize = 16;

pub struct Python {
    pub minor: u8,
    pub has_gil: bool,
    /// With addresses as they are in the file.
    pub settings: Settings,
    pub tasks: TaskOffsets,
    /// Absent if the build does not export them, or has no GIL.
    pub types: Option<Types>,
    pub interpreter: Function,
}

/// How much of a frame BPF must read.
fn frame_bytes(offsets: &Offsets) -> u64 {
    let Offsets { frame_previous, frame_code, frame_instruction, frame_mark, .. } = *offsets;
    let used = [frame_previous, frame_code, frame_instruction, frame_mark].into_iter();
    let last = used.filter(|&offset| offset != ABSENT).max();
    last.map_or(0, |offset| u64::from(offset | 7) + 1)
}

/// Whether all is where BPF's few reads will find it.
fn is_readable(offsets: &Offsets) -> bool {
    let of_frame = [offsets.frame_previous, offsets.frame_code, offsets.frame_instruction];
    let of_thread =
        [offsets.thread_next, offsets.thread_interpreter, offsets.thread_id, offsets.thread_frame];
    frame_bytes(offsets) <= MAX_FRAME_BYTES as u64
        && of_thread.iter().all(|&offset| usize::from(offset) < THREAD_BYTES)
        && of_thread.iter().chain(&of_frame).all(|offset| offset.is_multiple_of(8))
        && Some(offsets.code_name) == offsets.code_file.checked_add(8)
}

pub fn recognize(image: &Image) -> Option<Recognized> {
    let interpreter =
        image.symbol("_PyEval_EvalFrameDefault").or(image.symbol("PyEval_EvalFrameEx"))?;
    Some(examine(image, interpreter).map(|python| Arc::new(python) as _))
}

fn minor_version(image: &Image) -> Option<u8> {
    let has = |name| image.symbol(name).is_some();
    match image.symbol("Py_Version") {
        Some(version) => match *image.bytes_from(version.start)?.first_chunk()? {
            [_, _, minor, 3] => Some(minor),
            _ => None,
        },
        // Before 3.11 there is no number, but each version added functions.
        None if has("PyIter_Send") => Some(10),
        None if has("PyFrame_GetBack") => Some(9),
        None => None,
    }
}

fn examine(image: &Image, interpreter: Range<ElfAddress>) -> Result<Python, String> {
    let minor = minor_version(image);
    let layout = LAYOUTS.iter().find(|layout| Some(layout.minor) == minor).ok_or_else(|| {
        let version = minor.map_or("older than 3.9".into(), |minor| format!("3.{minor}"));
        format!("it is CPython {version}, and pilotlight reads 3.9 to 3.14")
    })?;
    let odd = |what: &str| format!("it is a build of CPython 3.{} {what}", layout.minor);
    let runtime =
        image.symbol("_PyRuntime").ok_or_else(|| odd("that does not export _PyRuntime"))?.start;
    if ["_Py_RefTotal", "_Py_NegativeRefcount"].iter().any(|name| image.symbol(name).is_some()) {
        return Err(odd("for debugging"));
    }
    let table = image.bytes_from(runtime).unwrap_or_default();
    let offsets = published_offsets(layout, table).map_err(odd)?;
    if !is_readable(&offsets) {
        return Err(odd("whose structures differ from the usual"));
    }
    // Its threads make and free code side by side, and its tasks are in other objects.
    let has_gil = has_gil(layout, table);
    let settings = Settings {
        runtime: runtime.0,
        changes: if has_gil {
            changes::find(image, layout.minor, &offsets)
        } else {
            Changes::default()
        },
        first_empty_mark: if layout.minor >= 12 { OWNED_BY_C.into() } else { ABSENT.into() },
        offsets,
        frame_bytes: frame_bytes(&offsets),
    };
    Ok(Python {
        minor: layout.minor,
        settings,
        tasks: layout.tasks,
        has_gil,
        types: has_gil.then(|| Types::of(image)).flatten(),
        interpreter: Function::new(image, interpreter),
    })
}

/// What the build says of itself, if its version starts `_PyRuntime` with such a table.
fn published_offsets(layout: &Layout, table: &[u8]) -> Result<Offsets, &'static str> {
    let Some(places) = layout.debug_places else { return Ok(layout.offsets) };
    let word = |place: usize| table.get(place..)?.first_chunk().copied().map(u64::from_le_bytes);
    if !table.starts_with(COOKIE) {
        return Err("that has no table of offsets");
    }
    let mut offsets = layout.offsets;
    let fields: &mut [u16] = bytemuck::cast_slice_mut(std::slice::from_mut(&mut offsets));
    for (field, &place) in fields.iter_mut().zip(bytemuck::cast_slice::<_, u16>(&[places])) {
        if place != ABSENT {
            *field = word(place.into())
                .and_then(|offset| offset.try_into().ok())
                .ok_or("whose table of offsets is damaged")?;
        }
    }
    if !has_gil(layout, table) {
        // Every object's header is longer. In 3.14, a string also has a whole byte for being interned.
        offsets.compact_text = offsets.ascii_text.wrapping_add(16);
        offsets.form_shift = if layout.minor >= 14 { 6 } else { 0 };
    }
    Ok(offsets)
}

fn has_gil(layout: &Layout, table: &[u8]) -> bool {
    layout.debug_places.is_none() || table.get(FREE_THREADED) == Some(&0)
}

/// Since 3.12, a frame with this owner or a later one only marks where C called the interpreter.
pub const OWNED_BY_C: u8 = 3;
/// A frame's first word has its owner from this bit on.
pub const MARK_SHIFT: u32 = 56;
