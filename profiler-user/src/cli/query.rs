//! `pilotlight query`

use agent::{Chart, Timeline};
use anyhow::Result;
use formats::{Format, View};
use host::Account;
use model::text::nearest;
use model::{Direction, Event, KeptLabels, Profile, label, usage};

use super::frames::TableFrames;
use super::logging::say;
use super::output::{self, Outputs};
use super::question::Question;
use super::summary;
use crate::report::{self, Calls, Layout, Sort};

const TIMELINE_ROWS: usize = 40;
/// Each of several groups gets a shorter table.
const GROUP_ROWS: usize = 5;
const ROWS: usize = 20;
const MAX_TRACES: usize = 1000;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    question: Question,
    #[command(flatten)]
    frames: TableFrames,
    #[command(flatten)]
    outputs: Outputs,
    /// Print CPU or another event over time, and changes of version
    #[arg(long, conflicts_with = "files", help_heading = "Output")]
    timeline: bool,
    /// Print the traces that spent most, in all or under --focus
    #[arg(long, conflicts_with_all = ["timeline", "callers", "callees", "lines", "group_by"], help_heading = "Output")]
    traces: bool,
    /// How many functions to print [default: 20, or 5 for each group; all in JSON]
    #[arg(long, value_name = "N", help_heading = "Output")]
    top: Option<usize>,
    /// The order of the table
    #[arg(long, value_name = "BY", default_value = "self", help_heading = "Output")]
    sort: Sort,
    /// Give each source line a row of its own
    #[arg(long, help_heading = "Output")]
    lines: bool,
    /// Print who calls this function, of whose name a part will do
    #[arg(long, value_name = "FUNCTION", conflicts_with_all = ["callees", "lines", "group_by", "timeline"], help_heading = "Output")]
    callers: Option<String>,
    /// Print what this function calls
    #[arg(long, value_name = "FUNCTION", conflicts_with_all = ["lines", "group_by", "timeline"], help_heading = "Output")]
    callees: Option<String>,
    /// Print JSON in place of a table
    #[arg(long, help_heading = "Output")]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let outputs = arguments.outputs.check(None, Account::behind_sudo().as_ref())?;
    if arguments.lines && outputs.iter().any(|it| matches!(it.format, Format::Pgo | Format::Llvm)) {
        return Err(usage(
            "--lines renames functions, and a compiler needs their own names",
            "leave it out",
        ));
    }
    let (question, group_by) = (&arguments.question, &arguments.question.narrowing.group_by);
    let hiding = arguments.frames.hiding_for(question.narrowing.matchers.as_ref());
    if arguments.traces {
        let traces = question.traces(arguments.top.unwrap_or(ROWS).clamp(1, MAX_TRACES))?;
        traces.warnings.iter().for_each(|warning| log::warn!("{warning}"));
        if arguments.json {
            output::print(&serde_json::to_string_pretty(&traces)?)?;
        } else if traces.traces.is_empty() {
            log::warn!(
                "no sample that matches has a trace_id; `pilotlight doctor -p PID` says what a process publishes"
            );
        } else {
            output::print(&report::traces(&traces))?;
        }
        if outputs.is_empty() {
            return Ok(0);
        }
    }
    if arguments.timeline {
        let event = question.narrowing.event.as_deref();
        let group_by = group_by.first().map_or(Timeline::usual_label(event), |name| name);
        let (mut selection, focus) = (
            question.selection(KeptLabels::Only(vec![group_by.into()]))?,
            question.narrowing.focus.as_ref(),
        );
        if hiding.idle && event.is_some_and(Event::has_waits) {
            selection.filter.matchers = selection.filter.matchers.without_idle();
        }
        let timeline = question
            .source
            .past()?
            .timeline(&selection, Chart::new(group_by, TIMELINE_ROWS, focus))?;
        timeline.warnings.iter().for_each(|warning| log::warn!("{warning}"));
        output::print(&if arguments.json {
            serde_json::to_string_pretty(&timeline)?
        } else {
            report::timeline(&timeline, group_by)
        })?;
        if outputs.is_empty() {
            return Ok(0);
        }
    }
    let has_room_for_all = outputs.iter().any(|output| output.format.keeps_labels());
    let mut profile = question.profile(if outputs.is_empty() {
        KeptLabels::Only(group_by.clone())
    } else {
        View::kept_labels(has_room_for_all, group_by)
    })?;
    warn_of_absent_labels(&profile, group_by);
    if arguments.lines {
        profile.split_by_lines();
    }
    let asks_for_table =
        arguments.json || arguments.callers.is_some() || arguments.callees.is_some();
    if !arguments.timeline && !arguments.traces && (outputs.is_empty() || asks_for_table) {
        arguments.print(&profile.hiding(hiding))?;
        summary::idle_time(&profile, profile.main_event().unwrap_or_default(), hiding)
            .inspect(|text| say(text));
    }
    let view = View::of(&profile, question.title(), group_by);
    output::write_profile(&outputs, &profile.hiding(arguments.frames.of_files.hiding()), &view)
        .map(|()| 0)
}

fn warn_of_absent_labels(profile: &Profile, names: &[String]) {
    let is_absent = |name: &str| profile.label_sets().all(|it| profile.label(it, name).is_none());
    for name in names.iter().filter(|name| !profile.is_empty() && is_absent(name)) {
        let near = nearest(name, label::ALL.iter().map(|label| label.name))
            .first()
            .filter(|near| *near != name)
            .map(|near| format!("; did you mean `{near}`?"));
        log::warn!("no sample has the label `{name}`{}", near.unwrap_or_default());
    }
}

impl Arguments {
    fn print(&self, profile: &Profile) -> Result<()> {
        if profile.is_empty() && !self.json {
            return Ok(());
        }
        let (event, group_by) =
            (profile.main_event().unwrap_or_default(), &self.question.narrowing.group_by);
        let usual_rows = if group_by.is_empty() { ROWS } else { GROUP_ROWS };
        let rows = self.top.unwrap_or(if self.json { usize::MAX } else { usual_rows });
        let callers = self.callers.as_ref().map(|part| (part, Direction::Callers));
        let asked = callers.or(self.callees.as_ref().map(|part| (part, Direction::Callees)));
        let calls = asked
            .map(|(part, direction)| Calls::of(profile, event, part, &[direction]))
            .transpose()?;
        let layout = Layout { sort: self.sort, rows, group_by };
        output::print(&match (calls, self.json) {
            (Some(calls), true) => format!("{:#}", calls.json(rows)),
            (Some(calls), false) => calls.text(rows),
            (None, true) => format!("{:#}", report::functions_json(profile, event, layout)),
            (None, false) => {
                report::functions_text(profile, event, layout)
                    + &report::wakers(profile, event, rows)
            }
        })?;
        if let Some(text) = summary::unnamed_files(profile, event) {
            say(&text);
        }
        Ok(())
    }
}
