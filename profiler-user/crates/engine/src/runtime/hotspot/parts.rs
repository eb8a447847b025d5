//! Where the parts of a blob of code begin and end. Releases have moved them out of the blob, and
//! turned pointers into offsets and back, so each is found as the JVM's own fields add up to it.

use std::ops::Range;

use super::peek::Object;
use super::structs::{Lacking, Tables};

/// The offset and width of each field to add. Without a pointer among them, they count from the blob.
pub struct Address(Vec<(u64, u64)>);

impl Address {
    /// By the first sum of which this JVM has every field.
    fn new(tables: &impl Tables, sums: &[&[&'static str]]) -> Result<Self, Lacking> {
        let field = |&name: &&'static str| {
            let bytes = tables.field_bytes(name).filter(|bytes| matches!(bytes, 2 | 4 | 8))?;
            Some((tables.small(&[name]).ok()?, bytes))
        };
        let found = sums.iter().find_map(|names| names.iter().map(field).collect());
        found.map(Self).ok_or(sums[0][sums[0].len() - 1])
    }

    pub fn of(&self, blob_start: u64, header: &Object) -> Option<u64> {
        let has_pointer = self.0.iter().any(|&(_, bytes)| bytes == 8);
        self.0.iter().try_fold(if has_pointer { 0 } else { blob_start }, |sum, &(offset, bytes)| {
            sum.checked_add(match bytes {
                2 => header.u16(offset)?.into(),
                4 => header.u32(offset)?.into(),
                _ => header.u64(offset)?,
            })
        })
    }
}

pub struct Extent([Address; 2]);

impl Extent {
    pub fn of(&self, blob_start: u64, header: &Object) -> Option<Range<u64>> {
        let [start, end] = self.0.each_ref().map(|address| address.of(blob_start, header));
        Some(start?..end?).filter(|range| range.start <= range.end)
    }
}

pub struct Parts {
    pub code: Extent,
    pub entry: Address,
    pub osr_entry: Address,
    pub stubs: Address,
    /// Before JDK 26, calls of method handles have their own.
    pub deopt_handlers: Vec<Address>,
    pub metadata: Extent,
    pub scopes: Extent,
    pub pc_descs: Extent,
}

impl Parts {
    pub fn new(tables: &impl Tables) -> Result<Self, Lacking> {
        const IMMUTABLE: &str = "nmethod::_immutable_data";
        const MUTABLE: &str = "CodeBlob::_mutable_data";
        const CODE: &str = "CodeBlob::_code_offset";
        const DATA: &str = "CodeBlob::_data_offset";
        const METADATA: &str = "nmethod::_metadata_offset";
        const SCOPES: &str = "nmethod::_scopes_data_offset";
        const PC_DESCS: &str = "nmethod::_scopes_pcs_offset";
        let address = |sums: &[&[&'static str]]| Address::new(tables, sums);
        let extent = |start: &[&[&'static str]], end: &[&[&'static str]]| {
            Ok::<_, Lacking>(Extent([address(start)?, address(end)?]))
        };
        let (metadata, scopes, pc_descs) = if tables.has(IMMUTABLE) {
            (
                extent(
                    &[&[MUTABLE, "CodeBlob::_relocation_size"], &[DATA, METADATA]],
                    &[&[MUTABLE, "CodeBlob::_mutable_data_size"], &["CodeBlob::_size"]],
                ),
                extent(&[&[IMMUTABLE, SCOPES]], &[&[IMMUTABLE, "nmethod::_immutable_data_size"]]),
                extent(&[&[IMMUTABLE, PC_DESCS]], &[&[IMMUTABLE, SCOPES]]),
            )
        } else {
            let scopes: &[&[&str]] = &[&[SCOPES], &["CompiledMethod::_scopes_data_begin"]];
            (
                extent(&[&[METADATA]], scopes),
                extent(scopes, &[&[PC_DESCS]]),
                extent(&[&[PC_DESCS]], &[&["nmethod::_dependencies_offset"]]),
            )
        };
        let deopt_handler = address(&[
            &["nmethod::_deopt_handler_entry_offset"],
            &["nmethod::_deopt_handler_offset"],
            &["CompiledMethod::_deopt_handler_begin"],
            &["nmethod::_deoptimize_offset"],
        ])?;
        let of_method_handles = address(&[
            &["nmethod::_deopt_mh_handler_offset"],
            &["CompiledMethod::_deopt_mh_handler_begin"],
            &["nmethod::_deoptimize_mh_offset"],
        ]);
        Ok(Self {
            code: extent(
                &[&[CODE], &["CodeBlob::_code_begin"]],
                &[&["CodeBlob::_code_end"], &[DATA]],
            )?,
            entry: address(&[
                &[CODE, "nmethod::_verified_entry_offset"],
                &["nmethod::_verified_entry_point"],
            ])?,
            osr_entry: address(&[&["nmethod::_osr_entry_point"]])?,
            stubs: address(&[&["nmethod::_stub_offset"]])?,
            deopt_handlers: [deopt_handler].into_iter().chain(of_method_handles).collect(),
            metadata: metadata?,
            scopes: scopes?,
            pc_descs: pc_descs?,
        })
    }
}
