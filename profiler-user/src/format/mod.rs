//! File formats, one module each: a [`Profile`] comes in and bytes go out.

pub mod folded;
pub mod pprof;
pub mod svg;

use std::io::{self, Write};
use std::path::Path;

use crate::profile::{EventId, Profile};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Folded stacks (.folded, .txt)
    Folded,
    /// A flame graph with zoom and search (.svg)
    Svg,
    /// Gzipped pprof (.pb.gz, .pprof)
    Pprof,
}

/// How to show a profile.
#[derive(Clone, Debug, Default)]
pub struct View {
    pub title: String,
    /// Labels whose values become the first frames of each stack.
    pub root_labels: Vec<String>,
    /// The event to show in formats that hold only one.
    pub event: EventId,
}

impl Format {
    pub const ENDINGS: [(&str, Self); 5] = [
        (".folded", Self::Folded),
        (".txt", Self::Folded),
        (".svg", Self::Svg),
        (".pb.gz", Self::Pprof),
        (".pprof", Self::Pprof),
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
            Self::Pprof => "application/octet-stream",
        }
    }

    pub fn write(self, profile: &Profile, view: &View, out: &mut dyn Write) -> io::Result<()> {
        match self {
            Self::Folded => folded::write(profile, view, out),
            Self::Svg => svg::write(profile, view, out),
            Self::Pprof => pprof::write(profile, view, out),
        }
    }
}
