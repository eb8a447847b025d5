//! Keeps the resident size near what is really in use.

/// Returns freed memory to the kernel. glibc otherwise keeps the high-water mark of every thread.
pub fn release_free_pages() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointers, and may be called from any thread.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Call it before any thread starts.
pub fn tune_allocator() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointers. A fixed threshold keeps large, short-lived buffers off the heap.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
    }
}
