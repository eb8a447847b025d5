//! File formats, one module each: a [`Profile`] comes in and bytes go out, or the reverse.

pub mod allowance;
pub mod diff;
pub mod folded;
pub mod html;
pub mod input;
pub mod jsonl;
pub mod perf;
pub mod pprof;
pub mod shape;
mod speedscope;
pub mod stream;
pub mod svg;
pub mod tree;

use std::io::{self, Write};
use std::path::Path;

use crate::profile::{EventId, KeptLabels, Profile, label};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Folded stacks (.folded, .txt)
    Folded,
    /// A flame graph with zoom and search (.svg)
    Svg,
    /// The web page with the profile inside, working offline (.html)
    Html,
    /// Gzipped pprof (.pb.gz, .pprof)
    Pprof,
    /// speedscope (.speedscope.json)
    Speedscope,
    /// perf.data, from `record` (.data)
    Perf,
    /// One JSON object a sample, from `record` or a perf.data file (.jsonl)
    Samples,
}

/// How to show a profile.
#[derive(Clone, Debug, Default)]
pub struct View {
    pub title: String,
    /// Labels whose values become the first frames of each stack.
    pub root_labels: Vec<String>,
    /// The event to show in formats that hold only one.
    pub event: EventId,
    pub shape: shape::Shape,
}

impl View {
    /// The labels in `group_by`, then the process's name, then the thread's if it is asked for.
    pub fn root_labels(group_by: &[String]) -> Vec<String> {
        let (inner, outer): (Vec<_>, Vec<_>) = group_by
            .iter()
            .filter(|name| *name != label::COMM)
            .cloned()
            .partition(|name| name == label::THREAD);
        [outer, vec![label::COMM.into()], inner].concat()
    }

    /// The labels that an answer needs, where one of its formats may have room for all.
    pub fn kept_labels(has_room_for_all: bool, group_by: &[String]) -> KeptLabels {
        let names_tasks = group_by.iter().any(|name| label::OF_TASKS.contains(&name.as_str()));
        if has_room_for_all && !names_tasks {
            KeptLabels::NotOfTasks
        } else {
            KeptLabels::Only(Self::root_labels(group_by))
        }
    }

    /// Shows the profile's main event.
    pub fn of(profile: &Profile, title: String, group_by: &[String]) -> Self {
        Self {
            title,
            root_labels: Self::root_labels(group_by),
            event: profile.main_event().unwrap_or_default(),
            shape: Default::default(),
        }
    }
}

impl Format {
    /// Whether it holds single samples, not their sums.
    pub fn is_streamed(self) -> bool {
        matches!(self, Self::Perf | Self::Samples)
    }

    /// Whether it has room for every label.
    pub fn keeps_labels(self) -> bool {
        matches!(self, Self::Pprof | Self::Html)
    }

    pub const ENDINGS: [(&str, Self); 9] = [
        (".folded", Self::Folded),
        (".txt", Self::Folded),
        (".svg", Self::Svg),
        (".html", Self::Html),
        (".pb.gz", Self::Pprof),
        (".pprof", Self::Pprof),
        (".speedscope.json", Self::Speedscope),
        (".data", Self::Perf),
        (".jsonl", Self::Samples),
    ];

    pub fn of_path(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        Self::ENDINGS
            .into_iter()
            .find(|(ending, _)| name.ends_with(ending))
            .map(|(_, format)| format)
    }

    pub fn ending(self) -> &'static str {
        Self::ENDINGS
            .into_iter()
            .find(|(_, format)| *format == self)
            .map_or("", |(ending, _)| ending)
    }

    pub fn content_type(self) -> &'static str {
        match self {
            Self::Folded => "text/plain; charset=utf-8",
            Self::Svg => "image/svg+xml",
            Self::Html => "text/html; charset=utf-8",
            Self::Pprof | Self::Perf | Self::Samples => "application/octet-stream",
            Self::Speedscope => "application/json",
        }
    }

    pub fn write(self, profile: &Profile, view: &View, out: &mut dyn Write) -> io::Result<()> {
        match self {
            Self::Folded => folded::write(profile, view, out),
            Self::Svg => svg::write(profile, view, out),
            Self::Html => html::write(profile, view, None, out),
            Self::Pprof => pprof::write(profile, view, out),
            Self::Speedscope => speedscope::write(profile, view, out),
            Self::Perf | Self::Samples => Err(io::Error::other(
                "this format holds single samples, which a profile no longer has",
            )),
        }
    }
}
