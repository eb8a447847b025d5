//! Names in the kernel, its modules and its BPF programs: from the kernel itself where it can be
//! asked, and otherwise from `/proc/kallsyms`.
//!
//! That file gives starts but no sizes. So each symbol is trusted only inside code whose bounds are
//! known, and something that was loaded later never gets the name of its neighbour.

mod oracle;
mod recorded;
mod table;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use host::clock::monotonic_ns;
use model::{KernelAddress, KernelChange, Retry};

pub use oracle::KernelNamer;
pub use recorded::{RecordedKernel, running_kernel};

use oracle::Oracle;
use table::{Table, parse_modules};

/// How long the list of modules is taken to be unchanged.
const MODULE_CHECK: Duration = Duration::from_millis(200);
const MAX_ANNOUNCED: usize = 1 << 16;

#[derive(Default)]
pub struct KernelSymbols {
    /// Absent when no names are to be had.
    kallsyms: Option<PathBuf>,
    is_live: bool,
    recorded: Option<RecordedKernel>,
    oracle: Option<Oracle>,
    table: Option<Table>,
    /// Of reading a table that has no names.
    retry: Retry,
    modules: Vec<(String, Range<u64>)>,
    modules_checked: Option<Instant>,
    /// Code that the kernel announced since sampling began: its end and name, by start.
    announced: BTreeMap<u64, (u64, String)>,
}

impl KernelSymbols {
    /// Of the running kernel. Nothing is read until a name is needed.
    pub fn live(namer: Option<KernelNamer>) -> Self {
        let (kallsyms, oracle) = (Some("/proc/kallsyms".into()), namer.map(Oracle::new));
        Self { kallsyms, oracle, is_live: true, ..Self::default() }
    }

    /// Of the kernel that a recording was made on.
    pub fn recorded(kernel: RecordedKernel) -> Self {
        Self { recorded: Some(kernel), ..Self::default() }
    }

    /// Takes the changes that are yet to be applied, which the running kernel has already made.
    pub fn foresee<'a>(&mut self, changes: impl Iterator<Item = &'a KernelChange>) {
        let Some(oracle) = &mut self.oracle else { return };
        oracle.foresee(changes.filter_map(|change| match *change {
            KernelChange::Added { start, length, .. } => {
                Some(start.0..start.0.saturating_add(length))
            }
            KernelChange::Removed { .. } => None,
        }));
    }

    pub fn apply(&mut self, change: KernelChange) {
        match change {
            KernelChange::Added { start, length, name } if self.announced.len() < MAX_ANNOUNCED => {
                self.announced.insert(start.0, (start.0.saturating_add(length), name));
            }
            KernelChange::Added { start, .. } | KernelChange::Removed { start } => {
                let was_announced = self.announced.remove(&start.0).is_some();
                if let (Some(oracle), false) = (&mut self.oracle, was_announced) {
                    oracle.forget(oracle::is_generated);
                }
                if let Some(table) = &mut self.table {
                    table.others.retain(|range| range.start != start.0);
                }
            }
        }
    }

    pub fn name(&mut self, KernelAddress(address): KernelAddress) -> Option<&str> {
        let is_in_core = self.table.as_ref().is_some_and(|table| table.core.contains(&address))
            || self.oracle.as_ref().is_some_and(|oracle| oracle.is_known_as_core(address));
        if self.is_live
            && !is_in_core
            && self.modules_checked.is_none_or(|checked| checked.elapsed() > MODULE_CHECK)
        {
            if let Ok(list) = std::fs::read_to_string("/proc/modules")
                && std::mem::replace(&mut self.modules, parse_modules(&list)) != self.modules
            {
                self.table = None;
                self.oracle.iter_mut().for_each(|it| it.forget(|name| !oracle::is_of_core(name)));
            }
            self.modules_checked = Some(Instant::now());
        }
        let announced = self.announced.range(..=address).next_back();
        if let Some((_, (_, name))) = announced.filter(|(_, (end, _))| address < *end) {
            return Some(name);
        }
        if let Some(oracle) = &mut self.oracle {
            return oracle.name(address);
        }
        if let Some(recorded) = &self.recorded {
            return self.table.get_or_insert_with(|| recorded.table()).name(address);
        }
        let path = self.kallsyms.as_ref()?;
        if self.table.is_none() && self.retry.is_due(monotonic_ns()) {
            self.table = Table::read(path, &self.modules);
            match self.table {
                Some(_) => self.retry = Retry::default(),
                None => self.retry.put_off(monotonic_ns()),
            }
        }
        self.table.as_ref()?.name(address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KALLSYMS: &str = "1000 T _stext\n1000 T startup\n1100 T __pfx_read\n1110 T read\n2000 T _etext\n\
                            3000 D data\n8000 t fuse_read\t[fuse]\n";

    #[test]
    fn only_code_with_known_bounds_is_named() {
        let table =
            Table::parse(KALLSYMS.as_bytes(), &parse_modules("fuse 4096 0 - Live 0x8000\n"));
        let cases = [
            (0xfff, None),
            (0x1000, Some("startup")),
            (0x1200, Some("read")),
            (0x2500, None),
            (0x8010, Some("fuse_read")),
            (0x9010, None),
        ];
        for (address, name) in cases {
            assert_eq!(table.name(address), name, "{address:#x}");
        }
    }

    #[test]
    fn hidden_addresses_name_nothing() {
        let table = Table::parse("0000 T _stext\n0000 T read\n0000 T _etext\n".as_bytes(), &[]);
        assert_eq!((table.name(0), table.name(0x1200)), (None, None));
    }
}
