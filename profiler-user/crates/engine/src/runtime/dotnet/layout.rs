//! Where the runtime keeps what is read. From .NET 10 on, its file says so itself.

use model::ElfAddress;
use serde_json::Value;

use crate::arch::NATIVE;
use crate::runtime::image::Image;

/// Byte offsets, named after their structure and field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offsets {
    pub section_flags: u16,
    pub section_module: u16,
    pub section_heap: u16,
    pub heap_base: u16,
    pub heap_map: u16,
    pub header_method: u16,
    pub header_part_count: u16,
    pub header_parts: u16,
    pub method_chunk_index: u16,
    pub method_token: u16,
    pub method_flags: u16,
    pub method_dynamic_name: u16,
    pub chunk_bytes: u16,
    pub chunk_class: u16,
    pub chunk_token: u16,
    pub class_module: u16,
    pub module_assembly: u16,
    pub module_precompiled: u16,
    pub assembly_image: u16,
    pub image_layout: u16,
    pub layout_base: u16,
    pub precompiled_composite: u16,
    pub precompiled_parts: u16,
    pub precompiled_part_count: u16,
    pub precompiled_cold_count: u16,
    pub precompiled_buckets: u16,
}

const DOTNET_8: Offsets = Offsets {
    section_flags: 16,
    section_module: 32,
    section_heap: 40,
    heap_base: 32,
    heap_map: 40,
    header_method: 24,
    header_part_count: 32,
    header_parts: 36,
    method_chunk_index: 2,
    method_token: 0,
    method_flags: 6,
    method_dynamic_name: 24,
    chunk_bytes: 24,
    chunk_class: 0,
    chunk_token: 18,
    class_module: 24,
    module_assembly: 272,
    module_precompiled: 1152,
    assembly_image: 8,
    image_layout: 120,
    layout_base: 8,
    precompiled_composite: 40,
    precompiled_parts: 80,
    precompiled_part_count: 88,
    precompiled_cold_count: 104,
    precompiled_buckets: 448,
};
const DOTNET_9: Offsets =
    Offsets { method_dynamic_name: 32, module_assembly: 280, module_precompiled: 984, ..DOTNET_8 };

/// How to reach the map of all code, from an address in the file.
#[derive(Clone, Copy)]
pub enum Root {
    /// It is the first of the debugger's table.
    Table(u64),
    /// It has this place among the descriptor's pointers.
    Descriptor(u64, u64),
}

pub struct Layout {
    pub name: String,
    pub root: Root,
    pub offsets: Offsets,
}

impl Layout {
    pub fn of(image: &Image, table: ElfAddress) -> Result<Self, String> {
        let major = image.number_like(r"@\(#\)Version ([0-9]{1,2})\.");
        let name = major.map_or(".NET".into(), |major| format!(".NET {major}"));
        if NATIVE.abi().has_link_register() {
            return Err(format!("it is {name}, which pilotlight reads on x86-64 only"));
        }
        let (root, offsets) = match major {
            Some(..8) => return Err(format!("it is {name}, and pilotlight reads 8 and later")),
            Some(8) => (Root::Table(table.0), DOTNET_8),
            Some(9) => (Root::Table(table.0), DOTNET_9),
            _ => described(image)
                .map_err(|lack| format!("it is a {name} that does not describe {lack}"))?,
        };
        Ok(Self { name, root, offsets })
    }
}

fn described(image: &Image) -> Result<(Root, Offsets), String> {
    const MAX_DESCRIPTOR_BYTES: usize = 1 << 20;
    let descriptor = image.symbol("DotNetRuntimeContractDescriptor").ok_or("itself")?.start.0;
    let text =
        image.text_like(r#"(?-u)(\{"version":[0-9]+,"baseline":[^\x00]+)"#).ok_or("itself")?;
    let text = &text[..text.len().min(MAX_DESCRIPTOR_BYTES)];
    let all: Value = serde_json::from_slice(text).map_err(|_| "itself in JSON")?;
    // These fix what the offsets leave open: the shapes of the maps, and the bits of tokens and flags.
    for (contract, version) in [("ExecutionManager", 2), ("RuntimeTypeSystem", 1)] {
        (all["contracts"][contract] == version)
            .then_some(())
            .ok_or(format!("{contract} {version}"))?;
    }
    let at = |structure: &str, field: &str| {
        let value = &all["types"][structure][field];
        let offset = value.as_u64().or(value[0].as_u64()).and_then(|it| u16::try_from(it).ok());
        offset.ok_or(format!("{structure}.{field}"))
    };
    let offsets = Offsets {
        section_flags: at("RangeSection", "Flags")?,
        section_module: at("RangeSection", "R2RModule")?,
        section_heap: at("RangeSection", "HeapList")?,
        heap_base: at("CodeHeapListNode", "MapBase")?,
        heap_map: at("CodeHeapListNode", "HeaderMap")?,
        header_method: at("RealCodeHeader", "MethodDesc")?,
        header_part_count: at("RealCodeHeader", "NumUnwindInfos")?,
        header_parts: at("RealCodeHeader", "UnwindInfos")?,
        method_chunk_index: at("MethodDesc", "ChunkIndex")?,
        method_token: at("MethodDesc", "Flags3AndTokenRemainder")?,
        method_flags: at("MethodDesc", "Flags")?,
        method_dynamic_name: at("DynamicMethodDesc", "MethodName")?,
        chunk_bytes: at("MethodDescChunk", "!")?,
        chunk_class: at("MethodDescChunk", "MethodTable")?,
        chunk_token: at("MethodDescChunk", "FlagsAndTokenRange")?,
        class_module: at("MethodTable", "Module")?,
        module_assembly: at("Module", "PEAssembly")?,
        module_precompiled: at("Module", "ReadyToRunInfo")?,
        assembly_image: at("PEAssembly", "PEImage")?,
        image_layout: at("PEImage", "LoadedImageLayout")?,
        layout_base: at("PEImageLayout", "Base")?,
        precompiled_composite: at("ReadyToRunInfo", "CompositeInfo")?,
        precompiled_parts: at("ReadyToRunInfo", "RuntimeFunctions")?,
        precompiled_part_count: at("ReadyToRunInfo", "NumRuntimeFunctions")?,
        precompiled_cold_count: at("ReadyToRunInfo", "NumHotColdMap")?,
        precompiled_buckets: at("ReadyToRunInfo", "EntryPointToMethodDescMap")?
            .saturating_add(at("HashMap", "Buckets")?),
    };
    let place = all["globals"]["ExecutionManagerCodeRangeMapAddress"][0][0].as_u64();
    Ok((Root::Descriptor(descriptor, place.ok_or("its map of code")?), offsets))
}
