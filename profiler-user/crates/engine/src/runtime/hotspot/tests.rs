//! The readers of the JVM's structures, on memory that holds anything.

use std::cell::Cell;
use std::sync::Once;

use model::{ChainEntry, FrameKind};
use pilotlight_ebpf::aarch64::Aarch64;
use pilotlight_ebpf::x86_64::X86_64;
use proptest::prelude::*;

use super::compiled::Compiled;
use super::interpreter::Interpreter;
use super::machine::Machine;
use super::machine_code::MachineCode;
use super::methods::Methods;
use super::structs::Tables;
use super::*;

const WORDS: u64 = 128;
const MAX_READS: usize = 50_000;

/// Mostly pointers back into it, so that chains of them go far and run in circles.
fn memory() -> impl Strategy<Value = Vec<u64>> {
    let word = prop_oneof![
        12 => (0..WORDS).prop_map(|index| 8 * index),
        4 => 0..4u64,
        1 => any::<u64>(),
        1 => (0..64u64).prop_map(|under| u64::MAX - under),
    ];
    prop::collection::vec(word, WORDS as usize)
}

/// Tables that have every name, but for those that a number decides against.
struct Arbitrary(Vec<u64>);

impl Tables for Arbitrary {
    fn value(&self, name: &str) -> Option<u64> {
        const OPTIONAL: [&str; 4] =
            ["::_heap", "mutable_data", "_traversal_mark", "Klass::_source_file_name_index"];
        let number = self.0[name.bytes().map(usize::from).sum::<usize>() % self.0.len()];
        match name {
            "ConstMethod" | "ConstantPool" | "CodeBlob" => Some(64),
            _ if OPTIONAL.iter().any(|end| name.ends_with(end)) && number < 4 => None,
            _ => Some(8 * number),
        }
    }

    fn field_bytes(&self, name: &str) -> Option<u64> {
        Some(2 << (self.value(name)? % 3))
    }
}

proptest! {
    #[test]
    fn garbage_takes_bounded_work_and_gives_no_empty_name(
        words in memory(),
        is_arm64: bool,
        fields in prop::collection::vec(0..8u64, 64),
    ) {
        let (bytes, reads): (&[u8], _) = (bytemuck::cast_slice(&words), Cell::new(0));
        let read = |address: u64, into: &mut [u8]| {
            reads.set(reads.get() + 1);
            let part = bytes.get(address as usize..).and_then(|rest| rest.get(..into.len()));
            part.map(|part| into.copy_from_slice(part)).is_some()
        };
        let offsets = Offsets::new(&Arbitrary(fields)).unwrap();
        let exports = std::array::from_fn(|index| 8 * index as u64);
        let build = HotSpot { name: String::new(), variables: Variables::default(), notice: Once::new() };
        let machine: &dyn Machine = if is_arm64 { &Aarch64 } else { &X86_64 };
        let gates = Gates { barrier: words[0], thaw: words[1], entry_return: words[3] };
        let (peek, collections) = (Peek(&read), &Collections::default());
        let (sampled_ns, started_ns, lull) = (u64::MAX, u64::MAX, Lull::default());
        let reader = Reader { peek, memory: Memory::UNREADABLE, machine, build: &build, offsets: &offsets, collections, gates: Some(gates), sampled_ns, started_ns, lull };

        let structs = Structs::read(&exports, peek);
        prop_assert!(structs.is_none_or(|structs| Offsets::new(&structs).is_err()));
        prop_assert!(Interpreter::read(reader).is_none());
        let mut walker = CodeCache::read(&offsets, peek).map(|code| Walker::new(code, StubNames::new(Some(0), false)));
        let (mut methods, mut sample) = (Methods::default(), Sample { runtime: words[..8].into(), ..Sample::default() });
        sample.stack.push(0, bytes.to_vec());
        let frozen = Frozen::of(&sample, gates, None).unwrap();
        for &address in &words {
            reads.set(0);
            let mut frames = Vec::from_iter(methods.frame(address, 0, FrameKind::Jit, reader));
            let header = peek.object(address, 64);
            let compiled = header.and_then(|header| Compiled::new(0, &header, &offsets));
            if let Some(mut compiled) = compiled {
                let (site, mut code) = (ChainEntry::interrupted(address), MachineCode::new(0..8 * WORDS, peek));
                frames.extend(compiled.frames(site, &mut code, &mut methods, &mut 0, reader).into_iter().flatten());
            }
            frames.extend(StubNames::new(Some(address), true).find(address, peek).map(|stub| stub.name.clone()));
            let registers = [Some(address); 33];
            let frame = Frame::new(NATIVE.abi(), address, true, &registers, &sample.stack).unwrap();
            let walked = walker.as_mut().and_then(|walker| walker.step(frame, Some(frozen), reader));
            frames.extend(walked.into_iter().flat_map(|walked| walked.frames));
            prop_assert!(reads.get() <= MAX_READS);
            prop_assert!(frames.iter().all(|frame| !frame.name.is_empty()));
        }
    }
}
