//! Tells which of the untagged words on a process's stack are its callers.

use foldhash::HashMap;
use iced_x86::{FlowControl, Mnemonic, OpKind, Register};
use model::ChainEntry;
use pilotlight_ebpf::runtime::hash::mix;
use pilotlight_ebpf::runtime::interpreter::{Frame, flag};

use super::modules::{Function, Modules};
use crate::arch::{self, instructions};
use crate::runtime::interpreter::Code;
use crate::runtime::outside::Pages;

const MAX_SITES: usize = 1 << 12;

struct Site {
    function: Function,
    /// Where its return address is on the stack, once that has been looked for.
    return_place: Option<Option<u32>>,
}

enum Found<'a> {
    Site(&'a mut Site),
    /// In the runtime's own generated code.
    OfRuntime,
    /// Modules have been loaded or deleted since the sample.
    TooLate,
}

pub struct Sites {
    modules: Modules,
    /// By instruction. Each is checked before it is used, as a module may have been replaced.
    known: HashMap<u64, Site>,
    /// By address and signature: how many atoms there were when a module was first seen.
    first_seen: HashMap<(u64, u64), u32>,
}

impl Sites {
    pub fn new(modules: Modules) -> Self {
        Self { modules, known: HashMap::default(), first_seen: HashMap::default() }
    }

    /// `epoch` is that of the sample.
    fn at(&mut self, instruction: u64, epoch: u64, pages: &Pages) -> Found<'_> {
        if !self.known.get(&instruction).is_some_and(|site| site.function.is_still_there(pages)) {
            if self.known.len() >= MAX_SITES {
                self.known.clear();
            }
            if self.first_seen.len() >= MAX_SITES {
                self.first_seen.clear();
            }
            let function = self.modules.function_at(instruction, pages);
            let signature = function.as_ref().map(|it| (it.module, it.signature));
            // The pages that were read are no newer than this.
            let now = self.modules.walk.epoch(&pages.anew());
            // Atoms are never freed, so their count tells which of two moments was the earlier.
            let was_there = match signature {
                Some(signature) => {
                    *self.first_seen.entry(signature).or_insert(now as u32) < epoch as u32
                }
                None => self.modules.is_before_all(instruction, pages),
            };
            if now != epoch && !was_there {
                return Found::TooLate;
            }
            let Some(function) = function else { return Found::OfRuntime };
            self.known.insert(instruction, Site { function, return_place: None });
        }
        self.known.get_mut(&instruction).map_or(Found::TooLate, Found::Site)
    }

    pub fn names(&self, frame: &Frame, pages: &Pages) -> Option<Code<u32>> {
        let site = self.known.get(&frame.address()).filter(|_| frame.key != 0)?;
        self.modules.names(&site.function, frame.address(), pages)
    }

    fn frame(&mut self, entry: ChainEntry, epoch: u64, pages: &Pages) -> Option<Frame> {
        let code = entry.instruction().0;
        let key = match self.at(code, epoch, pages) {
            Found::Site(site) => mix(site.function.signature, code),
            Found::OfRuntime => return None,
            Found::TooLate => 0,
        };
        Some(Frame { code, key, position: 1, fingerprint: 0 })
    }

    fn return_place(&mut self, entry: ChainEntry, epoch: u64, pages: &Pages) -> Option<u32> {
        let Found::Site(site) = self.at(entry.instruction().0, epoch, pages) else { return None };
        *site
            .return_place
            .get_or_insert_with(|| return_place(&site.function, entry.address().0, pages))
    }

    /// `outermost` is where the native stack ends.
    pub fn sift(&mut self, words: &[Frame], outermost: ChainEntry, pages: &Pages) -> Vec<Frame> {
        const END: Frame = Frame { code: flag::HIDDEN | flag::ENTRY, ..Frame::CUT };
        let Some((&Frame { code, key: epoch, .. }, callers)) = words.split_first() else {
            return Vec::new();
        };
        let (address, mut frames) =
            (outermost.address().0, Vec::from_iter(self.frame(outermost, epoch, pages)));
        // The walk did not come as far as the process's stack, or it is between two processes.
        if code != address || callers == [Frame::CUT] {
            frames.extend(match frames[..] {
                [_] => Some(Frame::CUT),
                _ if code != address => Some(Frame::CUT),
                _ => (!outermost.is_interrupted()).then_some(END),
            });
            return frames;
        }
        let mut unread = callers.strip_suffix(&[Frame::CUT]).unwrap_or(callers);
        let mut newest = (!frames.is_empty()).then_some((outermost, 0));
        while let Some((word, rest)) = unread.split_first() {
            // A function's own words are not set until it needs them, and hold what was there before.
            if let Some((entry, top)) = newest.take() {
                let own =
                    self.return_place(entry, epoch, pages).map(|place| place.saturating_add(top));
                unread = &unread
                    [unread.iter().position(|word| Some(word.position) == own).unwrap_or(0)..];
                continue;
            }
            let entry = ChainEntry::returning_to(word.code);
            if let Some(frame) = self.frame(entry, epoch, pages) {
                newest = frames.is_empty().then_some((entry, word.position.saturating_add(1)));
                frames.push(frame);
            }
            unread = rest;
        }
        frames.push(if callers.last() == Some(&Frame::CUT) { Frame::CUT } else { END });
        frames
    }
}

fn return_place(function: &Function, address: u64, pages: &Pages) -> Option<u32> {
    const MAX_BYTES: u64 = 256 << 10;
    let length =
        function.code.end.checked_sub(function.code.start).filter(|&it| it <= MAX_BYTES)?;
    let bytes = pages.bytes(function.code.start, length)?;
    words_given_up(arch::Code { address: function.code.start, bytes: &bytes }, address)
}

/// Follows one way from `address` out of the function, and counts the words that leave the stack on it.
fn words_given_up(function: arch::Code, mut address: u64) -> Option<u32> {
    const MAX_INSTRUCTIONS: usize = 2048;
    /// A jump to here calls the function anew.
    const ENTRY_BYTES: u64 = 64;
    let mut bytes = 0i64;
    for _ in 0..MAX_INSTRUCTIONS {
        let rest = function.bytes.get(address.checked_sub(function.address)? as usize..)?;
        let instruction = instructions(arch::Code { address, bytes: rest }).next()?;
        address = instruction.next_ip();
        let is_number = !matches!(instruction.op1_kind(), OpKind::Register | OpKind::Memory);
        match (instruction.mnemonic(), instruction.flow_control()) {
            (Mnemonic::Add | Mnemonic::Sub, _)
                if instruction.op0_register() == Register::RSP && is_number =>
            {
                let sign = if instruction.mnemonic() == Mnemonic::Add { 1 } else { -1 };
                bytes += sign * instruction.immediate(1) as i64;
            }
            (Mnemonic::Lea, _)
                if [instruction.op0_register(), instruction.memory_base()]
                    == [Register::RSP; 2] =>
            {
                bytes += instruction.memory_displacement64() as i64;
            }
            (_, FlowControl::UnconditionalBranch) => {
                address = instruction.near_branch_target();
                if !(ENTRY_BYTES..function.bytes.len() as u64)
                    .contains(&address.wrapping_sub(function.address))
                {
                    return (bytes / 8).try_into().ok();
                }
            }
            (_, FlowControl::Return | FlowControl::IndirectBranch) => {
                return (bytes / 8).try_into().ok();
            }
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn return_address_is_above_all_that_the_function_will_give_up() {
        // sub rsp, 24; jmp +1; int3; call rax; add rsp, 8; lea rsp, [rsp + 16]; ret
        let body = b"\x48\x83\xec\x18\xeb\x01\xcc\xff\xd0\x48\x83\xc4\x08\x48\x8d\x64\x24\x10\xc3";
        let bytes = [&[0; 64][..], body].concat();
        for (offset, expected) in [(0, 0), (4, 3), (9, 3), (13, 2), (18, 0)] {
            let found =
                words_given_up(arch::Code { address: 4096, bytes: &bytes }, 4096 + 64 + offset);
            assert_eq!(found, Some(expected), "{offset}");
        }
    }
}
