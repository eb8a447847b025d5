//! The sampler that is preloaded over a program's allocator. Calls of `malloc` and its kin come in,
//! and are passed on unchanged; for a few blocks, OpenTelemetry's probes `otel_memory:alloc` and
//! `otel_memory:free` fire. On its way it takes no lock, allocates nothing, and starts no thread.
//!
//! `build.rs` compiles it with `--cfg preloaded`. Without that, this crate only holds the result.
#![cfg_attr(preloaded, no_std)]

#[cfg(preloaded)]
mod preloaded;
#[cfg(any(preloaded, test))]
mod schedule;
#[cfg(any(preloaded, test))]
mod table;

/// Set to anything, it asks for finer samples than a service should pay for.
pub const RECORDING_VARIABLE: &core::ffi::CStr = c"PILOTLIGHT_RECORDING";

#[cfg(not(preloaded))]
const BUILT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libpilotlight_heap.so"));

/// It has a section of its own, from which a package for any processor can take it.
#[cfg(not(preloaded))]
#[unsafe(link_section = ".sampler")]
pub static LIBRARY: [u8; BUILT.len()] = *BUILT.first_chunk().unwrap();
