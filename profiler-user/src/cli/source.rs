//! Where commands read history: a folder, a running agent, or several.

use std::path::PathBuf;

use agent::{Answer, Chart, Deploy, History, Manner, Past, Selection};
use anyhow::Result;
use model::text::{grouped, printable};
use model::{Filter, KeptLabels, Profile, SECOND_NS, Span, label, problem};
use regex::Regex;

use super::agents::{Agents, LISTS};
use super::logging::say;

#[derive(clap::Args)]
pub struct Source {
    /// Read this folder, also while an agent writes it [default: ask this host's agent]
    #[arg(long, value_name = "DIR", conflicts_with = LISTS, help_heading = "Source")]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    agents: Agents,
}

impl Source {
    pub fn past(&self) -> Result<Box<dyn Past>> {
        Ok(match &self.data_dir {
            Some(folder) => Box::new(History::Folder(folder.clone())),
            None => Box::new(self.agents.fleet(Manner::OF_COMMAND)?),
        })
    }

    /// Says what the answer rests on, after `title`, and passes on its warnings.
    pub fn profile(
        &self,
        title: &str,
        selection: &Selection,
        focus: &Option<Regex>,
    ) -> Result<Profile> {
        Ok(announced(title, self.past()?.profile(selection, focus.as_slice())?))
    }

    /// As [`Self::profile`], for the sides of a comparison.
    pub fn pair(
        &self,
        titles: [&str; 2],
        selections: [&Selection; 2],
        focus: &Option<Regex>,
    ) -> Result<[Profile; 2]> {
        let [before, after] = self.past()?.sides(selections, focus.as_slice())?;
        Ok([announced(titles[0], before), announced(titles[1], after)])
    }

    /// The changes of version in a range, oldest first; at least one. With no range, those of the
    /// last hour, else day, else month.
    pub fn deploys(&self, range: Option<Span>, filter: &Filter) -> Result<Vec<Deploy>> {
        const HOUR_NS: i64 = 3600 * SECOND_NS as i64;
        const POINTS: usize = 1000;
        let filter = Filter { labels: KeptLabels::Only(Vec::new()), ..filter.clone() };
        let (past, chart) = (self.past()?, Chart::new(label::HOST, POINTS, None));
        let within = |range| past.timeline(&Selection { range, filter: filter.clone() }, chart);
        let end_ns = host::clock::unix_ns();
        let usual =
            [1, 24, 31 * 24].map(|hours| Span { start_ns: end_ns - hours * HOUR_NS, end_ns });
        let mut warnings = Vec::new();
        let limits = range.unwrap_or(Span { start_ns: i64::MIN, end_ns });
        for range in range.map_or(usual.into(), |range| vec![range]) {
            let timeline = within(range)?;
            if let Some(last) = timeline.deploys.last() {
                // The search may have cut its sides short, or have been answered from coarse blocks.
                let around = last.surroundings();
                let around = Span {
                    start_ns: around.start_ns.max(limits.start_ns),
                    end_ns: around.end_ns.min(limits.end_ns),
                };
                let is_same = |it: &Deploy| it.is_same_change(last);
                let finer = within(around)?.deploys.into_iter().rfind(is_same);
                let mut deploys = timeline.deploys.clone();
                deploys.splice(deploys.len() - 1.., [finer.unwrap_or(last.clone())]);
                return Ok(deploys);
            }
            warnings = if timeline.series.is_empty() { timeline.warnings } else { Vec::new() };
        }
        let cause = ["no service has changed its version".to_owned()].into_iter().chain(warnings);
        let advice = "a script's version must be declared, as by OTEL_RESOURCE_ATTRIBUTES=service.version=1.2; or compare two ranges";
        Err(problem(Vec::from_iter(cause).join("; "), advice))
    }
}

/// The range that a profile covers, and its samples.
pub fn basis(profile: &Profile) -> Option<String> {
    let (span, event) = (profile.span?, profile.main_event());
    let samples = event.map_or(0, |event| profile.total(event).samples);
    let [samples, lost] = [samples, profile.lost].map(grouped);
    let rate = event.map(|event| format!("; {}", printable(&profile.event_title(event))));
    Some(format!("{span}: {samples} samples, {lost} lost{}", rate.unwrap_or_default()))
}

fn announced(title: &str, Answer { profile, warnings, .. }: Answer) -> Profile {
    if let Some(basis) = basis(&profile) {
        say(&format!("{title}{basis}"));
    }
    warnings.iter().for_each(|warning| log::warn!("{warning}"));
    profile
}
