//! Names in the kernel, its modules and its BPF programs, from `/proc/kallsyms`.
//!
//! That file gives starts but no sizes. So each symbol is trusted only inside code whose bounds are
//! known, and something that was loaded later never gets the name of its neighbour.

mod recorded;

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use recorded::RecordedKernel;

use crate::address::KernelAddress;
use crate::clock::monotonic_ns;
use crate::raw::KernelChange;
use crate::retry::Retry;

/// How long the list of modules is taken to be unchanged.
const MODULE_CHECK: Duration = Duration::from_millis(200);
const MAX_ANNOUNCED: usize = 1 << 16;

#[derive(Default)]
struct Table {
    /// Sorted starts, each with the offset of its name. 12 bytes a symbol.
    starts: Vec<u64>,
    name_offsets: Vec<u32>,
    /// Each name ends with a line break.
    names: String,
    core: Range<u64>,
    /// Stretches outside the core in which `starts` is complete.
    others: Vec<Range<u64>>,
}

#[derive(Default)]
pub struct KernelSymbols {
    /// Absent when no names are to be had.
    kallsyms: Option<PathBuf>,
    is_live: bool,
    recorded: Option<RecordedKernel>,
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
    pub fn live() -> Self {
        Self { kallsyms: Some("/proc/kallsyms".into()), is_live: true, ..Self::default() }
    }

    /// Of the kernel that a recording was made on.
    pub fn recorded(kernel: RecordedKernel) -> Self {
        Self { recorded: Some(kernel), ..Self::default() }
    }

    pub fn apply(&mut self, change: KernelChange) {
        match change {
            KernelChange::Added { start, length, name } if self.announced.len() < MAX_ANNOUNCED => {
                self.announced.insert(start.0, (start.0.saturating_add(length), name));
            }
            KernelChange::Added { start, .. } | KernelChange::Removed { start } => {
                self.announced.remove(&start.0);
                self.table
                    .iter_mut()
                    .for_each(|table| table.others.retain(|range| range.start != start.0));
            }
        }
    }

    pub fn name(&mut self, KernelAddress(address): KernelAddress) -> Option<&str> {
        let is_in_core = self.table.as_ref().is_some_and(|table| table.core.contains(&address));
        if self.is_live
            && !is_in_core
            && self.modules_checked.is_none_or(|checked| checked.elapsed() > MODULE_CHECK)
        {
            if let Ok(list) = std::fs::read_to_string("/proc/modules")
                && std::mem::replace(&mut self.modules, parse_modules(&list)) != self.modules
            {
                self.table = None;
            }
            self.modules_checked = Some(Instant::now());
        }
        if let Some((_, (_, name))) =
            self.announced.range(..=address).next_back().filter(|(_, (end, _))| address < *end)
        {
            return Some(name);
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

impl Table {
    fn read(kallsyms: &Path, modules: &[(String, Range<u64>)]) -> Option<Self> {
        static NOTICE: std::sync::Once = std::sync::Once::new();
        let table = Self::parse(BufReader::new(std::fs::File::open(kallsyms).ok()?), modules);
        if table.starts.is_empty() {
            NOTICE.call_once(|| log::warn!("kernel frames are unnamed, as kallsyms hides its addresses; set kernel.kptr_restrict to 1 or less, and grant CAP_SYSLOG"));
            return None;
        }
        Some(table)
    }

    fn parse(mut kallsyms: impl BufRead, modules: &[(String, Range<u64>)]) -> Self {
        let mut table = Self {
            others: modules.iter().map(|(_, range)| range.clone()).collect(),
            ..Self::default()
        };
        let (mut symbols, mut generated, mut line) = (Vec::new(), Vec::new(), String::new());
        while {
            line.clear();
            kallsyms.read_line(&mut line).is_ok_and(|length| length > 0)
        } {
            let mut fields = line.split_ascii_whitespace();
            let (Some(address), Some(kind), Some(name)) =
                (fields.next(), fields.next(), fields.next())
            else {
                continue;
            };
            let Ok(address @ 1..) = u64::from_str_radix(address, 16) else { continue };
            match name {
                "_stext" => table.core.start = address,
                // arm64 does not count it as code.
                "_etext" => table.core.end = address,
                _ if !["t", "T", "w", "W"].contains(&kind) => continue,
                // Padding before a function.
                _ if name.starts_with("__pfx_") || name.starts_with("__cfi_") => continue,
                _ if fields.next() == Some("[bpf]") => generated.push(address),
                _ => {}
            }
            // Of several names for one address, section markers such as `__sched_text_start` come last.
            symbols.push((
                address,
                name.ends_with("text_start")
                    || name.ends_with("text_end")
                    || name.ends_with("text"),
                table.names.len() as u32,
            ));
            table.names.push_str(name);
            table.names.push('\n');
        }
        symbols.sort_unstable();
        symbols.dedup_by_key(|(address, ..)| *address);
        (table.starts, table.name_offsets) =
            symbols.into_iter().map(|(address, _, name)| (address, name)).unzip();
        table.names.shrink_to_fit();
        // A BPF program runs up to the next symbol; one that is loaded later is announced.
        const MAX_PROGRAM_BYTES: u64 = 1 << 20;
        table.others.extend(generated.into_iter().map(|start| {
            let next = table.starts.get(table.starts.partition_point(|&other| other <= start));
            start..next.copied().unwrap_or(u64::MAX).min(start.saturating_add(MAX_PROGRAM_BYTES))
        }));
        table
    }

    fn name(&self, address: u64) -> Option<&str> {
        let code = std::iter::once(&self.core)
            .chain(&self.others)
            .find(|range| range.contains(&address))?;
        let index = self
            .starts
            .partition_point(|&start| start <= address)
            .checked_sub(1)
            .filter(|&index| self.starts[index] >= code.start)?;
        self.names[self.name_offsets[index] as usize..].lines().next()
    }
}

/// Each module's name and memory, from the text of `/proc/modules`.
fn parse_modules(text: &str) -> Vec<(String, Range<u64>)> {
    let module = |line: &str| {
        let [name, size, _users, _dependants, _state, address, ..] =
            line.split(' ').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let start = u64::from_str_radix(address.strip_prefix("0x")?, 16).ok()?;
        Some((name.to_owned(), start..start.checked_add(size.parse().ok()?)?))
    };
    text.lines().filter_map(module).collect()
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
