//! What the two halves of a kind of event agree on.

pub mod memory;
pub mod off_cpu;
pub mod wall;
