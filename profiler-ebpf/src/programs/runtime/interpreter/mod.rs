//! Takes an interpreter's walk step by step. A sample's first word says where a search found the
//! thread's state, and its frames follow.

#[cfg(feature = "walk")]
pub mod generated;
mod memory;

use pilotlight_ebpf::runtime::fields::as_fields_mut;
use pilotlight_ebpf::runtime::interpreter::erlang::Erlang;
use pilotlight_ebpf::runtime::interpreter::lua::Lua;
use pilotlight_ebpf::runtime::interpreter::perl::Perl;
use pilotlight_ebpf::runtime::interpreter::php::Php;
use pilotlight_ebpf::runtime::interpreter::ruby::Ruby;
use pilotlight_ebpf::runtime::interpreter::{
    Frame, Interpreter, MAX_FRAMES, MAX_STEPS, Next, SEARCHED_SLOTS, Settings, Thread,
    searched_slot, slot,
};
use pilotlight_ebpf::runtime::{RuntimeSettings, kind};
use pilotlight_ebpf::table::turns;

use super::words::{note, push, push_anywhere};
use crate::scratch::{MAX_WORDS, Scratch, barrier};
use crate::task::Task;
use crate::user_memory::{Current, read_word};
use memory::Lines;

/// Two loops of this many turns cost the verifier less than one of their product.
const INNER_TURNS: u64 = 32;
/// What a sample may still need after its frames: its registers, and the frame that says that more was left.
const SPARED_WORDS: u64 = 2 * pilotlight_ebpf::arch::REGISTER_COUNT as u64 + 6;

/// What a step returns.
const GO_ON: i32 = 0;
const END: i32 = 1;
const CUT: i32 = 2;

#[repr(C)]
struct State {
    kind: u64,
    /// A copy, which saves each step a hash lookup.
    settings: Settings,
    thread_pointer: u64,
    /// How many slots a search has tried.
    tried: u64,
    /// The interpreter's, or 0.
    state: u64,
    cursor: [u64; 10],
    memory: Lines,
}

/// Calls a function that is generic over interpreters, for the one of `$kind`.
macro_rules! for_kind {
    ($kind:expr, $function:ident($($argument:expr),*)) => {
        match $kind {
            kind::RUBY => $function::<Ruby>($($argument),*),
            kind::PHP => $function::<Php>($($argument),*),
            kind::PERL => $function::<Perl>($($argument),*),
            kind::ERLANG => $function::<Erlang>($($argument),*),
            _ => $function::<Lua>($($argument),*),
        }
    };
}

#[inline(always)]
pub fn walk(scratch: &mut Scratch, settings: &RuntimeSettings) {
    let area = scratch.area();
    let state = scratch.runtime.of::<State>();
    (state.kind, state.settings) = (settings.kind, *settings.own());
    if find_interpreter(area) != 0 && begin_interpreter_walk(area) != 0 {
        walk_frames(area);
    }
}

/// Returns whether the thread has a state.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn find_interpreter(area: u32) -> i32 {
    let Some(scratch) = Scratch::held(area) else { return 0 };
    let is_main = scratch.header.tid == scratch.header.process.pid;
    let state = scratch.runtime.of::<State>();
    (state.state, state.tried, state.thread_pointer) = (0, 0, Task::current().thread_pointer());
    let mut found = slot::UNKNOWN;
    match state.settings {
        Settings { only_state: 1.., .. } if is_main => state.state = state.settings.only_state,
        Settings { only_state: 1.., .. } | Settings { slot: slot::NONE, .. } => return 0,
        Settings { slot: slot::UNNEEDED, .. } => state.state = 1,
        Settings { slot: slot::UNKNOWN, .. } => {
            for _ in turns(SEARCHED_SLOTS / INNER_TURNS) {
                if try_interpreter_slots(area) != GO_ON {
                    break;
                }
            }
            barrier();
            found = if state.state == 0 { slot::NONE } else { state.settings.slot };
        }
        Settings { slot, .. } => {
            state.state = read_word(state.thread_pointer.wrapping_add_signed(slot))
        }
    }
    let has_state = state.state != 0;
    (push(scratch, [found as u64]) && has_state).into()
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn try_interpreter_slots(area: u32) -> i32 {
    for _ in turns(INNER_TURNS) {
        if try_interpreter_slot(area) != GO_ON {
            return END;
        }
    }
    GO_ON
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn try_interpreter_slot(area: u32) -> i32 {
    #[inline(always)]
    fn is_state<Own: Interpreter>(state: &State, word: u64) -> bool {
        state.settings.interpreter::<Own>().is_state(word, state.thread_pointer, &Current)
    }
    let Some(scratch) = Scratch::held(area) else { return END };
    let state = scratch.runtime.of::<State>();
    let slot = searched_slot(state.tried);
    let word = read_word(state.thread_pointer.wrapping_add_signed(slot));
    state.tried += 1;
    if !word.is_multiple_of(8) || !for_kind!(state.kind, is_state(state, word)) {
        return GO_ON;
    }
    (state.state, state.settings.slot) = (word, slot);
    END
}

/// Returns whether there may be frames.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn begin_interpreter_walk(area: u32) -> i32 {
    #[inline(always)]
    fn begin<Own: Interpreter>(scratch: &mut Scratch) -> bool {
        let State { settings, state, cursor, thread_pointer, .. } = scratch.runtime.of();
        let thread = Thread {
            registers: &scratch.user_registers,
            pointer: *thread_pointer,
            outermost: &scratch.cursor,
            like_luajit: &scratch.like_luajit,
        };
        let own = settings.interpreter::<Own>();
        own.begin(*state, &thread, as_fields_mut(cursor), &Current).is_some()
    }
    let Some(scratch) = Scratch::held(area) else { return 0 };
    let state = scratch.runtime.of::<State>();
    state.cursor = [0; _];
    state.memory.clear();
    for_kind!(state.kind, begin(scratch)).into()
}

/// Older kernels count 32 bytes of stack for each call, and the deepest program has none to spare.
#[inline(always)]
fn walk_frames(area: u32) {
    for _ in turns(MAX_STEPS / INNER_TURNS) {
        match take_interpreter_steps(area) {
            GO_ON => {}
            END => return,
            _ => break,
        }
    }
    barrier();
    if let Some(scratch) = Scratch::held(area) {
        push_anywhere(scratch, Frame::CUT.words());
    }
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn take_interpreter_steps(area: u32) -> i32 {
    for _ in turns(INNER_TURNS) {
        let outcome = take_interpreter_step(area);
        if outcome != GO_ON {
            return outcome;
        }
    }
    GO_ON
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn take_interpreter_step(area: u32) -> i32 {
    #[inline(always)]
    fn step<Own: Interpreter>(state: &mut State) -> Option<Next> {
        state
            .settings
            .interpreter::<Own>()
            .step(as_fields_mut(&mut state.cursor), &mut state.memory)
    }
    let Some(scratch) = Scratch::held(area) else { return END };
    let state = scratch.runtime.of::<State>();
    let frame = match for_kind!(state.kind, step(state)) {
        Some(Next::Frame(frame)) => frame,
        Some(Next::Again) => return GO_ON,
        Some(Next::End) => return END,
        None => return CUT,
    };
    let has_room = u64::from(scratch.header.runtime_words) < 3 * MAX_FRAMES
        && scratch.length + SPARED_WORDS <= MAX_WORDS as u64;
    note(scratch, frame.key ^ u64::from(frame.fingerprint) << 32);
    if has_room && push_anywhere(scratch, frame.words()) { GO_ON } else { CUT }
}
