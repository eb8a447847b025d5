//! Counts with fractions. Weights are whole numbers, so these are kept in millionths: always, so that
//! any two such files can be compared.

use model::{Event, Measure, Unit};

pub const PARTS: u64 = 1_000_000;
pub const WARNING: &str = "its counts have fractions, so they are shown in millionths";

pub fn event() -> Event {
    Event::flow("millionths", Unit::Count, Measure::Weight, 0)
}
