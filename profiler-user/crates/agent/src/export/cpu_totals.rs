//! CPU seconds by service, function and watch, added up over windows, in a bounded number of series.

use foldhash::HashMap;
use model::text::{printable, shortened};
use model::{Frame, FrameKind, Hiding, Owner, Profile, label};
use regex::Regex;

use super::ranking::Ranking;

pub const OTHER: &str = "[other]";
const MAX_LABEL_BYTES: usize = 256;

#[derive(Clone, Debug)]
pub struct Watch {
    pub name: String,
    pub pattern: Regex,
}

/// Parts a service's name from its namespace. No label's value holds it.
const IN_NAMESPACE: char = '\0';

/// Parts a script's function from its file, in the same way.
const IN_FILE: char = '\0';

/// A service, and a mode, function or watch.
pub type Key = (String, String);

/// The name and namespace of a key's service. Outside Kubernetes the second is empty.
pub fn service_of((service, _): &Key) -> (&str, &str) {
    service.split_once(IN_NAMESPACE).unwrap_or((service, ""))
}

/// A key's mode, function or watch, and the file of a script's function. Others have none.
pub fn subject_of((_, subject): &Key) -> (&str, &str) {
    subject.split_once(IN_FILE).unwrap_or((subject, ""))
}

/// The file of a function such as `run (app.py)`, whose name alone may be another's too.
fn script_of<'a>(window: &'a Profile, frame: &Frame) -> Option<&'a str> {
    let file = window.string(frame.file);
    let name = window.string(frame.name).strip_suffix(')')?;
    name.strip_suffix(file.rsplit('/').next()?)?.ends_with(" (").then_some(file)
}

pub type Totals = HashMap<Key, f64>;

pub struct CpuTotals {
    watches: Vec<Watch>,
    services: Ranking<String>,
    functions: Ranking<Key>,
    /// Each also holds series that lost their place, so that one that comes back has not gone down.
    by_mode: Totals,
    by_function: Totals,
    by_watch: Totals,
}

fn label_value(text: &str) -> String {
    printable(&shortened(text, MAX_LABEL_BYTES)).into()
}

/// For each label set, as keys have it.
pub fn service_names(window: &Profile) -> Vec<String> {
    window
        .label_sets()
        .map(|labels| {
            let name = label_value(window.label(labels, label::SERVICE_NAME).unwrap_or(OTHER));
            match window.label(labels, label::NAMESPACE) {
                Some(namespace) => format!("{name}{IN_NAMESPACE}{}", label_value(namespace)),
                None => name,
            }
        })
        .collect()
}

impl CpuTotals {
    pub fn new(max_services: usize, max_functions: usize, watches: Vec<Watch>) -> Self {
        let (by_mode, by_function, by_watch) = Default::default();
        let (services, functions) = (Ranking::new(max_services), Ranking::new(max_functions));
        Self { watches, services, functions, by_mode, by_function, by_watch }
    }

    pub fn max_services(&self) -> usize {
        self.services.places()
    }

    pub fn add(&mut self, window: &Profile) {
        let Some((cpu, _)) = window.events().find(|(_, event)| event.is_cpu()) else { return };
        let length = window.span.map_or(0.0, |span| span.length_ns() as f64 / 1e9);
        let samples =
            || window.samples_of(cpu).map(|(key, value)| (key, value.weight as f64 / 1e9));
        let names = service_names(window);
        let by_service =
            sums(samples().map(|(key, seconds)| (&names[key.labels.index()], seconds)));
        self.services
            .update(by_service.into_iter().map(|(name, seconds)| (name.clone(), seconds)), length);
        let services: Vec<&str> = names
            .iter()
            .map(|name| if self.services.has_place(name) { name } else { OTHER })
            .collect();

        let by_leaf = sums(samples().map(|(key, seconds)| {
            let leaf = window
                .visible(window.stack(key.stack), Hiding::CHARGING)
                .next_back()
                .map(|leaf| window.frame(leaf));
            let function = leaf.map_or(OTHER, |leaf| window.string(leaf.name));
            let script = leaf.and_then(|leaf| script_of(window, leaf));
            let is_kernel = leaf.is_some_and(|leaf| leaf.owner() == Owner::Kernel);
            ((services[key.labels.index()], function, script, is_kernel), seconds)
        }));
        let mut by_function = Vec::new();
        for ((service, function, script, is_kernel), seconds) in by_leaf {
            for (mode, applies) in [("user", !is_kernel), ("system", is_kernel)] {
                *self.by_mode.entry((service.into(), mode.into())).or_default() +=
                    if applies { seconds } else { 0.0 };
            }
            let mut function = label_value(function);
            if is_kernel {
                function += FrameKind::Kernel.suffix();
            }
            if let Some(script) = script {
                function += &format!("{IN_FILE}{}", label_value(script));
            }
            by_function.push(((service.to_owned(), function), seconds));
        }
        self.functions.unseat(|(service, _)| service != OTHER && !self.services.has_place(service));
        let named = by_function.iter().filter(|((_, function), _)| function != OTHER);
        self.functions.update(named.cloned(), length);
        for (key, seconds) in by_function {
            let other = self.by_function.entry((key.0.clone(), OTHER.into())).or_default();
            *if self.functions.has_place(&key) {
                self.by_function.entry(key).or_default()
            } else {
                other
            } += seconds;
        }

        for watch in &self.watches {
            let matches = window.stacks_matching(&watch.pattern);
            let matching = samples().filter(|(key, _)| matches[key.stack.index()]);
            let amounts = matching.map(|(key, seconds)| (services[key.labels.index()], seconds));
            for (service, seconds) in sums(amounts) {
                *self.by_watch.entry((service.into(), watch.name.clone())).or_default() += seconds;
            }
        }
        for totals in [&mut self.by_mode, &mut self.by_function, &mut self.by_watch] {
            totals.retain(|(service, _), _| service == OTHER || self.services.remembers(service));
        }
        self.by_function.retain(|key, _| key.1 == OTHER || self.functions.remembers(key));
    }

    fn shown<'a>(&'a self, totals: &'a Totals) -> impl Iterator<Item = (&'a Key, f64)> {
        totals
            .iter()
            .filter(|((service, _), _)| service == OTHER || self.services.has_place(service))
            .map(|(key, seconds)| (key, *seconds))
    }

    pub fn by_mode(&self) -> impl Iterator<Item = (&Key, f64)> {
        self.shown(&self.by_mode)
    }

    pub fn by_function(&self) -> impl Iterator<Item = (&Key, f64)> {
        self.shown(&self.by_function)
            .filter(|(key, _)| key.1 == OTHER || self.functions.has_place(key))
    }

    pub fn by_watch(&self) -> impl Iterator<Item = (&Key, f64)> {
        self.shown(&self.by_watch)
    }
}

pub fn sums<K: Eq + std::hash::Hash>(amounts: impl Iterator<Item = (K, f64)>) -> HashMap<K, f64> {
    let mut sums = HashMap::default();
    amounts.for_each(|(key, amount)| *sums.entry(key).or_default() += amount);
    sums
}

#[cfg(test)]
mod tests {
    use super::*;
    use model::Event;
    use model::SampleKey;
    use model::Value;

    #[test]
    fn a_function_gives_up_its_place_with_its_service() {
        let mut totals = CpuTotals::new(1, 1, Vec::new());
        // The new service outweighs the old, but none of its functions outweighs the old one's.
        for (service, functions) in [("old", "a"), ("new", "bcd")] {
            let mut window = Profile::default();
            let event = window.intern_event(&Event::cpu(100));
            let labels = window.intern_labels([(label::SERVICE_NAME, service)]);
            for name in functions.chars() {
                let leaf = window.named_frame(&name.to_string(), FrameKind::Native);
                let stack = window.intern_stack(&[leaf]);
                window.add(SampleKey { event, labels, stack }, Value { samples: 1, weight: 1000 });
            }
            totals.add(&window);
        }
        let named = totals.by_function().map(|(key, _)| key).filter(|key| key.1 != OTHER);
        assert_eq!(named.collect::<Vec<_>>(), [&("new".to_owned(), "b".to_owned())]);
    }
}
