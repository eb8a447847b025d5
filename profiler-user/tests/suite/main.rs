//! pilotlight as its users meet it: through the command line and HTTP. These tests need root.
//!
//! On the host they profile only processes that they started. `cargo xtask vm` also runs `stacks`,
//! `targets` and `unwinders` on other kernels, so those may use no tool but busybox.

mod accuracy;
mod agent;
mod bad_input;
mod exit_status;
mod formats;
mod guest;
mod real_programs;
mod stacks;
mod sudo;
mod support;
mod symbols;
mod targets;
mod unwinders;
