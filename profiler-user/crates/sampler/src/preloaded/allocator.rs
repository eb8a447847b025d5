//! The functions that the program would have called without us.

use core::ffi::CStr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use super::libc;

/// Each takes at most three words and gives at most one. In both ABIs a function ignores the rest.
pub type Function = unsafe extern "C" fn(usize, usize, usize) -> usize;

#[repr(C)]
pub struct Next {
    pub name: &'static CStr,
    /// It is the first of its name, which may be ours or the program's own.
    is_first: bool,
    address: AtomicUsize,
}

unsafe extern "C" {
    /// The linker gathers every [`Next`] between these.
    static __start_pilotlight_next: [usize; 0];
    static __stop_pilotlight_next: [usize; 0];
}

/// Declares a [`Next`] in place, and gives it.
macro_rules! next {
    ($name:expr) => { next!($name, is_first: false) };
    ($name:expr, is_first: $is_first:literal) => {{
        #[unsafe(link_section = "pilotlight_next")]
        static NEXT: $crate::preloaded::allocator::Next = $crate::preloaded::allocator::Next::named(concat!($name, "\0"), $is_first);
        &NEXT
    }};
}
pub(super) use next;

impl Next {
    pub const fn named(name: &'static str, is_first: bool) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!() };
        Self { name, is_first, address: AtomicUsize::new(0) }
    }

    /// Absent when no library has it, and while it is sought.
    #[inline(always)]
    pub fn get(&self) -> Option<Function> {
        match self.address.load(Relaxed) {
            0 => self.get_after_search(),
            address => function_at(address),
        }
    }

    #[cold]
    #[inline(never)]
    fn get_after_search(&self) -> Option<Function> {
        find();
        function_at(self.address.load(Relaxed))
    }
}

#[inline(always)]
pub fn function_at(address: usize) -> Option<Function> {
    // SAFETY: callers have it from `dlsym`, and 0 is `None`.
    unsafe { core::mem::transmute(address) }
}

/// Looks all up at once, before there is a second thread. Later, `dlsym` could wait for the loader's lock
/// or clear an error that the program has yet to read. It copes with a `calloc` that fails meanwhile.
pub fn find() {
    static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    if HAS_BEGUN.load(Relaxed) {
        return;
    }
    HAS_BEGUN.store(true, Relaxed);
    let (start, end) = (&raw const __start_pilotlight_next, &raw const __stop_pilotlight_next);
    // SAFETY: the section holds nothing else.
    let all: &[Next] = unsafe {
        core::slice::from_raw_parts(start.cast(), (end.addr() - start.addr()) / size_of::<Next>())
    };
    // A search that fails allocates its message, so these come first.
    let is_basic = |next: &Next| [c"malloc", c"calloc", c"realloc", c"free"].contains(&next.name);
    for next in
        all.iter().filter(|next| is_basic(next)).chain(all.iter().filter(|next| !is_basic(next)))
    {
        let handle = if next.is_first { libc::RTLD_DEFAULT } else { libc::RTLD_NEXT };
        next.address.store(libc::symbol(handle, next.name), Relaxed);
    }
}
