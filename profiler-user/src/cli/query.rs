//! `pilotlight query`

use std::collections::BTreeMap;
use std::fmt::Write;

use agent::{Moment, Selection, Timeline};
use anyhow::Result;
use formats::View;
use host::Account;
use model::text::{nearest, printable, shortened};
use model::{KeptLabels, Profile, Unit, label, usage};

use super::logging::say;
use super::narrowing::Narrowing;
use super::output::{self, Outputs};
use super::source::Source;
use super::summary;

const TIMELINE_ROWS: usize = 40;
/// Each of several groups gets a shorter table.
const GROUP_ROWS: usize = 5;
const ROWS: usize = 20;
const BAR_WIDTH: usize = 30;

#[derive(clap::Args)]
pub struct Arguments {
    /// From this time: 15m, 03:12, "2026-12-25 03:12", RFC 3339 or Unix time [default: 15m before --until]
    #[arg(long, value_name = "TIME", value_parser = Moment::on_command_line, allow_hyphen_values = true, help_heading = "Selection")]
    since: Option<Moment>,
    /// Up to this time [default: now]
    #[arg(long, value_name = "TIME", value_parser = Moment::on_command_line, allow_hyphen_values = true, help_heading = "Selection")]
    until: Option<Moment>,
    #[command(flatten)]
    narrowing: Narrowing,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    outputs: Outputs,
    /// Print CPU over time
    #[arg(long, help_heading = "Output")]
    timeline: bool,
    /// How many functions to print [default: 20, or 5 for each group]
    #[arg(long, value_name = "N", help_heading = "Output")]
    top: Option<usize>,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let outputs = arguments.outputs.check(None, Account::behind_sudo().as_ref())?;
    let selection = |labels| {
        Selection::new(arguments.since, arguments.until, arguments.narrowing.filter(labels))
            .map_err(|cause| usage(cause, "swap --since and --until"))
    };
    let group_by = &arguments.narrowing.group_by;
    if arguments.timeline {
        let group_by = group_by.first().map_or(label::SERVICE_NAME, |name| name);
        let selection = selection(KeptLabels::Only(vec![group_by.into()]))?;
        let timeline = arguments.source.timeline(&selection, group_by, TIMELINE_ROWS)?;
        output::print(&timeline_table(&timeline, group_by))?;
        if outputs.is_empty() {
            return Ok(0);
        }
    }
    let has_room_for_all = outputs.iter().any(|output| output.format.keeps_labels());
    let selection = selection(if outputs.is_empty() {
        KeptLabels::Only(group_by.clone())
    } else {
        View::kept_labels(has_room_for_all, group_by)
    })?;
    let profile = arguments.source.profile("", &selection, group_by)?;
    let is_absent = |name: &str| profile.label_sets().all(|it| profile.label(it, name).is_none());
    for name in group_by.iter().filter(|name| !profile.is_empty() && is_absent(name)) {
        let near = nearest(name, label::ALL.iter().map(|label| label.name))
            .first()
            .filter(|near| *near != name)
            .map(|near| format!("; did you mean `{near}`?"));
        log::warn!("no sample has the label `{name}`{}", near.unwrap_or_default());
    }
    if outputs.is_empty() && !profile.is_empty() {
        output::print(&tables(&profile, arguments))?;
        let event = profile.main_event().unwrap_or_default();
        if let Some(text) = summary::unnamed_files(&profile, event) {
            say(&text);
        }
    }
    let matchers = selection.filter.matchers.text();
    let title = if matchers.is_empty() { "all processes" } else { matchers };
    let view = View::of(&profile, title.into(), group_by);
    output::write_profile(&outputs, &profile, &view).map(|()| 0)
}

/// The top functions, of each group if there are groups.
fn tables(profile: &Profile, arguments: &Arguments) -> String {
    let event = profile.main_event().unwrap_or_default();
    let group_by = &arguments.narrowing.group_by;
    if group_by.is_empty() {
        return summary::top_functions(profile, event, arguments.top.unwrap_or(ROWS));
    }
    let heading = |labels| {
        let pair = |name| format!("{name}={:?}", profile.label(labels, name).unwrap_or_default());
        group_by.iter().map(|name| pair(name)).collect::<Vec<_>>().join(",")
    };
    let headings: Vec<_> = profile.label_sets().map(heading).collect();
    let mut groups = BTreeMap::<&str, Profile>::new();
    for (key, value) in profile.samples_of(event) {
        groups.entry(&headings[key.labels.index()]).or_default().copy_sample(profile, key, value);
    }
    let weight = |group: &Profile| group.total(Default::default()).weight;
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_cached_key(|(_, group)| std::cmp::Reverse(weight(group)));
    let (mut text, whole) = (String::new(), profile.total(event).weight.max(1));
    for (heading, group) in groups {
        let amount = profile.event(event).describe(weight(&group));
        let share = 100.0 * weight(&group) as f64 / whole as f64;
        let table =
            summary::top_functions(&group, Default::default(), arguments.top.unwrap_or(GROUP_ROWS));
        let _ = writeln!(text, "{heading}: {amount}, {share:.1}%\n{table}\n");
    }
    text
}

/// One row a step: the rate, a bar, and who used most of it.
fn timeline_table(timeline: &Timeline, group_by: &str) -> String {
    let is_time = timeline.unit == Unit::Nanoseconds.name();
    let rate = |step: usize| {
        let weight: f64 = timeline.series.iter().filter_map(|series| series.values.get(step)).sum();
        weight / (timeline.sampled_ms[step] / 1e3) / if is_time { 1e9 } else { 1.0 }
    };
    let sampled: Vec<_> =
        (0..timeline.sampled_ms.len()).filter(|&step| timeline.sampled_ms[step] > 0.0).collect();
    let peak = sampled.iter().map(|&step| rate(step)).fold(f64::MIN_POSITIVE, f64::max);
    let unit = if timeline.event == model::Event::CPU { "CPUs" } else { "per second" };
    let mut text = format!("{:<19} {unit:>10}  {:<BAR_WIDTH$}  top {group_by}", "time", "");
    for step in sampled {
        let time_ms = timeline.start_ms + step as i64 * timeline.step_ms;
        let time = jiff::Timestamp::from_millisecond(time_ms).unwrap_or_default();
        let time = time.to_zoned_datetime(jiff::tz::TimeZone::system());
        let values =
            timeline.series.iter().filter_map(|it| Some((*it.values.get(step)?, &*it.name)));
        let top = values.filter(|(value, _)| *value > 0.0).max_by(|a, b| a.0.total_cmp(&b.0));
        let top = shortened(top.map_or("", |(_, name)| name), 60);
        let (time, rate) = (time.strftime("%F %T"), rate(step));
        let bar = "█".repeat((BAR_WIDTH as f64 * rate / peak).round() as usize);
        let _ = write!(text, "\n{time} {rate:>10.2}  {bar:<BAR_WIDTH$}  {}", printable(&top));
    }
    text
}
