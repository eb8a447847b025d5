//! All that we take from the JVM's tables, each by its C++ name.

use super::structs::Structs;

/// No object that we read is larger, so sums of offsets cannot overflow.
const MAX_OFFSET: u64 = 4096;

/// Of the performance counters, which we can do without.
pub struct PerfOffsets {
    pub prologue_at: u64,
    pub first_entry: u64,
    pub entry_count: u64,
    pub entry_length: u64,
    pub entry_name: u64,
    pub entry_data: u64,
}

impl PerfOffsets {
    fn new(structs: &Structs) -> Result<Self, &'static str> {
        Ok(Self {
            prologue_at: structs.get("PerfMemory::_prologue")?,
            first_entry: structs.get("PerfDataPrologue::entry_offset")?,
            entry_count: structs.get("PerfDataPrologue::num_entries")?,
            entry_length: structs.get("PerfDataEntry::entry_length")?,
            entry_name: structs.get("PerfDataEntry::name_offset")?,
            entry_data: structs.get("PerfDataEntry::data_offset")?,
        })
    }
}

macro_rules! offsets {
    (
        within_objects { $($offset:ident = $($offset_name:literal)|+,)* }
        others { $($other:ident = $other_name:literal,)* }
    ) => {
        pub struct Offsets {
            $(pub $offset: u64,)*
            $(pub $other: u64,)*
            pub perf: Option<PerfOffsets>,
        }

        impl Offsets {
            #[cfg(test)]
            pub fn from_fn(mut next: impl FnMut() -> u64) -> Self {
                Self { $($offset: next(),)* $($other: next(),)* perf: None }
            }

            /// The error is the name of what is missing or out of bounds.
            pub fn new(structs: &Structs) -> Result<Self, &'static str> {
                let small = |names: &[&'static str]| {
                    let found = names.iter().find_map(|name| structs.get(name).ok());
                    found.filter(|&offset| offset <= MAX_OFFSET).ok_or(names[0])
                };
                Ok(Self {
                    $($offset: small(&[$($offset_name),+])?,)*
                    $($other: structs.get($other_name)?,)*
                    perf: PerfOffsets::new(structs).ok(),
                })
            }
        }
    };
}

offsets! {
    within_objects {
        java_heap_collections = "CollectedHeap::_total_collections",
        array_length = "GrowableArrayBase::_len",
        array_data = "GrowableArray<int>::_data",
        heap_memory = "CodeHeap::_memory",
        heap_segment_map = "CodeHeap::_segmap",
        heap_segment_shift = "CodeHeap::_log2_segment_size",
        space_start = "VirtualSpace::_low_boundary",
        space_end = "VirtualSpace::_high_boundary",
        block_bytes = "HeapBlock",
        block_is_used = "HeapBlock::Header::_used",

        blob_bytes = "CodeBlob",
        blob_name = "CodeBlob::_name",
        blob_size = "CodeBlob::_size",
        blob_frame_words = "CodeBlob::_frame_size",
        blob_code_start = "CodeBlob::_code_begin",
        blob_code_end = "CodeBlob::_code_end",

        nmethod_bytes = "nmethod",
        nmethod_method = "CompiledMethod::_method",
        nmethod_scopes = "CompiledMethod::_scopes_data_begin",
        nmethod_deopt_handler = "CompiledMethod::_deopt_handler_begin",
        nmethod_deopt_method_handle_handler = "CompiledMethod::_deopt_mh_handler_begin",
        nmethod_compile_id = "nmethod::_compile_id",
        nmethod_original_pc = "nmethod::_orig_pc_offset",
        nmethod_stubs = "nmethod::_stub_offset",
        nmethod_metadata = "nmethod::_metadata_offset",
        nmethod_pc_descs = "nmethod::_scopes_pcs_offset",
        nmethod_dependencies = "nmethod::_dependencies_offset",
        nmethod_verified_entry = "nmethod::_verified_entry_point",
        nmethod_osr_bytecode = "nmethod::_entry_bci",
        nmethod_osr_entry = "nmethod::_osr_entry_point",
        pc_desc_bytes = "PcDesc",
        pc_desc_pc = "PcDesc::_pc_offset",
        pc_desc_scope = "PcDesc::_scope_decode_offset",

        queue_buffer = "StubQueue::_stub_buffer",
        queue_end = "StubQueue::_queue_end",
        codelet_size = "InterpreterCodelet::_size",
        codelet_description = "InterpreterCodelet::_description",

        method_body = "Method::_constMethod",
        body_bytes = "ConstMethod",
        body_pool = "ConstMethod::_constants",
        body_words = "ConstMethod::_constMethod_size",
        body_flags = "ConstMethod::_flags" | "ConstMethod::_flags._flags",
        body_code_size = "ConstMethod::_code_size",
        body_name_index = "ConstMethod::_name_index",
        flag_has_lines =
            "ConstMethod::_has_linenumber_table" | "ConstMethodFlags::_misc_has_linenumber_table",
        pool_bytes = "ConstantPool",
        pool_length = "ConstantPool::_length",
        pool_cache = "ConstantPool::_cache",
        pool_class = "ConstantPool::_pool_holder",
        pool_file_index = "ConstantPool::_source_file_name_index",
        class_name = "Klass::_name",
        symbol_length = "Symbol::_length",
        symbol_text = "Symbol::_body",
    }
    others {
        java_heap_at = "Universe::_collectedHeap",
        heaps_at = "CodeCache::_heaps",
        interpreter_at = "AbstractInterpreter::_code",
        call_stub_return_at = "StubRoutines::_call_stub_return_address",
        sender_sp_slot = "frame::interpreter_frame_sender_sp_offset",
        last_sp_slot = "frame::interpreter_frame_last_sp_offset",
    }
}
