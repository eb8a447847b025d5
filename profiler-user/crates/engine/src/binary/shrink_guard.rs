//! Reading a mapped file that someone has truncated raises SIGBUS, and parsers of untrusted
//! files may panic. Either costs only the result of that one piece of work.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Once;

use super::contents::Contents;

thread_local! {
    static IS_GUARDED: Cell<bool> = const { Cell::new(false) };
    static HAS_FAULTED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work`, which reads `contents` or other mapped files. Gives nothing if it faulted or panicked.
pub fn guarded<T>(contents: &Contents, work: impl FnOnce() -> T) -> Option<T> {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(install);
    let was_guarded = IS_GUARDED.replace(true);
    let result = catch_unwind(AssertUnwindSafe(work));
    IS_GUARDED.set(was_guarded);
    // An outer guard must see the fault too.
    let has_faulted = if was_guarded { HAS_FAULTED.get() } else { HAS_FAULTED.take() };
    if has_faulted {
        contents.mark_damaged();
        return None;
    }
    result.ok()
}

fn install() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if IS_GUARDED.get() {
            log::debug!("a file's parser gave up: {panic}")
        } else {
            report(panic)
        }
    }));
    // SAFETY: all zeros is a valid `sigaction`, and the handler makes only system calls.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_bus_error as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
    }
}

/// Puts zeros where the file's page was, so that the read can finish.
extern "C" fn on_bus_error(_: libc::c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    let page_bytes = rustix::param::page_size();
    // SAFETY: the kernel passes a valid `siginfo_t`. The page that is replaced belongs to a
    // read-only file mapping, which is unmapped as a whole later.
    unsafe {
        let page = (*info).si_addr() as usize & !(page_bytes - 1);
        let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        if IS_GUARDED.get()
            && libc::mmap(page as _, page_bytes, libc::PROT_READ, flags, -1, 0) != libc::MAP_FAILED
        {
            HAS_FAULTED.set(true);
        } else {
            libc::signal(libc::SIGBUS, libc::SIG_DFL);
        }
    }
}
