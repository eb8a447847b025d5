//! The compiler describes its code only where the JVM may stop: at calls, at the polls of loops, and
//! in the traps that its guards jump to. This finds those that lie around any other instruction.

use iced_x86::{FlowControl, Instruction, Mnemonic};

use super::machine_code::MachineCode;

/// From one described address to the instruction, in address order.
const MAX_SWEPT_INSTRUCTIONS: usize = 2048;
/// From a guard to its trap, or from a poll to the end of its loop.
const MAX_DETOUR_INSTRUCTIONS: usize = 24;

/// The described addresses in order, each with the offset of its scope.
pub struct Landmarks(pub Vec<(u64, u32)>);

/// Scopes, by their offsets.
pub enum Surroundings {
    /// The instruction is in the loop that this one polls in.
    Loop(u32),
    Between(u32, u32),
}

impl Landmarks {
    pub fn at(&self, address: u64) -> Option<u32> {
        let index = self.0.binary_search_by_key(&address, |&(at, _)| at).ok()?;
        Some(self.0[index].1).filter(|&scope| scope != 0)
    }

    /// In address order, whatever would run.
    pub fn first_after(&self, address: u64) -> Option<u32> {
        let (_, scope) = *self.0.get(self.0.partition_point(|&(at, _)| at <= address))?;
        Some(scope).filter(|&scope| scope != 0)
    }

    /// `entry` is where the method's instructions begin.
    pub fn around(&self, address: u64, entry: u64, code: &mut MachineCode) -> Option<Surroundings> {
        let ahead: Vec<Instruction> = self.until_described(code.likely_path(address));
        let next = ahead.last()?.next_ip();
        if let Some(scope) = self.at(next)
            && closes_loop_around(next, address, code)
        {
            return Some(Surroundings::Loop(scope));
        }
        let after = ahead.iter().find_map(|this| self.of(this, code))?;
        Some(Surroundings::Between(self.before(address, entry, code)?, after))
    }

    fn before(&self, address: u64, entry: u64, code: &mut MachineCode) -> Option<u32> {
        let described = self.0[..self.0.partition_point(|&(at, _)| at <= address)].last();
        let start = described.map_or(entry, |&(at, _)| at.max(entry));
        let swept = code.from(start).take(MAX_SWEPT_INSTRUCTIONS);
        let swept: Vec<Instruction> = swept.take_while(|this| this.ip() < address).collect();
        (swept.last().map_or(start, Instruction::next_ip) == address).then_some(())?;
        for this in swept.iter().rev() {
            if matches!(this.flow_control(), FlowControl::UnconditionalBranch | FlowControl::Return)
            {
                return None;
            } else if let Some(scope) = self.of(this, code) {
                return Some(scope);
            }
        }
        self.at(start)
    }

    /// A description is of the instruction that ends at its address.
    fn of(&self, this: &Instruction, code: &mut MachineCode) -> Option<u32> {
        if this.flow_control() != FlowControl::ConditionalBranch {
            return self.at(this.next_ip());
        }
        let mut detour = code.from(this.near_branch_target()).take(MAX_DETOUR_INSTRUCTIONS);
        let call = detour.find(|this| this.flow_control() != FlowControl::Next)?;
        if call.mnemonic() == Mnemonic::Call { self.at(call.next_ip()) } else { None }
    }

    fn until_described(&self, path: impl Iterator<Item = Instruction>) -> Vec<Instruction> {
        let mut taken = Vec::new();
        for this in path {
            taken.push(this);
            if self.at(this.next_ip()).is_some() {
                break;
            }
        }
        taken
    }
}

/// Whether there is a poll at `poll`, which a jump back to `address` or before it follows.
fn closes_loop_around(poll: u64, address: u64, code: &mut MachineCode) -> bool {
    let mut rest = code.from(poll).take(MAX_DETOUR_INSTRUCTIONS);
    rest.next()
        .is_some_and(|poll| poll.mnemonic() == Mnemonic::Test && poll.memory_size().size() > 0)
        && rest.find(|this| this.flow_control() != FlowControl::Next).is_some_and(|jump| {
            !jump.is_call_near() && (1..=address).contains(&jump.near_branch_target())
        })
}
