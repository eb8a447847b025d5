//! Where `query` and `diff` read history: a folder or a running agent.

use std::path::PathBuf;

use anyhow::Result;

use super::agent::DEFAULT_ADDRESS;
use super::logging::say;
use super::remote::{Remote, parse_url};
use crate::history::{Answer, History, Selection, Timeline};

#[derive(clap::Args)]
pub struct Source {
    /// Read this folder, also while an agent writes it
    #[arg(long, value_name = "DIR", conflicts_with = "agent", help_heading = "Source")]
    data_dir: Option<PathBuf>,
    /// Ask this agent [default: the local one]
    #[arg(long, value_name = "URL", value_parser = parse_url, help_heading = "Source")]
    agent: Option<String>,
    /// The agent's bearer token
    #[arg(long, value_name = "FILE", env = "PILOTLIGHT_TOKEN_FILE", help_heading = "Source")]
    token_file: Option<PathBuf>,
    /// Trust this PEM certificate for HTTPS
    #[arg(long, value_name = "FILE", help_heading = "Source")]
    ca_file: Option<PathBuf>,
}

impl Source {
    fn remote(&self) -> Result<Remote> {
        let url = self.agent.clone().unwrap_or(format!("http://{DEFAULT_ADDRESS}"));
        Remote::new(&url, self.token_file.as_deref(), self.ca_file.as_deref())
    }

    /// Says what the answer covers, as `what`, and passes on its warnings.
    pub fn profile(
        &self,
        what: &str,
        selection: &Selection,
        group_by: &[String],
    ) -> Result<Answer> {
        let answer = match &self.data_dir {
            Some(folder) => History::Folder(folder.clone()).profile(selection)?,
            None => self.remote()?.profile(selection, group_by)?,
        };
        if let Some(span) = answer.profile.span {
            let samples =
                answer.profile.main_event().map_or(0, |event| answer.profile.total(event).samples);
            say(&format!(
                "{what}{span}: {} samples, {} lost",
                crate::text::grouped(samples),
                crate::text::grouped(answer.profile.lost)
            ));
        }
        answer.warnings.iter().for_each(|warning| log::warn!("{warning}"));
        Ok(answer)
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
            None => self.remote()?.timeline(selection, group_by, points)?,
        };
        timeline.warnings.iter().for_each(|warning| log::warn!("{warning}"));
        Ok(timeline)
    }
}
