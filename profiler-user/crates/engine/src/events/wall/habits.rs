//! Most threads that have moved are a runtime's helpers, which wake on a timer and wait for work
//! again. Such a thread is read at only some of the looks that find it there, and each of those weighs more.
//!
//! The choice rests on earlier looks alone, so whatever it does at that place is still right on average.

use std::hash::BuildHasher;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use model::Idleness;
use pilotlight_ebpf::arch::Registers;
use pilotlight_ebpf::survey::Sighting;

const STRIDE: u64 = 8;
/// So many readings of a place must have been idle, and none anything else.
const LEAST_READINGS: u32 = 4;
/// Stacks begin at the edge of a page, so a stack pointer's place in its page stands for its depth.
const PAGE_BYTES: u64 = 4096;
const MAX_PLACES: usize = 1 << 13;
/// A place is forgotten after between one and two times as many rounds without a visit.
const ROUNDS_KEPT: u32 = 256;

struct Habit {
    idleness: Arc<Idleness>,
    switches: u64,
    turn: u64,
    round: u32,
}

#[derive(Default)]
pub struct Habits {
    /// By thread, and by where it waits.
    of_threads: HashMap<u64, Habit>,
    /// By that place alone, so that the threads of a pool learn from each other.
    of_places: HashMap<u64, Weak<Idleness>>,
}

/// A look at which the thread is to be read.
pub struct Turn {
    /// For how many looks it stands.
    pub looks: u64,
    pub idleness: Option<Arc<Idleness>>,
}

impl Turn {
    pub const PLAIN: Self = Self { looks: 1, idleness: None };
}

impl Habits {
    pub fn turn(&mut self, thread: &Sighting, round: u32) -> Option<Turn> {
        let [ip, sp] = [Registers::IP, Registers::SP].map(|index| thread.registers.0[index]);
        let Self { of_threads, of_places } = self;
        let key = of_threads.hasher().hash_one((thread.process, thread.glance.tid, ip, sp));
        if thread.is_runnable != 0
            || (of_threads.len() >= MAX_PLACES && !of_threads.contains_key(&key))
        {
            return Some(Turn::PLAIN);
        }
        let habit = of_threads.entry(key).or_insert_with(|| {
            let place = of_places.hasher().hash_one((thread.process, ip, sp % PAGE_BYTES));
            let idleness = of_places.get(&place).and_then(Weak::upgrade).unwrap_or_default();
            of_places.insert(place, Arc::downgrade(&idleness));
            let turn = (host::random::fraction() * STRIDE as f64) as u64;
            Habit { idleness, switches: 0, turn, round }
        });
        habit.round = round;
        // One that has come to rest is read once, and then costs nothing.
        let has_moved = std::mem::replace(&mut habit.switches, thread.switches) != thread.switches;
        let looks = if has_moved && habit.idleness.has_always_held(LEAST_READINGS) {
            habit.turn += 1;
            habit.turn.is_multiple_of(STRIDE).then_some(STRIDE)?
        } else {
            1
        };
        Some(Turn { looks, idleness: Some(habit.idleness.clone()) })
    }

    pub fn end_round(&mut self, round: u32) {
        if round.is_multiple_of(ROUNDS_KEPT) {
            self.of_threads.retain(|_, habit| round.wrapping_sub(habit.round) < ROUNDS_KEPT);
            self.of_places.retain(|_, idleness| idleness.strong_count() > 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use proptest::prelude::*;

    use super::*;

    /// The readings, and the looks that they stand for, of a thread that has moved at each look.
    fn watch(looks: u64, is_idle: impl Fn(u64) -> bool) -> (u64, u64) {
        let (mut habits, mut sums) = (Habits::default(), (0, 0));
        for look in 1..=looks {
            if let Some(turn) = habits.turn(&Sighting { switches: look, ..Zeroable::zeroed() }, 1) {
                turn.idleness.unwrap().note(is_idle(look));
                sums = (sums.0 + 1, sums.1 + turn.looks);
            }
        }
        sums
    }

    #[test]
    fn threads_learn_only_from_those_at_the_same_depth() {
        let mut habits = Habits::default();
        let mut look = |tid, sp| {
            let mut thread = Sighting { switches: 1, ..Zeroable::zeroed() };
            (thread.glance.tid, thread.registers.0[Registers::SP]) = (tid, sp);
            let turn = habits.turn(&thread, 1)?;
            turn.idleness?.note(true);
            Some(turn.looks)
        };
        let looks = [1, 2, 3, 4, 5].map(|tid| look(tid, u64::from(tid) * PAGE_BYTES) == Some(1));
        assert_eq!((looks, look(6, 8)), ([true, true, true, true, false], Some(1)));
    }

    proptest! {
        #[test]
        fn idle_thread_is_seldom_read_and_keeps_its_time(looks in 1..2000u64) {
            let (readings, counted) = watch(looks, |_| true);
            prop_assert!(readings <= 5 + looks / STRIDE && counted.abs_diff(looks) < STRIDE);
        }

        #[test]
        fn place_with_a_real_wait_is_read_at_every_look_once_that_is_seen(idle_looks in 0..100u64) {
            let (readings, counted) = watch(1000, |look| look <= idle_looks);
            prop_assert!(readings > 1000 - idle_looks - STRIDE && counted.abs_diff(1000) < STRIDE);
        }
    }
}
