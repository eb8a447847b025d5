//! C++'s `new` and `delete`, which jemalloc, tcmalloc and mimalloc serve without `malloc`.
//!
//! Exceptions pass through these frames by their unwind tables, and find nothing to run there.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use super::allocator::{Next, function_at, next};
use super::c_functions::deallocators;
use super::sampling::{allocating, freeing};
use super::{libc, symbols};

/// A program with a `delete` of its own may still call one of our `new`s, and we would miss the free.
static HAS_DELETE: AtomicBool = AtomicBool::new(false);

pub fn find() {
    HAS_DELETE.store([c"_ZdlPv", c"_ZdlPvm", c"_ZdaPv"].into_iter().all(symbols::is_ours), Relaxed);
}

/// For a C program whose plug-in has brought a C++ library later. That would call `malloc`
/// too, and is needed only to handle a failure.
#[cold]
unsafe fn without_next(next: &Next, is_aligned: bool, [bytes, b, c]: [usize; 3]) -> usize {
    let mut block = 0;
    // SAFETY: the second argument of an aligned `new` is a power of two, and the rest are the caller's.
    unsafe {
        if !is_aligned {
            block = next!("malloc", is_first: true)
                .get()
                .map_or(0, |malloc| malloc(bytes.max(1), 0, 0));
        } else if let Some(align) = next!("posix_memalign", is_first: true).get() {
            align((&raw mut block) as usize, b.max(size_of::<usize>()), bytes.max(1));
        }
        if block != 0 {
            return block;
        }
        function_at(symbols::find(next.name, false))
            .map_or_else(|| libc::abort(), |new| new(bytes, b, c))
    }
}

macro_rules! news {
    ($is_aligned:literal: $($name:literal),+) => {$(
        const _: () = {
            #[unsafe(export_name = $name)]
            unsafe extern "C" fn new(bytes: usize, b: usize, c: usize) -> usize {
                let next = next!($name);
                // SAFETY: the arguments are the caller's.
                unsafe {
                    let Some(next) = next.get() else { return without_next(next, $is_aligned, [bytes, b, c]) };
                    if HAS_DELETE.load(Relaxed) { allocating(bytes, || next(bytes, b, c)) } else { next(bytes, b, c) }
                }
            }
        };
    )+};
}

news!(false: "_Znwm", "_Znam", "_ZnwmRKSt9nothrow_t", "_ZnamRKSt9nothrow_t");
news!(true: "_ZnwmSt11align_val_t", "_ZnamSt11align_val_t");
news!(true: "_ZnwmSt11align_val_tRKSt9nothrow_t", "_ZnamSt11align_val_tRKSt9nothrow_t");

deallocators!(
    "_ZdlPv",
    "_ZdaPv",
    "_ZdlPvm",
    "_ZdaPvm",
    "_ZdlPvRKSt9nothrow_t",
    "_ZdaPvRKSt9nothrow_t"
);
deallocators!(
    "_ZdlPvSt11align_val_t",
    "_ZdaPvSt11align_val_t",
    "_ZdlPvmSt11align_val_t",
    "_ZdaPvmSt11align_val_t"
);
deallocators!("_ZdlPvSt11align_val_tRKSt9nothrow_t", "_ZdaPvSt11align_val_tRKSt9nothrow_t");
