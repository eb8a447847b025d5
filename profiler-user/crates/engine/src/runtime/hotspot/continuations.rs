//! Learns where a JVM keeps the frames of its virtual threads. Its tables leave most of that out,
//! so this takes libjvm's symbol table too.

use pilotlight_ebpf::Native;
use pilotlight_ebpf::runtime::hotspot::{Settings, references};

use super::machine::Machine;
use super::machine_code::MachineCode;
use super::offsets::ThreadOffsets;
use super::peek::Peek;
use super::structs::{Exports, Structs};

const MAX_THREADS: u32 = 1 << 14;

pub const SYMBOLS: [&str; 17] = [
    "_ZN12StubRoutines19_cont_returnBarrierE",
    "_ZN12StubRoutines10_cont_thawE",
    "_ZN17ContinuationEntry10_return_pcE",
    "UseCompressedOops",
    "UseZGC",
    "ZGenerational",
    "ZPointerLoadBadMask",
    "XAddressBadMask",
    "_ZN28jdk_internal_vm_Continuation12_tail_offsetE",
    "_ZN26jdk_internal_vm_StackChunk14_parent_offsetE",
    "_ZN26jdk_internal_vm_StackChunk12_cont_offsetE",
    "_ZN26jdk_internal_vm_StackChunk13_flags_offsetE",
    "_ZN26jdk_internal_vm_StackChunk10_sp_offsetE",
    "_ZN26jdk_internal_vm_StackChunk14_bottom_offsetE",
    "_ZN26jdk_internal_vm_StackChunk12_size_offsetE",
    "_ZN26jdk_internal_vm_StackChunk15_argsize_offsetE",
    "_ZN23InstanceStackChunkKlass16_offset_of_stackE",
];

/// The addresses of [`SYMBOLS`].
pub type Variables = [Option<u64>; SYMBOLS.len()];

/// The JVM's code for continuations.
#[derive(Clone, Copy)]
pub struct Gates {
    /// The return address of the oldest frame on the stack, while older ones are on the heap.
    pub barrier: u64,
    /// The stub that puts the first frames back on the stack.
    pub thaw: u64,
    /// The return address of a continuation's first method.
    pub entry_return: u64,
}

impl Gates {
    /// Absent until the JVM has run a virtual thread.
    pub fn read(variables: &Variables, peek: Peek) -> Option<Self> {
        let address = |index: usize| peek.u64(variables[index]?, 0).filter(|&it| it != 0);
        Some(Self { entry_return: address(2)?, barrier: address(0)?, thaw: address(1)? })
    }
}

pub struct Layout {
    pub settings: Settings,
    threads: ThreadOffsets,
}

impl Layout {
    pub fn read(
        exports: &Exports,
        variables: &Variables,
        gates: Gates,
        peek: Peek,
    ) -> Option<Self> {
        let threads = ThreadOffsets::new(&Structs::read(exports, peek)?).ok()?;
        let [
            ..,
            is_compressed,
            is_z,
            is_generational,
            bad_colours_at,
            older_bad_colours_at,
            tail,
            parent,
            owner,
            flags,
            sp,
            bottom,
            size,
            arguments,
            stack,
        ] = *variables;
        let flag = |at: Option<u64>| Some(peek.u8(at?, 0)? != 0);
        let offset = |at: Option<u64>| u16::try_from(peek.u32(at?, 0)?).ok().filter(|&it| it != 0);
        // The flag is absent where there is only one kind.
        let is_generational = flag(is_generational).unwrap_or(bad_colours_at.is_some());
        let bad_colours_at = if is_generational { bad_colours_at } else { older_bad_colours_at };
        let (is_z, barrier) = (flag(is_z)?, gates.barrier);
        let settings = Settings {
            reference_base: peek.u64(threads.base_at, 0)?,
            bad_colours_at: if is_z { bad_colours_at.unwrap_or(0) } else { 0 },
            reference_shift: peek.u16(threads.shift_at, 0)?,
            references: match (flag(is_compressed)?, is_z && is_generational) {
                (true, _) => references::COMPRESSED,
                (false, true) => references::COLOURED,
                (false, false) => references::PLAIN,
            },
            thread_stack_base: threads.stack_base as u16,
            thread_stack_size: threads.stack_size as u16,
            thread_last_java_sp: (threads.anchor + threads.anchor_sp) as u16,
            thread_entry: Native.field_that_becomes_sp(
                &mut MachineCode::new(barrier..barrier.checked_add(64)?, peek),
                barrier,
            )?,
            continuation_tail: offset(tail)?,
            chunk_parent: offset(parent)?,
            chunk_continuation: offset(owner)?,
            chunk_flags: offset(flags)?,
            chunk_sp: offset(sp)?,
            chunk_bottom: offset(bottom.or(size))?,
            chunk_arguments: if bottom.is_some() { 0 } else { offset(arguments)? },
            chunk_stack: offset(stack)?,
            padding: [0; _],
        };
        Some(Self { settings, threads })
    }

    /// The address of each `JavaThread`.
    pub fn threads(&self, peek: Peek) -> Option<Vec<u64>> {
        let list = peek.u64(self.threads.list_at, 0)?;
        let length = peek.u32(list, self.threads.list_length)?.min(MAX_THREADS) as usize;
        let bytes = peek.bytes(peek.u64(list, self.threads.list_threads)?, 8 * length)?;
        Some(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
    }
}
