//! The symbols of one kallsyms.

use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::path::Path;

#[derive(Default)]
pub struct Table {
    /// Sorted starts, each with the offset of its name. 12 bytes a symbol.
    pub starts: Vec<u64>,
    pub name_offsets: Vec<u32>,
    /// Each name ends with a line break.
    names: String,
    pub core: Range<u64>,
    /// Stretches outside the core in which `starts` is complete.
    pub others: Vec<Range<u64>>,
}

impl Table {
    pub fn read(kallsyms: &Path, modules: &[(String, Range<u64>)]) -> Option<Self> {
        static NOTICE: std::sync::Once = std::sync::Once::new();
        let table = Self::parse(BufReader::new(std::fs::File::open(kallsyms).ok()?), modules);
        if table.starts.is_empty() {
            NOTICE.call_once(|| log::warn!("kernel frames are unnamed, as kallsyms hides its addresses; set kernel.kptr_restrict to 1 or less, and grant CAP_SYSLOG"));
            return None;
        }
        Some(table)
    }

    pub fn parse(mut kallsyms: impl BufRead, modules: &[(String, Range<u64>)]) -> Self {
        let others = modules.iter().map(|(_, range)| range.clone()).collect();
        let mut table = Self { others, ..Self::default() };
        let (mut symbols, mut generated, mut line) = (Vec::new(), Vec::new(), String::new());
        while {
            line.clear();
            kallsyms.read_line(&mut line).is_ok_and(|length| length > 0)
        } {
            let mut fields = line.split_ascii_whitespace();
            let first = [fields.next(), fields.next(), fields.next()];
            let [Some(address), Some(kind), Some(name)] = first else { continue };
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
            let is_marker = ["text_start", "text_end", "text"].iter().any(|it| name.ends_with(it));
            symbols.push((address, is_marker, table.names.len() as u32));
            table.names.push_str(name);
            table.names.push('\n');
        }
        symbols.sort_unstable();
        symbols.dedup_by_key(|(address, ..)| *address);
        table.name_offsets = symbols.iter().map(|(_, _, name)| *name).collect();
        // This takes over their memory.
        table.starts = symbols.into_iter().map(|(address, ..)| address).collect();
        table.starts.shrink_to_fit();
        table.names.shrink_to_fit();
        // A BPF program runs up to the next symbol; one that is loaded later is announced.
        const MAX_PROGRAM_BYTES: u64 = 1 << 20;
        table.others.extend(generated.into_iter().map(|start| {
            let next = table.starts.get(table.starts.partition_point(|&other| other <= start));
            start..next.copied().unwrap_or(u64::MAX).min(start.saturating_add(MAX_PROGRAM_BYTES))
        }));
        table
    }

    pub fn name(&self, address: u64) -> Option<&str> {
        let mut stretches = std::iter::once(&self.core).chain(&self.others);
        let code = stretches.find(|range| range.contains(&address))?;
        let after = self.starts.partition_point(|&start| start <= address);
        let index = after.checked_sub(1).filter(|&index| self.starts[index] >= code.start)?;
        self.names[self.name_offsets[index] as usize..].lines().next()
    }
}

/// Each module's name and memory, from the text of `/proc/modules`.
pub fn parse_modules(text: &str) -> Vec<(String, Range<u64>)> {
    let module = |line: &str| {
        let fields: Vec<_> = line.split(' ').collect();
        let [name, size, _users, _dependants, _state, address, ..] = fields[..] else {
            return None;
        };
        let start = u64::from_str_radix(address.strip_prefix("0x")?, 16).ok()?;
        Some((name.to_owned(), start..start.checked_add(size.parse().ok()?)?))
    };
    text.lines().filter_map(module).collect()
}
