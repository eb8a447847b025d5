//! The agent's Prometheus metrics.

use std::sync::Arc;

use anyhow::Result;
use prometheus::{CounterVec, IntCounterVec, Opts, Registry, TextEncoder};

use crate::counts::{Counts, Loss, Truncation};
use crate::profile::{FrameKind, Profile, label};

pub struct Metrics {
    registry: Registry,
    counts: Arc<Counts>,
    samples: IntCounterVec,
    lost: IntCounterVec,
    truncated: IntCounterVec,
    cpu: CounterVec,
}

impl Metrics {
    pub fn new(counts: Arc<Counts>) -> Result<Self> {
        let metrics = Self {
            registry: Registry::new(),
            counts,
            samples: IntCounterVec::new(
                Opts::new(
                    "pilotlight_samples_total",
                    "Samples taken, by where unwinding finished.",
                ),
                &["unwound"],
            )?,
            lost: IntCounterVec::new(
                Opts::new("pilotlight_samples_lost_total", "Samples dropped anywhere."),
                &["reason"],
            )?,
            truncated: IntCounterVec::new(
                Opts::new(
                    "pilotlight_stacks_truncated_total",
                    "Stacks that do not reach their root.",
                ),
                &["reason"],
            )?,
            cpu: CounterVec::new(
                Opts::new("pilotlight_cpu_seconds_total", "CPU time."),
                &[label::SERVICE_NAME, "mode"],
            )?,
        };
        for counter in [&metrics.samples, &metrics.lost, &metrics.truncated] {
            metrics.registry.register(Box::new(counter.clone()))?;
        }
        metrics.registry.register(Box::new(metrics.cpu.clone()))?;
        metrics
            .registry
            .register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        Ok(metrics)
    }

    pub fn add_window(&self, window: &Profile) {
        for (key, value) in window.samples() {
            let in_kernel = window
                .stack(key.stack)
                .last()
                .is_some_and(|&leaf| window.frame(leaf).kind == FrameKind::Kernel);
            let service = window.label(key.labels, label::SERVICE_NAME).unwrap_or_default();
            self.cpu
                .with_label_values(&[service, if in_kernel { "system" } else { "user" }])
                .inc_by(value.weight as f64 / 1e9);
        }
    }

    pub fn render(&self) -> Result<String> {
        let raise = |family: &IntCounterVec, label: &str, total: u64| {
            let counter = family.with_label_values(&[label]);
            counter.inc_by(total.saturating_sub(counter.get()));
        };
        raise(&self.samples, "kernel", self.counts.unwound_in_kernel.get());
        raise(&self.samples, "user", self.counts.unwound_in_user.get());
        Loss::ALL
            .iter()
            .for_each(|&reason| raise(&self.lost, reason.label(), self.counts.lost(reason).get()));
        Truncation::ALL.iter().for_each(|&reason| {
            raise(&self.truncated, reason.label(), self.counts.truncated(reason).get())
        });
        Ok(TextEncoder::new().encode_to_string(&self.registry.gather())?)
    }
}
