//! Names from one ELF file and its debug file, through blazesym.

use std::sync::{Arc, Weak};

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolizer};

use super::exports::Exports;
use super::{Options, Symbol, Texts};
use crate::address::ElfAddress;
use crate::binary::{Binary, Contents, FrameTable, Layout, find_debug_file, guarded};
use crate::profile::FrameKind;

/// No real code is inlined deeper.
const MAX_INLINED: usize = 128;

pub struct ElfSymbols {
    binary: Weak<Binary>,
    layout: Layout,
    contents: Arc<Contents>,
    /// One for each file, since dropping it is the surest way to free what it has cached.
    blazesym: Symbolizer,
    /// Best first. One that fails is dropped.
    sources: Vec<Source<'static>>,
    _debug_file: Option<Contents>,
    exports: Exports,
    inlined_frames: bool,
}

impl ElfSymbols {
    pub fn open(binary: &Arc<Binary>, options: Options) -> Option<Self> {
        let (contents, layout) = (binary.contents()?, binary.layout()?);
        let debug_file = (layout.debug_bytes == 0).then(|| find_debug_file(binary)).flatten();
        let mut sources = Vec::new();
        for (file, layout) in
            debug_file.iter().map(|(file, layout)| (file, layout)).chain([(&*contents, layout)])
        {
            if layout.debug_bytes > options.max_debug_bytes {
                log::info!(
                    "{} has {} of debug information; using its symbol table",
                    binary.path.display(),
                    crate::text::size(layout.debug_bytes)
                );
            }
            let with_dwarf =
                (1..=options.max_debug_bytes).contains(&layout.debug_bytes).then_some(true);
            let source = |debug_syms| Source::Elf(Elf { debug_syms, ..Elf::new(file.path()) });
            sources.extend(with_dwarf.into_iter().chain([false]).map(source));
        }
        let builder = Symbolizer::builder().enable_auto_reload(false).set_debug_dirs(Some([""; 0]));
        Some(Self {
            binary: Arc::downgrade(binary),
            layout: layout.clone(),
            exports: guarded(&contents, || Exports::of(contents.bytes()))
                .flatten()
                .unwrap_or_default(),
            contents,
            blazesym: builder.enable_inlined_fns(true).build(),
            sources,
            _debug_file: debug_file.map(|(file, _)| file),
            inlined_frames: options.inlined_frames,
        })
    }

    pub fn is_wanted(&self) -> bool {
        self.binary.upgrade().is_some_and(|binary| binary.is_open()) && self.contents.is_intact()
    }

    /// The function at `address`, then those inlined there.
    pub fn symbols(&mut self, address: ElfAddress, texts: &mut Texts) -> Option<Vec<Symbol>> {
        let mut index = 0;
        while let Some(source) = self.sources.get(index) {
            let found = guarded(&self.contents, || {
                let found = self
                    .blazesym
                    .symbolize_single(source, Input::VirtOffset(address.0))?
                    .into_sym();
                Ok::<_, blazesym::Error>(
                    found
                        .filter(|found| self.is_certain(found, address))
                        .map(|found| self.expand(&found, address, texts)),
                )
            });
            match found {
                Some(Ok(Some(symbols))) => return self.contents.is_intact().then_some(symbols),
                Some(Ok(None)) => index += 1,
                failure => {
                    log::debug!(
                        "giving up on a source of symbols: {:?}",
                        failure.and_then(Result::err)
                    );
                    self.sources.remove(index);
                }
            }
        }
        None
    }

    /// A symbol with no size seems to run up to the next one. It is believed only within one
    /// function of the unwind tables, or else where those say nothing and it is near.
    fn is_certain(&self, found: &Sym, address: ElfAddress) -> bool {
        const MAX_UNSIZED_BYTES: u64 = 256;
        !found.name.is_empty()
            && (found.size.is_some() || found.addr == 0 || {
                let table = FrameTable::new(&self.contents, &self.layout);
                let last_start = table
                    .functions_from(address)
                    .next()
                    .map(|(start, _)| start)
                    .filter(|start| *start <= address);
                // A signal trampoline's description starts one byte early.
                last_start.is_none_or(|start| start.0 <= found.addr)
                    && (table.function_at(address).is_some()
                        || address.0 - found.addr < MAX_UNSIZED_BYTES)
            })
    }

    fn expand(&self, found: &Sym, address: ElfAddress, texts: &mut Texts) -> Vec<Symbol> {
        let mut symbol = |name: &str, kind, source: Option<&CodeInfo>| Symbol {
            name: texts.share(name),
            kind,
            file: source.map(|source| texts.share(&source.to_path().to_string_lossy())),
            line: source.and_then(|source| source.line).unwrap_or(0),
        };
        let name = self.exports.name_at(address).unwrap_or(&found.name);
        let mut symbols = vec![symbol(name, FrameKind::Native, found.code_info.as_deref())];
        let inlined = found.inlined.iter().take(if self.inlined_frames { MAX_INLINED } else { 0 });
        symbols.extend(
            inlined.filter(|inlined| !inlined.name.is_empty()).map(|inlined| {
                symbol(&inlined.name, FrameKind::Inlined, inlined.code_info.as_ref())
            }),
        );
        symbols
    }

    /// Where the unwind tables say that the function around `address` starts.
    pub fn function_start(&self, address: ElfAddress) -> Option<ElfAddress> {
        guarded(&self.contents, || {
            Some(FrameTable::new(&self.contents, &self.layout).function_at(address)?.range().start)
        })?
    }
}
