//! The functions that the program would have called without us.

use core::ffi::CStr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use super::symbols;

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

    /// As [`Self::get`], where `call` is to be a jump. Gives 0 in place of an absent one's result.
    #[inline(always)]
    pub fn with(&self, call: impl FnOnce(Function) -> usize) -> usize {
        #[cold]
        #[inline(never)]
        fn after_search(next: &Next, call: impl FnOnce(Function) -> usize) -> usize {
            next.get().map_or(0, call)
        }
        match function_at(self.address.load(Relaxed)) {
            Some(function) => call(function),
            None => after_search(self, call),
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
    // SAFETY: callers have it from a table of symbols, and 0 is `None`.
    unsafe { core::mem::transmute(address) }
}

/// Looks all up at once, before there is a second thread. Later that could wait for the loader's lock.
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
    all.iter()
        .for_each(|next| next.address.store(symbols::find(next.name, next.is_first), Relaxed));
}
