//! Follows the frame pointers through V8's frames, and reads each function before it can move.
//!
//! A JavaScript frame costs five reads, and any other frame one.

use pilotlight_ebpf::arch::Registers;
use pilotlight_ebpf::record::MAX_USER_FRAMES;
use pilotlight_ebpf::rule::INTERRUPTED;
use pilotlight_ebpf::runtime::v8::{
    BYTECODE_OFFSET_SLOT, Frame, MAX_FRAME_BYTES, Settings, code_hash, code_window,
    frameless_caller, function_in, identity,
};
use pilotlight_ebpf::table::{opaque, turns};

use super::settings::settings;
use super::words::{note, push};
use crate::scratch::{MAX_WORDS, Scratch, barrier};
use crate::user_memory::{read_word, read_words, unsigned};

/// Of the stack, in search of a frame pointer.
const MAX_SEARCHED_WORDS: u64 = 1024;
const TOP_WORDS: u16 = 2;

#[repr(C)]
struct State {
    pc: u64,
    fp: u64,
    /// No live frame is under this.
    floor: u64,
    /// The entry of the native chain that the search expects next.
    awaited: u64,
}

#[inline(always)]
fn hash_at(pc: u64) -> u32 {
    read_words(code_window(pc)).map_or(0, code_hash)
}

#[inline(always)]
pub fn walk(area: u32) {
    if begin_v8_walk(area) != 0 && walk_v8_frames(area) == 0 && find_v8_frame(area) != 0 {
        walk_v8_frames(area);
    }
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn begin_v8_walk(area: u32) -> i32 {
    let Some(scratch) = Scratch::held(area) else { return 0 };
    let registers = &scratch.user_registers.0;
    let (pc, sp, fp) =
        (registers[Registers::IP], registers[Registers::SP], registers[Registers::BP]);
    *scratch.runtime.of() = State { pc, fp, floor: sp, awaited: 1 };
    let top = || read_words(sp).unwrap_or_default();
    let caller = unsigned(frameless_caller(&scratch.user_registers, top));
    push(scratch, [caller, u64::from(hash_at(caller)) | u64::from(hash_at(pc)) << 32]).into()
}

/// Returns whether it found any JavaScript frame.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn walk_v8_frames(area: u32) -> i32 {
    for _ in turns(MAX_USER_FRAMES as u64) {
        if read_v8_frame(area) == 0 {
            break;
        }
    }
    barrier();
    Scratch::held(area).is_some_and(|scratch| scratch.header.runtime_words > TOP_WORDS).into()
}

/// Returns whether to go on to the caller.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn read_v8_frame(area: u32) -> i32 {
    let Some(scratch) = Scratch::held(area) else { return 0 };
    let Some(settings) = settings(scratch).map(|settings| settings.own::<Settings>()) else {
        return 0;
    };
    let state = scratch.runtime.of::<State>();
    let (pc, fp, size) = (state.pc, state.fp, state.fp.wrapping_sub(state.floor));
    if size > MAX_FRAME_BYTES || !fp.is_multiple_of(8) {
        return 0;
    }
    let Some([offset, bytecode, count, function, context, caller_fp, caller_pc]) =
        read_words(fp.wrapping_sub(BYTECODE_OFFSET_SLOT))
    else {
        return 0;
    };
    (state.pc, state.fp, state.floor) = (unsigned(caller_pc), caller_fp, fp.wrapping_add(16));
    let Some((function, offset)) = function_in([offset, bytecode, count, function, context], size)
    else {
        return 1;
    };
    let shared = read_word(function.wrapping_add(settings.function_shared));
    let fields = read_words(shared.wrapping_add(settings.shared_script)).unwrap_or_default();
    let identity = identity(fields, read_word(fields[0].wrapping_add(settings.script_id)));
    note(scratch, shared ^ identity << 16 ^ pc >> 8);
    push(scratch, Frame::new(pc, hash_at(pc), shared, identity, offset).0).into()
}

/// A C library may use the frame pointer's register for something else. Its callers' frames are
/// then found on the stack, by the return addresses that the native walk has just given.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn find_v8_frame(area: u32) -> i32 {
    let Some(scratch) = Scratch::held(area) else { return 0 };
    let sp = scratch.user_registers.0[Registers::SP];
    *scratch.runtime.of() = State { pc: 0, fp: 0, floor: sp, awaited: 1 };
    for _ in turns(MAX_SEARCHED_WORDS) {
        if try_v8_word(area) == 0 {
            break;
        }
    }
    barrier();
    (scratch.runtime.of::<State>().fp != 0).into()
}

#[inline(always)]
fn native_frame(scratch: &Scratch, index: u64) -> Option<u64> {
    let at = opaque(u64::from(scratch.header.kernel_frames).wrapping_add(index)) as usize;
    (index < scratch.header.user_frames.into() && at < MAX_WORDS)
        .then(|| scratch.words[at] & !INTERRUPTED)
}

/// Returns whether to try the next.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn try_v8_word(area: u32) -> i32 {
    let Some(scratch) = Scratch::held(area) else { return 0 };
    let State { floor, awaited, .. } = *scratch.runtime.of();
    let Some(pc) = native_frame(scratch, awaited) else { return 0 };
    let Some(caller_pc) = native_frame(scratch, awaited.wrapping_add(1)) else { return 0 };
    let Some([fp, found]) = read_words(floor.wrapping_sub(8)) else { return 0 };
    let state = scratch.runtime.of::<State>();
    state.floor = floor.wrapping_add(8);
    if unsigned(found) != pc {
        return 1;
    }
    state.awaited = awaited.wrapping_add(1);
    if fp.wrapping_sub(floor) > MAX_FRAME_BYTES
        || unsigned(read_word(fp.wrapping_add(8))) != caller_pc
    {
        return 1;
    }
    (state.pc, state.fp) = (pc, fp);
    0
}
