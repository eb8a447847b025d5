//! Which samples, and which of their labels, an answer keeps.

use super::{Matchers, Profile, label};

#[derive(Clone, Debug, Default)]
pub enum KeptLabels {
    #[default]
    All,
    Only(Vec<String>),
    /// All but those that name single processes and threads, which multiply the samples.
    NotOfTasks,
}

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub matchers: Matchers,
    /// All events when absent.
    pub event: Option<String>,
    pub labels: KeptLabels,
}

impl Filter {
    pub fn keeping(labels: KeptLabels) -> Self {
        Self { labels, ..Self::default() }
    }

    pub fn keeps_event(&self, name: &str) -> bool {
        self.event.as_ref().is_none_or(|wanted| wanted == name)
    }

    pub fn keeps_label(&self, name: &str) -> bool {
        match &self.labels {
            KeptLabels::All => true,
            KeptLabels::Only(names) => names.iter().any(|kept| kept == name),
            KeptLabels::NotOfTasks => !label::OF_TASKS.contains(&name),
        }
    }

    /// Whether the answer depends on labels that roll-ups drop.
    pub fn needs_task_labels(&self) -> bool {
        let is_asked_for =
            |name| matches!(self.labels, KeptLabels::Only(_)) && self.keeps_label(name);
        self.matchers.comparisons().any(|(name, _)| label::OF_TASKS.contains(&name))
            || label::OF_TASKS.into_iter().any(is_asked_for)
    }
}

impl Profile {
    pub fn filtered(&self, filter: &Filter) -> Profile {
        let mut filtered = Profile::default();
        filtered.merge_filtered(self, filter);
        filtered
    }

    /// The totals of each label set, with no stacks.
    pub fn summary(&self) -> Profile {
        let mut summary = self.emptied();
        let (mut importer, stack) = (super::Importer::new(self), summary.intern_stack(&[]));
        for (key, value) in self.samples() {
            let labels = importer.labels(&mut summary, key.labels);
            summary.add(super::SampleKey { labels, stack, ..key }, value);
        }
        summary
    }
}
