//! The events of `perf script`, which are known only once all their samples are.

use anyhow::Result;
use engine::{Counter, named_counters};
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use model::{Event, LabelsId, Measure, Profile, SampleKey, StackId, Unit, Value, problem};

const MAX_EVENTS: usize = 1024;

struct Samples {
    /// Absent when they differ, or were not printed.
    common_period: Option<u64>,
    values: IndexMap<(LabelsId, StackId), Value, RandomState>,
}

/// By the name as it was printed, and whether periods were.
#[derive(Default)]
pub struct Events<'a>(IndexMap<(&'a str, bool), Samples, RandomState>);

impl<'a> Events<'a> {
    pub fn add(
        &mut self,
        name: &'a str,
        period: Option<u64>,
        key: (LabelsId, StackId),
    ) -> Result<()> {
        let first = || Samples { common_period: period, values: IndexMap::default() };
        let samples = self.0.entry((name, period.is_some())).or_insert_with(first);
        if samples.common_period != period {
            samples.common_period = None;
        }
        *samples.values.entry(key).or_default() +=
            Value { samples: 1, weight: period.unwrap_or(1) };
        if self.0.len() > MAX_EVENTS {
            let cause = "it holds more than the limit of 1,024 events";
            return Err(problem(
                cause,
                "print each on its own, with `perf script --per-event-dump`",
            ));
        }
        Ok(())
    }

    pub fn move_into(self, profile: &mut Profile) {
        let is_alone = self.0.len() == 1;
        for ((printed, has_periods), Samples { common_period, values }) in self.0 {
            let event = if has_periods {
                weighed_event(printed, common_period.unwrap_or(0))
            } else {
                counted_event(printed, is_alone)
            };
            let event = profile.intern_event(&event);
            for ((labels, stack), value) in values {
                profile.add(SampleKey { event, labels, stack }, value);
            }
        }
    }
}

fn weighed_event(printed: &str, period: u64) -> Event {
    match counter(printed) {
        Some((name, counter)) if counter.is_clock() => {
            let measure = if period > 0 { Measure::Samples } else { Measure::Weight };
            Event::flow(&name, Unit::Nanoseconds, measure, period)
        }
        Some((name, _)) => Event::flow(&name, Unit::Count, Measure::Weight, period),
        None if printed.is_empty() => Event::flow("events", Unit::Count, Measure::Weight, period),
        None => Event::flow(printed, Unit::Count, Measure::Weight, period),
    }
}

/// Samples of a counter must not pass for what it counts. A tracepoint's are printed with no period.
fn counted_event(printed: &str, is_alone: bool) -> Event {
    match counter(printed) {
        None if !printed.is_empty() => Event { name: printed.into(), ..Event::bare() },
        Some((name, _)) if !is_alone => {
            Event { name: format!("samples-of-{name}"), ..Event::bare() }
        }
        _ => Event::bare(),
    }
}

/// With the name that it gets from perf.data, so that profiles from both can be compared.
fn counter(printed: &str) -> Option<(String, Counter)> {
    let (head, rest) = printed.split_once([':', '/']).unwrap_or((printed, ""));
    // To perf, `cpu/…/` is the processor's unit of counters, and not our short name for its clock.
    let is_alias = |alias: &str| alias == head && !["", "cpu"].contains(&alias);
    let (name, _, counter) =
        named_counters().find(|(name, alias, _)| name == head || is_alias(alias))?;
    let modifiers = rest.rsplit([':', '/']).next().unwrap_or_default();
    let suffix = match (modifiers.contains('u'), modifiers.contains('k')) {
        (true, false) => ":u",
        (false, true) => ":k",
        _ => "",
    };
    Some((name + suffix, counter))
}
