//! `pilotlight events`

use std::fmt::Write;

use anyhow::Result;
use capture::{Tracefs, can_sample};
use engine::{named_counters, offered_events};

use super::output;

#[derive(clap::Args)]
pub struct Arguments {
    /// List only the events whose names hold this text
    filter: Option<String>,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let (software, hardware): (Vec<_>, Vec<_>) =
        named_counters().partition(|(.., counter)| counter.is_software());
    let hardware: Vec<_> =
        hardware.into_iter().filter(|(name, _, counter)| can_sample(name, *counter)).collect();
    let has_hardware = !hardware.is_empty();
    let tracefs = Tracefs::open();
    if let Err(error) = &tracefs {
        log::warn!("tracepoints and probes are not listed: {}", model::causes(error));
    }
    let has = |file| tracefs.as_ref().is_ok_and(|tracefs| tracefs.path(file).exists());

    let kinds = [(software, "software"), (hardware, "hardware")];
    let counters = kinds.into_iter().flat_map(|(counters, kind)| {
        counters.into_iter().map(move |(name, alias, _)| {
            let also = if alias.is_empty() { String::new() } else { format!("; also `{alias}`") };
            (name, format!("{kind}{also}"))
        })
    });
    let others = [
        ("rNNNN", "hardware, by its raw code in hex", has_hardware),
        ("uprobe:PATH:SYMBOL", "calls of a function in a program or library", has("uprobe_events")),
        ("kprobe:SYMBOL", "calls of a kernel function", has("kprobe_events")),
    ];
    let others = offered_events()
        .map(|[name, what]| (name, what, true))
        .chain(others)
        .filter(|(.., is_offered)| *is_offered)
        .map(|(name, kind, _)| (name.to_owned(), kind.to_owned()));
    let tracepoints =
        tracefs.iter().flat_map(Tracefs::tracepoints).map(|name| (name, "tracepoint".to_owned()));

    let filter = arguments.filter.as_deref().unwrap_or_default().to_lowercase();
    let all = counters.chain(others).chain(tracepoints);
    let mut list = String::new();
    for (name, kind) in all.filter(|(name, _)| name.to_lowercase().contains(&filter)) {
        let _ = writeln!(list, "{name:<48} {kind}");
    }
    if !has_hardware && filter.is_empty() {
        log::warn!("no hardware counters are to be had here; virtual machines often have none");
    }
    output::print(&list).map(|()| 0)
}
