//! Each service's size as last read, and its kills for lack of memory, in a bounded number of series.

use model::{Event, Profile, label};

use super::cpu_totals::{Key, OTHER, Totals, service_names, sums};
use super::ranking::Ranking;

pub struct MemoryTotals {
    services: Ranking<String>,
    by_kind: Totals,
    kills: Totals,
}

impl MemoryTotals {
    pub fn new(max_services: usize) -> Self {
        Self {
            services: Ranking::new(max_services),
            by_kind: Totals::default(),
            kills: Totals::default(),
        }
    }

    pub fn add(&mut self, window: &Profile) {
        let names = service_names(window);
        let of =
            |name| window.event_named(name).into_iter().flat_map(|event| window.samples_of(event));
        // A victim may not have lived to a reading.
        let heats = sums(
            of(Event::RESIDENT)
                .chain(of(Event::OOM_KILL))
                .map(|(key, value)| (&names[key.labels.index()], value.weight as f64)),
        );
        let seconds = window.span.map_or(0.0, |span| span.length_ns() as f64 / 1e9);
        self.services.update(
            heats.into_iter().map(|(name, bytes)| (name.clone(), bytes * seconds)),
            seconds,
        );
        let shown =
            |name: &String| if self.services.has_place(name) { name.clone() } else { OTHER.into() };
        if window.has_reading() || seconds >= 10.0 {
            self.by_kind.clear();
        }
        for (key, value) in of(Event::RESIDENT) {
            let (service, kind) = (
                shown(&names[key.labels.index()]),
                window.label(key.labels, label::MEMORY).unwrap_or_default(),
            );
            // Prometheus sees no increase in a counter that starts at 1.
            self.kills.entry((service.clone(), String::new())).or_default();
            *self.by_kind.entry((service, kind.into())).or_default() += value.weight as f64;
        }
        for (key, value) in of(Event::OOM_KILL) {
            *self.kills.entry((shown(&names[key.labels.index()]), String::new())).or_default() +=
                value.samples as f64;
        }
        self.kills.retain(|(service, _), _| service == OTHER || self.services.remembers(service));
    }

    pub fn resident(&self) -> impl Iterator<Item = (&Key, f64)> {
        self.by_kind.iter().map(|(key, bytes)| (key, *bytes))
    }

    pub fn kills(&self) -> impl Iterator<Item = (&Key, f64)> {
        let is_shown =
            |((service, _), _): &(&Key, _)| service == OTHER || self.services.has_place(service);
        self.kills.iter().map(|(key, count)| (key, *count)).filter(is_shown)
    }
}
