//! What user space tells the programs about a process's language runtime, and what they send back.

pub mod fields;
pub mod hash;
pub mod hotspot;
pub mod interpreter;
pub mod python;
pub mod v8;

use bytemuck::{Pod, Zeroable};

pub const MAX_PROCESSES: u32 = 2048;
/// Of one sample. An interpreter may also take the room that native frames have left.
pub const MAX_WORDS: usize = 512;
pub const SETTING_WORDS: usize = 15;

/// Values of [`RuntimeSettings::kind`].
pub mod kind {
    /// User space reads all that it needs, and only wants each sample at once.
    pub const SNAPSHOT: u64 = 1;
    pub const PYTHON: u64 = 2;
    pub const V8: u64 = 3;
    /// As `SNAPSHOT`, for a JVM that has been seen to run virtual threads.
    pub const VIRTUAL_THREADS: u64 = 4;
    pub const RUBY: u64 = 5;
    pub const PHP: u64 = 6;
    pub const PERL: u64 = 7;
    pub const ERLANG: u64 = 8;
    pub const LUA: u64 = 9;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct RuntimeSettings {
    pub kind: u64,
    /// The runtime's own structure, padded.
    pub words: [u64; SETTING_WORDS],
}

impl RuntimeSettings {
    pub fn new<Own: Pod>(kind: u64, own: Own) -> Self {
        let mut settings = Self { kind, ..Self::default() };
        *fields::as_fields_mut(&mut settings.words) = own;
        settings
    }

    #[inline(always)]
    pub fn own<Own: Pod>(&self) -> &Own {
        fields::as_fields(&self.words)
    }
}
