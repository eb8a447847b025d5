//! Levels, which are read and not added up, and what profiles say about memory.

use std::collections::BTreeSet;

use super::Profile;
use super::event::Event;
use super::sample::{EventId, LabelsId, SampleKey, Value};
use crate::memory::Resident;
use crate::{label, text};

/// A process that the kernel killed for lack of memory.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Kill {
    pub time_ms: i64,
    pub service: String,
    pub resident_bytes: u64,
}

impl Kill {
    /// Those that [`Profile::kills`] reads.
    pub const LABELS: [&str; 3] = [label::SERVICE_NAME, label::KILLED_AT, label::KILLED_BYTES];
}

impl std::fmt::Display for Kill {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let time = jiff::Timestamp::from_millisecond(self.time_ms).unwrap_or_default();
        let time = time.to_zoned_datetime(jiff::tz::TimeZone::system());
        let (service, size) = (text::printable(&self.service), text::size(self.resident_bytes));
        write!(
            formatter,
            "{service} was killed for lack of memory at {}, with {size} resident",
            time.strftime("%F %T %Z")
        )
    }
}

impl Profile {
    /// Whether it holds a reading: a sample of any level.
    pub fn has_reading(&self) -> bool {
        self.samples().any(|(key, _)| self.event(key.event).is_level())
    }

    /// Makes room for a later reading, and returns the one that was there.
    pub fn take_reading(&mut self) -> Vec<(SampleKey, Value)> {
        if !self.events.iter().any(Event::is_level) {
            return Vec::new();
        }
        let (reading, flows): (Vec<_>, _) =
            self.samples.take().into_iter().partition(|(key, _)| self.event(key.event).is_level());
        flows.into_iter().for_each(|(key, value)| self.add(key, value));
        reading
    }

    /// Puts back what [`Self::take_reading`] gave, unless a later reading has been added since.
    pub fn keep_latest_reading(&mut self, earlier: Vec<(SampleKey, Value)>) {
        if !earlier.is_empty() && !self.has_reading() {
            earlier.into_iter().for_each(|(key, value)| self.add(key, value));
        }
    }

    /// Oldest first.
    pub fn kills(&self) -> Vec<Kill> {
        let Some(event) = self.event_named(Event::OOM_KILL) else { return Vec::new() };
        let kill = |labels| {
            let time: jiff::Timestamp = self.label(labels, label::KILLED_AT)?.parse().ok()?;
            let resident_bytes = self.label(labels, label::KILLED_BYTES)?.parse().ok()?;
            let service = self.label(labels, label::SERVICE_NAME).unwrap_or("a process").into();
            Some(Kill { time_ms: time.as_millisecond(), service, resident_bytes })
        };
        let counted = self.samples_of(event).filter(|(_, value)| value.samples > 0);
        counted
            .filter_map(|(key, _)| kill(key.labels))
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    /// How much of their services' memory the samples of `heap` explain, if this has both.
    pub fn explained_memory(&self) -> Option<String> {
        let [heap, resident] = [Event::HEAP, Event::RESIDENT].map(|name| self.event_named(name));
        let owner = |labels: LabelsId| self.label(labels, label::SERVICE_NAME);
        let owners = BTreeSet::from_iter(self.samples_of(heap?).map(|(key, _)| owner(key.labels)));
        let is_theirs = |labels| {
            self.label(labels, label::MEMORY) == Some(Resident::ANONYMOUS)
                && owners.contains(&owner(labels))
        };
        let sum = |event: EventId| {
            self.samples_of(event)
                .filter(|(key, _)| is_theirs(key.labels))
                .map(|(_, value)| value)
                .sum::<Value>()
        };
        let sized =
            BTreeSet::from_iter(self.samples_of(resident?).map(|(key, _)| owner(key.labels)));
        let held: Value = self
            .samples_of(heap?)
            .filter(|(key, _)| sized.contains(&owner(key.labels)))
            .map(|(_, value)| value)
            .sum();
        // Without the size of most of it, a share would mislead.
        let whole = self.total(heap?).weight;
        let (held, all) =
            (Some(held.weight).filter(|&held| held >= whole / 10 * 9)?, sum(resident?).weight);
        let [held_text, all_text] = [held, all].map(text::size);
        (all > 0).then(|| match 100.0 * held as f64 / all as f64 {
            share @ ..=100.0 => format!("the heap profile's {held_text} explain {share:.0}% of its services' {all_text} of anonymous memory"),
            _ => format!("the heap profile's {held_text} are more than its services' {all_text} of anonymous memory: it is sampled, and counts blocks that are not in RAM"),
        })
    }
}
