//! A profile of several runs of one command, told apart by the label `run`.

use indexmap::IndexSet;

use super::Profile;
use super::sample::LabelsId;
use super::span::Extent;
use crate::label;

pub struct Runs {
    /// At least 1.
    pub count: usize,
    of_labels: Vec<usize>,
}

impl Runs {
    /// Counted from 0.
    pub fn of(&self, labels: LabelsId) -> usize {
        self.of_labels[labels.index()]
    }
}

impl Profile {
    /// Those that have a sample.
    pub fn runs(&self) -> Runs {
        let (mut names, mut of_labels) = (IndexSet::new(), vec![None; self.label_sets.len()]);
        for (key, _) in self.samples() {
            of_labels[key.labels.index()]
                .get_or_insert_with(|| names.insert_full(self.label(key.labels, label::RUN)).0);
        }
        let of_labels = of_labels.into_iter().map(Option::unwrap_or_default).collect();
        Runs { count: names.len().max(1), of_labels }
    }

    /// Adds a profile as one more run, or as several if it holds them.
    pub fn add_runs(&mut self, mut other: Profile) {
        let (first, runs) = (if self.is_empty() { 1 } else { self.runs().count + 1 }, other.runs());
        other.relabel(|_, labels| {
            Some(vec![(label::RUN.into(), (first + runs.of(labels)).to_string())])
        });
        other.follow_moved_scripts(self);
        let extent = match (self.extent, other.extent) {
            (_, extent) if first == 1 => extent,
            (Extent::Work, Extent::Work) => Extent::Work,
            (Extent::Time { sampled_ns: own }, Extent::Time { sampled_ns }) => {
                Extent::Time { sampled_ns: own.saturating_add(sampled_ns) }
            }
            _ => Extent::Unknown,
        };
        self.merge(&other);
        self.extent = extent;
    }
}
