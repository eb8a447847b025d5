//! The formats that are written, and how to tell them by name.

use std::io::{self, Write};
use std::path::Path;

use model::{Hiding, Profile};

use crate::view::View;
use crate::{folded, html, llvm, pgo, pprof, speedscope, svg};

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
    /// pprof for `go build -pgo` (.pgo)
    Pgo,
    /// A sample profile for clang and rustc (.afdo.txt)
    Llvm,
    /// perf.data, from `record` (.data)
    Perf,
    /// One JSON object a sample, from `record` or a perf.data file (.jsonl)
    Samples,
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

    pub const ENDINGS: [(&str, Self); 11] = [
        (".afdo.txt", Self::Llvm),
        (".folded", Self::Folded),
        (".txt", Self::Folded),
        (".svg", Self::Svg),
        (".html", Self::Html),
        (".pb.gz", Self::Pprof),
        (".pprof", Self::Pprof),
        (".speedscope.json", Self::Speedscope),
        (".pgo", Self::Pgo),
        (".data", Self::Perf),
        (".jsonl", Self::Samples),
    ];

    pub fn of_path(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        let found = Self::ENDINGS.into_iter().find(|(ending, _)| name.ends_with(ending));
        found.map(|(_, format)| format)
    }

    pub fn ending(self) -> &'static str {
        let found = Self::ENDINGS.into_iter().find(|(_, format)| *format == self);
        found.map_or("", |(ending, _)| ending)
    }

    pub fn content_type(self) -> &'static str {
        match self {
            Self::Folded | Self::Llvm => "text/plain; charset=utf-8",
            Self::Svg => "image/svg+xml",
            Self::Html => "text/html; charset=utf-8",
            Self::Pprof | Self::Pgo | Self::Perf | Self::Samples => "application/octet-stream",
            Self::Speedscope => "application/json",
        }
    }

    /// Refuses a profile of which a compiler could use nothing.
    pub fn check(self, profile: &Profile) -> anyhow::Result<()> {
        match self {
            Self::Pgo => pgo::check(profile),
            Self::Llvm => llvm::check(profile),
            _ => Ok(()),
        }
    }

    pub fn write(self, profile: &Profile, view: &View, out: &mut dyn Write) -> io::Result<()> {
        match self {
            Self::Folded => folded::write(profile, view, out),
            Self::Svg => svg::write(profile, view, out),
            Self::Html => {
                let charged =
                    profile.has_frames_to_charge().then(|| profile.hiding(Hiding::CHARGING));
                html::write((profile, None), charged.as_deref().map(|it| (it, None)), view, out)
            }
            Self::Pgo => pgo::write(profile, view, out),
            Self::Llvm => llvm::write(profile, view, out),
            Self::Pprof => pprof::write(profile, view, out),
            Self::Speedscope => speedscope::write(profile, view, out),
            Self::Perf | Self::Samples => Err(io::Error::other(
                "this format holds single samples, which a profile no longer has",
            )),
        }
    }
}
