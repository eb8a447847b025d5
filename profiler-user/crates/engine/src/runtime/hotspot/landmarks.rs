//! The compiler describes its code only where the JVM may stop: at calls, at the polls of loops, and
//! in the traps that its guards jump to. This finds those that lie around any other instruction.

use super::machine::Machine;
use super::machine_code::MachineCode;
use crate::arch::{Flow, Outline};

/// From one described address to the instruction, in address order.
const MAX_SWEPT_INSTRUCTIONS: usize = 2048;
/// From a guard to its trap, or from a poll to the end of its loop.
const MAX_DETOUR_INSTRUCTIONS: usize = 24;
const MAX_PATH_INSTRUCTIONS: usize = 512;

pub struct Landmarks {
    /// The described addresses in order, each with the offset of its scope.
    pub described: Vec<(u64, u32)>,
    pub machine: &'static dyn Machine,
}

/// Scopes, by their offsets.
pub enum Surroundings {
    /// The instruction is in the loop that this one polls in.
    Loop(u32),
    Between(u32, u32),
}

impl Landmarks {
    pub fn at(&self, address: u64) -> Option<u32> {
        let index = self.described.binary_search_by_key(&address, |&(at, _)| at).ok()?;
        Some(self.described[index].1).filter(|&scope| scope != 0)
    }

    /// In address order, whatever would run.
    pub fn first_after(&self, address: u64) -> Option<u32> {
        let (_, scope) = *self.described.get(self.count_up_to(address))?;
        Some(scope).filter(|&scope| scope != 0)
    }

    fn count_up_to(&self, address: u64) -> usize {
        self.described.partition_point(|&(at, _)| at <= address)
    }

    /// `entry` is where the method's instructions begin.
    pub fn around(&self, address: u64, entry: u64, code: &mut MachineCode) -> Option<Surroundings> {
        let ahead = self.likely_path(address, code);
        let next = ahead.last()?.end;
        if let Some(scope) = self.at(next)
            && self.closes_loop_around(next, address, code)
        {
            return Some(Surroundings::Loop(scope));
        }
        let after = ahead.iter().find_map(|this| self.of(this, code))?;
        Some(Surroundings::Between(self.before(address, entry, code)?, after))
    }

    fn before(&self, address: u64, entry: u64, code: &mut MachineCode) -> Option<u32> {
        let described = self.described[..self.count_up_to(address)].last();
        let start = described.map_or(entry, |&(at, _)| at.max(entry));
        let swept = self.in_order(start, code).take(MAX_SWEPT_INSTRUCTIONS);
        let swept = Vec::from_iter(swept.take_while(|this| this.address < address));
        (swept.last().map_or(start, |last| last.end) == address).then_some(())?;
        for this in swept.iter().rev() {
            if matches!(this.flow, Flow::Jump(_) | Flow::Return) {
                return None;
            } else if let Some(scope) = self.of(this, code) {
                return Some(scope);
            }
        }
        self.at(start)
    }

    /// A description is of the instruction that ends at its address.
    fn of(&self, this: &Outline, code: &mut MachineCode) -> Option<u32> {
        let Flow::Either(target) = this.flow else { return self.at(this.end) };
        self.at(self.next_turn(target, code).filter(|turn| turn.flow == Flow::Call)?.end)
    }

    fn in_order(&self, mut address: u64, code: &mut MachineCode) -> impl Iterator<Item = Outline> {
        std::iter::from_fn(move || {
            self.machine.outline(code, address).inspect(|it| address = it.end)
        })
    }

    fn next_turn(&self, address: u64, code: &mut MachineCode) -> Option<Outline> {
        self.in_order(address, code).take(MAX_DETOUR_INSTRUCTIONS).find(|it| it.flow != Flow::Next)
    }

    /// What would run up to a described address, if each loop took one more turn and no other
    /// branch were taken.
    fn likely_path(&self, address: u64, code: &mut MachineCode) -> Vec<Outline> {
        let (mut next, mut path) = (address, Vec::<Outline>::new());
        while path.len() < MAX_PATH_INSTRUCTIONS
            && let Some(this) = self.machine.outline(code, next)
        {
            let is_new = || path.iter().all(|taken| taken.address != this.address);
            next = match this.flow {
                Flow::Either(target) if target <= address && is_new() => target,
                Flow::Jump(target) => target,
                _ => this.end,
            };
            path.push(this);
            if matches!(this.flow, Flow::Return | Flow::Unknown) || self.at(this.end).is_some() {
                break;
            }
        }
        path
    }

    /// Whether there is a poll at `poll`, which a jump back to `address` or before it follows.
    fn closes_loop_around(&self, poll: u64, address: u64, code: &mut MachineCode) -> bool {
        self.machine.is_poll(code, poll)
            && self.next_turn(poll, code).is_some_and(|turn| {
                matches!(turn.flow, Flow::Jump(target) | Flow::Either(target) if target <= address)
            })
    }
}
