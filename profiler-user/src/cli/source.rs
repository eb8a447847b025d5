//! Where commands read history: a folder, a running agent, or several.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use agent::{
    Answer, DEFAULT_ADDRESS, Deploy, Fleet, History, Remote, Selection, Timeline, Traces,
    kept_apart, parse_url,
};
use anyhow::Result;
use model::text::{grouped, printable};
use model::{Filter, KeptLabels, Profile, SECOND_NS, Span, label, problem};

use super::logging::say;
use super::push_options::parse_timeout;

#[derive(clap::Args)]
pub struct Source {
    /// Read this folder, also while an agent writes it
    #[arg(long, value_name = "DIR", conflicts_with = "agent", help_heading = "Source")]
    data_dir: Option<PathBuf>,
    /// Ask this agent. Repeatable: the answers are merged [default: the local one]
    #[arg(long, value_name = "URL", value_parser = parse_url, value_delimiter = ',', help_heading = "Source")]
    agent: Vec<String>,
    /// How long each agent may take [default: 90s]
    #[arg(long, value_name = "TIME", value_parser = parse_timeout, help_heading = "Source")]
    timeout: Option<Duration>,
    /// The agent's bearer token
    #[arg(long, value_name = "FILE", env = "PILOTLIGHT_TOKEN_FILE", help_heading = "Source")]
    token_file: Option<PathBuf>,
    /// Trust this PEM certificate for HTTPS
    #[arg(long, value_name = "FILE", help_heading = "Source")]
    ca_file: Option<PathBuf>,
}

impl Source {
    /// An agent that is named twice is asked once.
    fn remotes(&self) -> Result<Vec<Remote>> {
        let local = format!("http://{DEFAULT_ADDRESS}");
        let urls: BTreeSet<_> =
            self.agent.iter().chain(self.agent.is_empty().then_some(&local)).collect();
        // An https URL sorts last, and is the one that needs certificates.
        let last = urls.last().copied().unwrap_or(&local);
        let shared = Remote::new(last, self.token_file.as_deref(), self.ca_file.as_deref())?;
        Ok(urls.iter().map(|url| shared.at(url, self.timeout)).collect())
    }

    /// One answer for each selection.
    fn ask(&self, selections: &[&Selection], group_by: &[String]) -> Result<Vec<Answer>> {
        let each = |ask: &dyn Fn(&Selection) -> Result<Answer>| {
            selections.iter().map(|selection| ask(selection)).collect()
        };
        match &self.data_dir {
            Some(folder) => each(&|selection| History::Folder(folder.clone()).profile(selection)),
            None => match <[Remote; 1]>::try_from(self.remotes()?) {
                Ok([remote]) => each(&|selection| remote.profile(selection, group_by)),
                Err(remotes) => Fleet(remotes).profiles(selections, group_by),
            },
        }
    }

    /// Says what the answer rests on, after `title`, and passes on its warnings.
    pub fn profile(
        &self,
        title: &str,
        selection: &Selection,
        group_by: &[String],
    ) -> Result<Profile> {
        Ok(announced(title, self.ask(&[selection], group_by)?.swap_remove(0)))
    }

    /// As [`Self::profile`], for the sides of a comparison.
    pub fn pair(&self, titles: [&str; 2], selections: [&Selection; 2]) -> Result<[Profile; 2]> {
        let [before, after] = kept_apart(selections, |selections| {
            let mut answers = self.ask(&selections, &[])?;
            Ok([answers.remove(0), answers.remove(0)])
        })?;
        Ok([announced(titles[0], before), announced(titles[1], after)])
    }

    pub fn timeline(
        &self,
        selection: &Selection,
        group_by: &str,
        points: usize,
        focus: Option<&regex::Regex>,
    ) -> Result<Timeline> {
        match &self.data_dir {
            Some(folder) => {
                History::Folder(folder.clone()).timeline(selection, group_by, points, focus)
            }
            None => match <[Remote; 1]>::try_from(self.remotes()?) {
                Ok([remote]) => remote.timeline(selection, group_by, points, focus),
                Err(remotes) => Fleet(remotes).timeline(selection, group_by, points, focus),
            },
        }
    }

    pub fn traces(
        &self,
        selection: &Selection,
        focus: Option<&regex::Regex>,
        limit: usize,
    ) -> Result<Traces> {
        match &self.data_dir {
            Some(folder) => History::Folder(folder.clone()).traces(selection, focus, limit),
            None => match <[Remote; 1]>::try_from(self.remotes()?) {
                Ok([remote]) => remote.traces(selection, focus, limit),
                Err(remotes) => Fleet(remotes).traces(selection, focus, limit),
            },
        }
    }

    /// The changes of version in a range, oldest first; at least one. With no range, those of the
    /// last hour, else day, else month.
    pub fn deploys(&self, range: Option<Span>, filter: &Filter) -> Result<Vec<Deploy>> {
        const HOUR_NS: i64 = 3600 * SECOND_NS as i64;
        const POINTS: usize = 1000;
        let filter = Filter { labels: KeptLabels::Only(Vec::new()), ..filter.clone() };
        let within = |range| {
            self.timeline(&Selection { range, filter: filter.clone() }, label::HOST, POINTS, None)
        };
        let end_ns = host::clock::unix_ns();
        let usual =
            [1, 24, 31 * 24].map(|hours| Span { start_ns: end_ns - hours * HOUR_NS, end_ns });
        let mut warnings = Vec::new();
        for range in range.map_or(usual.into(), |range| vec![range]) {
            let timeline = within(range)?;
            if let Some(last) = timeline.deploys.last() {
                // A long range is answered from coarse blocks, and the hours around it from finer ones.
                let [start_ns, end_ns] =
                    [last.before_ms[0], last.after_ms[1]].map(|ms| ms * 1_000_000);
                let is_same = |it: &Deploy| it.is_same_change(last);
                let finer = within(Span { start_ns, end_ns })?.deploys.into_iter().rfind(is_same);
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
