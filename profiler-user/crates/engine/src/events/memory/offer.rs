//! What a file offers to a watch of memory.

use model::{ElfAddress, FileOffset};
use object::Endianness;
use object::read::elf::ElfFile64;

use super::go;
use super::slow_paths::{self, Places, Symbols};
use super::usdt;
use crate::arch::NATIVE;
use crate::binary::{Binary, Layout, guarded};
use crate::events::source::MemoryTuning;
use crate::survey::ProbePoint;

#[derive(Default)]
pub struct Offer {
    pub sampler: Vec<ProbePoint>,
    pub go: Option<go::Variables>,
    /// The name of a runtime that keeps its objects on a heap of its own.
    pub collector: Option<&'static str>,
    pub slow_paths: Vec<ProbePoint>,
    pub malloc: Vec<ProbePoint>,
    /// It is the program, or else the C library, whose allocator any other replaces.
    pub is_program: bool,
    pub is_c_library: bool,
}

impl Offer {
    pub fn is_empty(&self) -> bool {
        self.sampler.is_empty() && self.collector.is_none() && self.malloc.is_empty()
    }

    /// Absent when the file cannot be read now.
    pub fn of(binary: &Binary, tuning: MemoryTuning) -> Option<Self> {
        let contents = binary.contents()?;
        let Some(layout) = binary.layout().filter(|layout| layout.is_for(NATIVE)) else {
            return Some(Self::default());
        };
        guarded(&contents, || {
            let elf = ElfFile64::<Endianness>::parse(contents.bytes());
            elf.map(|elf| Self::of_elf(binary, &Symbols { elf: &elf, layout }, tuning))
                .unwrap_or_default()
        })
    }

    fn of_elf(binary: &Binary, symbols: &Symbols, tuning: MemoryTuning) -> Self {
        let (Symbols { elf, layout }, name, path) =
            (symbols, binary.file_name(), binary.path.display());
        let points = |places: Option<Places>| {
            let point = |(handler, address, site)| {
                let (offset, first_bytes) = locate(layout, elf.data(), address)?;
                Some(ProbePoint { handler, address, offset, semaphore: None, first_bytes, site })
            };
            places
                .unwrap_or_default()
                .into_iter()
                .map(point)
                .collect::<Option<_>>()
                .unwrap_or_default()
        };
        let sampler = usdt::find(elf).and_then(|probes| {
            probes.iter().map(|probe| of_usdt(probe, layout, elf.data())).collect()
        });
        let sampler = sampler
            .inspect_err(|cause| log::warn!("the memory probes of {path} are not used: {cause}"))
            .unwrap_or_default();
        let go_table = layout.go_table(elf.data());
        let (collector, slow_paths): (_, &dyn Fn() -> _) = match &go_table {
            Some(table) => (Some(go::NAME), &move || slow_paths::of_go(table)),
            None if name == "libjvm.so" => (Some("Java"), &|| symbols.of_hotspot()),
            None if ["node", "nodejs"].contains(&&*name) || name.starts_with("libnode.so") => {
                (Some("JavaScript"), &|| symbols.of_v8())
            }
            None => (None, &|| None),
        };
        let is_c_library = ["libc.so", "libc-", "libc.musl", "ld-musl"]
            .iter()
            .any(|start| name.starts_with(start));
        let is_program = layout.entry.is_some() && !is_c_library && !name.starts_with("ld-");
        let may_allocate = is_program || is_c_library || name.contains("malloc");
        Self {
            go: go_table.as_ref().and_then(|table| go::Variables::find(table, layout, elf.data())),
            collector,
            slow_paths: points(tuning.probes_collectors.then(slow_paths).flatten()),
            malloc: points(
                (tuning.probes_calls && may_allocate).then(|| symbols.of_malloc()).flatten(),
            ),
            is_program,
            is_c_library,
            sampler,
        }
    }
}

fn locate(layout: &Layout, file: &[u8], address: ElfAddress) -> Option<(FileOffset, [u8; 2])> {
    layout.code().find(|code| code.contains(&address))?;
    layout.offset_of(address).zip(layout.bytes_from(file, address)?.first_chunk().copied())
}

/// Anything but a `nop` may be the middle of an instruction, where a breakpoint would crash the program.
fn of_usdt(probe: &usdt::Usdt, layout: &Layout, file: &[u8]) -> Result<ProbePoint, String> {
    let usdt::Usdt { handler, address, semaphore, site } = *probe;
    let is_nop =
        |(_, bytes): &(_, [u8; 2])| matches!(bytes, [0x90, _] | [0x0f, 0x1f] | [0x1f, 0x20]);
    let (offset, first_bytes) =
        locate(layout, file, address).filter(is_nop).ok_or("one is not on a nop")?;
    let semaphore = semaphore
        .map(|it| layout.offset_of(it).ok_or("a semaphore is not in the file"))
        .transpose()?;
    Ok(ProbePoint { handler, address, offset, semaphore, first_bytes, site })
}

pub fn sampler_probes(binary: &Binary) -> Vec<ProbePoint> {
    Offer::of(binary, MemoryTuning::default()).unwrap_or_default().sampler
}
