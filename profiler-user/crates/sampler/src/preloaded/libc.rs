//! The little that is needed of the C library.

use core::ffi::{CStr, c_char, c_int, c_void};

pub const RTLD_DEFAULT: *mut c_void = core::ptr::null_mut();
pub const RTLD_NEXT: *mut c_void = usize::MAX as _;
const RTLD_LAZY_IF_LOADED: c_int = 1 | 4;
const CLOCK_MONOTONIC: c_int = 1;

unsafe extern "C" {
    pub safe fn abort() -> !;
    safe fn dlerror() -> *const c_char;
    safe fn __errno_location() -> *mut c_int;
    fn clock_gettime(clock: c_int, time: *mut [u64; 2]) -> c_int;
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(handle: *mut c_void, name: *const c_char) -> usize;
    fn getenv(name: *const c_char) -> *const c_char;
    static program_invocation_short_name: *const c_char;
}

/// 0 if there is none. The program finds no trace of the search in `errno` or `dlerror`.
pub fn symbol(handle: *mut c_void, name: &CStr) -> usize {
    // SAFETY: the name is a C string, and `errno` is this thread's.
    unsafe {
        let (errno, address) = (*__errno_location(), dlsym(handle, name.as_ptr()));
        if address == 0 {
            dlerror();
        }
        *__errno_location() = errno;
        address
    }
}

/// Of a library that has been loaded already.
pub fn symbol_of(library: &CStr, name: &CStr) -> usize {
    // SAFETY: the name is a C string.
    let handle = unsafe { dlopen(library.as_ptr(), RTLD_LAZY_IF_LOADED) };
    if handle.is_null() { 0 } else { symbol(handle, name) }
}

pub fn has_variable(name: &CStr) -> bool {
    // SAFETY: the name is a C string.
    !unsafe { getenv(name.as_ptr()) }.is_null()
}

pub fn program_name() -> &'static [u8] {
    // SAFETY: the C library has set it to a string before any library's constructor runs.
    unsafe {
        program_invocation_short_name.as_ref().map_or(&[], |name| CStr::from_ptr(name).to_bytes())
    }
}

pub fn monotonic_ns() -> u64 {
    let mut time = [0; 2];
    // SAFETY: that is a `struct timespec`.
    unsafe { clock_gettime(CLOCK_MONOTONIC, &mut time) };
    time[0] * 1_000_000_000 + time[1]
}
