//! Says why an answer holds less than was asked for, and what does exist.

use std::collections::{BTreeMap, BTreeSet};

use model::text::{grouped, nearest, seconds, shortened};
use model::{Event, Kill, Profile, Span, Value, label};

use super::selection::Selection;
use super::sources::Sources;

const MAX_LISTED: usize = 12;

fn only_in_windows(selection: &Selection) -> Option<String> {
    let what = match selection.filter.label_of_windows()? {
        label::PID | label::THREAD => "pid and thread are".into(),
        name => format!("{name} is"),
    };
    Some(format!("{what} kept only for the newest windows"))
}

pub fn no_trace(trace: &str, selection: &Selection, sources: &Sources) -> String {
    let trace = shortened(trace, 80);
    match (sources.span(), sources.oldest_ns) {
        (Some(_), _) => format!(
            "the trace {trace} has samples, but none of this event that match; try the event wall"
        ),
        (None, Some(oldest_ns)) => format!(
            "no sample of the trace {trace} from {}: it ran at another time or on another host, or was too short to be sampled",
            Span { start_ns: oldest_ns, end_ns: selection.range.end_ns.max(oldest_ns) }
        ),
        (None, None) => format!(
            "no sample of the trace {trace}; trace_id is kept only for the newest windows, and this range has none"
        ),
    }
}

/// Says so if history has more of the range than its windows have.
pub fn traces_since(
    selection: &Selection,
    windows: Option<Span>,
    extent: Option<Span>,
) -> Option<String> {
    let first_ns = extent?.start_ns.max(selection.range.start_ns);
    match windows {
        Some(windows) if windows.start_ns <= first_ns + 60 * model::SECOND_NS as i64 => None,
        Some(windows) => Some(format!(
            "trace_id is kept only for the newest windows, so these are from {windows}"
        )),
        None => {
            Some("trace_id is kept only for the newest windows, and this range has none".into())
        }
    }
}

/// A value that was rare in part of the range is in `[other]` there.
pub fn capped(selection: &Selection, everything: &Profile) -> Option<String> {
    let matchers = &selection.filter.matchers;
    let event = selection
        .filter
        .event
        .as_deref()
        .map_or(everything.main_event(), |name| everything.event_named(name))?;
    matchers.comparisons().find_map(|(name, value)| {
        let is_folded = |labels| {
            everything.label(labels, name) == Some(label::OTHER) && matchers.accept_all_but(name, everything.labels(labels))
        };
        let folded = everything.samples_of(event).filter(|(key, _)| is_folded(key.labels));
        let samples = folded.map(|(_, value)| value).sum::<Value>().samples;
        (samples > 0 && value != label::OTHER && label::is_of_request(name)).then(|| {
            format!(
                "history keeps only the heaviest values of {name}, so some of the {} samples of {name}=\"[other]\" may belong here",
                grouped(samples)
            )
        })
    })
}

pub fn no_history(selection: &Selection, extent: Option<Span>) -> String {
    let exists = match extent {
        Some(extent) => only_in_windows(selection).unwrap_or(format!("history covers {extent}")),
        None => "no window has been stored yet".to_owned(),
    };
    format!("no samples from {}; {exists}", selection.range)
}

pub fn short_coverage(selection: &Selection, covered: Span, sampled_ns: i64) -> Option<String> {
    const SLACK_NS: i64 = 2_000_000_000;
    let asked =
        Span { end_ns: selection.range.end_ns.min(host::clock::unix_ns()), ..selection.range };
    let is_short = sampled_ns < asked.length_ns() - (asked.length_ns() / 50).max(SLACK_NS);
    let reason = only_in_windows(selection).map_or(String::new(), |reason| format!("; {reason}"));
    let [had, wanted] = [sampled_ns, asked.length_ns()].map(|ns| seconds(ns as f64 / 1e9));
    is_short.then(|| {
        format!("history covers only {had} of the {wanted} that were asked for: {covered}{reason}")
    })
}

pub fn thinned(event: &Event, total: Value) -> Option<String> {
    event.thinned_period(total).map(|_| {
        format!(
            "this rests on {} samples of {}: the agent was over its budget, or set to another rate; totals hold, and are noisier",
            grouped(total.samples),
            event.title(total)
        )
    })
}

/// Of many goroutines only some are read, and each stands for those that are not.
pub fn rough(event: &Event, total: Value) -> Option<String> {
    let each = total.weight.checked_div(total.samples).filter(|&each| each > 2 * event.period)?;
    Some(format!(
        "this trace has only {} samples, which stand for {} each on average, so its total is rough",
        grouped(total.samples),
        event.describe(each)
    ))
}

pub fn pruned(share: f64) -> Option<String> {
    const LEAST_SHARE: f64 = 0.01;
    (share >= LEAST_SHARE).then(|| {
        format!(
            "{:.0}% is in rare stacks that history has cut at [pruned], so a function may have had more in all than is shown",
            100.0 * share
        )
    })
}

/// The newest ones.
pub fn kills(kills: &[Kill], ending: &str) -> Vec<String> {
    const MAX_KILLS: usize = 3;
    let earlier = kills.len().saturating_sub(MAX_KILLS);
    let more = (earlier > 0).then(|| format!("{earlier} earlier kills are not listed"));
    more.into_iter().chain(kills[earlier..].iter().map(|kill| format!("{kill}{ending}"))).collect()
}

/// Windows that are too large for their share of the disk keep only their heaviest tasks' labels.
pub fn without_task_labels(everything: &Profile) -> Option<String> {
    let samples =
        everything.samples().filter(|(key, _)| everything.label(key.labels, label::PID).is_none());
    let samples = samples.map(|(_, value)| value).sum::<Value>().samples;
    (samples > 0).then(|| {
        format!(
            "{} samples of the lightest tasks were stored without pid and thread, to fit --max-disk; select by comm or service_name to count them",
            grouped(samples)
        )
    })
}

/// `everything` is the summary of the same range with no filter.
pub fn nothing_matches(selection: &Selection, everything: &Profile) -> String {
    if everything.is_empty() {
        return "no samples fell in this range: the profiled processes were idle".into();
    }
    let events: Vec<_> = everything.events().map(|(_, event)| &*event.name).collect();
    if let Some(event) = selection.filter.event.as_deref().filter(|event| !events.contains(event)) {
        return format!("no samples of the event `{event}`; {}", offer(event, "events", events));
    }
    match selection.filter.event.as_deref() {
        Some(Event::OOM_KILL) => {
            return "no process that matches was killed for lack of memory".into();
        }
        Some(event @ (Event::HEAP | Event::ALLOC)) => {
            return format!(
                "no samples of `{event}` match; it is taken of Go programs, and of those that preload libpilotlight_heap.so"
            );
        }
        _ => {}
    }
    let labels = label_values(everything);
    let matchers = &selection.filter.matchers;
    let hints = matchers.comparisons().map(|(name, value)| {
        match labels.iter().find(|(known, _)| label::is_same(known, name)) {
            _ if label::is_request_id(name) => {
                format!("a request that is short may have no sample, and so no {name}")
            }
            Some((_, values)) => offer(value, &format!("values of {name}"), values.iter().copied()),
            None => format!(
                "no sample has the label `{name}`; {}",
                offer(name, "labels", labels.keys().copied())
            ),
        }
    });
    format!("no samples match {}; {}", matchers.text(), hints.collect::<Vec<_>>().join("; "))
}

fn offer<'a>(given: &str, what: &str, known: impl IntoIterator<Item = &'a str> + Clone) -> String {
    let first = known.clone().into_iter().take(MAX_LISTED + 1);
    let mut listed: Vec<_> = first.map(|name| shortened(name, 80)).collect();
    if let Some(excess) = listed.get_mut(MAX_LISTED) {
        *excess = "…".into();
    }
    let guess = nearest(given, known)
        .first()
        .filter(|near| **near != given)
        .map(|near| format!("did you mean `{near}`? "));
    format!("{}the {what} are {}", guess.unwrap_or_default(), listed.join(", "))
}

/// The values of each label that has samples.
pub fn label_values(summary: &Profile) -> BTreeMap<&str, BTreeSet<&str>> {
    let mut values: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for (name, value) in summary.samples().flat_map(|(key, _)| summary.labels(key.labels)) {
        values.entry(name).or_default().insert(value);
    }
    values
}
