//! The states of a thread or a task.

use model::Stance;
use pilotlight_ebpf::arch::Registers;
use pilotlight_ebpf::survey::Sighting;

use crate::events::kind::State;

/// The clock's samples have the first.
pub const ALL: &[State] = &[
    State { name: "running", leaf: None, stance: Stance::Running },
    State { name: "preempted", leaf: Some("[preempted]"), stance: Stance::Preempted },
    State { name: "blocked", leaf: None, stance: Stance::Blocked },
    State { name: "blocked", leaf: None, stance: Stance::BlockedOnNothing },
];

pub const RUNNING: u8 = 0;

pub fn of_task(is_ready: bool) -> u8 {
    if is_ready { 1 } else { 2 }
}

pub fn of_thread(thread: &Sighting) -> u8 {
    let is_on_nothing =
        thread.is_runnable == 0 && thread.registers.0[Registers::FIRST_ARGUMENT] == 0;
    if is_on_nothing { 3 } else { of_task(thread.is_runnable != 0) }
}
