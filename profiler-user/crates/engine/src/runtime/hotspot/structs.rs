//! The tables in which a running libjvm describes its own types, fields and constants.

use foldhash::HashMap;

use super::peek::{Object, Peek};

/// The real tables have about 800 entries at most.
const MAX_ENTRIES: u64 = 4096;
const MAX_ENTRY_BYTES: u64 = 256;

pub const PREFIX: &str = "gHotSpotVM";
/// The exported variables that lead to the tables, after [`PREFIX`].
pub const SYMBOLS: [&str; 15] = [
    "Structs",
    "StructEntryArrayStride",
    "StructEntryTypeNameOffset",
    "StructEntryFieldNameOffset",
    "StructEntryIsStaticOffset",
    "StructEntryOffsetOffset",
    "StructEntryAddressOffset",
    "Types",
    "TypeEntryArrayStride",
    "TypeEntryTypeNameOffset",
    "TypeEntrySizeOffset",
    "IntConstants",
    "IntConstantEntryArrayStride",
    "IntConstantEntryNameOffset",
    "IntConstantEntryValueOffset",
];

/// The addresses of [`SYMBOLS`].
pub type Exports = [u64; SYMBOLS.len()];

/// By C++ name: a field's offset, a static field's address, a type's size or a constant's value.
pub struct Structs(HashMap<String, u64>);

impl Structs {
    pub fn read(exports: &Exports, peek: Peek) -> Option<Self> {
        let exported =
            |name: &str| peek.u64(exports[SYMBOLS.iter().position(|&symbol| symbol == name)?], 0);
        let mut values = HashMap::default();

        let field = exported("StructEntryFieldNameOffset")?;
        let is_static = exported("StructEntryIsStaticOffset")?;
        let offset = exported("StructEntryOffsetOffset")?;
        let address = exported("StructEntryAddressOffset")?;
        let (stride, name) =
            (exported("StructEntryArrayStride")?, exported("StructEntryTypeNameOffset")?);
        for (owner, entry) in entries(exported("Structs")?, stride, name, peek)? {
            let value = entry.u64(if entry.u32(is_static)? == 0 { offset } else { address })?;
            values.insert(format!("{owner}::{}", peek.c_string(entry.u64(field)?)?), value);
        }

        let size = exported("TypeEntrySizeOffset")?;
        let (stride, name) =
            (exported("TypeEntryArrayStride")?, exported("TypeEntryTypeNameOffset")?);
        for (name, entry) in entries(exported("Types")?, stride, name, peek)? {
            values.insert(name, entry.u64(size)?);
        }

        let value = exported("IntConstantEntryValueOffset")?;
        let (stride, name) =
            (exported("IntConstantEntryArrayStride")?, exported("IntConstantEntryNameOffset")?);
        for (name, entry) in entries(exported("IntConstants")?, stride, name, peek)? {
            values.insert(name, i64::from(entry.u32(value)?.cast_signed()).cast_unsigned());
        }
        Some(Self(values))
    }

    /// The error is the name that the tables lack.
    pub fn get(&self, name: &'static str) -> Result<u64, &'static str> {
        self.0.get(name).copied().ok_or(name)
    }
}

/// A table ends at the first entry that has no name.
fn entries(table: u64, stride: u64, name_at: u64, peek: Peek) -> Option<Vec<(String, Object)>> {
    let mut entries = Vec::new();
    for index in (0..MAX_ENTRIES).take_while(|_| stride <= MAX_ENTRY_BYTES) {
        let entry = peek.object(table.checked_add(index * stride)?, stride)?;
        match entry.u64(name_at)? {
            0 => return Some(entries),
            name => entries.push((peek.c_string(name)?, entry)),
        }
    }
    None
}
