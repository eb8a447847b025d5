//! The answers of history that is at hand.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use model::{Filter, KeptLabels, label};
use regex::Regex;

use super::apart::kept_apart;
use super::explain::label_values;
use super::past::{Labels, Past, Target, Values};
use super::selection::Selection;
use super::timeline::{Chart, Timeline};
use super::traces::Traces;
use super::{Answer, Files, History};
use crate::store::Resolution;

impl Past for History {
    fn subject(&self) -> String {
        host::procfs::host_name()
    }

    fn profile(&self, selection: &Selection, _: &[Regex]) -> Result<Answer> {
        self.stacks(selection)
    }

    fn sides(&self, selections: [&Selection; 2], _: &[Regex]) -> Result<[Answer; 2]> {
        let ask =
            |[before, after]: [&Selection; 2]| Ok([self.stacks(before)?, self.stacks(after)?]);
        if self.files().is_some() { ask(selections) } else { kept_apart(selections, ask) }
    }

    fn timeline(&self, selection: &Selection, chart: Chart) -> Result<Timeline> {
        self.over_time(selection, chart)
    }

    fn traces(&self, selection: &Selection, focus: Option<&Regex>, limit: usize) -> Result<Traces> {
        self.heaviest_traces(selection, focus, limit)
    }

    fn labels(&self, selection: &Selection) -> Result<Labels> {
        let summary = self.summary(selection, Resolution::Coarsest)?;
        Ok(Labels {
            labels: label_values(&summary).into_keys().map(Into::into).collect(),
            events: summary.events().map(|(_, event)| event.name.clone()).collect(),
            warnings: summary.warnings,
        })
    }

    fn values(&self, selection: &Selection, name: &str) -> Result<Values> {
        let summary = self.summary(selection, Resolution::Coarsest)?;
        let found = label_values(&summary).into_iter().filter(|(it, _)| label::is_same(it, name));
        let values = found.flat_map(|(_, values)| values).map(Into::into).collect();
        Ok(Values { values, warnings: summary.warnings }.capped())
    }

    fn targets(&self, Selection { range, filter }: &Selection) -> Result<Vec<Target>> {
        let labels = KeptLabels::Only(Target::LABELS.map(Into::into).into());
        let selection = Selection { range: *range, filter: Filter { labels, ..filter.clone() } };
        let summary = self.summary(&selection, Resolution::Coarsest)?;
        let (mut weights, main) = (BTreeMap::<_, u64>::new(), summary.main_event());
        for (key, value) in summary.samples() {
            let values = Target::LABELS.map(|name| summary.label(key.labels, name));
            *weights.entry(values).or_default() +=
                if Some(key.event) == main { value.weight } else { 0 };
        }
        let mut ranked =
            Vec::from_iter(weights.into_iter().filter(|([name, ..], _)| name.is_some()));
        ranked.sort_by_key(|&(_, weight)| Reverse(weight));
        if ranked.len() > Target::MAX {
            log::warn!(
                "the {} lightest services get no target",
                ranked.split_off(Target::MAX).len()
            );
        }
        let target = |values: [Option<&str>; 3]| {
            let pairs = std::iter::zip(Target::LABELS, values);
            let labels = pairs.filter_map(|(name, value)| Some((name.into(), value?.into())));
            Target { url: None, labels: labels.collect() }
        };
        Ok(ranked.into_iter().map(|(values, _)| target(values)).collect())
    }

    fn files(&self) -> Option<&Files> {
        if let Self::Files(files) = self { Some(files) } else { None }
    }
}
