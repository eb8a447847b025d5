//! A comparison as a table for the terminal.

use std::fmt::Write;

use formats::{Difference, growth};
use model::Change;
use model::text::printable;

use super::functions::Sort;
use super::naming::name;

struct Row {
    before: f64,
    after: f64,
    sigmas: Option<f64>,
    name: String,
}

fn own(change: &Change) -> Row {
    let Change { before_self: before, after_self: after, sigmas, .. } = *change;
    Row { before, after, sigmas, name: name(&change.name) }
}

fn total(change: &Change) -> Row {
    let Change { before_total: before, after_total: after, total_sigmas: sigmas, .. } = *change;
    Row { before, after, sigmas, name: name(&change.name) }
}

/// Up to `rows` real changes of each kind. Noise only fills the room that they leave.
pub fn changes(difference: &Difference, sort: Sort, rows: usize) -> String {
    let functions = || difference.comparison.functions.iter();
    let those = |is_wanted: fn(&&Change) -> bool, row: fn(&Change) -> Row| {
        Vec::from_iter(functions().filter(is_wanted).map(row))
    };
    let (what, real, in_callees, mut noise) = match sort {
        Sort::Own => (
            "self",
            those(|it| it.self_significant, own),
            those(|it| it.significant && !it.self_significant, total),
            those(|it| !it.significant && it.before_self + it.after_self > 0.0, own),
        ),
        Sort::Total => (
            "total",
            those(|it| it.total_significant, total),
            Vec::new(),
            those(|it| !it.total_significant, total),
        ),
    };
    noise.truncate(rows.saturating_sub(real.len() + in_callees.len()));
    let noise_title = if functions().all(|it| it.sigmas.is_some()) {
        "within noise:\n"
    } else {
        "under 1% of the whole; the files give no counts of samples to judge noise by:\n"
    };

    let mut text = format!("total: {}\n", difference.totals());
    let amount = |weight: f64| difference.event().describe(weight.round() as u64);
    for (title, what, section) in
        [("", what, real), ("in callees:\n", "total", in_callees), (noise_title, what, noise)]
    {
        if section.is_empty() {
            continue;
        }
        let [before, after] = ["before", "after"].map(|side| format!("{what} {side}"));
        let _ = writeln!(text, "\n{title}{before:>12} {after:>12}    change  sigmas  function");
        for Row { before, after, sigmas, name } in section.iter().take(rows) {
            let (change, [before, after]) =
                (growth(*before, *after), [*before, *after].map(amount));
            let sigmas = sigmas.map_or(String::new(), |sigmas| format!("{sigmas:+.1}"));
            let _ = writeln!(text, "{before:>12} {after:>12} {change:>9} {sigmas:>7}  {name}");
        }
        if section.len() > rows {
            let _ = writeln!(text, "and {} more; --top shows them", section.len() - rows);
        }
    }
    text
}

/// For the first functions that really rose, in themselves and in their callees: where they did.
pub fn rising_lines(difference: &Difference) -> String {
    const FUNCTIONS: usize = 5;
    const MAX_TRIED: usize = 20;
    let functions = || difference.comparison.functions.iter();
    let placed = |change: &Change| {
        let (file, lines) = difference.lines_of_rise(&change.name)?;
        let line = Vec::from_iter(lines.iter().map(u32::to_string)).join(" or ");
        Some(format!("  {}  at {}:{line}\n", name(&change.name), printable(file)))
    };
    let in_self = functions().filter(|it| it.self_significant && it.after_self > it.before_self);
    let in_callees = functions()
        .filter(|it| it.significant && !it.self_significant && it.after_total > it.before_total);
    let in_self = in_self.take(MAX_TRIED).filter_map(placed).take(FUNCTIONS);
    let in_callees = in_callees.take(MAX_TRIED).filter_map(placed).take(FUNCTIONS);
    let lines: String = in_self.chain(in_callees).collect();
    if lines.is_empty() { lines } else { format!("\nlines that rose most:\n{lines}") }
}
