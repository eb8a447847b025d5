//! The formats from before pprof's own: stacks of bare addresses, then the process's memory map.

pub mod gperftools_cpu;
pub mod gperftools_heap;
mod heap;
pub mod jemalloc;
mod memory_map;
