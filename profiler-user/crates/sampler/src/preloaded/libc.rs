//! The little that is needed of the C library.

use core::ffi::{CStr, c_char, c_int};

const CLOCK_MONOTONIC: c_int = 1;

unsafe extern "C" {
    pub safe fn abort() -> !;
    fn clock_gettime(clock: c_int, time: *mut [u64; 2]) -> c_int;
    fn getenv(name: *const c_char) -> *const c_char;
    static program_invocation_short_name: *const c_char;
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
