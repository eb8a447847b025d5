//! Closed windows and the pipeline's counts come in; Prometheus metrics go out.

mod cpu_totals;
mod metrics;
mod ranking;

pub use cpu_totals::{CpuTotals, Watch};
pub use metrics::Metrics;
