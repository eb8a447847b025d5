//! Reads the memory of the current process.

use aya_ebpf::helpers::generated as helpers;
use pilotlight_ebpf::arch::USER_END;
use pilotlight_ebpf::go::Words;
use pilotlight_ebpf::record::PAGE_BYTES;

pub const PAGE: u64 = PAGE_BYTES as u64;

/// Fills `size` bytes at `into` from the current process.
///
/// # Safety
/// `into` must have room for `size` bytes.
#[inline(always)]
pub unsafe fn read_user(into: *mut u8, size: usize, address: u64) -> bool {
    // A kernel address could lock up kernels from 5.19 to early 6.1, and a null pointer costs a fault.
    // SAFETY: the helper checks the source, and the caller vouches for the destination.
    (PAGE..USER_END - PAGE).contains(&address)
        && unsafe { helpers::bpf_probe_read_user(into.cast(), size as u32, address as _) } == 0
}

#[inline(always)]
pub fn read_words<const N: usize>(address: u64) -> Option<[u64; N]> {
    let mut words = core::mem::MaybeUninit::<[u64; N]>::uninit();
    // SAFETY: the helper fills all of `words`, with zeros if it fails.
    unsafe { read_user(words.as_mut_ptr().cast(), 8 * N, address).then(|| words.assume_init()) }
}

/// 0 if it cannot be read.
#[inline(always)]
pub fn read_word(address: u64) -> u64 {
    read_words(address).map_or(0, |[word]| word)
}

/// For the readers that user space shares.
pub struct Current;

impl Words for Current {
    #[inline(always)]
    fn words<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        read_words(address)
    }
}

/// A return address without its signature.
#[inline(always)]
pub fn unsigned(address: u64) -> u64 {
    if cfg!(bpf_target_arch = "aarch64") {
        address & ((1 << setting!(address_bits)) - 1)
    } else {
        address
    }
}
