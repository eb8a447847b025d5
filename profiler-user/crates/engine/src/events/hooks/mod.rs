//! Tracepoints, uprobes and kprobes, which count how often a place is passed.

use model::{Event, Measure, Unit};

use super::kind::{Asked, EventSpec, Kind};
use super::source::{Rate, Source};

#[derive(Debug)]
pub struct Hooks;

impl Kind for Hooks {
    fn parse(&self, text: &str, asked: Asked) -> Option<EventSpec> {
        let is_word = |word: &str| {
            !word.is_empty()
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
                && !word.starts_with('.')
        };
        let source = match text.split_once(':').unwrap_or((text, "")) {
            ("uprobe", place) => {
                // A C++ or Rust name has colons of its own.
                let (path, symbol) = place.split_once(':').unwrap_or((place, ""));
                Source::Uprobe { path: path.into(), symbol: symbol.into() }
            }
            ("kprobe", symbol) if is_word(symbol) => Source::Kprobe { symbol: symbol.into() },
            (group, name) if is_word(group) && is_word(name) => {
                Source::Tracepoint { group: group.into(), name: name.into() }
            }
            _ => return None,
        };
        let rate = Rate::Every(asked.count.unwrap_or(1));
        Some(EventSpec { name: text.into(), kind: &Self, source, rate })
    }

    fn event(&self, spec: &EventSpec) -> Event {
        Event::flow(&spec.name, Unit::Count, Measure::Weight, spec.hits_per_sample())
    }
}
