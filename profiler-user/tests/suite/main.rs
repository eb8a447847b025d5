//! pilotlight as its users meet it: through the command line and HTTP. These tests need root.
//!
//! On the host they profile only processes that they started. `cargo xtask vm` also runs `stacks`,
//! `targets` and `unwinders` on other kernels, so those may use no tool but busybox.

mod access;
mod accuracy;
mod agent;
mod awkward;
mod bad_input;
mod budget;
mod config;
mod containers;
mod convert;
mod damage;
mod debug_files;
mod diff;
mod doctor;
mod events;
mod exit_status;
mod fleet;
mod flipped_bits;
mod formats;
mod guest;
mod history;
mod hostile;
mod java;
mod jit;
mod kubernetes;
mod labels;
mod lives;
mod node;
mod odd_names;
mod off_cpu;
mod overload;
mod perf_data;
mod processors;
mod prometheus;
mod push;
mod python;
mod real_programs;
mod recovery;
mod registers;
mod runtimes;
mod service;
mod small_and_huge;
mod stacks;
mod sudo;
mod support;
mod symbols;
mod targets;
mod top;
mod unwinders;
mod view;
