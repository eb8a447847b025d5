//! The public names of functions that have several.
//!
//! libc's `read` is also `__read`, and `__GI___libc_read` in its debug file. A profile should say
//! `read`, whichever packages the host has installed.

use model::ElfAddress;
use object::{Object, ObjectSymbol, ObjectSymbolTable, SymbolIndex, SymbolKind, SymbolTable};

const MAX_SYMBOLS: usize = 1 << 16;
const MAX_ALIASES: usize = 64;

/// Each function's address and its place in the table, sorted. Names stay in the file: to read them
/// all would take many times as long, and few are needed.
#[derive(Default)]
pub struct Exports(Vec<(u64, SymbolIndex)>);

/// A static program has its C library's aliases in the symbol table.
fn table_of<'a, 'b>(file: &'b object::File<'a>) -> Option<SymbolTable<'a, 'b>> {
    let is_static = file.dynamic_symbols().nth(1).is_none();
    if is_static { file.symbol_table() } else { file.dynamic_symbol_table() }
}

impl Exports {
    pub fn of(file: &[u8]) -> Option<Self> {
        let file = object::File::parse(file).ok()?;
        let functions = table_of(&file)?.symbols().take(MAX_SYMBOLS).filter(|symbol| {
            symbol.kind() == SymbolKind::Text && symbol.is_global() && symbol.size() > 0
        });
        let mut all = Vec::from_iter(functions.map(|symbol| (symbol.address(), symbol.index())));
        all.sort_unstable_by_key(|(start, _)| *start);
        Some(Self(all))
    }

    pub fn name_at<'a>(&self, file: &'a [u8], ElfAddress(address): ElfAddress) -> Option<&'a str> {
        let before = &self.0[..self.0.partition_point(|(start, _)| *start <= address)];
        let (start, file) = (before.last()?.0, object::File::parse(file).ok()?);
        let table = table_of(&file)?;
        let aliases = before.iter().rev().take(MAX_ALIASES).take_while(|it| it.0 == start);
        let names = aliases.filter_map(|&(_, index)| {
            let symbol = table.symbol_by_index(index).ok()?;
            let name = (address - start < symbol.size()).then(|| symbol.name().ok())??;
            let is_mangled = name.starts_with("_Z") || name.starts_with("_R");
            (!is_mangled && (1..=128).contains(&name.len())).then_some(name)
        });
        // `cfree` and `__libc_free` lose to `free`; `_IO_puts` loses to `puts`.
        names.min_by_key(|name| {
            let underscores = name.len() - name.trim_start_matches('_').len();
            (underscores, name.len(), std::cmp::Reverse(*name))
        })
    }
}
