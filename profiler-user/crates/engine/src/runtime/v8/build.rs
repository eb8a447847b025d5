//! Knows V8 by its post-mortem metadata, and takes the layout of its objects from there.

use std::ops::Range;
use std::sync::Arc;

use model::ElfAddress;
use object::{Object, ObjectSymbol};
use pilotlight_ebpf::runtime::v8::{Frame, Settings};

use super::positions::Encoding;
use super::{assembly, builtins};
use crate::binary::BinaryId;
use crate::runtime::image::Image;
use crate::runtime::kind::Recognized;
use crate::unwind::Place;

/// The metadata leaves out a few fields and all encodings, so a version is listed once it is tested.
const VERSIONS: [(i64, i64); 4] = [(11, 3), (12, 4), (13, 6), (14, 6)];
/// What BPF and the readers take for granted. Compressed pointers, for one, change these.
const ASSUMED: [(&str, i64); 12] = [
    ("TaggedSize", 8),
    ("SmiShiftSize", 31),
    ("HeapObjectTag", 1),
    ("off_fp_context", -8),
    ("off_fp_function", -16),
    ("off_fp_bytecode_offset", -40),
    ("class_Map__instance_type__uint16_t", 12),
    ("class_FixedArray__data__uintptr_t", 16),
    ("class_String__length__int32_t", 12),
    ("class_SeqOneByteString__chars__char", 16),
    ("class_ConsString__second__String", 24),
    ("class_SlicedString__offset__SMI", 24),
];

pub struct V8 {
    pub version: (i64, i64),
    pub offsets: Offsets,
    pub types: Types,
    pub encoding: Encoding,
    /// Of each bytecode, at each of the three widths of operands. Empty if the file does not say.
    pub bytecode_sizes: Vec<u8>,
    pub assembly: Option<assembly::Layout>,
    file: BinaryId,
    builtins: Range<ElfAddress>,
}

/// In bytes from the start of an object.
#[derive(Debug)]
pub struct Offsets {
    pub function_shared: u64,
    pub shared_name: u64,
    pub shared_script: u64,
    pub script_source: u64,
    pub script_name: u64,
    pub script_id: u64,
    /// Of the 32 bits of flags.
    pub scope_flags: u64,
    pub scope_local_count: u64,
    pub scope_locals: u64,
    /// Absent where it comes after the names.
    pub scope_start: Option<u64>,
    pub bytecode_positions: u64,
    pub bytecode_data: u64,
    pub stream_instructions: u64,
    /// Deoptimization data, or for Sparkplug the bytecode.
    pub code_data: u64,
    pub code_stream: u64,
    pub code_size: u64,
    pub data_inlined_count: u64,
    pub data_literals: u64,
    pub data_shared: u64,
    pub data_inlinings: u64,
    /// Only in the version whose Maglev records no positions.
    pub data_exits: Option<u64>,
}

/// Instance types. Some kinds of array have a second one for the trusted part of the heap.
#[derive(Debug)]
pub struct Types {
    pub shared: u16,
    pub shared_wrapper: Option<u16>,
    pub script: u16,
    pub debug_info: u16,
    pub scope: u16,
    pub bytecode: u16,
    pub code: u16,
    pub byte_arrays: Vec<u16>,
    pub arrays: Vec<u16>,
}

impl V8 {
    pub fn is_builtin(&self, place: Place) -> bool {
        matches!(place, Place::InElf(file, at) if file == self.file && self.builtins.contains(&at))
    }

    pub fn builtin_bytes(&self) -> u64 {
        self.builtins.end.0 - self.builtins.start.0
    }

    /// Whether it holds a bytecode offset. Optimized code may keep any number in that place.
    pub fn may_interpret(&self, frame: Frame) -> bool {
        u64::from(frame.bytecode_offset()) + 2 >= self.offsets.bytecode_data
    }

    pub fn settings(&self) -> Settings {
        let from_tag = |offset: u64| offset.wrapping_sub(1);
        Settings {
            function_shared: from_tag(self.offsets.function_shared),
            shared_script: from_tag(self.offsets.shared_script),
            script_id: from_tag(self.offsets.script_id),
        }
    }
}

pub fn recognize(image: &Image) -> Option<Recognized> {
    image.symbol("v8dbg_SmiTag")?;
    Some(read(image).map(|build| Arc::new(build) as _))
}

fn read(image: &Image) -> Result<V8, String> {
    let part = |name| integer(image, &format!("_ZN2v88internal7Version6{name}_E"));
    let version = part("major").zip(part("minor")).ok_or("its V8 does not tell its version")?;
    if !VERSIONS.contains(&version) {
        let (major, minor) = version;
        return Err(format!("V8 {major}.{minor} is not supported; Node 20, 22, 24 and 26 are"));
    }
    let metadata = Metadata(image);
    if let Some((name, _)) = ASSUMED.iter().find(|(name, usual)| metadata.get(name) != Some(*usual))
    {
        return Err(format!("its V8 was built with an unusual {name}"));
    }
    Ok(V8 {
        version,
        offsets: metadata.offsets(version.0)?,
        types: metadata.types()?,
        encoding: if version.0 < 14 { Encoding::Signed } else { Encoding::Flagged },
        bytecode_sizes: bytecode_sizes(image).unwrap_or_default(),
        assembly: assembly::Layout::of(image, version.0),
        file: image.id,
        builtins: builtins::find(image).ok_or("V8's builtins cannot be found in it")?,
    })
}

fn integer(image: &Image, name: &str) -> Option<i64> {
    // A zero takes no room in the file.
    let bytes = image.bytes_from(image.symbol(name)?.start).unwrap_or(&[0; 4]);
    Some(i32::from_le_bytes(*bytes.first_chunk()?).into())
}

fn bytecode_sizes(image: &Image) -> Option<Vec<u8>> {
    const NAME: &str = "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE";
    let (start, size) = match image.symbol(NAME) {
        Some(range) => (range.start, range.end.0 - range.start.0),
        None => image.elf.symbol_by_name(NAME).map(|it| (ElfAddress(it.address()), it.size()))?,
    };
    (size <= 3 * 256).then_some(image.bytes_from(start)?.get(..size as usize)?.to_vec())
}

struct Metadata<'a>(&'a Image<'a>);

impl Metadata<'_> {
    fn get(&self, name: &str) -> Option<i64> {
        integer(self.0, &format!("v8dbg_{name}"))
    }

    /// The first of `names` that there is: they change with the C++ type of a field.
    fn any(&self, names: &[&str]) -> Result<u64, String> {
        let value = names.iter().find_map(|name| u16::try_from(self.get(name)?).ok());
        value.map(u64::from).ok_or_else(|| format!("its V8 metadata lacks {}", names[0]))
    }

    fn offsets(&self, major: i64) -> Result<Offsets, String> {
        let slot = |names: &[&str]| Ok::<_, String>(16 + 8 * self.any(names)?);
        let shared_script = self.any(&[
            "class_SharedFunctionInfo__script__Tagged_HeapObject_",
            "class_SharedFunctionInfo__script_or_debug_info__HeapObject",
        ])?;
        if self.any(&["class_SharedFunctionInfo__flags__int"])? != shared_script + 16 {
            return Err("its V8 has an unusual SharedFunctionInfo".into());
        }
        let scope_locals = 8 + 8 * self.any(&["scopeinfo_idx_first_vars"])?;
        let scope_local_count = 8 + 8 * self.any(&["scopeinfo_idx_ncontextlocals"])?;
        let (code_data, code_stream, code_size) = match major {
            ..12 => {
                let data = self.any(&["class_Code__deoptimization_data__FixedArray"])?;
                (data, data + 16, data + 40)
            }
            _ => (
                8,
                self.any(&["class_Code__instruction_stream__Tagged_InstructionStream_"])?,
                self.any(&["class_Code__instruction_size__int"])?,
            ),
        };
        let data_inlinings = slot(&["DeoptimizationDataInliningPositionsIndex"])?;
        Ok(Offsets {
            function_shared: self.any(&["class_JSFunction__shared__SharedFunctionInfo"])?,
            // The feedback metadata lies between the two.
            shared_name: shared_script.saturating_sub(16),
            shared_script,
            script_source: self.any(&["class_Script__source__Object"])?,
            script_name: self.any(&["class_Script__name__Object"])?,
            script_id: self.any(&["class_Script__line_ends__Object"])? + 8,
            scope_flags: if major < 13 { 12 } else { 8 },
            scope_local_count,
            scope_locals,
            scope_start: Some(scope_local_count + 8).filter(|&start| start < scope_locals),
            bytecode_positions: if major < 12 { 32 } else { 24 },
            bytecode_data: self.any(&["class_BytecodeArray__data__uintptr_t"])?,
            stream_instructions: self
                .any(&["class_InstructionStream__instruction_start__uintptr_t"])?,
            code_data,
            code_stream,
            code_size,
            data_inlined_count: slot(&["DeoptimizationDataInlinedFunctionCountIndex"])?,
            data_literals: slot(&["DeoptimizationDataLiteralArrayIndex"])?,
            data_shared: slot(&["DeoptimizationDataOptimizationIdIndex"])? + 8,
            data_inlinings,
            data_exits: (major == 13).then_some(data_inlinings + 8 * 4),
        })
    }

    fn types(&self) -> Result<Types, String> {
        let of = |class: &str| {
            let constant: String = class
                .chars()
                .flat_map(|letter| [letter.is_uppercase().then_some('_'), Some(letter)])
                .flatten()
                .collect();
            let name = format!("type_{class}_{}_TYPE", constant.to_uppercase());
            self.any(&[&name]).map(|value| value as u16)
        };
        let all = |classes: &[&str]| classes.iter().filter_map(|class| of(class).ok()).collect();
        Ok(Types {
            shared: of("SharedFunctionInfo")?,
            shared_wrapper: of("SharedFunctionInfoWrapper").ok(),
            script: of("Script")?,
            debug_info: of("DebugInfo")?,
            scope: of("ScopeInfo")?,
            bytecode: of("BytecodeArray")?,
            code: of("Code")?,
            byte_arrays: all(&["ByteArray", "TrustedByteArray"]),
            arrays: all(&[
                "FixedArray",
                "TrustedFixedArray",
                "ProtectedFixedArray",
                "WeakFixedArray",
                "TrustedWeakFixedArray",
            ]),
        })
    }
}
