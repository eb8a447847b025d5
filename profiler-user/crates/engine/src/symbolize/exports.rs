//! The public names of functions that have several.
//!
//! libc's `read` is also `__read`, and `__GI___libc_read` in its debug file. A profile should say
//! `read`, whichever packages the host has installed.

use std::ops::Range;

use model::ElfAddress;
use object::{Object, ObjectSymbol, SymbolKind};

const MAX_SYMBOLS: usize = 1 << 16;

/// Sorted by address.
#[derive(Default)]
pub struct Exports(Vec<(Range<u64>, Box<str>)>);

impl Exports {
    pub fn of(file: &[u8]) -> Option<Self> {
        let file = object::File::parse(file).ok()?;
        // A static program has its C library's aliases in the symbol table.
        let is_static = file.dynamic_symbols().nth(1).is_none();
        let symbols = if is_static { file.symbols() } else { file.dynamic_symbols() };
        let functions = symbols.take(MAX_SYMBOLS).filter(|symbol| {
            symbol.kind() == SymbolKind::Text && symbol.is_global() && symbol.size() > 0
        });
        let named = functions.filter_map(|symbol| {
            let (start, name) = (symbol.address(), symbol.name().ok()?);
            let is_mangled = name.starts_with("_Z") || name.starts_with("_R");
            let range = start..start.checked_add(symbol.size())?;
            (!is_mangled && (1..=128).contains(&name.len())).then_some((range, name))
        });
        let mut names: Vec<_> = named.collect();
        // `cfree` and `__libc_free` lose to `free`; `_IO_puts` loses to `puts`.
        names.sort_unstable_by_key(|(range, name)| {
            let underscores = name.len() - name.trim_start_matches('_').len();
            (range.start, underscores, name.len(), std::cmp::Reverse(*name))
        });
        names.dedup_by_key(|(range, _)| range.start);
        Some(Self(names.into_iter().map(|(range, name)| (range, name.into())).collect()))
    }

    pub fn name_at(&self, address: ElfAddress) -> Option<&str> {
        let (range, name) =
            self.0[..self.0.partition_point(|(range, _)| range.start <= address.0)].last()?;
        range.contains(&address.0).then_some(name)
    }
}
