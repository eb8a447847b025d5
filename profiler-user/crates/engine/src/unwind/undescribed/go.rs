//! Rules for a Go function. Its table gives the frame's size at each instruction, and says of a
//! few that they also move the stack pointer in other ways; their instructions tell where.

use model::ElfAddress;
use pilotlight_ebpf::rule::{Crossing, Rule};

use crate::arch::{Code, Flow, Outline, Processor, Rules};
use crate::binary::GoFunction;

/// Such functions are written in assembly. A longer one gets no rules.
const MAX_FOLLOWED_BYTES: usize = 64 << 10;

/// Where the stack pointer is, before an instruction. Where paths meet, the later one holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Position {
    /// Where the table says.
    Home,
    HomeAfterCall,
    Moved,
    /// The runtime notes a goroutine's place by a call, before it moves to the system stack.
    MovedAfterCall,
}

/// Adds the rules of `function`, whose instructions are `code`.
pub fn add_rules(processor: &dyn Processor, function: &GoFunction, code: Code, rules: &mut Rules) {
    let name = function.name().unwrap_or_default();
    let (name, start) = (name.trim_end_matches(".abi0"), function.range.start);
    match name {
        // A handler returns to its first instruction, and a return address is looked up one byte early.
        "runtime.sigreturn" | "runtime.sigreturn__sigaction" => {
            return rules.push((ElfAddress(start.0.saturating_sub(1)), Rule::Signal));
        }
        // Go's own tracebacks end here too, but the signal trampoline leads on.
        "runtime.sigtramp" => {}
        _ if function.is_top_frame() => return rules.push((start, Rule::Root)),
        _ => {}
    }
    rules.push((start, Rule::Unsupported));
    let sizes: Vec<_> = function.frame_sizes().collect();
    if !function.switches_stacks() {
        let rule = |size: i32| {
            size.try_into().map_or(Rule::Unsupported, |size| at_home(processor, name, size))
        };
        return rules.extend(sizes.iter().map(|(range, size)| (range.start, rule(*size))));
    }
    if code.bytes.len() > MAX_FOLLOWED_BYTES {
        return;
    }
    let size_at = |address: u64| {
        let (_, size) = sizes.get(sizes.partition_point(|(range, _)| range.end.0 <= address))?;
        u32::try_from(*size).ok()
    };
    let mut instructions = processor.outline(code);
    for instruction in &mut instructions {
        instruction.writes_sp &= size_at(instruction.address) == size_at(instruction.end);
    }
    // These end with a return that is never reached.
    let ever_returns = !matches!(name, "runtime.morestack" | "runtime.mcall");
    for (instruction, position) in instructions.iter().zip(positions(&instructions, ever_returns)) {
        let rule = match (size_at(instruction.address), position) {
            (Some(size), Some(Position::Home | Position::HomeAfterCall)) => {
                at_home(processor, name, size)
            }
            (Some(size), Some(position)) => after_move(name, size, position),
            _ => Rule::Unsupported,
        };
        rules.push((ElfAddress(instruction.address), rule));
    }
}

fn at_home(processor: &dyn Processor, name: &str, frame_bytes: u32) -> Rule {
    let crossing = match name {
        "runtime.schedule" | "runtime.execute" | "runtime.coroswitch_m" => Crossing::Scheduler,
        "runtime.asyncPreempt" | "runtime.sigpanic" | "runtime.sigpanic0" => Crossing::Injected,
        "runtime.recovery" => Crossing::Recovery,
        _ => return processor.go_frame_rule(frame_bytes, name == "crosscall2"),
    };
    Rule::Go { crossing, frame_bytes }
}

fn after_move(name: &str, frame_bytes: u32, position: Position) -> Rule {
    let crossing = match name {
        // Only the new thread moves.
        "runtime.clone" => return Rule::Root,
        "runtime.morestack" | "runtime.mcall" => Crossing::Suspended,
        "runtime.systemstack" | "runtime.asmcgocall" if position == Position::MovedAfterCall => {
            Crossing::Noted
        }
        "runtime.cgocallback" => Crossing::Callback,
        "gogo" => Crossing::Resuming,
        _ if frame_bytes > 0 => Crossing::Framed,
        _ => return Rule::Unsupported,
    };
    Rule::Go { crossing, frame_bytes }
}

/// Absent for an instruction that is never reached. The stack pointer is home until it is first
/// written, and again from where the function can return without writing it.
fn positions(instructions: &[Outline], ever_returns: bool) -> Vec<Option<Position>> {
    let index_of = |address| instructions.binary_search_by_key(&address, |it| it.address).ok();
    let mut positions = vec![None; instructions.len()];
    let mut reached_from = vec![Vec::new(); instructions.len()];
    let mut paths = vec![(0, Position::Home)];
    while let Some((index, position)) = paths.pop() {
        if positions.get(index).is_none_or(|known| *known >= Some(position)) {
            continue;
        }
        positions[index] = Some(position);
        let Outline { end, writes_sp, flow, .. } = instructions[index];
        let after = match position {
            Position::Home if writes_sp => Position::Moved,
            Position::HomeAfterCall if writes_sp => Position::MovedAfterCall,
            Position::Home if flow == Flow::Call => Position::HomeAfterCall,
            _ => position,
        };
        let goals = match flow {
            Flow::Next | Flow::Call => [Some(end), None],
            Flow::Jump(target) => [Some(target), None],
            Flow::Either(target) => [Some(target), Some(end)],
            Flow::Return | Flow::Unknown => [None, None],
        };
        for goal in goals.into_iter().flatten().filter_map(index_of) {
            reached_from[goal].push(index);
            paths.push((goal, after));
        }
    }
    let is_return = |index: &usize| ever_returns && instructions[*index].flow == Flow::Return;
    let mut returning: Vec<_> = (0..instructions.len()).filter(is_return).collect();
    while let Some(index) = returning.pop() {
        if !instructions[index].writes_sp {
            positions[index] = Some(Position::Home);
            returning.append(&mut reached_from[index]);
        }
    }
    positions
}

#[cfg(test)]
mod tests {
    use super::Position::*;
    use super::*;

    #[test]
    fn stack_pointer_is_away_between_its_two_moves_on_each_processor() {
        // je +6; call *%rax; mov (%rdx),%rsp; nop; mov %r12,%rsp; ret. The jump passes the move.
        let x86_64 = [0x74, 6, 0xff, 0xd0, 0x48, 0x8b, 0x22, 0x90, 0x4c, 0x89, 0xe4, 0xc3];
        // cbz x0,+16; blr x3; mov sp,x0; nop; mov sp,x20; ret
        let arm64 =
            [0xb400_0080u32, 0xd63f_0060, 0x9100_001f, 0xd503_201f, 0x9100_029f, 0xd65f_03c0];
        for instructions in [
            pilotlight_ebpf::x86_64::X86_64.outline(Code { address: 64, bytes: &x86_64 }),
            pilotlight_ebpf::aarch64::Aarch64
                .outline(Code { address: 64, bytes: bytemuck::cast_slice(&arm64) }),
        ] {
            let expected = [Home, Home, HomeAfterCall, MovedAfterCall, MovedAfterCall, Home];
            assert_eq!(positions(&instructions, true), expected.map(Some));
            assert_eq!(positions(&instructions, false)[5], Some(MovedAfterCall));
        }
    }
}
