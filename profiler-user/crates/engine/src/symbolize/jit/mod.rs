//! Names of generated code, from the perf maps and jitdumps of all processes, in one bounded memory.

mod changes;
mod index;
mod names;

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use model::Pid;

use crate::ledger::{LEDGER, Work};
use crate::process::JitFile;
use names::JitNames;

/// Where there is no budget.
const USUAL_BYTES: usize = 256 << 20;

pub struct Generated {
    /// By the address of each process's file, which the weak reference keeps from being reused.
    by_file: HashMap<usize, (Weak<JitFile>, JitNames)>,
    bytes: usize,
    pub max_bytes: usize,
}

impl Default for Generated {
    fn default() -> Self {
        Self { by_file: HashMap::default(), bytes: 0, max_bytes: USUAL_BYTES }
    }
}

impl Generated {
    pub fn name(
        &mut self,
        file: &Arc<JitFile>,
        address: u64,
        time_ns: u64,
        payer: Pid,
    ) -> Option<&str> {
        self.shrink_to(self.max_bytes);
        let new = || (Arc::downgrade(file), JitNames::new(self.max_bytes / 2));
        let (_, names) = self.by_file.entry(Arc::as_ptr(file).addr()).or_insert_with(new);
        if !names.knows(address, time_ns) {
            let _bill = LEDGER.bill(payer, Work::GeneratedNames);
            self.bytes -= names.bytes();
            names.read(file, address, time_ns, LEDGER.holds_back(payer, Work::GeneratedNames));
            self.bytes += names.bytes();
        }
        names.name(address, time_ns)
    }

    /// Takes from those that have most.
    pub fn shrink_to(&mut self, max_bytes: usize) {
        while self.bytes > max_bytes
            && let Some((_, names)) = self.by_file.values_mut().max_by_key(|(_, it)| it.bytes())
        {
            self.bytes -= names.bytes();
            names.shrink();
            self.bytes += names.bytes();
        }
    }

    /// Forgets the files of processes that have ended.
    pub fn sweep(&mut self) {
        self.by_file.retain(|_, (file, _)| file.strong_count() > 0);
        self.bytes = self.by_file.values().map(|(_, names)| names.bytes()).sum();
    }
}
