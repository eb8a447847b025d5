//! Measures what the agent uses, and carries out the [`Governor`]'s decisions.

use crate::budget::{Budget, Governor, Usage};
use crate::capture::Capture;
use crate::clock::{SECOND_NS, monotonic_ns, process_cpu_ns};
use crate::counts::Counts;
use crate::memory;

pub struct Governing {
    governor: Governor,
    map_bytes: u64,
    /// When it last looked, and the CPU time then.
    last: (u64, u64),
    share: f64,
    has_warned: bool,
}

impl Governing {
    pub fn new(budget: Budget, frequency: u64, counts: &Counts) -> Self {
        counts.budget.cpu_ns_per_second.set((budget.cores * 1e9) as u64);
        counts.budget.memory_bytes.set(budget.memory_bytes);
        let (governor, map_bytes) = (Governor::new(budget, frequency), memory::bpf_map_bytes());
        counts.map_bytes.set(map_bytes);
        Self {
            governor,
            map_bytes,
            last: (monotonic_ns(), process_cpu_ns()),
            share: 1.0,
            has_warned: false,
        }
    }

    /// The share of samples that is being taken.
    pub fn share(&self) -> f64 {
        self.share
    }

    /// Does nothing until a second has passed.
    pub fn govern(&mut self, now_ns: u64, capture: &mut Capture, counts: &Counts) {
        if now_ns < self.last.0 + SECOND_NS {
            return;
        }
        let cpu_ns = process_cpu_ns() + counts.bpf_ns.get();
        let (then_ns, cpu_then_ns) = std::mem::replace(&mut self.last, (now_ns, cpu_ns));
        let decision = self.governor.decide(Usage {
            seconds: (now_ns - then_ns) as f64 / 1e9,
            cpu_seconds: cpu_ns.saturating_sub(cpu_then_ns) as f64 / 1e9,
            memory_bytes: memory::resident_bytes() + self.map_bytes,
        });
        if std::mem::replace(&mut self.share, decision.share_of_samples) != self.share {
            capture.take_share(self.share);
        }
        counts.budget.is_short_of_cpu.set(decision.is_short_of_cpu.into());
        counts.budget.is_short_of_memory.set(decision.is_short_of_memory.into());
        counts.budget.sheddings.add(decision.sheds_caches.into());
        if self.share < 0.5 || decision.sheds_caches {
            let option = if decision.sheds_caches { "--max-memory" } else { "--max-cpu" };
            if !std::mem::replace(&mut self.has_warned, true) {
                log::warn!(
                    "over {option}: taking fewer samples for now; the metric pilotlight_over_budget says when"
                );
            }
        }
    }
}
