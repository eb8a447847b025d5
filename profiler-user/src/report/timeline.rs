//! Totals over time, and changes of version.

use std::fmt::Write;

use agent::{Deploy, Timeline};
use model::text::{printable, shortened, size};
use model::{Event, Unit};

const BAR_WIDTH: usize = 30;

/// One row a step: the rate, a bar, and who used most of it.
pub fn timeline(timeline: &Timeline, group_by: &str) -> String {
    let is_time = timeline.unit == Unit::Nanoseconds.name();
    let rate = |step: usize| {
        let weight: f64 = timeline.series.iter().filter_map(|series| series.values.get(step)).sum();
        let seconds = if timeline.is_level { 1.0 } else { timeline.sampled_ms[step] / 1e3 };
        weight / seconds / if is_time { 1e9 } else { 1.0 }
    };
    let sampled: Vec<_> =
        (0..timeline.sampled_ms.len()).filter(|&step| timeline.sampled_ms[step] > 0.0).collect();
    let peak = sampled.iter().map(|&step| rate(step)).fold(f64::MIN_POSITIVE, f64::max);
    let unit = match &*timeline.event {
        Event::CPU => "CPUs",
        event if Event::has_waits(event) => "threads",
        _ if timeline.is_level => "size",
        _ => "per second",
    };
    let mut text = format!("{:<19} {unit:>10}  {:<BAR_WIDTH$}  top {group_by}", "time", "");
    for step in sampled {
        let time_ms = timeline.start_ms + step as i64 * timeline.step_ms;
        let values =
            timeline.series.iter().filter_map(|it| Some((*it.values.get(step)?, &*it.name)));
        let top = values.filter(|(value, _)| *value > 0.0).max_by(|a, b| a.0.total_cmp(&b.0));
        let top = shortened(top.map_or("", |(_, name)| name), 60);
        let (time, rate) = (local_time(time_ms), rate(step));
        let bar = "█".repeat((BAR_WIDTH as f64 * rate / peak).round() as usize);
        let rate = if timeline.unit == Unit::Bytes.name() {
            size(rate as u64)
        } else {
            format!("{rate:.2}")
        };
        let _ = write!(text, "\n{time} {rate:>10}  {bar:<BAR_WIDTH$}  {}", printable(&top));
    }
    for (index, found) in timeline.deploys.iter().enumerate() {
        let _ = write!(text, "{}\n{}", if index == 0 { "\n" } else { "" }, deploy(found));
    }
    for (index, kill) in timeline.kills.iter().enumerate() {
        let _ = write!(text, "{}\n{kill}", if index == 0 { "\n" } else { "" });
    }
    text
}

pub fn deploy(Deploy { service, namespace, from, to, time_ms, both_run, .. }: &Deploy) -> String {
    let both = if *both_run { "; both still run" } else { "" };
    let place = if namespace.is_empty() { String::new() } else { format!(" in {namespace}") };
    printable(&format!("{}  {service}{place}: version {from} → {to}{both}", local_time(*time_ms)))
        .into()
}

pub fn local_time(unix_ms: i64) -> String {
    let time = jiff::Timestamp::from_millisecond(unix_ms).unwrap_or_default();
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T").to_string()
}
