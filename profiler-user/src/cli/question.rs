//! Which samples `query` and `annotate` are asked about: those of files, or of a range of history.

use std::path::PathBuf;

use agent::{Moment, Selection, Traces};
use anyhow::Result;
use model::{KeptLabels, Profile, usage};

use super::agents::LISTS;
use super::files;
use super::narrowing::Narrowing;
use super::recordings::Recordings;
use super::source::Source;

#[derive(clap::Args)]
pub struct Question {
    /// Read these profiles, and not history; `-` is standard input
    #[arg(value_name = "FILE", conflicts_with_all = ["since", "until", "data_dir", LISTS])]
    files: Vec<PathBuf>,
    /// From this time: 15m, 03:12, "2026-12-25 03:12", RFC 3339 or Unix time [default: 15m before --until; for one trace_id, all history]
    #[arg(long, value_name = "TIME", value_parser = Moment::on_command_line, allow_hyphen_values = true, help_heading = "Selection")]
    since: Option<Moment>,
    /// Up to this time [default: now]
    #[arg(long, value_name = "TIME", value_parser = Moment::on_command_line, allow_hyphen_values = true, help_heading = "Selection")]
    until: Option<Moment>,
    #[command(flatten)]
    pub narrowing: Narrowing,
    #[command(flatten)]
    pub source: Source,
    #[command(flatten)]
    recordings: Recordings,
}

impl Question {
    pub fn selection(&self, labels: KeptLabels) -> Result<Selection> {
        Selection::new(self.since, self.until, self.narrowing.filter(labels))
            .map_err(|cause| usage(cause, "swap --since and --until"))
    }

    /// With at least these labels.
    pub fn profile(&self, labels: KeptLabels) -> Result<Profile> {
        let selection = self.selection(labels)?;
        let profile = match &self.files[..] {
            [] => self.source.profile("", &selection, &self.narrowing.focus)?,
            paths => {
                let profile =
                    files::narrowed(files::read(paths, &self.recordings)?, &selection.filter)?;
                let notes = profile.main_event().map(|event| profile.wait_notes(event));
                notes.into_iter().flatten().for_each(|note| log::warn!("{note}"));
                profile
            }
        };
        Ok(self.narrowing.focused(profile))
    }

    pub fn traces(&self, limit: usize) -> Result<Traces> {
        if self.files.is_empty() {
            self.source.past()?.traces(
                &self.selection(KeptLabels::All)?,
                self.narrowing.focus.as_ref(),
                limit,
            )
        } else {
            Ok(Traces::of(&self.profile(KeptLabels::All)?, None, limit))
        }
    }

    pub fn title(&self) -> String {
        match &self.narrowing.matchers {
            _ if !self.files.is_empty() => files::title(&self.files),
            Some(matchers) if !matchers.text().is_empty() => matchers.text().into(),
            _ => "all processes".into(),
        }
    }
}
