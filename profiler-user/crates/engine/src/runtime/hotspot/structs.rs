//! The tables in which a running libjvm describes its own types, fields and constants.

use foldhash::HashMap;

use super::peek::{Object, Peek};

/// The real tables have about 800 entries at most.
const MAX_ENTRIES: u64 = 4096;
const MAX_ENTRY_BYTES: u64 = 256;

pub const PREFIX: &str = "gHotSpotVM";
/// The exported variables that lead to the tables, after [`PREFIX`].
pub const SYMBOLS: [&str; 16] = [
    "Structs",
    "StructEntryArrayStride",
    "StructEntryTypeNameOffset",
    "StructEntryFieldNameOffset",
    "StructEntryTypeStringOffset",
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
pub struct Structs {
    values: HashMap<String, u64>,
    /// Of the fields.
    types: HashMap<String, String>,
}

/// What is missing or out of bounds, by its C++ name.
pub type Lacking = &'static str;

/// What a JVM says of itself.
pub trait Tables {
    fn value(&self, name: &str) -> Option<u64>;

    fn field_bytes(&self, name: &str) -> Option<u64>;

    fn has(&self, name: &str) -> bool {
        self.value(name).is_some()
    }

    /// An offset or a size, by the first of its names that this JVM has.
    fn small(&self, names: &[&'static str]) -> Result<u64, Lacking> {
        /// No object that we read is larger, so sums of offsets cannot overflow.
        const MAX_OFFSET: u64 = 4096;
        let found = names.iter().find_map(|name| self.value(name));
        found.filter(|&offset| offset <= MAX_OFFSET).ok_or(names[0])
    }
}

impl Tables for Structs {
    fn value(&self, name: &str) -> Option<u64> {
        self.values.get(name).copied()
    }

    fn field_bytes(&self, name: &str) -> Option<u64> {
        let of_field = self.types.get(name)?;
        if of_field.ends_with('*') { Some(8) } else { self.value(of_field) }
    }
}

impl Structs {
    pub fn read(exports: &Exports, peek: Peek) -> Option<Self> {
        let exported =
            |name: &str| peek.u64(exports[SYMBOLS.iter().position(|&symbol| symbol == name)?], 0);
        let (mut values, mut types) = (HashMap::default(), HashMap::default());

        let field = exported("StructEntryFieldNameOffset")?;
        let field_type = exported("StructEntryTypeStringOffset")?;
        let is_static = exported("StructEntryIsStaticOffset")?;
        let offset = exported("StructEntryOffsetOffset")?;
        let address = exported("StructEntryAddressOffset")?;
        let (stride, name) =
            (exported("StructEntryArrayStride")?, exported("StructEntryTypeNameOffset")?);
        for (owner, entry) in entries(exported("Structs")?, stride, name, peek)? {
            let value = entry.u64(if entry.u32(is_static)? == 0 { offset } else { address })?;
            let name = format!("{owner}::{}", peek.c_string(entry.u64(field)?)?);
            // Only those of compiled code have changed their width.
            if matches!(&*owner, "CodeBlob" | "CompiledMethod" | "nmethod") {
                types.insert(
                    name.clone(),
                    peek.c_string(entry.u64(field_type)?).unwrap_or_default(),
                );
            }
            values.insert(name, value);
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
        Some(Self { values, types })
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
