//! Takes few of many, each with a weight that stands for those that were not taken.

use aya_ebpf::helpers::generated as helpers;

/// Spreads any change of its input over the upper half of the word.
#[inline(always)]
pub fn scrambled(value: u64) -> u64 {
    value.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[inline(always)]
pub fn noise() -> u32 {
    // SAFETY: the helper takes no arguments.
    unsafe { helpers::bpf_get_prandom_u32() }
}

/// True with a chance of `part / whole`.
#[inline(always)]
pub fn wins(part: u64, whole: u64) -> bool {
    part >= whole || (u64::from(noise()) << 32 | u64::from(noise())) % whole.max(1) < part
}

#[repr(C)]
pub struct Lottery {
    pub epoch: u32,
    pub draws: u32,
}

impl Lottery {
    /// The Nth draw of an epoch wins with a chance of `exact / N`, so the number of winners grows
    /// with the logarithm of the number of draws. Returns the weight of a winner.
    #[inline(always)]
    pub fn draw(&mut self, epoch: u32, noise: u32, exact: u32, weight: u64) -> Option<u64> {
        let draws = if self.epoch == epoch { self.draws.saturating_add(1) } else { 1 };
        *self = Self { epoch, draws };
        if draws <= exact {
            return Some(weight);
        }
        let lot = (u64::from(noise) * u64::from(draws)) >> 32;
        (lot < exact.into()).then(|| weight * u64::from(draws) / u64::from(exact).max(1))
    }
}
