//! Numbers that nobody can foresee, all from the kernel.

pub fn bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("every kernel that can be profiled has getrandom");
    bytes
}

/// From 0 up to 1.
pub fn fraction() -> f64 {
    f64::from(u32::from_ne_bytes(bytes())) / (1u64 << 32) as f64
}
