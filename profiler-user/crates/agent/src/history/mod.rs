//! Answers questions about the past. A [`Selection`] comes in; a profile, a timeline or labels go
//! out, from a store, from the windows that an agent has not stored yet, or from files.

mod apart;
mod archive;
mod deploys;
mod explain;
mod files;
mod own;
mod past;
mod readings;
mod selection;
mod sources;
mod timeline;
mod traces;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use model::{Event, Extent, Filter, Kill, Profile, Span, causes, label, usage};

pub use apart::kept_apart;
pub use archive::Archive;
pub use deploys::Deploy;
pub use explain::pruned as explain_pruned;
pub use files::Files;
pub use past::{Labels, Past, Target, Unanswered, Values};
pub use readings::READING_AGE_NS;
pub use selection::{Moment, Selection, parse_range};
pub use timeline::{Chart, Series, Timeline};
pub use traces::Traces;

use crate::pipeline::Viewer;
use crate::store::{Part, Reader, Resolution, is_damage};
use readings::Readings;
use sources::Sources;

/// Past this, an answer's rare stacks are folded into their callers.
const MAX_ANSWER_BYTES: usize = 96 << 20;
const MAX_SUMMARY_BYTES: usize = 24 << 20;
const MAX_AGENT_QUERY_TIME: Duration = Duration::from_secs(30);
/// Every sleeping thread has stacks of `wall`, which would crowd out the others, and levels do not add up.
const ONLY_BY_NAME: [&str; 5] =
    [Event::WALL, Event::HEAP, Event::ALLOC, Event::RESIDENT, Event::OOM_KILL];
const OPEN_WINDOW_PATIENCE: Duration = Duration::from_secs(5);

pub enum History {
    Folder(PathBuf),
    Agent { archive: Arc<Archive>, viewer: Viewer },
    Files(Arc<Files>),
}

pub struct Answer {
    /// Its span is the range that is really covered.
    pub profile: Profile,
    /// For how much of that range the agent was running.
    pub sampled_ns: i64,
    pub warnings: Vec<String>,
}

impl Answer {
    /// Of a range of history, as opposed to files.
    pub fn of_range(mut profile: Profile, sampled_ns: i64, warnings: Vec<String>) -> Self {
        profile.extent = Extent::Time { sampled_ns };
        profile.warnings.clone_from(&warnings);
        profile.tell_namesakes_apart();
        Self { profile, sampled_ns, warnings }
    }
}

impl History {
    fn sources(&self, selection: &Selection, wanted: Resolution) -> Result<Sources> {
        let (range, trace) = (selection.range, selection.filter.matchers.trace());
        let stored = |folder| {
            let reader = Reader::open(folder)?;
            let mut blocks = reader.blocks(range, selection.resolution(wanted))?;
            let oldest_ns = blocks.first().map(|block| block.span.start_ns);
            if trace.is_some() {
                reader.keep_blocks_with(trace, &mut blocks)?;
            }
            Ok((blocks, oldest_ns, Some(reader)))
        };
        let (mut windows, mut warnings, mut deadline) = (Vec::new(), Vec::new(), None);
        let (blocks, oldest_ns, reader) = match self {
            Self::Folder(folder) => stored(folder)?,
            Self::Files(_) => return Err(usage("files have no timeline", "ask an agent for one")),
            Self::Agent { archive, viewer } => {
                deadline = Some(Instant::now() + MAX_AGENT_QUERY_TIME);
                let is_past = archive.closed_until_ns().is_some_and(|ns| range.end_ns <= ns);
                let open = if is_past { None } else { viewer.open_window(OPEN_WINDOW_PATIENCE) };
                warnings.extend((open.is_none() && !is_past).then(|| {
                    "the open window is left out, as naming its frames has fallen behind".to_owned()
                }));
                let result;
                (windows, result) = archive.consistently(open, || stored(archive.folder()));
                result
                    .inspect_err(|error| warnings.push(self.note_failure(error)))
                    .unwrap_or_default()
            }
        };
        windows.retain(|window| window.span.is_some_and(|span| span.overlaps(range)));
        let oldest_ns = oldest_ns.or_else(|| Some(windows.first()?.span?.start_ns));
        windows.retain(|window| trace.is_none_or(|trace| window.has_string(trace)));
        Ok(Sources { reader, blocks, windows, oldest_ns, warnings, deadline })
    }

    fn note_failure(&self, error: &anyhow::Error) -> String {
        if let (Self::Agent { archive, .. }, true) = (self, is_damage(error)) {
            archive.report_damage();
        }
        causes(error)
    }

    /// Merges each source into `into`, and then calls `after_each` with its span and sampled time.
    fn read(
        &self,
        sources: &mut Sources,
        part: Part,
        filter: &Filter,
        into: &mut Profile,
        mut after_each: impl FnMut(&mut Profile, Span, i64),
    ) -> Result<()> {
        let part =
            if filter.named_labels().any(label::is_request_id) { Part::Stacks } else { part };
        for (row, reader) in sources.blocks.iter().zip(sources.reader.iter().cycle()) {
            if sources.deadline.is_some_and(|deadline| Instant::now() > deadline) {
                let cause = "the query took more than 30 seconds";
                return Err(usage(cause, "ask for a shorter range"));
            }
            match reader.merge_into(row, part, filter, into) {
                Ok(true) => after_each(into, row.span, row.sampled_ns),
                Ok(false) => {}
                Err(error) => sources.warnings.push(self.note_failure(&error)),
            }
        }
        for window in &sources.windows {
            let Some(span) = window.span else { continue };
            match part {
                Part::Summary => into
                    .merge_filtered(&window.summary_by(|name| !label::is_request_id(name)), filter),
                Part::Stacks => into.merge_filtered(window, filter),
            }
            after_each(into, span, span.length_ns());
        }
        sources.warnings.truncate(8);
        if let Some(reader) = &sources.reader {
            sources.warnings.splice(..0, reader.losses());
            if let (Self::Agent { archive, .. }, true) = (self, reader.has_met_damage()) {
                archive.report_damage();
            }
        }
        Ok(())
    }

    fn stacks(&self, selection: &Selection) -> Result<Answer> {
        if let Self::Files(files) = self {
            let profile = files.merged(&selection.filter);

            let warnings = if profile.is_empty() {
                vec![explain::nothing_matches(selection, &self.everything(selection)?)]
            } else {
                let notes = profile.main_event().map(|event| profile.wait_notes(event));
                [profile.warnings.clone(), notes.unwrap_or_default()].concat()
            };
            let sampled_ns = profile.span.map_or(0, Span::length_ns);
            return Ok(Answer { profile, sampled_ns, warnings });
        }
        if selection.is_of_level() {
            return self.last_reading(selection);
        }
        let mut sources = self.sources(selection, Resolution::Coarsest)?;
        let mut max_bytes = MAX_ANSWER_BYTES;
        if let Self::Agent { archive, viewer } = self {
            let budget = viewer.memory_budget();
            archive.glimpses.repeat_or_keep(selection.range, &mut sources, budget / 32);
            max_bytes = max_bytes.min(budget / 8 * 3);
        }
        let (mut profile, mut sampled_ns, mut is_pruned) = (Profile::default(), 0, false);
        let after_each = |profile: &mut Profile, _, sampled| {
            sampled_ns += sampled;
            is_pruned |= profile.shrink_to(max_bytes);
        };
        let mut filter = Filter { unwanted_events: &ONLY_BY_NAME, ..selection.filter.clone() };
        if filter.event.as_deref() == Some(Event::OOM_KILL) {
            filter = filter.with_companion(Event::OOM_KILL, &Kill::LABELS);
        }
        self.read(&mut sources, Part::Stacks, &filter, &mut profile, after_each)?;
        if filter.event.is_none()
            && profile.events().len() == 0
            && filter.matchers.trace().is_none()
            && let Some((_, first)) = self.everything(selection)?.events().next()
        {
            let filter = Filter { event: Some(first.name.clone()), ..filter };
            return self.stacks(&Selection { filter, range: selection.range });
        }
        let mut warnings = std::mem::take(&mut sources.warnings);
        warnings.extend(is_pruned.then(|| "rare stacks were folded into [pruned], or rare requests into [other], to bound memory; a narrower selection shows them".to_owned()));
        if let Some(event) = profile.main_event() {
            let basis =
                if filter.matchers.trace().is_some() { explain::rough } else { explain::thinned };
            warnings.extend(basis(profile.event(event), profile.total(event)));
            warnings.extend(profile.wait_notes(event));
            if !is_pruned {
                warnings.extend(explain::pruned(profile.pruned_share(event)));
            }
        }
        warnings.extend(explain::kills(&profile.kills(), ""));
        let is_empty = profile.is_empty();
        warnings.extend(self.explain(selection, &sources, profile.span, sampled_ns, is_empty)?);
        Ok(Answer::of_range(profile, sampled_ns, warnings))
    }

    fn readings(&self, sources: &mut Sources, selection: &Selection) -> Result<Readings> {
        let (mut found, filter) =
            (Readings::default(), selection.filter.with_companion(Event::OOM_KILL, &Kill::LABELS));
        let see = |summary: &mut Profile, span, sampled_ns| {
            found.see(&std::mem::take(summary), span, sampled_ns)
        };
        self.read(sources, Part::Summary, &filter, &mut Profile::default(), see)?;
        Ok(found)
    }

    /// A level over a range. What has ended before the range did gives the last reading that had it.
    fn last_reading(&self, selection: &Selection) -> Result<Answer> {
        let mut sources = self.sources(selection, Resolution::Coarsest)?;
        let Readings { mut last, next, covered, sampled_ns, kills } =
            self.readings(&mut sources, selection)?;
        // A roll-up has only what was there at its end.
        if let Some(next) = next.filter(|next| next.length_ns() > READING_AGE_NS) {
            let mut finer = self
                .sources(&Selection { range: next, ..selection.clone() }, Resolution::Within(0))?;
            if let Some(later) = self.readings(&mut finer, selection)?.last {
                (last, sources.blocks, sources.windows) =
                    (Some(later), finer.blocks, finer.windows);
            }
        }
        sources.blocks.retain(|block| Some(block.span) == last);
        sources.windows.retain(|window| last.is_some() && window.span == last);
        let mut warnings = std::mem::take(&mut sources.warnings);
        let (mut both, with_sizes) = (
            Profile::default(),
            selection.filter.with_companion(Event::RESIDENT, &[label::SERVICE_NAME, label::MEMORY]),
        );
        self.read(&mut sources, Part::Stacks, &with_sizes, &mut both, |_, _, _| {})?;
        sources.warnings.retain(|warning| !warnings.contains(warning));
        warnings.append(&mut sources.warnings);

        let mut profile = Profile::default();
        profile
            .intern_event(&Event::of_memory(selection.filter.event.as_deref().unwrap_or_default()));
        profile.merge_filtered(&both, &selection.filter);
        profile.span = covered;
        if let Some((last, covered)) = last.zip(covered)
            && covered.end_ns - last.end_ns > READING_AGE_NS
        {
            profile.span = Some(Span { end_ns: last.end_ns, ..covered });
            warnings.push(format!("nothing matches at the end of the range; this is the last reading that did, at the end of {last}"));
        }
        warnings.extend(both.explained_memory());
        warnings.extend(explain::kills(&kills, "; the event oom-kill has what it held"));
        warnings.extend(self.explain(
            selection,
            &sources,
            covered,
            sampled_ns,
            profile.is_empty(),
        )?);
        Ok(Answer::of_range(profile, sampled_ns, warnings))
    }

    /// The totals of each event and label set.
    fn summary(&self, selection: &Selection, resolution: Resolution) -> Result<Profile> {
        if let Self::Files(files) = self {
            return Ok(files.summary(&selection.filter));
        }
        let mut sources = self.sources(selection, resolution)?;
        let (mut summary, mut is_cut) = (Profile::default(), false);
        let bound = |summary: &mut Profile, _, _| is_cut |= summary.shrink_to(MAX_SUMMARY_BYTES);
        self.read(&mut sources, Part::Summary, &selection.filter, &mut summary, bound)?;
        summary.warnings = sources.warnings;
        summary.warnings.extend(is_cut.then(|| {
            "the rarest values are left out to bound memory; narrow the selection".to_owned()
        }));
        Ok(summary)
    }

    /// The summary of the same range with no filter.
    fn everything(&self, selection: &Selection) -> Result<Profile> {
        let unfiltered = Selection { range: selection.range, filter: Filter::default() };
        self.summary(&unfiltered, selection.resolution(Resolution::Coarsest))
    }

    fn explain(
        &self,
        selection: &Selection,
        sources: &Sources,
        covered: Option<Span>,
        sampled_ns: i64,
        is_empty: bool,
    ) -> Result<Vec<String>> {
        if let Some(trace) = selection.filter.matchers.trace() {
            return Ok(Vec::from_iter(
                is_empty.then(|| explain::no_trace(trace, selection, sources)),
            ));
        }
        let extent = sources.reader.as_ref().and_then(Reader::extent);
        let Some(covered) = covered else {
            return Ok(vec![explain::no_history(selection, extent)]);
        };
        let mut warnings = Vec::from_iter(explain::short_coverage(selection, covered, sampled_ns));
        let needs_task_labels =
            selection.filter.named_labels().any(|name| [label::PID, label::THREAD].contains(&name));
        let tests_requests =
            selection.filter.matchers.comparisons().any(|(name, _)| label::is_of_request(name));
        if is_empty || needs_task_labels || tests_requests {
            let everything = self.everything(selection)?;
            if needs_task_labels {
                warnings.extend(explain::without_task_labels(&everything));
            }
            warnings.extend(explain::capped(selection, &everything));
            if is_empty {
                warnings.push(explain::nothing_matches(selection, &everything));
            }
        }
        Ok(warnings)
    }
}
