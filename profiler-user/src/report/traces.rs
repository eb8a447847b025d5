//! The traces that spent most.

use std::fmt::Write;

use agent::Traces;
use model::text::{grouped, printable, seconds, shortened, size};
use model::{Unit, label};

use super::timeline::local_time;

pub fn traces(Traces { event, unit, traces, .. }: &Traces) -> String {
    let mut text = format!(
        "{:<32} {:>10} {:>8}  {:<19}  service and request",
        label::TRACE_ID,
        printable(event),
        "samples",
        "seen from"
    );
    for trace in traces {
        let amount = match unit {
            _ if unit == Unit::Nanoseconds.name() => seconds(trace.weight as f64 / 1e9),
            _ if unit == Unit::Bytes.name() => size(trace.weight),
            _ => grouped(trace.weight),
        };
        let others = trace.labels.iter().filter(|(name, _)| *name != label::SERVICE_NAME);
        let service = trace.labels.get(label::SERVICE_NAME).cloned();
        let labels = Vec::from_iter(
            service.into_iter().chain(others.map(|(name, value)| format!("{name}={value}"))),
        )
        .join(" ");
        let (id, time) =
            (printable(&trace.trace_id), trace.time_ms.map(local_time).unwrap_or_default());
        let _ = write!(
            text,
            "\n{id:<32} {amount:>10} {:>8}  {time:<19}  {}",
            grouped(trace.samples),
            printable(&shortened(&labels, 120))
        );
    }
    text
}
