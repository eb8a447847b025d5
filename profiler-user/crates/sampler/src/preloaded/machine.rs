//! What stable Rust has no words for: USDT probes, and thread-local memory that costs no call.

use core::arch::{asm, global_asm};
use core::sync::atomic::{AtomicU16, Ordering};

pub const THREAD_BYTES: usize = 256;

/// The kernel finds it by its page of the file, which two segments must therefore not share.
#[cfg_attr(target_arch = "x86_64", repr(align(4096)))]
#[cfg_attr(target_arch = "aarch64", repr(align(65536)))]
struct Semaphore(AtomicU16);

/// The kernel counts here those who listen.
#[unsafe(link_section = ".probes")]
static LISTENERS: Semaphore = Semaphore(AtomicU16::new(0));

global_asm!(
    ".pushsection .tbss, \"awT\", %nobits",
    ".balign 16",
    ".globl pilotlight_thread",
    ".hidden pilotlight_thread",
    "pilotlight_thread: .zero {bytes}",
    ".popsection",
    ".pushsection .stapsdt.base, \"a\", %progbits",
    ".globl pilotlight_base",
    ".hidden pilotlight_base",
    "pilotlight_base: .byte 0",
    ".popsection",
    bytes = const THREAD_BYTES,
);

/// A `nop`, and SystemTap's note on it.
macro_rules! probe {
    ($name:literal, $arguments:literal, $($registers:tt)+) => {
        asm!(
            "2: nop",
            ".pushsection .note.stapsdt, \"\", %note",
            ".balign 4",
            ".4byte 8, 4f - 3f, 3",
            ".asciz \"stapsdt\"",
            "3: .8byte 2b, pilotlight_base, {listeners}",
            concat!(".asciz \"otel_memory\", \"", $name, "\", \"", $arguments, "\""),
            "4: .balign 4",
            ".popsection",
            listeners = sym LISTENERS,
            $($registers)+,
            options(nostack, preserves_flags),
        )
    };
}

#[inline(always)]
pub fn has_listener() -> bool {
    LISTENERS.0.load(Ordering::Relaxed) != 0
}

/// The arguments of both probes are in the registers of a C function's.
#[inline(never)]
pub fn fire_alloc(block: usize, bytes: usize, weight: u64) {
    // SAFETY: the one instruction does nothing.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        probe!("alloc", "8@%rdi 8@%rsi 8@%rdx", in("rdi") block, in("rsi") bytes, in("rdx") weight);
        #[cfg(target_arch = "aarch64")]
        probe!("alloc", "8@x0 8@x1 8@x2", in("x0") block, in("x1") bytes, in("x2") weight);
    }
}

#[inline(never)]
pub fn fire_free(block: usize) {
    // SAFETY: as above.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        probe!("free", "8@%rdi", in("rdi") block);
        #[cfg(target_arch = "aarch64")]
        probe!("free", "8@x0", in("x0") block);
    }
}

/// This thread's [`THREAD_BYTES`], which start as zeros.
#[inline(always)]
pub fn thread_memory() -> *mut u8 {
    let address;
    // SAFETY: this is the ABI's initial-exec sequence, which suits a library that is preloaded.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "mov {0}, fs:0",
            "add {0}, [rip + pilotlight_thread@GOTTPOFF]",
            out(reg) address,
            options(pure, nomem, nostack),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "mrs {0}, tpidr_el0",
            "adrp {1}, :gottprel:pilotlight_thread",
            "ldr {1}, [{1}, :gottprel_lo12:pilotlight_thread]",
            "add {0}, {0}, {1}",
            out(reg) address,
            out(reg) _,
            options(pure, nomem, nostack),
        );
    }
    address
}
