//! All that differs between processors in user space, one folder each. All are compiled on every
//! host, so that one's recording unwinds on another.

mod aarch64;
mod code;
mod processor;
mod recipe;
mod x86_64;

use pilotlight_ebpf::aarch64::Aarch64;
use pilotlight_ebpf::x86_64::X86_64;

pub use code::{Code, Flow, Outline, Variable};
pub use processor::{Abi, Processor};
pub use recipe::{Cfa, Recipe, RegisterFile, Saved};
pub use x86_64::{BP, CALLEE_SAVED, IP, SP, instructions};

pub const PROCESSORS: [&dyn Processor; 2] = [&X86_64, &Aarch64];

/// The one that we run on.
pub const NATIVE: &dyn Processor = &pilotlight_ebpf::Native;
