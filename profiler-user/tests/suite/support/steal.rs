//! Time that a hypervisor takes from this machine. The sampling clock runs on through it, but the
//! kernel charges it to no task.

use std::fs;

pub struct Steal {
    seconds_before: f64,
}

impl Steal {
    pub fn from_now() -> Self {
        Self { seconds_before: seconds_since_boot() }
    }

    /// Whether what was `sampled` is within 5% of what was `charged`, but for what was stolen.
    pub fn agree(&self, sampled: f64, charged: f64) -> bool {
        let stolen = seconds_since_boot() - self.seconds_before;
        (0.95 * charged..=1.05 * charged + stolen).contains(&sampled)
    }
}

fn seconds_since_boot() -> f64 {
    let text = fs::read_to_string("/proc/stat").unwrap();
    text.split_whitespace().nth(8).unwrap().parse::<f64>().unwrap() / 100.0
}
