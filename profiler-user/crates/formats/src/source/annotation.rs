//! The lines of a function that are shown: those that were sampled, and those around them.

use std::collections::BTreeSet;

use host::{Host, Linux, procfs};
use model::text::shortened;
use model::{EventId, Listing, Profile, label};
use serde::Serialize;

use super::finder::{Found, SourceFinder, Wanted};

const MAX_FILES: usize = 4;
const MAX_SAMPLED_LINES: usize = 400;
const MAX_LINE_BYTES: usize = 240;
const CONTEXT_LINES: u32 = 2;
/// A function that is no longer is shown from its start.
const SHORT_FUNCTION_LINES: u32 = 50;

#[derive(Debug, Serialize)]
pub struct Annotation {
    pub file: String,
    /// Where the text came from.
    pub source: Option<String>,
    pub warning: Option<String>,
    /// In order. Line 0 stands for code that has none.
    pub lines: Vec<Line>,
}

#[derive(Debug, Serialize)]
pub struct Line {
    pub line: u32,
    #[serde(rename = "self")]
    pub own: u64,
    pub total: u64,
    pub text: Option<String>,
}

impl SourceFinder {
    /// One for each file and build of the function with that label, heaviest first.
    pub fn annotate(&self, profile: &Profile, event: EventId, label: &str) -> Vec<Annotation> {
        let listings = profile.listings(event, label);
        let [hosts, containers, versions] =
            Annotation::LABELS.map(|name| profile.values_with(event, label, name));
        let own_container = Linux.cgroup_of(std::process::id()).and_then(|own| own.container_id);
        let ran_here = hosts.iter().eq([&procfs::host_name()])
            && containers.iter().all(|&it| Some(it) == own_container.as_deref());
        let annotate = |listing: &Listing| {
            let found = match listing.file {
                "" => Found::lacking(
                    "lines need debug information: build with -g, or install the debug package"
                        .into(),
                ),
                _ => self.find(&Wanted { function: label, listing, span: profile.span, ran_here }),
            };
            Annotation::of(listing, found)
        };
        let mut shown: Vec<_> = listings.iter().take(MAX_FILES).map(annotate).collect();
        if let (Some(last), more @ 1..) =
            (shown.last_mut(), listings.len().saturating_sub(MAX_FILES))
        {
            last.warn(&format!("{more} lighter files or builds of the function are left out"));
        }
        if let (Some(first), 2..) = (shown.first_mut(), versions.len()) {
            let versions = Vec::from_iter(versions).join(", ");
            first.warn(&format!(
                "the samples are of the versions {}; match one",
                shortened(&versions, 200)
            ));
        }
        shown
    }
}

impl Annotation {
    /// What the profile must keep.
    pub const LABELS: [&str; 3] = [label::HOST, label::CONTAINER_ID, label::SERVICE_VERSION];

    fn of(listing: &Listing, Found { text, warning }: Found) -> Self {
        let (text, source): (Option<String>, _) = text.unzip();
        let texts: Vec<_> = text.iter().flat_map(|text| text.lines()).collect();
        let text_of = |line: u32| texts.get((line as usize).checked_sub(1)?);
        let mut sampled: Vec<_> = listing.lines.iter().collect();
        sampled.sort_by_key(|(_, totals)| std::cmp::Reverse(totals.total));
        let mut shown: BTreeSet<u32> =
            sampled.iter().take(MAX_SAMPLED_LINES).map(|(line, _)| **line).collect();

        let (start, last) = (listing.start_line, shown.last().copied().unwrap_or(0));
        let whole = start..=if last.wrapping_sub(start) < SHORT_FUNCTION_LINES && start != 0 {
            last
        } else {
            start
        };
        let near = shown.range(1..).flat_map(|line| {
            line.saturating_sub(CONTEXT_LINES).max(start.min(*line))
                ..=line.saturating_add(CONTEXT_LINES)
        });
        let around: Vec<_> = near.chain(whole).filter(|&line| text_of(line).is_some()).collect();
        shown.extend(around);

        let line = |line| {
            let totals = listing.lines.get(&line).copied().unwrap_or_default();
            let text = text_of(line).map(|text| {
                shortened(&text.trim_end().replace('\t', "    "), MAX_LINE_BYTES).into()
            });
            Line { line, own: totals.own, total: totals.total, text }
        };
        let mut annotation = Self {
            file: listing.file.into(),
            source,
            warning,
            lines: shown.into_iter().map(line).collect(),
        };
        if sampled.len() > MAX_SAMPLED_LINES {
            annotation
                .warn(&format!("{} lighter lines are left out", sampled.len() - MAX_SAMPLED_LINES));
        }
        annotation
    }

    fn warn(&mut self, more: &str) {
        self.warning =
            Some(self.warning.take().map_or(more.into(), |first| format!("{first}; {more}")));
    }
}
