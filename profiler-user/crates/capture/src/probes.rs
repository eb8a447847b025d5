//! Where uprobes and kprobes go. A uprobe for only some processes needs many events that share one
//! definition, so it is made through tracefs; any other probe needs no right to write there.

use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use engine::{Binary, guarded};
use host::clock::monotonic_ns;
use model::text::nearest;
use model::{ElfAddress, FileOffset, in_words, problem, usage};
use object::elf::STT_GNU_IFUNC;
use object::{Object, ObjectSymbol, Symbol, SymbolFlags, SymbolKind};

use crate::perf_event::probe_kind;
use crate::tracefs::Tracefs;

const LIST: &str = "uprobe_events";
const GROUP_PREFIX: &str = "pilotlight_";

/// A definition, removed when this is dropped. It does nothing until a perf event uses it.
pub struct Probe {
    tracefs: Arc<Tracefs>,
    name: String,
    /// perf's `config`.
    pub id: u64,
}

impl Probe {
    pub fn define(
        tracefs: Arc<Tracefs>,
        index: usize,
        path: &Path,
        offset: FileOffset,
    ) -> Result<Self> {
        // The kernel splits the definition at spaces, which a path may hold.
        let file = std::fs::File::open(path)?;
        let place = format!("/proc/self/fd/{}:{:#x}", file.as_raw_fd(), offset.0);
        remove_abandoned(&tracefs);
        let group = format!("{GROUP_PREFIX}{}", monotonic_ns());
        let event = format!("probe_{index}");
        let name = format!("{group}/{event}");
        command(&tracefs, &format!("p:{name} {place}")).map_err(|error| {
            let cause = format!("the kernel refused the probe: {}", in_words(&error));
            problem(cause, "run as root, or probe another function")
        })?;
        let mut probe = Self { tracefs, name, id: 0 };
        probe.id = probe.tracefs.id(&group, &event)?;
        Ok(probe)
    }
}

pub fn check_kernel_function(symbol: &str) -> Result<()> {
    if probe_kind("kprobe").is_err() {
        return Err(problem(
            "this kernel has no kprobes",
            "a tracepoint from `pilotlight events`, or a kernel with CONFIG_KPROBE_EVENTS",
        ));
    }
    let kallsyms = std::fs::read_to_string("/proc/kallsyms").unwrap_or_default();
    let names = kallsyms.lines().filter_map(|line| line.split_ascii_whitespace().nth(2));
    let is_known = names.clone().any(|name| name == symbol);
    if is_known { Ok(()) } else { Err(unknown_symbol("the kernel", symbol, names)) }
}

impl Drop for Probe {
    fn drop(&mut self) {
        let _ = command(&self.tracefs, &format!("-:{}", self.name));
    }
}

fn command(tracefs: &Tracefs, line: &str) -> std::io::Result<()> {
    // Opening without `append` would delete every probe on the host.
    let mut file = std::fs::OpenOptions::new().append(true).open(tracefs.path(LIST))?;
    file.write_all(format!("{line}\n").as_bytes())
}

/// Removes what a killed run left behind. The kernel refuses to remove a probe that is in use.
fn remove_abandoned(tracefs: &Tracefs) {
    const SETUP_NS: u64 = 60 * model::SECOND_NS;
    let definitions = std::fs::read_to_string(tracefs.path(LIST)).unwrap_or_default();
    for name in definitions.lines().filter_map(|line| line.strip_prefix("p:")?.split(' ').next()) {
        if let Some(rest) = name.strip_prefix(GROUP_PREFIX)
            && let Some(Ok(made_ns)) = rest.split('/').next().map(str::parse::<u64>)
            && made_ns.saturating_add(SETUP_NS) < monotonic_ns()
        {
            let _ = command(tracefs, &format!("-:{name}"));
        }
    }
}

fn unknown_symbol<'a>(
    owner: &str,
    symbol: &str,
    known: impl Iterator<Item = &'a str>,
) -> anyhow::Error {
    let near = nearest(symbol, known);
    let advice = if near.is_empty() {
        "a name from its symbol table, as `nm` lists it".into()
    } else {
        format!("one of {}", near.join(", "))
    };
    problem(format!("{owner} has no function `{symbol}`"), advice)
}

fn is_resolver(symbol: &Symbol) -> bool {
    matches!(symbol.flags(), SymbolFlags::Elf { st_info, .. } if st_info & 0xf == STT_GNU_IFUNC)
}

/// Only a symbol is accepted: a breakpoint in the middle of an instruction would crash the program.
pub fn function_offset(path: &Path, symbol: &str) -> Result<FileOffset> {
    if symbol.is_empty() {
        let cause = format!("`uprobe:{}` needs both a file and a function", path.display());
        return Err(usage(cause, "write uprobe:PATH:SYMBOL"));
    }
    let advice = "write uprobe:PATH:SYMBOL, with the path of a program or library";
    let unreadable =
        |cause: &str| problem(format!("cannot read {}: {cause}", path.display()), advice);
    let binary = Binary::open(path).map_err(|error| unreadable(&in_words(&error)))?;
    let (Some(contents), Some(layout)) = (binary.contents(), binary.layout()) else {
        return Err(unreadable("it is not an ELF file"));
    };
    let debug_file = engine::find_debug_file(&binary).map(|(file, _)| file);
    let mut functions: Vec<(String, u64, bool)> = Vec::new();
    for file in [&*contents].into_iter().chain(&debug_file) {
        guarded(file, || {
            let file = object::File::parse(file.bytes()).ok()?;
            for symbol in file.symbols().chain(file.dynamic_symbols()) {
                if symbol.kind() == SymbolKind::Text
                    && symbol.address() != 0
                    && let Ok(name) = symbol.name()
                {
                    functions.push((name.to_owned(), symbol.address(), is_resolver(&symbol)));
                }
            }
            Some(())
        });
    }
    let mut matches = functions.iter().filter(|(name, ..)| name == symbol).peekable();
    let names = functions.iter().map(|(name, ..)| &**name);
    let &(_, address, _) =
        *matches.peek().ok_or_else(|| unknown_symbol(&path.to_string_lossy(), symbol, names))?;
    if matches.any(|(.., is_resolver)| *is_resolver) {
        let cause = format!("`{symbol}` only chooses an implementation when the program starts");
        return Err(problem(cause, "probe the one that a CPU profile shows"));
    }
    let offset = layout.offset_of(ElfAddress(address));
    offset.with_context(|| format!("`{symbol}` is not in the file's code"))
}
