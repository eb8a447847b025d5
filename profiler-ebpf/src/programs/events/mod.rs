//! The kinds of event, one folder each, with their entry programs.

mod counters;
mod memory;
mod off_cpu;
mod wall;
