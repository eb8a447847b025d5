//! Keeps the resident size near what is really in use.

use std::sync::atomic::{AtomicU64, Ordering};

/// Copies of files whose file systems may hang. They take memory, resident or not.
pub static COPIES: Allowance =
    Allowance { used: AtomicU64::new(0), limit: AtomicU64::new(1 << 30) };

#[derive(Debug)]
pub struct Allowance {
    used: AtomicU64,
    limit: AtomicU64,
}

/// A part of an allowance, given back when this is dropped.
#[derive(Debug)]
pub struct Claim(&'static Allowance, u64);

impl Allowance {
    pub fn claim(&'static self, bytes: u64) -> Option<Claim> {
        let before = self.used.fetch_add(bytes, Ordering::Relaxed);
        let claim = Claim(self, bytes);
        (before + bytes <= self.limit.load(Ordering::Relaxed)).then_some(claim)
    }

    pub fn used_bytes(&self) -> u64 {
        self.used.load(Ordering::Relaxed)
    }

    pub fn is_half_spent(&self) -> bool {
        self.used_bytes() > self.limit.load(Ordering::Relaxed) / 2
    }

    pub fn limit_to(&self, bytes: u64) {
        self.limit.store(bytes, Ordering::Relaxed);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.used.fetch_sub(self.1, Ordering::Relaxed);
    }
}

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

pub fn resident_bytes() -> u64 {
    let sizes = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let pages = sizes.split(' ').nth(1).and_then(|pages| pages.parse::<u64>().ok());
    pages.unwrap_or(0) * rustix::param::page_size() as u64
}

/// What the kernel holds for our BPF maps. Several descriptors may be open on one.
pub fn bpf_map_bytes() -> u64 {
    let size_by_id = |descriptor| {
        let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{descriptor}")).ok()?;
        let number = |name| {
            info.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok())
        };
        number("map_id:").zip(number("memlock:"))
    };
    let descriptors = crate::procfs::numbered_entries("/proc/self/fdinfo");
    std::collections::BTreeMap::from_iter(descriptors.filter_map(size_by_id)).values().sum()
}

/// Held to unmap a file that [`release_mapped_pages`] could be looking at.
pub static UNMAPPING: std::sync::Mutex<()> = std::sync::Mutex::new(());

/// Stops counting as ours the pages of our code, and of the files that we have mapped to read. They
/// stay in the page cache, and come back when they are needed.
///
/// # Safety
/// No other thread may use blazesym, which unmaps files without [`UNMAPPING`].
pub unsafe fn release_mapped_pages() {
    let _no_range_is_reused = UNMAPPING.lock();
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    for line in String::from_utf8_lossy(&maps).lines() {
        let fields: Vec<_> = line.split_ascii_whitespace().collect();
        let [range, rights, offset, _, _, path, ..] = fields[..] else { continue };
        // Later read-only parts of a program were written to while it was loaded.
        let is_clean = ["r-xp", "r--s"].contains(&rights)
            || (rights == "r--p" && offset.trim_matches('0').is_empty());
        let Some((start, end)) = range.split_once('-') else { continue };
        let bounds = [start, end].map(|text| usize::from_str_radix(text, 16));
        if let (true, [Ok(start), Ok(end)]) = (is_clean && path.starts_with('/'), bounds) {
            // SAFETY: the range holds only a file's own bytes, so the next read gives the same.
            unsafe { libc::madvise(start as *mut _, end - start, libc::MADV_DONTNEED) };
        }
    }
}
