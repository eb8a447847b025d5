//! Where `query` and `diff` read history: a folder, a running agent, or several.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use agent::{
    Answer, DEFAULT_ADDRESS, Fleet, History, Remote, Selection, Timeline, kept_apart, parse_url,
};
use anyhow::Result;
use model::Profile;
use model::text::{grouped, printable};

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
    ) -> Result<Timeline> {
        let timeline = match &self.data_dir {
            Some(folder) => {
                History::Folder(folder.clone()).timeline(selection, group_by, points, None)?
            }
            None => match <[Remote; 1]>::try_from(self.remotes()?) {
                Ok([remote]) => remote.timeline(selection, group_by, points)?,
                Err(remotes) => Fleet(remotes).timeline(selection, group_by, points)?,
            },
        };
        timeline.warnings.iter().for_each(|warning| log::warn!("{warning}"));
        Ok(timeline)
    }
}

fn announced(title: &str, Answer { profile, warnings, .. }: Answer) -> Profile {
    if let Some(span) = profile.span {
        let event = profile.main_event();
        let samples = event.map_or(0, |event| profile.total(event).samples);
        let [samples, lost] = [samples, profile.lost].map(grouped);
        let rate = event.map(|event| format!("; {}", printable(&profile.event_title(event))));
        say(&format!("{title}{span}: {samples} samples, {lost} lost{}", rate.unwrap_or_default()));
    }
    warnings.iter().for_each(|warning| log::warn!("{warning}"));
    profile
}
