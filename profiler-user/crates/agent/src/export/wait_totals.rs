//! Seconds of waiting by service and reason, added up over windows, in a bounded number of series.

use model::{Event, Profile, Reason, label};

use super::cpu_totals::{Key, OTHER, Totals, service_names, sums};
use super::ranking::Ranking;

pub struct WaitTotals {
    services: Ranking<String>,
    /// It also holds series that lost their place, so that one that comes back has not gone down.
    by_reason: Totals,
}

impl WaitTotals {
    pub fn new(max_services: usize) -> Self {
        Self { services: Ranking::new(max_services), by_reason: Totals::default() }
    }

    pub fn add(&mut self, window: &Profile) {
        /// A service that is only idle gets a place that no other wants.
        const IDLE_WORTH: f64 = 1e-6;
        let Some(event) = window.event_named(Event::WALL).or(window.event_named(Event::OFF_CPU))
        else {
            return;
        };
        let names = service_names(window);
        let waits = sums(window.samples_of(event).filter_map(|(key, value)| {
            let reason = window
                .label(key.labels, label::REASON)
                .filter(|&it| it != Reason::Running.label())?;
            Some(((&names[key.labels.index()], reason), value.weight as f64 / 1e9))
        }));
        let worth = |reason| if reason == Reason::Idle.label() { IDLE_WORTH } else { 1.0 };
        let heats = waits
            .iter()
            .map(|(&(service, reason), seconds)| (service.clone(), seconds * worth(reason)));
        self.services.update(heats, window.span.map_or(0.0, |span| span.length_ns() as f64 / 1e9));
        for ((service, reason), seconds) in waits {
            let service = if self.services.has_place(service) { service } else { OTHER };
            *self.by_reason.entry((service.into(), reason.into())).or_default() += seconds;
        }
        self.by_reason
            .retain(|(service, _), _| service == OTHER || self.services.remembers(service));
    }

    pub fn by_reason(&self) -> impl Iterator<Item = (&Key, f64)> {
        let is_shown =
            |((service, _), _): &(&Key, _)| service == OTHER || self.services.has_place(service);
        self.by_reason.iter().map(|(key, seconds)| (key, *seconds)).filter(is_shown)
    }
}
