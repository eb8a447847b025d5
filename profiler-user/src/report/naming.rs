//! Functions' names, as people give them and as tables show them.

use anyhow::Result;
use model::text::{nearest, printable, shortened};
use model::{EventId, FunctionTotals, Profile, problem};

const MAX_NAME_BYTES: usize = 110;

pub fn name(text: &str) -> String {
    printable(&shortened(text, MAX_NAME_BYTES)).into()
}

pub fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

/// The functions that `part` names, heaviest first; at least one.
pub fn find<'a>(
    profile: &'a Profile,
    event: EventId,
    part: &str,
) -> Result<Vec<FunctionTotals<'a>>> {
    let found = profile.find_functions(event, part);
    if !found.is_empty() {
        return Ok(found);
    }
    let near: Vec<_> = nearest(part, profile.functions(event).iter().map(|it| it.name))
        .into_iter()
        .map(name)
        .collect();
    let advice = match &near[..] {
        [] => "a name from the table of `pilotlight query`; a runtime's own functions need --show-runtime".into(),
        near => near.join(", or "),
    };
    Err(problem(format!("no sampled function has `{part}` in its name"), advice))
}

/// A line for the functions that were found and are not shown.
pub fn others(functions: &[FunctionTotals]) -> String {
    const MAX_NAMED: usize = 5;
    let names: Vec<_> = functions.iter().take(MAX_NAMED).map(|it| name(&it.label())).collect();
    match functions.len() {
        0 => String::new(),
        1..=MAX_NAMED => format!("\nalso matching: {}\n", names.join(", ")),
        all => format!("\nalso matching: {}, and {} more\n", names.join(", "), all - MAX_NAMED),
    }
}

/// The first line of a function's report.
pub fn heading(profile: &Profile, event: EventId, function: &FunctionTotals) -> String {
    let whole = profile.total(event).weight;
    let [own, total] = [function.own, function.total].map(|value| {
        format!(
            "{:.1}% ({})",
            percent(value.weight, whole),
            profile.event(event).describe(value.weight)
        )
    });
    format!("{}: self {own}, total {total}\n", name(&function.label()))
}
