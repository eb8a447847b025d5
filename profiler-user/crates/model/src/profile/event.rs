//! What was sampled, and how its values are read.

use super::sample::Value;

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
    /// The weight in periods, which is the number of samples unless some were passed over.
    Samples,
    Weight,
    Microseconds,
}

/// How an event's values relate to time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accrual {
    /// They add up over time, as CPU time and allocations do.
    Flow,
    /// Each is a reading of how much there is, as of live memory.
    Level,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// As `-e` spells it.
    pub name: String,
    pub accrual: Accrual,
    pub unit: Unit,
    pub measure: Measure,
    /// The nominal weight of one sample; 0 where it varies or is unknown.
    pub period: u64,
}

impl Event {
    pub const CPU: &str = "cpu-clock";
    pub const OFF_CPU: &str = "off-cpu";
    pub const WALL: &str = "wall";
    pub const HEAP: &str = "heap";
    pub const ALLOC: &str = "alloc";
    pub const RESIDENT: &str = "resident";
    pub const OOM_KILL: &str = "oom-kill";
    pub const OF_MEMORY: [&str; 4] = [Self::HEAP, Self::ALLOC, Self::RESIDENT, Self::OOM_KILL];

    /// Whether the event of this name is about waiting, and its samples have a reason.
    pub fn has_waits(name: &str) -> bool {
        [Self::WALL, Self::OFF_CPU].contains(&name)
    }

    pub fn flow(name: &str, unit: Unit, measure: Measure, period: u64) -> Self {
        Self { name: name.into(), accrual: Accrual::Flow, unit, measure, period }
    }

    /// One of [`Self::OF_MEMORY`].
    pub fn of_memory(name: &str) -> Self {
        let accrual = if [Self::HEAP, Self::RESIDENT].contains(&name) {
            Accrual::Level
        } else {
            Accrual::Flow
        };
        Self { accrual, ..Self::flow(name, Unit::Bytes, Measure::Weight, 0) }
    }

    pub fn is_level(&self) -> bool {
        self.accrual == Accrual::Level
    }

    pub fn cpu(frequency: u64) -> Self {
        let period = crate::time::SECOND_NS.checked_div(frequency).unwrap_or(0);
        Self::flow(Self::CPU, Unit::Nanoseconds, Measure::Samples, period)
    }

    /// Of a file that gives only counts.
    pub fn bare() -> Self {
        Self::flow("samples", Unit::Count, Measure::Samples, 1)
    }

    pub fn is_bare(&self) -> bool {
        self.name == "samples"
    }

    pub fn is_cpu(&self) -> bool {
        self.name == Self::CPU
    }

    /// The weight that one of [`Self::number`] stands for.
    pub fn step(&self) -> u64 {
        match self.measure {
            Measure::Samples => self.period.max(1),
            Measure::Weight => 1,
            Measure::Microseconds => 1000,
        }
    }

    pub fn number(&self, value: Value) -> u64 {
        let least = u64::from(self.measure == Measure::Samples && value.samples > 0);
        (value.weight.saturating_add(self.step() / 2) / self.step()).max(least)
    }

    /// What [`Self::number`] counts.
    pub fn noun(&self) -> &'static str {
        match (self.measure, self.unit) {
            (Measure::Samples, _) if self.period > 0 => "samples",
            (Measure::Microseconds, _) => "µs",
            (_, Unit::Count) => "events",
            (_, unit) => unit.name(),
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

    /// The mean weight of the samples in `total`, where it shows that fewer were taken than was set.
    pub fn thinned_period(&self, total: Value) -> Option<f64> {
        const TOLERANCE: f64 = 1.02;
        let mean = total.weight as f64 / total.samples as f64;
        (total.samples > 0 && self.period > 0 && mean > TOLERANCE * self.period as f64)
            .then_some(mean)
    }

    /// Such as `cpu-clock at 997 Hz`, for samples that add up to `total`.
    pub fn title(&self, total: Value) -> String {
        let (name, period) = (&self.name, self.period);
        let hertz = 1e9 / period as f64;
        match (self.unit, self.thinned_period(total)) {
            (_, None) if period <= 1 => name.clone(),
            (Unit::Nanoseconds, None) => format!("{name} at {hertz:.0} Hz"),
            (Unit::Nanoseconds, Some(mean)) => {
                format!("{name} at {:.1} Hz on average, not {hertz:.0}", 1e9 / mean)
            }
            (_, None) => format!("{name}, one sample in {period}"),
            (_, Some(mean)) => format!("{name}, one sample in {mean:.1} on average, not {period}"),
        }
    }
}
