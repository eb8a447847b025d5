//! What the BPF programs and user space agree on: settings go down, tables go down, records come up.
//! The unwind step lives here too, so that tests run it on the host.
#![no_std]
#![cfg_attr(target_arch = "bpf", feature(asm_experimental_arch))]

pub mod aarch64;
pub mod config;
pub mod events;
pub mod go;
pub mod record;
pub mod request;
pub mod rule;
pub mod runtime;
pub mod stepping;
pub mod survey;
pub mod table;
pub mod x86_64;

#[cfg(any(target_arch = "aarch64", bpf_target_arch = "aarch64"))]
pub use aarch64::{self as arch, Aarch64 as Native};
#[cfg(any(target_arch = "x86_64", bpf_target_arch = "x86_64"))]
pub use x86_64::{self as arch, X86_64 as Native};
