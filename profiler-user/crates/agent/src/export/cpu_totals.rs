//! CPU seconds by service, function and watch, added up over windows, in a bounded number of series.

use foldhash::HashMap;
use model::text::{printable, shortened};
use model::{Frame, FrameKind, Hiding, LabelsId, Owner, Profile, label};
use regex::Regex;

use super::ranking::Ranking;

pub use label::OTHER;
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

/// Parts a mode from the values of a request's labels, and those from each other.
const FOR_REQUEST: &str = "\0";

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
    /// The labels of requests that split the modes, and their combinations that have a series.
    request_labels: Vec<String>,
    requests: Ranking<Key>,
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
        let (request_labels, requests) = (Vec::new(), Ranking::new(0));
        Self {
            watches,
            services,
            functions,
            request_labels,
            requests,
            by_mode,
            by_function,
            by_watch,
        }
    }

    pub fn split_by(self, request_labels: Vec<String>, max_requests: usize) -> Self {
        Self { request_labels, requests: Ranking::new(max_requests), ..self }
    }

    pub fn request_labels(&self) -> &[String] {
        &self.request_labels
    }

    /// The same value for each of those labels.
    fn request_of_all(&self, value: &str) -> String {
        vec![value; self.request_labels.len()].join(FOR_REQUEST)
    }

    fn has_series(&self, (service, subject): &Key, is_kept: impl Fn(&Key) -> bool) -> bool {
        let request = subject.split_once(FOR_REQUEST).map_or("", |(_, request)| request);
        request == self.request_of_all("")
            || request == self.request_of_all(OTHER)
            || is_kept(&(service.clone(), request.into()))
    }

    /// For each label set, what it counts under.
    fn rank_requests(
        &mut self,
        window: &Profile,
        services: &[&str],
        seconds: impl Iterator<Item = (LabelsId, f64)>,
        length: f64,
    ) -> Vec<String> {
        let request_of = |labels| {
            let values = self
                .request_labels
                .iter()
                .map(|name| label_value(window.label(labels, name).unwrap_or_default()));
            Vec::from_iter(values).join(FOR_REQUEST)
        };
        let keys = Vec::from_iter(
            window.label_sets().map(|it| (services[it.index()].to_owned(), request_of(it))),
        );
        let (none, other) = (self.request_of_all(""), self.request_of_all(OTHER));
        let amounts = sums(seconds.map(|(labels, seconds)| (&keys[labels.index()], seconds)));
        let named =
            amounts.into_iter().filter(|((_, request), _)| *request != none && *request != other);
        self.requests.unseat(|(service, _)| service != OTHER && !self.services.has_place(service));
        self.requests.update(named.map(|(key, seconds)| (key.clone(), seconds)), length);
        let shown = |key: Key| {
            if key.1 == none || self.requests.has_place(&key) { key.1 } else { other.clone() }
        };
        keys.into_iter().map(shown).collect()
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

        let requests = self.rank_requests(
            window,
            &services,
            samples().map(|(key, seconds)| (key.labels, seconds)),
            length,
        );

        let by_leaf = sums(samples().map(|(key, seconds)| {
            let leaf = window
                .visible(window.stack(key.stack), Hiding::CHARGING)
                .next_back()
                .map(|leaf| window.frame(leaf));
            let function = leaf.map_or(OTHER, |leaf| window.string(leaf.name));
            let script = leaf.and_then(|leaf| script_of(window, leaf));
            let is_kernel = leaf.is_some_and(|leaf| leaf.owner() == Owner::Kernel);
            (
                (
                    services[key.labels.index()],
                    &requests[key.labels.index()],
                    function,
                    script,
                    is_kernel,
                ),
                seconds,
            )
        }));
        let mut by_function = Vec::new();
        for ((service, request, function, script, is_kernel), seconds) in by_leaf {
            for (mode, applies) in [("user", !is_kernel), ("system", is_kernel)] {
                *self
                    .by_mode
                    .entry((service.into(), [mode, request].join(FOR_REQUEST)))
                    .or_default() += if applies { seconds } else { 0.0 };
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
        let mut by_mode = std::mem::take(&mut self.by_mode);
        by_mode.retain(|key, _| self.has_series(key, |request| self.requests.remembers(request)));
        self.by_mode = by_mode;
        self.by_function.retain(|key, _| key.1 == OTHER || self.functions.remembers(key));
    }

    fn shown<'a>(&'a self, totals: &'a Totals) -> impl Iterator<Item = (&'a Key, f64)> {
        totals
            .iter()
            .filter(|((service, _), _)| service == OTHER || self.services.has_place(service))
            .map(|(key, seconds)| (key, *seconds))
    }

    /// Each series's mode, and then its value of each of [`Self::request_labels`].
    pub fn by_mode(&self) -> impl Iterator<Item = (&Key, Vec<&str>, f64)> {
        let shown = self
            .shown(&self.by_mode)
            .filter(|(key, _)| self.has_series(key, |it| self.requests.has_place(it)));
        let count = 1 + self.request_labels.len();
        shown.map(move |(key, seconds)| {
            (key, key.1.split(FOR_REQUEST).take(count).collect(), seconds)
        })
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
