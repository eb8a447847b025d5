//! Names from one ELF file and its debug file, through blazesym.

use std::sync::{Arc, Weak};

use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolizer};
use model::{ElfAddress, FrameKind};
use object::{Object, ObjectSymbol};

use super::declarations::Declarations;
use super::exports::Exports;
use super::sources::Sources;
use super::symbol::{Symbol, SymbolOptions, Texts};
use crate::binary::{
    Binary, Contents, Debuginfod, FrameTable, Layout, find_debug_file, guarded, open_downloaded,
};

/// No real code is inlined deeper.
const MAX_INLINED: usize = 128;

pub struct ElfSymbols {
    binary: Weak<Binary>,
    layout: Layout,
    contents: Arc<Contents>,
    /// One for each file, since dropping it is the surest way to free what it has cached.
    blazesym: Symbolizer,
    /// One that fails is dropped.
    sources: Sources,
    /// Read at the first name that comes from DWARF.
    declarations: Option<Option<Declarations>>,
    exports: Exports,
    inlined_frames: bool,
}

impl ElfSymbols {
    pub fn open(
        binary: &Arc<Binary>,
        options: SymbolOptions,
        debuginfod: Option<&mut Debuginfod>,
    ) -> Option<Self> {
        let (contents, layout) = (binary.contents()?, binary.layout()?);
        let mut sources = Sources::default();
        sources.add(binary, &contents, layout, options.max_debug_bytes);
        let downloaded = || open_downloaded(&debuginfod?.path(&layout.build_id)?, &layout.build_id);
        let needs_more = sources.debug_bytes == 0 && layout.debug_bytes <= options.max_debug_bytes;
        if needs_more && let Some((file, layout)) = find_debug_file(binary).or_else(downloaded) {
            let own = std::mem::take(&mut sources.list);
            sources.add(binary, &file, &layout, options.max_debug_bytes);
            sources.list.extend(own);
            sources.debug_file = Some(file);
        }
        let builder = Symbolizer::builder()
            .enable_auto_reload(false)
            .set_debug_dirs(Some(sources.debug_folder()));
        let exports = guarded(&contents, || Exports::of(contents.bytes())).flatten();
        Some(Self {
            binary: Arc::downgrade(binary),
            layout: layout.clone(),
            exports: exports.unwrap_or_default(),
            contents,
            blazesym: builder.enable_inlined_fns(true).build(),
            sources,
            declarations: None,
            inlined_frames: options.inlined_frames,
        })
    }

    pub fn debug_bytes(&self) -> u64 {
        self.sources.debug_bytes
    }

    pub fn is_wanted(&self) -> bool {
        self.binary.upgrade().is_some_and(|binary| binary.holds(&self.contents))
    }

    /// The function at `address`, then those inlined there.
    pub fn symbols(&mut self, address: ElfAddress, texts: &mut Texts) -> Option<Vec<Symbol>> {
        let stub = || super::plt::name(self.contents.bytes(), &self.layout, address);
        if let Some(stub) = guarded(&self.contents, stub)? {
            return Some(vec![Symbol::bare(&texts.share(&stub), FrameKind::Native)]);
        }
        if let Some(symbols) = self.go_symbols(address, true, texts) {
            return Some(symbols);
        }
        let mut index = 0;
        while let Some(source) = self.sources.list.get(index) {
            let found = guarded(&self.contents, || {
                let found = self.blazesym.symbolize_single(source, Input::VirtOffset(address.0))?;
                let found = found.into_sym().filter(|found| self.is_certain(found, address));
                Ok::<_, blazesym::Error>(
                    found.map(|found| {
                        (self.expand(&found, address, texts), 1 + found.inlined.len())
                    }),
                )
            });
            match found {
                Some(Ok(Some((mut symbols, depth)))) => {
                    self.declare(&mut symbols, depth, address, texts);
                    return self.contents.is_intact().then_some(symbols);
                }
                Some(Ok(None)) => index += 1,
                failure => {
                    if let Some(name) = self.malformed_name(address) {
                        return Some(vec![Symbol::bare(&texts.share(&name), FrameKind::Native)]);
                    }
                    let error = failure.and_then(Result::err);
                    log::debug!("giving up on a source of symbols: {error:?}");
                    self.sources.list.remove(index);
                }
            }
        }
        self.go_symbols(address, false, texts)
    }

    /// Adds what DWARF declares of the functions, unless it disagrees that there are `depth` of them.
    fn declare(
        &mut self,
        symbols: &mut [Symbol],
        depth: usize,
        address: ElfAddress,
        texts: &mut Texts,
    ) -> Option<()> {
        symbols.first()?.file.as_ref()?;
        let file = self.sources.debug_file.as_ref().unwrap_or(&*self.contents);
        let load = || guarded(file, || Declarations::load(file)).flatten();
        let declarations = self.declarations.get_or_insert_with(load).as_mut()?;
        let mut found = guarded(file, || declarations.at(file.bytes(), address))??;
        if found.len() != depth || symbols.len() != depth {
            found.truncate(1);
        }
        for (symbol, declaration) in std::iter::zip(symbols, found) {
            (symbol.start_line, symbol.discriminator) =
                (declaration.line, declaration.discriminator);
            let linkage_name = declaration.linkage_name.filter(|name| *name != *symbol.name);
            symbol.linkage_name = linkage_name.map(|name| texts.share(&name));
        }
        Some(())
    }

    /// blazesym fails on a name that is not UTF-8, which says nothing about the file's others.
    fn malformed_name(&self, address: ElfAddress) -> Option<String> {
        const MAX_SYMBOLS: usize = 1 << 20;
        let search = |bytes: &[u8]| {
            let file = object::File::parse(bytes).ok()?;
            let symbols = file.symbols().chain(file.dynamic_symbols()).take(MAX_SYMBOLS);
            let name = symbols
                .filter(|symbol| address.0.wrapping_sub(symbol.address()) < symbol.size())
                .filter_map(|symbol| symbol.name_bytes().ok())
                .find(|name| str::from_utf8(name).is_err())?;
            Some(String::from_utf8_lossy(name).into_owned())
        };
        let mut files = self.sources.held().chain([&*self.contents]);
        files.find_map(|file| guarded(file, || search(file.bytes()))?)
    }

    /// With `is_whole`, only what DWARF could add nothing to.
    fn go_symbols(
        &self,
        address: ElfAddress,
        is_whole: bool,
        texts: &mut Texts,
    ) -> Option<Vec<Symbol>> {
        let symbols = guarded(&self.contents, || {
            let table = self.layout.go_table(self.contents.bytes())?;
            let function = table.function_at(address)?;
            if is_whole && !(table.has_inlined_calls() && function.is_go()) {
                return None;
            }
            super::go::symbols(&function, address, self.inlined_frames, texts)
        })?;
        if self.contents.is_intact() { symbols } else { None }
    }

    /// A symbol with no size seems to run up to the next one. It is believed only within one
    /// function of the unwind tables, or else where those say nothing and it is near.
    fn is_certain(&self, found: &Sym, address: ElfAddress) -> bool {
        const MAX_UNSIZED_BYTES: u64 = 256;
        if found.name.is_empty() || found.size.is_some() || found.addr == 0 {
            return !found.name.is_empty();
        }
        let table = FrameTable::new(&self.contents, &self.layout);
        let last = table.functions_from(address).next().filter(|(start, _)| *start <= address);
        // A signal trampoline's description starts one byte early.
        last.is_none_or(|(start, _)| start.0 <= found.addr)
            && (table.function_at(address).is_some() || address.0 - found.addr < MAX_UNSIZED_BYTES)
    }

    fn expand(&self, found: &Sym, address: ElfAddress, texts: &mut Texts) -> Vec<Symbol> {
        let mut symbol = |name: &str, kind, source: Option<&CodeInfo>| Symbol {
            name: texts.share(name),
            kind,
            file: source.map(|source| texts.share(&source.to_path().to_string_lossy())),
            line: source.and_then(|source| source.line).unwrap_or(0),
            ..Symbol::default()
        };
        let name = self.exports.name_at(self.contents.bytes(), address).unwrap_or(&found.name);
        let mut symbols = vec![symbol(name, FrameKind::Native, found.code_info.as_deref())];
        let inlined = found.inlined.iter().take(if self.inlined_frames { MAX_INLINED } else { 0 });
        let lacks_names = inlined.clone().any(|inlined| inlined.name.is_empty());
        let shared = lacks_names.then(|| self.sources.shared.as_ref()?.inlined_at(address));
        let shared = shared.flatten().filter(|names| names.len() == found.inlined.len());
        for (depth, inlined) in inlined.enumerate() {
            let name = match &shared {
                Some(names) if inlined.name.is_empty() => names[depth].as_str(),
                _ => &inlined.name,
            };
            if !name.is_empty() {
                symbols.push(symbol(name, FrameKind::Inlined, inlined.code_info.as_ref()));
            }
        }
        symbols
    }

    /// Where the unwind tables say that the function around `address` starts.
    pub fn function_start(&self, address: ElfAddress) -> Option<ElfAddress> {
        guarded(&self.contents, || {
            Some(FrameTable::new(&self.contents, &self.layout).function_at(address)?.range().start)
        })?
    }
}
