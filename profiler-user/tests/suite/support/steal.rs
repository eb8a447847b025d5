//! Judges sampled time. The truth must be that of a workload built on `sampled.h`, which counts the
//! time that a hypervisor steals just as a sampling clock does.

pub struct Steal;

impl Steal {
    pub fn from_now() -> Self {
        Self
    }

    pub fn agree(&self, sampled: f64, truth: f64) -> bool {
        (sampled / truth - 1.0).abs() <= 0.05
    }
}
