//! All that differs between processors in user space, one folder each. All are compiled on every
//! host, so that one's recording unwinds on another.

mod aarch64;
mod code;
mod processor;
mod recipe;
mod x86_64;

use pilotlight_ebpf::aarch64::Aarch64;
use pilotlight_ebpf::x86_64::X86_64;

pub use aarch64::word as arm64_word;
pub use code::{Code, Flow, Outline, Rules, Variable};
pub use processor::{Abi, Processor};
pub use recipe::{Cfa, Recipe, RegisterFile, Saved};
pub use x86_64::{BP, CALLEE_SAVED, SP, instructions};

pub const PROCESSORS: [&dyn Processor; 2] = [&X86_64, &Aarch64];

/// The one that we run on.
pub const NATIVE: &dyn Processor = &pilotlight_ebpf::Native;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn go_frame_is_out_of_the_chain_only_in_its_prologue_and_epilogue() {
        let cases: [(&dyn Processor, &str, &[u8], bool); 12] = [
            (&X86_64, "mov %rsp,%rbp", b"\x48\x89\xe5", true),
            (&X86_64, "mov %rbp,16(%rsp)", b"\x48\x89\x6c\x24\x10", true),
            (&X86_64, "lea 256(%rsp),%rbp", b"\x48\x8d\xac\x24\0\x01\0\0", true),
            (&X86_64, "mov %rbp,(%rsp)", b"\x48\x89\x2c\x24", true),
            (&X86_64, "lea (%rsp),%rbp", b"\x48\x8d\x2c\x24", true),
            (&X86_64, "mov 16(%rsp),%rbp", b"\x48\x8b\x6c\x24\x10", false),
            (&X86_64, "add $24,%rsp; ret", b"\x48\x83\xc4\x18\xc3", true),
            (&X86_64, "add $8,%rsp; nop; ret", b"\x48\x83\xc4\x08\x90\xc3", true),
            (&X86_64, "add $24,%rsp; pop %rbp", b"\x48\x83\xc4\x18\x5d", false),
            (&Aarch64, "sub x29,sp,#8", b"\xfd\x23\0\xd1", true),
            (&Aarch64, "add sp,sp,#16; ret", b"\xff\x43\0\x91\xc0\x03\x5f\xd6", true),
            (&Aarch64, "nop; nop", b"\x1f\x20\x03\xd5\x1f\x20\x03\xd5", false),
        ];
        for (processor, text, code, is_unchained) in cases {
            assert_eq!(processor.is_go_frame_unchained(code), is_unchained, "{text}");
        }
    }
}
