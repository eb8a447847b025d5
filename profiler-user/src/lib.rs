//! pilotlight, an always-on Linux profiler.
//!
//! Data moves one way: [`capture`] → [`process`] → [`unwind`] → [`symbolize`] → [`profile`], and from
//! there to [`format`], [`export`] and [`server`]. [`pipeline`] runs the stages on their threads.

pub mod account;
pub mod address;
pub mod arch;
pub mod binary;
pub mod budget;
pub mod capture;
pub mod cli;
pub mod clock;
pub mod counts;
pub mod doctor;
pub mod export;
pub mod format;
pub mod history;
pub mod kubernetes;
pub mod memory;
pub mod pipeline;
pub mod problem;
pub mod process;
pub mod profile;
pub mod random;
pub mod raw;
pub mod replay;
pub mod retry;
pub mod runtime;
pub mod server;
pub mod store;
pub mod symbolize;
pub mod text;
pub mod top;
pub mod trust;
pub mod unwind;

/// Property tests give the same cases on every run, unless `PROPTEST_RNG_SEED` says otherwise.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let default = Config::default();
    let rng_seed =
        if default.rng_seed == RngSeed::Random { RngSeed::Fixed(7411) } else { default.rng_seed };
    Config { rng_seed, failure_persistence: None, ..default }
}
