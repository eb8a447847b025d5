//! The interpreter's frames are chained through `x29`, but for the instructions that build one and
//! those that follow its removal, which we find once in its code.

use std::ops::Range;

use super::run::{BP, LINK, Run, SP, is_far_jump, jumps_to, outline, word_at, words_from};
use crate::arch::Flow;
use crate::arch::arm64_word::{Access, field};
use crate::runtime::hotspot::frame::{Caller, Frame, Slot, Stuck};
use crate::runtime::hotspot::machine::{Edge, Edges};
use crate::runtime::hotspot::machine_code::MachineCode;

const MAX_EXITS: usize = 256;
const MAX_EXIT_INSTRUCTIONS: usize = 48;
/// A barrier of the collector in one saves every register.
const MAX_ADAPTER_INSTRUCTIONS: usize = 512;

/// The method that is being entered, and the running bytecode.
const METHOD: u8 = 12;
const BYTECODE: u8 = 22;

/// `mov sp, x29; ldp x29, x30, [sp], #16`
const LEAVE: [u32; 2] = [0x9100_03bf, 0xa8c1_7bfd];

pub struct Found {
    entries: Vec<Entry>,
    /// From the middle of [`LEAVE`] to the jump back.
    exits: Vec<Range<u64>>,
    /// Has the caller's stack pointer at a method's entry. JDK 20 took another.
    sender_sp: u8,
}

/// A method's entry, up to where its frame has all that we read.
struct Entry {
    code: Range<u64>,
    /// Of the instruction that points `x29` at the frame. Entries of some intrinsics build none.
    link: Option<u64>,
}

impl Found {
    pub fn in_code(
        code: &mut MachineCode,
        whole: Range<u64>,
        codelets: &[Range<u64>],
    ) -> Option<Self> {
        let (mut entries, mut sender_sp) = (Vec::new(), None);
        for codelet in codelets {
            entries.push(match link_and_end(code, codelet) {
                Some((link, end, register)) => {
                    sender_sp = Some(register);
                    Entry { code: codelet.start..end, link: Some(link) }
                }
                None => Entry { code: codelet.clone(), link: None },
            });
        }
        let exits =
            Vec::from_iter(whole.step_by(4).filter_map(|at| exit_at(code, at)).take(MAX_EXITS));
        (!exits.is_empty()).then_some(Self { entries, exits, sender_sp: sender_sp? })
    }
}

/// `add x29, sp, #N`, and then `stp xzr, SENDER, [sp, #N - 16]`.
fn link_and_end(code: &mut MachineCode, codelet: &Range<u64>) -> Option<(u64, u64, u8)> {
    let mut words = words_from(code, codelet.start).take_while(|(at, _)| *at < codelet.end);
    let (link, word) =
        words.find(|(_, word)| word & 0xffc0_03ff == 0x9100_03fd && field(*word, 10, 12) != 0)?;
    let offset = Some(i64::from(field(word, 10, 12)) - 16);
    words.find_map(|(at, word)| match Access::of(word)? {
        access @ Access {
            base: SP, registers: [Some(SP), Some(sender_sp)], is_load: false, ..
        } if access.offset == offset => Some((link, at + 4, sender_sp)),
        _ => None,
    })
}

/// The helpers that the interpreter's code calls have frames of their own, and leave them alike.
fn exit_at(code: &mut MachineCode, start: u64) -> Option<Range<u64>> {
    (word_at(code, start)? == LEAVE[0] && word_at(code, start + 4)? == LEAVE[1]).then_some(())?;
    let mut restores_sp = false;
    let (last, _) =
        words_from(code, start + 8).take(MAX_EXIT_INSTRUCTIONS).find(|&(at, word)| {
            let this = outline(at, word);
            restores_sp |= Access::of(word).is_none() && this.is_some_and(|it| it.writes_sp);
            this.is_none_or(|it| {
                matches!(it.flow, Flow::Return | Flow::Unknown)
                    || (!restores_sp && it.flow != Flow::Next)
            })
        })?;
    restores_sp.then_some(start + 4..last + 4)
}

impl Edges for Found {
    fn at(&self, code: &mut MachineCode, frame: Frame) -> Option<Edge> {
        let at = frame.instruction();
        if let Some(exit) = self.exits.iter().find(|exit| exit.contains(&at)) {
            let caller = Run::at(frame).until_end(&mut code.part(exit.clone()), None);
            return Some(Edge { method: None, caller });
        }
        let entry = self.entries.iter().find(|entry| entry.code.contains(&at))?;
        let method = frame.register(METHOD).ok().map(Ok);
        let Some(link) = entry.link else {
            let caller = Run::at(frame).until_end(&mut code.part(entry.code.clone()), None);
            return Some(Edge { method, caller });
        };
        let caller = || {
            let bp = if frame.pc <= link { frame.bp } else { frame.load(Slot::FromBp(0))? };
            let (pc, sp) = (frame.register(LINK)?, frame.register(self.sender_sp)?);
            Ok(Caller { pc, sp, bp, ..Caller::default() })
        };
        Some(Edge { method, caller: caller() })
    }

    fn bytecode_register(&self) -> u8 {
        BYTECODE
    }

    /// One into the interpreter notes its caller's stack pointer, and then moves its own.
    fn adapter_caller(&self, code: &mut MachineCode, frame: Frame) -> Result<Caller, Stuck> {
        let note = 0x9100_03e0 | u32::from(self.sender_sp);
        let mut ahead = (frame.pc..).step_by(4).take(MAX_ADAPTER_INSTRUCTIONS);
        let turn = ahead.find_map(|address| {
            let word = word_at(code, address)?;
            // A far jump goes to a stub, and another path goes on.
            let leaves = jumps_to(word).is_some() && !is_far_jump(code, address);
            (leaves || word == note).then_some(word)
        });
        if turn == Some(note) {
            return Run::at(frame).until_end(code, Some(note));
        }
        let (pc, sp) = (frame.register(LINK)?, frame.register(self.sender_sp)?);
        Ok(Caller { pc, sp, bp: frame.register(BP)?, ..Caller::default() })
    }
}
