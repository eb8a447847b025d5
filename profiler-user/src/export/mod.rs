//! Closed windows come in; metrics go out.

pub mod metrics;
