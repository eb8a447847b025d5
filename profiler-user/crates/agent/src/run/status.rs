//! Exit statuses.

pub const FAILURE: u8 = 1;
pub const USAGE: u8 = 2;
pub const REGRESSION: u8 = 3;
/// With a command, as `timeout` has them.
pub const PROFILING_FAILED: u8 = 125;
pub const CANNOT_RUN: u8 = 126;
pub const NOT_FOUND: u8 = 127;
pub const SIGNAL_BASE: u8 = 128;
