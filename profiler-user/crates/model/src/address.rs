//! The four kinds of address. Most of a profiler's wrong answers come from mixing them.

use pilotlight_ebpf::rule::INTERRUPTED;

/// No processor has user memory beyond this.
pub const USER_END: u64 = pilotlight_ebpf::x86_64::USER_END;

/// In a process's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessAddress(pub u64);

/// From the start of a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileOffset(pub u64);

/// In an ELF file's own layout, as its symbols and unwind tables use it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ElfAddress(pub u64);

/// In the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KernelAddress(pub u64);

/// One entry of a user call chain: an interrupted instruction, or a return address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChainEntry(pub u64);

impl ChainEntry {
    pub fn interrupted(address: u64) -> Self {
        Self(address | INTERRUPTED)
    }

    pub fn returning_to(address: u64) -> Self {
        Self(address & !INTERRUPTED)
    }

    /// Turns a chain of plain addresses, as perf gives it, into entries.
    pub fn mark_unchecked(chain: &mut Vec<Self>) {
        chain.truncate(chain.iter().take_while(|entry| entry.0 < USER_END).count());
        if let Some(leaf) = chain.first_mut() {
            *leaf = Self::interrupted(leaf.0);
        }
    }

    pub fn is_interrupted(self) -> bool {
        self.0 & INTERRUPTED != 0
    }

    pub fn address(self) -> ProcessAddress {
        ProcessAddress(self.0 & !INTERRUPTED)
    }

    /// An address inside the running instruction. A return address lies just past its call,
    /// which may be past the end of the function.
    pub fn instruction(self) -> ProcessAddress {
        ProcessAddress(self.address().0.saturating_sub(u64::from(!self.is_interrupted())))
    }
}
