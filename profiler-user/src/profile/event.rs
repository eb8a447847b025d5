//! What was sampled, and how its values are read.

use super::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Nanoseconds,
    Count,
    Bytes,
}

impl Unit {
    /// As pprof spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Nanoseconds => "nanoseconds",
            Self::Count => "count",
            Self::Bytes => "bytes",
        }
    }
}

/// Which number stands for a stack where there is room for only one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Samples,
    Weight,
    Microseconds,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// As `-e` spells it.
    pub name: String,
    pub unit: Unit,
    pub measure: Measure,
    /// The nominal weight of one sample; 0 where it varies or is unknown.
    pub period: u64,
}

impl Event {
    pub const CPU: &str = "cpu-clock";

    pub fn cpu(frequency: u64) -> Self {
        let period = crate::clock::SECOND_NS.checked_div(frequency).unwrap_or(0);
        Self { name: Self::CPU.into(), unit: Unit::Nanoseconds, measure: Measure::Samples, period }
    }

    /// Of a file that gives only counts.
    pub fn bare() -> Self {
        Self { name: "samples".into(), unit: Unit::Count, measure: Measure::Samples, period: 1 }
    }

    pub fn is_bare(&self) -> bool {
        self.name == "samples"
    }

    pub fn is_cpu(&self) -> bool {
        self.name == Self::CPU
    }

    pub fn number(&self, value: Value) -> u64 {
        match self.measure {
            Measure::Samples => value.samples,
            Measure::Weight => value.weight,
            Measure::Microseconds => value.weight.saturating_add(500) / 1000,
        }
    }

    /// What [`Self::number`] counts.
    pub fn noun(&self) -> &'static str {
        match (self.measure, self.unit) {
            (Measure::Samples, _) => "samples",
            (Measure::Microseconds, _) => "µs",
            (Measure::Weight, Unit::Count) => "events",
            (Measure::Weight, unit) => unit.name(),
        }
    }

    /// A weight as people read it.
    pub fn describe(&self, weight: u64) -> String {
        match self.unit {
            Unit::Count => crate::text::grouped(weight),
            Unit::Bytes => crate::text::size(weight),
            Unit::Nanoseconds => crate::text::seconds(weight as f64 / 1e9),
        }
    }

    /// Such as `cpu-clock at 997 Hz`.
    pub fn title(&self) -> String {
        match (self.unit, self.period) {
            (_, 0 | 1) => self.name.clone(),
            (Unit::Nanoseconds, period) => {
                format!("{} at {:.0} Hz", self.name, 1e9 / period as f64)
            }
            (_, period) => format!("{}, one sample in {period}", self.name),
        }
    }
}
