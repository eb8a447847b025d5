//! What each listing holds.

use foldhash::HashMap;
use model::{EventId, FrameId, FrameKind, LabelsId, Profile, TRUNCATED, Value, label};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Listing {
    #[default]
    Functions,
    Processes,
    Callers(String),
    Callees(String),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Row {
    pub name: String,
    /// Of a process: in user mode. Of a caller or callee: with the call at the stack's leaf.
    pub own: u64,
    pub total: u64,
}

#[derive(Default)]
pub struct Table {
    pub rows: Vec<Row>,
    /// Of all processes, or of the chosen one.
    pub total: Value,
    pub truncated: u64,
}

fn process_name(profile: &Profile, labels: LabelsId) -> String {
    let [name, pid] =
        [label::COMM, label::PID].map(|name| profile.label(labels, name).unwrap_or("?"));
    format!("{name} ({pid})")
}

impl Table {
    pub fn of(profile: &Profile, event: EventId, listing: &Listing, process: Option<&str>) -> Self {
        let processes: Vec<_> =
            profile.label_sets().map(|labels| process_name(profile, labels)).collect();
        let samples = || {
            (profile.samples_of(event))
                .map(|(key, value)| {
                    (&*processes[key.labels.index()], profile.stack(key.stack), value)
                })
                .filter(|(name, ..)| process.is_none_or(|wanted| wanted == *name))
        };
        let stacks = || samples().map(|(_, stack, value)| (stack, value));
        let rows = match listing {
            Listing::Functions => (profile.functions_in(stacks()).iter())
                .filter(|function| function.kind != FrameKind::Marker)
                .map(|function| Row {
                    name: function.label(),
                    own: function.own.weight,
                    total: function.total.weight,
                })
                .collect(),
            Listing::Processes => summed(samples().map(|(name, stack, value)| {
                (name, profile.user_part(stack).len() == stack.len(), value)
            })),
            Listing::Callers(function) => neighbours(profile, stacks(), function, true),
            Listing::Callees(function) => neighbours(profile, stacks(), function, false),
        };
        let mut table = Self { rows, ..Self::default() };
        for (stack, value) in stacks() {
            table.total += value;
            let root = stack.first().map(|&root| profile.string(profile.frame(root).name));
            table.truncated += if root == Some(TRUNCATED) { value.weight } else { 0 };
        }
        table
    }
}

/// Each sample counts once: for the caller of the function's outermost frame, or the callee of its innermost.
fn neighbours<'a>(
    profile: &Profile,
    stacks: impl Iterator<Item = (&'a [FrameId], Value)>,
    function: &str,
    wants_callers: bool,
) -> Vec<Row> {
    let names: Vec<_> =
        profile.frames().map(|frame| frame.kind.label(profile.string(frame.name))).collect();
    let is_function: Vec<_> = names.iter().map(|name| name == function).collect();
    summed(stacks.filter_map(|(stack, value)| {
        let mut frames = stack.iter().map(|frame| is_function[frame.index()]);
        let (neighbour, callee) = match wants_callers {
            true => frames.position(|found| found).and_then(|at| Some((at.checked_sub(1)?, at)))?,
            false => frames.rposition(|found| found).map(|at| (at + 1, at + 1))?,
        };
        Some((&*names[stack.get(neighbour)?.index()], callee + 1 == stack.len(), value))
    }))
}

/// Takes a name, whether the value is the name's own, and the value.
fn summed<'a>(values: impl Iterator<Item = (&'a str, bool, Value)>) -> Vec<Row> {
    let mut sums = HashMap::<&str, (u64, u64)>::default();
    for (name, is_own, Value { weight, .. }) in values {
        let (own, total) = sums.entry(name).or_default();
        (*own, *total) = (*own + if is_own { weight } else { 0 }, *total + weight);
    }
    sums.into_iter().map(|(name, (own, total))| Row { name: name.into(), own, total }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recursion_counts_once_among_callers_and_callees() {
        let folded = "main;a;a;leaf 5\nmain;b;a 3\nmain;a;read_[k];copy_[k] 2\nmain;b 7";
        let profile = formats::input::parse(folded.as_bytes()).unwrap();
        for (listing, expected) in [
            (Listing::Callers("a".into()), [("b", 3, 3), ("main", 0, 7)]),
            (Listing::Callees("a".into()), [("leaf", 5, 5), ("read_[k]", 0, 2)]),
        ] {
            let mut rows = Table::of(&profile, EventId(0), &listing, None).rows;
            rows.sort_by_key(|row| row.name.clone());
            assert_eq!(
                rows,
                expected.map(|(name, own, total)| Row { name: name.into(), own, total })
            );
        }
    }
}
