//! Which samples, and which of their labels, an answer keeps.

use super::matcher::Matchers;
use crate::label;

#[derive(Clone, Debug, Default)]
pub enum KeptLabels {
    #[default]
    All,
    Only(Vec<String>),
    /// All but those that name single processes, threads and requests, which multiply the samples.
    NotOfTasks,
}

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub matchers: Matchers,
    /// All events when absent.
    pub event: Option<String>,
    pub labels: KeptLabels,
    /// They are left out where no event is named.
    pub unwanted_events: &'static [&'static str],
    /// It is kept too, for what it says of the other.
    pub companion_event: Option<&'static str>,
}

impl Filter {
    pub fn keeping(labels: KeptLabels) -> Self {
        Self { labels, ..Self::default() }
    }

    pub fn keeps_event(&self, name: &str) -> bool {
        self.companion_event == Some(name)
            || self
                .event
                .as_ref()
                .map_or(!self.unwanted_events.contains(&name), |wanted| wanted == name)
    }

    /// The same, but it also keeps that event and those labels.
    pub fn with_companion(&self, event: &'static str, labels: &[&str]) -> Self {
        let mut filter = Self { companion_event: Some(event), ..self.clone() };
        if let KeptLabels::Only(names) = &mut filter.labels {
            names.extend(labels.iter().map(|&name| name.to_owned()));
        }
        filter
    }

    pub fn keeps_label(&self, name: &str) -> bool {
        match &self.labels {
            KeptLabels::All => true,
            // Any view of waits needs the reason, to tell the idle.
            KeptLabels::Only(names) => {
                name == label::REASON || names.iter().any(|kept| label::is_same(kept, name))
            }
            KeptLabels::NotOfTasks => {
                label::survives_roll_ups(name)
                    || (self.matchers.trace().is_some() && label::is_request_id(name))
            }
        }
    }

    /// The labels that it tests or asks for.
    pub fn named_labels(&self) -> impl Iterator<Item = &str> {
        let asked_for = if let KeptLabels::Only(names) = &self.labels { &names[..] } else { &[] };
        let tested = self.matchers.comparisons().map(|(name, _)| name);
        tested.chain(asked_for.iter().map(String::as_str))
    }

    /// The first of those that roll-ups drop.
    pub fn label_of_windows(&self) -> Option<&str> {
        self.named_labels().find(|name| !label::survives_roll_ups(name))
    }
}
