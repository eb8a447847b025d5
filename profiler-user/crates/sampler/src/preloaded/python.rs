//! Python keeps its small objects in arenas of its own. Once someone listens, its allocator is wrapped
//! through `PyMem_SetAllocator`, as `tracemalloc` does.

use core::ffi::CStr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use super::allocator::function_at;
use super::sampling::{self, allocating, freeing};
use super::{libc, machine, symbols};

/// Python's usual allocator passes larger blocks on to `malloc`.
const SMALL_BYTES: usize = 512;
const RAW_DOMAIN: usize = 0;
/// `PYMEM_DOMAIN_MEM` and `PYMEM_DOMAIN_OBJ`.
const DOMAINS: [usize; 2] = [1, 2];
const NAMES: [&CStr; 5] = [
    c"PyMem_GetAllocator",
    c"PyMem_SetAllocator",
    c"Py_IsInitialized",
    c"PyGILState_Check",
    c"PyGILState_GetThisThreadState",
];
const GET: usize = 0;
const SET: usize = 1;
const IS_INITIALIZED: usize = 2;
const HOLDS_LOCK: usize = 3;
const THREAD_STATE: usize = 4;

static API: [AtomicUsize; 5] = [const { AtomicUsize::new(0) }; 5];
/// `malloc`, `calloc`, `realloc` and `free` of each of [`DOMAINS`], which take a context first.
static WRAPPED: [[AtomicUsize; 4]; 2] = [const { [const { AtomicUsize::new(0) }; 4] }; 2];
static HAS_TRIED: AtomicBool = AtomicBool::new(false);
static HAS_RUN: AtomicBool = AtomicBool::new(false);

/// # Safety
/// The arguments must suit the function.
#[inline(always)]
unsafe fn call(function: &AtomicUsize, a: usize, b: usize, c: usize) -> usize {
    // SAFETY: the caller vouches for them.
    function_at(function.load(Relaxed)).map_or(0, |function| unsafe { function(a, b, c) })
}

fn ask(question: usize) -> usize {
    // SAFETY: these take no arguments, and any thread may call them at any time.
    API.get(question).map_or(0, |function| unsafe { call(function, 0, 0, 0) })
}

pub fn find() {
    if symbols::find(NAMES[GET], true) == 0 {
        return;
    }
    for (function, name) in API.iter().zip(NAMES) {
        function.store(symbols::find(name, true), Relaxed);
    }
    // With no GIL, the domains differ, and no object of any size comes from `malloc`. So a later listener
    // might never bring a sample at which to wrap them.
    let has_no_gil = allocator_of(DOMAINS[0]) != allocator_of(DOMAINS[1]);
    // Python is yet to put in the allocator that this names.
    let is_final = !libc::has_variable(c"PYTHONMALLOC");
    if is_final && (has_no_gil || machine::has_listener()) {
        wrap();
    }
}

/// A `PyMemAllocatorEx`: a context, and four functions.
fn allocator_of(domain: usize) -> [usize; 5] {
    let mut allocator = [0; 5];
    // SAFETY: it is of that type.
    unsafe { call(&API[GET], domain, (&raw mut allocator) as usize, 0) };
    allocator
}

/// Returns whether the probes may fire. An interpreter frees all at its end, and a recording is to show
/// what it held until then.
pub fn on_sample() -> bool {
    if ask(IS_INITIALIZED) as u32 == 0 {
        return !(HAS_RUN.load(Relaxed)
            && sampling::is_recording()
            && libc::program_name().starts_with(b"python"));
    }
    HAS_RUN.store(true, Relaxed);
    if !HAS_TRIED.load(Relaxed) && ask(THREAD_STATE) != 0 && ask(HOLDS_LOCK) as u32 != 0 {
        wrap();
    }
    true
}

/// The context stays as it is, so a call that is under way may mix old and new.
fn wrap() {
    if HAS_TRIED.swap(true, Relaxed) {
        return;
    }
    let [of_raw, of_memory, of_objects] = [RAW_DOMAIN, DOMAINS[0], DOMAINS[1]].map(allocator_of);
    // All blocks come by already.
    if of_objects == of_raw {
        return;
    }
    // One with a context is another's hook, whose removal would take ours along and hide frees.
    if let ([0, of_memory @ ..], [0, of_objects @ ..]) = (of_memory, of_objects) {
        wrap_domain::<0>(of_memory);
        wrap_domain::<1>(of_objects);
    }
}

/// `D` is a place in [`DOMAINS`], here and below.
fn wrap_domain<const D: usize>(functions: [usize; 4]) {
    WRAPPED[D].iter().zip(functions).for_each(|(kept, function)| kept.store(function, Relaxed));
    let ours: [*const (); 5] = [
        core::ptr::null(),
        allocate::<D> as _,
        allocate_zeros::<D> as _,
        reallocate::<D> as _,
        release::<D> as _,
    ];
    // SAFETY: that is a `PyMemAllocatorEx`.
    unsafe { call(&API[SET], DOMAINS[D], (&raw const ours) as usize, 0) };
}

/// This and [`release`] mostly end in a jump, with no frame of their own.
unsafe extern "C" fn allocate<const D: usize>(context: usize, bytes: usize) -> usize {
    let passes = (1..=SMALL_BYTES).contains(&bytes) && sampling::passes(bytes);
    // SAFETY: the arguments are the caller's, here and below.
    unsafe {
        if passes {
            call(&WRAPPED[D][0], context, bytes, 0)
        } else {
            allocate_rare::<D>(context, bytes)
        }
    }
}

#[inline(never)]
unsafe extern "C" fn allocate_rare<const D: usize>(context: usize, bytes: usize) -> usize {
    // SAFETY: as above.
    allocating(bytes, || unsafe { call(&WRAPPED[D][0], context, bytes, 0) })
}

unsafe extern "C" fn allocate_zeros<const D: usize>(
    context: usize,
    count: usize,
    bytes: usize,
) -> usize {
    // SAFETY: as above.
    allocating(count.wrapping_mul(bytes), || unsafe { call(&WRAPPED[D][1], context, count, bytes) })
}

unsafe extern "C" fn reallocate<const D: usize>(context: usize, old: usize, bytes: usize) -> usize {
    freeing(old);
    // SAFETY: as above.
    allocating(bytes, || unsafe { call(&WRAPPED[D][2], context, old, bytes) })
}

unsafe extern "C" fn release<const D: usize>(context: usize, block: usize) {
    // SAFETY: as above.
    sampling::releasing(block, move || _ = unsafe { call(&WRAPPED[D][3], context, block, 0) });
}
