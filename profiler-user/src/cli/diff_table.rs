//! A comparison as a table for the terminal.

use std::fmt::Write;

use formats::{Difference, growth};
use model::Change;
use model::text::{printable, shortened};

pub fn name(change: &Change) -> String {
    printable(&shortened(&change.name, 100)).into()
}

struct Row {
    before: f64,
    after: f64,
    sigmas: Option<f64>,
    name: String,
}

fn own(change: &Change) -> Row {
    let Change { before_self: before, after_self: after, sigmas, .. } = *change;
    Row { before, after, sigmas, name: name(change) }
}

fn total(change: &Change) -> Row {
    let Change { before_total: before, after_total: after, total_sigmas: sigmas, .. } = *change;
    Row { before, after, sigmas, name: name(change) }
}

/// Up to `rows` real changes of each kind. Noise only fills the room that they leave.
pub fn table(difference: &Difference, rows: usize) -> String {
    let functions = || difference.comparison.functions.iter();
    let in_self: Vec<_> = functions().filter(|it| it.self_significant).map(own).collect();
    let in_callees: Vec<_> =
        functions().filter(|it| it.significant && !it.self_significant).map(total).collect();
    let noise = functions().filter(|it| !it.significant && it.before_self + it.after_self > 0.0);
    let room = rows.saturating_sub(in_self.len() + in_callees.len());
    let noise: Vec<_> = noise.take(room).map(own).collect();
    let noise_title = if functions().all(|it| it.sigmas.is_some()) {
        "within noise:\n"
    } else {
        "under 1% of the whole; the files give no counts of samples to judge noise by:\n"
    };

    let mut text = format!("total: {}\n", difference.totals());
    let amount = |weight: f64| difference.event().describe(weight.round() as u64);
    for (title, what, section) in [
        ("", "self", in_self),
        ("in callees:\n", "total", in_callees),
        (noise_title, "self", noise),
    ] {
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
