//! Measures the memory that we hold, and keeps it near what is really in use.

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

/// All that counts toward the limit, but for BPF maps.
pub fn held_bytes() -> u64 {
    own_bytes() + COPIES.used_bytes()
}

/// Our own pages and their tables, which no limit can reclaim. Those of mapped files can be read again.
pub fn own_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kibibytes = |line: &str| {
        let size = line.strip_prefix("RssAnon:").or(line.strip_prefix("VmPTE:"))?;
        size.trim_end_matches("kB").trim().parse::<u64>().ok()
    };
    status.lines().filter_map(kibibytes).sum::<u64>() << 10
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
