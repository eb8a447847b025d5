//! Uprobes and kprobes. Defined through tracefs, each becomes one more tracepoint.

use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use engine::{Binary, guarded};
use model::text::nearest;
use model::{ElfAddress, FileOffset, in_words, problem, usage};
use object::{Object, ObjectSymbol, SymbolKind};

use crate::tracefs::Tracefs;

const GROUP_PREFIX: &str = "pilotlight_";

/// A definition, removed when this is dropped. It does nothing until a perf event uses it.
pub struct Probe {
    tracefs: Arc<Tracefs>,
    list: &'static str,
    name: String,
    /// perf's `config`.
    pub id: u64,
}

impl Probe {
    pub fn on_function(
        tracefs: Arc<Tracefs>,
        index: usize,
        path: &Path,
        symbol: &str,
    ) -> Result<Self> {
        let offset = function_offset(path, symbol)?;
        // The kernel splits the definition at spaces, which a path may hold.
        let file = std::fs::File::open(path)?;
        Self::define(
            tracefs,
            "uprobe_events",
            index,
            &format!("/proc/self/fd/{}:{:#x}", file.as_raw_fd(), offset.0),
        )
    }

    pub fn in_kernel(tracefs: Arc<Tracefs>, index: usize, symbol: &str) -> Result<Self> {
        if !tracefs.path("kprobe_events").exists() {
            return Err(problem(
                "this kernel has no kprobes",
                "a tracepoint from `pilotlight events`, or a kernel with CONFIG_KPROBE_EVENTS",
            ));
        }
        Self::define(tracefs, "kprobe_events", index, symbol).map_err(|error| {
            let kallsyms = std::fs::read_to_string("/proc/kallsyms").unwrap_or_default();
            let names = kallsyms.lines().filter_map(|line| line.split_ascii_whitespace().nth(2));
            if names.clone().any(|name| name == symbol) {
                error
            } else {
                unknown_symbol("the kernel", symbol, names)
            }
        })
    }

    fn define(
        tracefs: Arc<Tracefs>,
        list: &'static str,
        index: usize,
        place: &str,
    ) -> Result<Self> {
        remove_abandoned(&tracefs, list);
        let (group, event) =
            (format!("{GROUP_PREFIX}{}", host::clock::monotonic_ns()), format!("probe_{index}"));
        let name = format!("{group}/{event}");
        command(&tracefs, list, &format!("p:{name} {place}")).map_err(|error| {
            problem(
                format!("the kernel refused the probe: {}", in_words(&error)),
                "run as root, or probe another function",
            )
        })?;
        let mut probe = Self { tracefs, list, name, id: 0 };
        probe.id = probe.tracefs.id(&group, &event)?;
        Ok(probe)
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        let _ = command(&self.tracefs, self.list, &format!("-:{}", self.name));
    }
}

fn command(tracefs: &Tracefs, list: &str, line: &str) -> std::io::Result<()> {
    // Opening without `append` would delete every probe on the host.
    std::fs::OpenOptions::new()
        .append(true)
        .open(tracefs.path(list))?
        .write_all(format!("{line}\n").as_bytes())
}

/// Removes what a killed run left behind. The kernel refuses to remove a probe that is in use.
fn remove_abandoned(tracefs: &Tracefs, list: &str) {
    const SETUP_NS: u64 = 60 * model::SECOND_NS;
    let definitions = std::fs::read_to_string(tracefs.path(list)).unwrap_or_default();
    for name in definitions.lines().filter_map(|line| line.strip_prefix("p:")?.split(' ').next()) {
        let made_ns = name
            .strip_prefix(GROUP_PREFIX)
            .and_then(|rest| rest.split('/').next()?.parse::<u64>().ok());
        if made_ns
            .is_some_and(|made_ns| made_ns.saturating_add(SETUP_NS) < host::clock::monotonic_ns())
        {
            let _ = command(tracefs, list, &format!("-:{name}"));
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

/// Only a symbol is accepted: a breakpoint in the middle of an instruction would crash the program.
fn function_offset(path: &Path, symbol: &str) -> Result<FileOffset> {
    if symbol.is_empty() {
        let cause = format!("`uprobe:{}` needs both a file and a function", path.display());
        return Err(usage(cause, "write uprobe:PATH:SYMBOL"));
    }
    let unreadable = |cause: &str| {
        problem(
            format!("cannot read {}: {cause}", path.display()),
            "write uprobe:PATH:SYMBOL, with the path of a program or library",
        )
    };
    let binary = Binary::open(path).map_err(|error| unreadable(&in_words(&error)))?;
    let (contents, layout) = binary
        .contents()
        .zip(binary.layout())
        .ok_or_else(|| unreadable("it is not an ELF file"))?;
    let debug_file = engine::find_debug_file(&binary).map(|(file, _)| file);
    let mut functions: Vec<(String, u64, bool)> = Vec::new();
    for file in [&*contents].into_iter().chain(&debug_file) {
        guarded(file, || {
            let file = object::File::parse(file.bytes()).ok()?;
            let is_resolver = |flags| matches!(flags, object::SymbolFlags::Elf { st_info, .. } if st_info & 0xf == object::elf::STT_GNU_IFUNC);
            let defined = file
                .symbols()
                .chain(file.dynamic_symbols())
                .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.address() != 0);
            functions.extend(defined.filter_map(|symbol| {
                Some((
                    symbol.name().ok()?.to_owned(),
                    symbol.address(),
                    is_resolver(symbol.flags()),
                ))
            }));
            Some(())
        });
    }
    let mut matches = functions.iter().filter(|(name, ..)| name == symbol).peekable();
    let names = functions.iter().map(|(name, ..)| &**name);
    let &(_, address, _) =
        *matches.peek().ok_or_else(|| unknown_symbol(&path.to_string_lossy(), symbol, names))?;
    if matches.any(|(.., is_resolver)| *is_resolver) {
        return Err(problem(
            format!("`{symbol}` only chooses an implementation when the program starts"),
            "probe the one that a CPU profile shows",
        ));
    }
    layout
        .offset_of(ElfAddress(address))
        .with_context(|| format!("`{symbol}` is not in the file's code"))
}
