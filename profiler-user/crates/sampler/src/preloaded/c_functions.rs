//! `malloc` and its kin. The caller of each keeps that function's own contract.

use super::allocator::{Function, next};
use super::sampling::{allocating, freeing, releasing};

const ENOMEM: usize = 12;

/// Each names its arguments, the block that it frees, and the size of the one that it returns.
/// A block that `realloc` fails to move is taken as freed, which can show no leak.
macro_rules! allocators {
    ($($name:ident($a:ident, $b:ident, $c:ident): $($old:ident)? => $bytes:expr;)+) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($a: usize, $b: usize, $c: usize) -> usize {
            let Some(next) = next!(stringify!($name)).get() else { return 0 };
            $(freeing($old);)?
            // SAFETY: the arguments are the caller's.
            allocating($bytes, || unsafe { next($a, $b, $c) })
        }
    )+};
}

allocators! {
    calloc(count, bytes, c): => count.wrapping_mul(bytes);
    realloc(old, bytes, c): old => bytes;
    reallocarray(old, count, bytes): old => count.wrapping_mul(bytes);
    aligned_alloc(alignment, bytes, c): => bytes;
    memalign(alignment, bytes, c): => bytes;
    valloc(bytes, b, c): => bytes;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn malloc(bytes: usize) -> usize {
    // SAFETY: the argument is the caller's.
    next!("malloc").with(move |next| allocating(bytes, move || unsafe { next(bytes, 0, 0) }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_memalign(result: *mut usize, alignment: usize, bytes: usize) -> i32 {
    let mut error = ENOMEM as i32;
    if let Some(next) = next!("posix_memalign").get() {
        // SAFETY: the arguments are the caller's, and `result` has been set if there is no error.
        allocating(bytes, || unsafe {
            error = next(result as usize, alignment, bytes) as i32;
            if error == 0 { *result } else { 0 }
        });
    }
    error
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free(block: usize) {
    // SAFETY: the argument is the caller's.
    releasing(block, move || _ = next!("free").with(move |next| unsafe { next(block, 0, 0) }));
}

#[cold]
pub fn programs_free() -> Option<Function> {
    next!("free", is_first: true).get()
}

/// Other ways to free what `malloc` gave. Programs call these wherever they find them, so where the
/// allocator has none, `free` does.
macro_rules! deallocators {
    ($($name:expr),+) => {$(
        const _: () = {
            #[unsafe(export_name = $name)]
            unsafe extern "C" fn release(block: usize, b: usize, c: usize) {
                freeing(block);
                if let Some(next) = next!($name).get().or_else(super::c_functions::programs_free) {
                    // SAFETY: the arguments are the caller's.
                    unsafe { next(block, b, c) };
                }
            }
        };
    )+};
}
pub(super) use deallocators;

deallocators!("free_sized", "free_aligned_sized");
