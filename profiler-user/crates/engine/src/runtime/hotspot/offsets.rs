//! All that we take from the JVM's tables, each by its C++ name. What differs between releases is
//! told by the names that are there, and never by a version's number.

use super::parts::Parts;
use super::streams::Coding;
use super::structs::{Lacking, Tables};

/// A group of values, each of which is read by the first of its names that the JVM has.
macro_rules! group {
    (
        $(#[$about:meta])* $group:ident {
            $($offset:ident = $($offset_name:literal)|+,)*
            $(@statics { $($address:ident = $($address_name:literal)|+,)* })?
        }
    ) => {
        $(#[$about])*
        pub struct $group {
            $(pub $offset: u64,)*
            $($(pub $address: u64,)*)?
        }

        impl $group {
            pub fn new(tables: &impl Tables) -> Result<Self, Lacking> {
                Ok(Self {
                    $($offset: tables.small(&[$($offset_name),+])?,)*
                    $($($address: {
                        let names = [$($address_name),+];
                        names.iter().find_map(|name| tables.value(name)).ok_or(names[0])?
                    },)*)?
                })
            }
        }
    };
}

pub struct Offsets {
    pub code: CodeOffsets,
    pub parts: Parts,
    pub heaps: Heaps,
    pub methods: MethodOffsets,
    pub file_index: FileIndex,
    pub java_heap: JavaHeapOffsets,
    pub perf: Option<PerfOffsets>,
    /// Compiled code is freed by a thread of its own, and not by the collector.
    pub has_sweeper: bool,
    pub coding: Coding,
    /// CMS counts its cycles only in the word after the count of collections.
    pub has_cms: bool,
    /// Where Shenandoah, which does not count its collections there, has a number if it runs.
    pub shenandoah_at: Option<u64>,
}

pub enum Heaps {
    /// Before JDK 9: where its address is.
    One(u64),
    Several(HeapArrayOffsets),
}

/// Of a class's file name, in its constant pool.
pub enum FileIndex {
    InPool(u64),
    InClass(u64),
}

impl Offsets {
    pub fn new(tables: &impl Tables) -> Result<Self, Lacking> {
        let file_index = |name, place: fn(u64) -> FileIndex| tables.small(&[name]).map(place);
        let has_sweeper = tables.has("nmethod::_stack_traversal_mark");
        Ok(Self {
            code: CodeOffsets::new(tables)?,
            parts: Parts::new(tables)?,
            heaps: match tables.value("CodeCache::_heap") {
                Some(address) => Heaps::One(address),
                None => Heaps::Several(HeapArrayOffsets::new(tables)?),
            },
            methods: MethodOffsets::new(tables)?,
            file_index: file_index("InstanceKlass::_source_file_name_index", FileIndex::InClass)
                .or(file_index("ConstantPool::_source_file_name_index", FileIndex::InPool))?,
            java_heap: JavaHeapOffsets::new(tables)?,
            perf: PerfOffsets::new(tables).ok(),
            has_sweeper,
            // The tables say nothing of it, but one release changed both.
            coding: if has_sweeper { Coding::WithZeros } else { Coding::WithoutZeros },
            has_cms: tables.has("CMSCollector"),
            shenandoah_at: tables.value("ShenandoahHeapRegion::RegionSizeBytes"),
        })
    }

    /// Its interpreter's frames and its list of stubs differ too.
    pub fn is_before_9(&self) -> bool {
        matches!(self.heaps, Heaps::One(_))
    }
}

group! {
    CodeOffsets {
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

        nmethod_bytes = "nmethod",
        nmethod_method = "nmethod::_method" | "CompiledMethod::_method",
        nmethod_compile_id = "nmethod::_compile_id",
        nmethod_original_pc = "nmethod::_orig_pc_offset",
        nmethod_osr_bytecode = "nmethod::_entry_bci",
        pc_desc_bytes = "PcDesc",
        pc_desc_pc = "PcDesc::_pc_offset",
        pc_desc_scope = "PcDesc::_scope_decode_offset",

        queue_buffer = "StubQueue::_stub_buffer",
        queue_end = "StubQueue::_queue_end",
        codelet_size = "InterpreterCodelet::_size",
        codelet_description = "InterpreterCodelet::_description",
        @statics {
            interpreter_at = "AbstractInterpreter::_code",
            call_stub_return_at = "StubRoutines::_call_stub_return_address",
        }
    }
}

group! {
    HeapArrayOffsets {
        length = "GrowableArrayBase::_len" | "GenericGrowableArray::_len",
        data = "GrowableArray<int>::_data",
        @statics { array_at = "CodeCache::_heaps", }
    }
}

group! {
    MethodOffsets {
        method_body = "Method::_constMethod",
        body_bytes = "ConstMethod",
        body_pool = "ConstMethod::_constants",
        body_words = "ConstMethod::_constMethod_size",
        body_flags = "ConstMethod::_flags._flags" | "ConstMethod::_flags",
        body_code_size = "ConstMethod::_code_size",
        body_name_index = "ConstMethod::_name_index",
        flag_has_lines =
            "ConstMethodFlags::_misc_has_linenumber_table" | "ConstMethod::_has_linenumber_table",
        pool_bytes = "ConstantPool",
        pool_length = "ConstantPool::_length",
        pool_cache = "ConstantPool::_cache",
        pool_class = "ConstantPool::_pool_holder",
        class_name = "Klass::_name",
        symbol_length = "Symbol::_length",
        symbol_text = "Symbol::_body",
    }
}

group! {
    JavaHeapOffsets {
        collections = "CollectedHeap::_total_collections",
        @statics { heap_at = "Universe::_collectedHeap", }
    }
}

group! {
    /// Of the performance counters, which we can do without.
    PerfOffsets {
        first_entry = "PerfDataPrologue::entry_offset",
        entry_count = "PerfDataPrologue::num_entries",
        entry_length = "PerfDataEntry::entry_length",
        entry_name = "PerfDataEntry::name_offset",
        entry_data = "PerfDataEntry::data_offset",
        @statics { prologue_at = "PerfMemory::_prologue", }
    }
}

group! {
    /// What only virtual threads need.
    ThreadOffsets {
        stack_base = "JavaThread::_stack_base" | "Thread::_stack_base",
        stack_size = "JavaThread::_stack_size" | "Thread::_stack_size",
        anchor = "JavaThread::_anchor",
        anchor_sp = "JavaFrameAnchor::_last_Java_sp",
        list_length = "ThreadsList::_length",
        list_threads = "ThreadsList::_threads",
        @statics {
            list_at = "ThreadsSMRSupport::_java_thread_list",
            base_at = "CompressedOops::_base" | "CompressedOops::_narrow_oop._base",
            shift_at = "CompressedOops::_shift" | "CompressedOops::_narrow_oop._shift",
        }
    }
}
