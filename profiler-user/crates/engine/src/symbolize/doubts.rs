//! Files that gave no DWARF, or no name for some address. The cause may pass: descriptors or memory
//! ran short, a file system hung, or the debug package had yet to be installed.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use host::clock::monotonic_ns;
use model::{ElfAddress, Retry};

use super::elf::ElfSymbols;
use super::symbol::Texts;
use crate::binary::{Binary, BinaryId};

/// What a file lacked.
#[derive(Clone, Copy, Default)]
pub struct Doubt {
    lacks_dwarf: bool,
    unnamed: Option<ElfAddress>,
}

impl Doubt {
    pub fn is_resolved_by(self, file: &mut ElfSymbols, texts: &mut Texts) -> bool {
        (self.lacks_dwarf && file.debug_bytes() > 0)
            || self.unnamed.is_some_and(|address| file.symbols(address, texts).is_some())
    }
}

#[derive(Default)]
pub struct Doubts(HashMap<BinaryId, (Doubt, Retry, Weak<Binary>)>);

impl Doubts {
    /// Notes the outcome of a look-up.
    pub fn note(&mut self, binary: &Arc<Binary>, file: &ElfSymbols, unnamed: Option<ElfAddress>) {
        let lacks_dwarf = file.debug_bytes() == 0;
        if !lacks_dwarf && unnamed.is_none() {
            return;
        }
        let (doubt, ..) = self.0.entry(binary.id).or_insert_with(|| {
            let mut retry = Retry::default();
            retry.put_off(monotonic_ns());
            (Doubt::default(), retry, Arc::downgrade(binary))
        });
        doubt.lacks_dwarf |= lacks_dwarf;
        doubt.unnamed = unnamed.or(doubt.unnamed);
    }

    /// The file's doubt, if it is time to look again.
    pub fn due(&mut self, id: BinaryId) -> Option<Doubt> {
        let ((doubt, retry, _), now_ns) = (self.0.get_mut(&id)?, monotonic_ns());
        if !retry.is_due(now_ns) {
            return None;
        }
        retry.put_off(now_ns);
        Some(*doubt)
    }

    pub fn forget(&mut self, id: BinaryId) {
        self.0.remove(&id);
    }

    /// Forgets the files that are no longer known.
    pub fn sweep(&mut self) {
        self.0.retain(|_, (.., binary)| binary.strong_count() > 0);
    }
}
