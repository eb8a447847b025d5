//! Structures of several types in one piece of a map.

use bytemuck::Pod;

#[inline(always)]
pub fn as_fields<T: Pod, const N: usize>(words: &[u64; N]) -> &T {
    const { assert!(size_of::<T>() <= 8 * N && align_of::<T>() <= 8) };
    // SAFETY: it fits, it is aligned, and any bytes are a valid `T`.
    unsafe { &*words.as_ptr().cast() }
}

#[inline(always)]
pub fn as_fields_mut<T: Pod, const N: usize>(words: &mut [u64; N]) -> &mut T {
    const { assert!(size_of::<T>() <= 8 * N && align_of::<T>() <= 8) };
    // SAFETY: as above.
    unsafe { &mut *words.as_mut_ptr().cast() }
}
