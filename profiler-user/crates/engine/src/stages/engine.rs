//! Both stages on one thread.

use std::collections::BTreeSet;
use std::sync::Arc;

use model::{Counts, Profile};

use super::batches::Batch;
use super::config::{Config, Outlets};
use super::unwinding::Unwinding;
use super::windows::Windows;

/// Of those about single binaries, how many a profile carries. All are logged.
const MAX_CAVEATS: usize = 6;

pub struct Engine {
    unwinding: Unwinding,
    windows: Windows,
    caveats: BTreeSet<String>,
}

impl Engine {
    pub fn new(config: Config, outlets: Outlets, counts: Arc<Counts>) -> Self {
        let unwinding = Unwinding::new(&config, &outlets, counts.clone());
        Self {
            unwinding,
            windows: Windows::new(config, outlets, None, counts),
            caveats: BTreeSet::new(),
        }
    }

    #[cfg(test)]
    pub(crate) fn connect(&mut self, config: &Config, maps: super::KernelMaps) {
        self.unwinding.connect(config, maps);
    }

    pub fn take(&mut self, batch: Batch) {
        let unwound = self.unwinding.take(batch);
        for caveat in unwound.binaries.values().filter_map(|binary| binary.caveat.as_ref()) {
            if self.caveats.insert(caveat.clone()) {
                log::warn!("{caveat}");
            }
        }
        self.windows.take(unwound, |_, _, _, _| {});
    }

    /// Returns the open window.
    pub fn finish(mut self) -> Profile {
        self.windows.take(self.unwinding.last_batch(), |_, _, _, _| {});
        let mut profile = self.windows.finish();
        profile.warnings.extend(self.caveats.into_iter().take(MAX_CAVEATS));
        profile
    }
}
