//! perf.data. [`Reader`] turns a recording into raw records in time order, and [`Writer`] turns
//! samples into a recording that perf reads. Neither unwinds nor names anything.

mod attribute;
mod description;
mod header;
mod order;
mod read;
mod records;
mod registers;
mod sample;
mod tasks;
mod write;

pub use read::Reader;
pub use write::Writer;

#[cfg(test)]
mod tests;

pub const MAGIC: &[u8; 8] = b"PERFILE2";
/// As a big-endian machine writes it.
pub const SWAPPED_MAGIC: &[u8; 8] = b"2ELIFREP";

const RECORD_HEADER_BYTES: usize = 8;
const PIPE_HEADER_BYTES: u64 = 16;
const FILE_HEADER_BYTES: u64 = 104;
const BUILD_ID_BYTES: usize = 20;
const KERNEL: &str = "[kernel.kallsyms]";
/// The "process" that maps the kernel and its modules.
const KERNEL_PID: u32 = u32::MAX;
/// In a build ID record: the ID's length follows it.
const MISC_BUILD_ID_SIZE: u32 = 1 << 15;
/// The kind of [`kind::EVENT_UPDATE`] that gives a name.
const UPDATE_NAME: u64 = 2;

/// Records that the perf tool adds to the kernel's.
mod kind {
    pub const ATTRIBUTE: u32 = 64;
    pub const TRACING_DATA: u32 = 66;
    pub const BUILD_ID: u32 = 67;
    pub const FINISHED_ROUND: u32 = 68;
    pub const AUXTRACE: u32 = 71;
    pub const EVENT_UPDATE: u32 = 78;
    pub const FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED_ALIGNED: u32 = 83;
}

/// Optional parts of the header.
mod feature {
    pub const BUILD_IDS: u64 = 2;
    pub const RELEASE: u64 = 4;
    pub const ARCHITECTURE: u64 = 6;
    pub const EVENT_NAMES: u64 = 12;
    pub const DIRECTORY: u64 = 24;
    pub const CLOCK: u64 = 29;
}
