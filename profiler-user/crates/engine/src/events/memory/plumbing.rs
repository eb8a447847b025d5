//! The frames that every allocation has. Without them, a stack ends in the function that asked.

use model::{Frame, FrameKind, Owner, Profile};

use crate::events::kind::Standing;

pub const SAMPLER_NAME: &str = "libpilotlight_heap.so";
/// Its functions tell it under any other file name.
const SAMPLER_CRATE: &str = "pilotlight_heap::";

const NAMES: [&str; 9] = [
    "malloc",
    "calloc",
    "realloc",
    "reallocarray",
    "aligned_alloc",
    "memalign",
    "posix_memalign",
    "valloc",
    "__libc_malloc",
];
const STARTS: [&str; 14] = [
    "operator new",
    "std::allocator",
    "std::__new_allocator",
    "std::__1::allocator",
    "__gnu_cxx::new_allocator",
    "__rust",
    "__rdl_",
    "alloc::",
    "<alloc::",
    "std::alloc::",
    "<std::alloc::",
    "std::sys::alloc::",
    "runtime.",
    "internal/runtime/",
];

pub fn standing_of(profile: &Profile, frame: &Frame) -> Standing {
    let (name, file) =
        (profile.string(frame.name), profile.string(profile.module(frame.module).path));
    let is_allocator = || {
        NAMES.contains(&name)
            || STARTS.iter().any(|start| name.starts_with(start))
            || name.contains(" as alloc::")
    };
    // V8 takes fresh pages for what survives a collection, and asks again when there was none.
    let is_collecting = name.strip_prefix("v8::internal::").is_some_and(|name| {
        let name = name.split('(').next().unwrap_or_default();
        name.starts_with("Heap::CollectGarbage")
            || name.starts_with("Scavenger")
            || (name.starts_with("HeapAllocator::")
                && (name.contains("Retry") || name.contains("SlowPath")))
    });
    match frame.owner() {
        _ if is_collecting => Standing::Collecting,
        Owner::Runtime => Standing::OfRuntime,
        _ if file.is_empty() && frame.kind != FrameKind::Marker => Standing::Script,
        _ if file.ends_with(SAMPLER_NAME) || name.starts_with(SAMPLER_CRATE) => Standing::Ours,
        _ if is_allocator() => Standing::Plumbing,
        _ => Standing::Native,
    }
}
