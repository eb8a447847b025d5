//! Interpreters whose frames are read by one walk, in BPF and from outside alike. Each has a file
//! that says how to get from one frame to the next.

pub mod erlang;
pub mod lua;
pub mod perl;
pub mod php;
pub mod ruby;
mod walk;

pub use walk::{
    Frame, Interpreter, MAX_FRAMES, MAX_STEPS, Next, OWN_WORDS, SEARCHED_SLOTS, Settings, Stacks,
    Thread, flag, searched_slot, slot,
};
