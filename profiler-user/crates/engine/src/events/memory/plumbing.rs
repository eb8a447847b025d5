//! The frames that every allocation has. Without them, a stack ends in the function that asked.

use model::{Frame, FrameKind, Owner, Profile};

use crate::events::kind::Standing;

pub const SAMPLER_NAME: &str = "libpilotlight_heap.so";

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
    let is_native = !matches!(frame.kind, FrameKind::Interpreted | FrameKind::Jit);
    let is_allocator = || {
        NAMES.contains(&name)
            || STARTS.iter().any(|start| name.starts_with(start))
            || name.contains(" as alloc::")
    };
    // V8's collector takes fresh pages for what survives, and that is no allocation.
    if name.starts_with("v8::internal::Heap::CollectGarbage")
        || name.starts_with("v8::internal::Scavenger")
    {
        Standing::Voids
    } else if file.ends_with(SAMPLER_NAME)
        || frame.owner() == Owner::Runtime
        || (is_native && is_allocator())
    {
        Standing::Plumbing
    } else {
        Standing::Plain
    }
}
