//! Closed windows and the pipeline's counts come in; Prometheus metrics go out, and
//! [`push`] takes stored windows to back ends.

mod cpu_totals;
mod memory_totals;
mod metrics;
mod push;
mod ranking;
mod wait_totals;

pub use cpu_totals::{CpuTotals, Watch};
pub use metrics::{Functions, Metrics};
pub use push::{
    Backend, Credentials, Password, Protocol, Pushers, Url, header_given_by, parse_pairs,
};
