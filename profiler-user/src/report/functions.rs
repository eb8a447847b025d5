//! The hottest functions, of a whole profile or of each group of its samples.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use model::text::grouped;
use model::{EventId, FrameId, FrameKind, FunctionTotals, Profile, Value, label, rfc3339};
use serde_json::{Value as Json, json};

use super::naming::{name, percent};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Sort {
    /// By the time in a function's own code
    #[default]
    #[value(name = "self")]
    #[serde(rename = "self")]
    Own,
    /// By the time in it and in all that it calls
    Total,
}

#[derive(Clone, Copy)]
pub struct Layout<'a> {
    pub sort: Sort,
    pub rows: usize,
    pub group_by: &'a [String],
}

/// The samples that have the same values of some labels.
#[derive(Default)]
struct Group<'a> {
    values: Vec<&'a str>,
    stacks: Vec<(&'a [FrameId], Value)>,
    total: Value,
}

/// Heaviest first.
fn groups<'a>(profile: &'a Profile, event: EventId, group_by: &[String]) -> Vec<Group<'a>> {
    let values = |labels| {
        group_by.iter().map(|name| profile.label(labels, name).unwrap_or_default()).collect()
    };
    let of_labels: Vec<Vec<_>> = profile.label_sets().map(values).collect();
    let mut groups = BTreeMap::<&[&str], Group>::new();
    for (key, value) in profile.samples_of(event) {
        let group = groups.entry(&of_labels[key.labels.index()]).or_default();
        group.stacks.push((profile.stack(key.stack), value));
        group.total += value;
    }
    let mut groups = Vec::from_iter(
        groups.into_iter().map(|(values, group)| Group { values: values.into(), ..group }),
    );
    groups.sort_by_key(|group| Reverse(group.total.weight));
    groups
}

impl<'a> Group<'a> {
    fn functions(&self, profile: &'a Profile, sort: Sort) -> Vec<FunctionTotals<'a>> {
        let mut functions = profile.functions_in(self.stacks.iter().copied());
        functions.retain(|it| {
            it.own.weight > 0 || (sort == Sort::Total && it.kind != FrameKind::Marker)
        });
        if sort == Sort::Total {
            functions.sort_by_key(|it| Reverse(it.total.weight));
        }
        functions
    }

    fn table(
        &self,
        profile: &'a Profile,
        event: EventId,
        Layout { sort, rows, .. }: Layout,
    ) -> String {
        let (event, whole) = (profile.event(event), self.total.weight);
        let mut table = format!("{:>7} {:>7} {:>10}  function", "self", "total", name(&event.name));
        let mut functions = self.functions(profile, sort);
        let rest = functions.split_off(rows.min(functions.len()));
        for function in functions {
            let [own, total] =
                [function.own, function.total].map(|value| percent(value.weight, whole));
            let amount = event
                .describe(if sort == Sort::Own { function.own } else { function.total }.weight);
            let _ = write!(
                table,
                "\n{own:>6.1}% {total:>6.1}% {amount:>10}  {}",
                name(&function.label())
            );
        }
        // With all its frames hidden, a stack has no function to charge.
        let bare: Value =
            self.stacks.iter().filter(|(stack, _)| stack.is_empty()).map(|(_, value)| *value).sum();
        if bare.weight > 0 {
            let _ = write!(
                table,
                "\n{:>6.1}% {:>7} {:>10}  [no stack]",
                percent(bare.weight, whole),
                "",
                event.describe(bare.weight)
            );
        }
        if !rest.is_empty() {
            let weight = rest.iter().map(|function| function.own).sum::<Value>().weight;
            let amount = if sort == Sort::Own { event.describe(weight) } else { String::new() };
            let (share, count) = (percent(weight, whole), grouped(rest.len() as u64));
            let _ = write!(table, "\n{share:>6.1}% {:>7} {amount:>10}  ({count} more)", "");
        }
        table
    }
}

/// A table of the functions with the most self time.
pub fn top_functions(profile: &Profile, event: EventId, rows: usize) -> String {
    functions_text(profile, event, Layout { sort: Sort::Own, rows, group_by: &[] })
}

pub fn functions_text(profile: &Profile, event: EventId, layout: Layout) -> String {
    let (mut text, whole) = (String::new(), profile.total(event).weight);
    for group in groups(profile, event, layout.group_by) {
        if layout.group_by.is_empty() {
            return group.table(profile, event, layout);
        }
        let pairs = std::iter::zip(layout.group_by, &group.values)
            .map(|(name, value)| format!("{name}={value:?}"));
        let (heading, amount) =
            (Vec::from_iter(pairs).join(","), profile.event(event).describe(group.total.weight));
        let (share, table) =
            (percent(group.total.weight, whole), group.table(profile, event, layout));
        let _ = writeln!(text, "{heading}: {amount}, {share:.1}%\n{table}\n");
    }
    text
}

/// What every answer in JSON says of the profile that it is from.
pub fn about(profile: &Profile, event: EventId) -> Json {
    let (total, event) =
        (profile.total(event), profile.events().nth(event.index()).map(|(_, it)| it));
    json!({
        "event": event.map(|event| &event.name),
        "unit": event.map(|event| event.unit.name()),
        "since": profile.span.map(|span| rfc3339(span.start_ns)),
        "until": profile.span.map(|span| rfc3339(span.end_ns)),
        "total": total.weight,
        "samples": total.samples,
        "lost": profile.lost,
        "warnings": profile.warnings,
    })
}

pub fn functions_json(profile: &Profile, event: EventId, layout: Layout) -> Json {
    let rows = |group: &Group| -> Json {
        let row = |it: &FunctionTotals| json!({ "name": it.label(), "self": it.own.weight, "total": it.total.weight });
        group.functions(profile, layout.sort).iter().take(layout.rows).map(row).collect()
    };
    let described = |group: &Group| {
        let labels = Json::from_iter(std::iter::zip(
            layout.group_by.iter().cloned(),
            group.values.iter().copied(),
        ));
        json!({ "labels": labels, "total": group.total.weight, "functions": rows(group) })
    };
    let mut answer = about(profile, event);
    answer["functions"] = rows(&groups(profile, event, &[]).pop().unwrap_or_default());
    if !layout.group_by.is_empty() {
        answer["groups"] = groups(profile, event, layout.group_by).iter().map(described).collect();
    }
    answer
}

/// A row for each service, with its versions and its hottest function.
pub fn services(profile: &Profile, event: EventId, rows: usize) -> String {
    const MAX_VERSIONS: usize = 4;
    let mut versions = BTreeMap::<_, BTreeSet<_>>::new();
    for labels in profile.label_sets() {
        let service = profile.label(labels, label::SERVICE_NAME).unwrap_or_default();
        versions.entry(service).or_default().extend(profile.label(labels, label::SERVICE_VERSION));
    }
    let (groups, whole) =
        (groups(profile, event, &[label::SERVICE_NAME.into()]), profile.total(event).weight);
    let mut text = String::new();
    for group in groups.iter().take(rows) {
        let (service, weight) = (group.values[0], group.total.weight);
        let _ = write!(
            text,
            "{:>5.1}% {:>10}  {:?}",
            percent(weight, whole),
            profile.event(event).describe(weight),
            name(service)
        );
        if !versions[service].is_empty() {
            let _ = write!(
                text,
                ", version {}",
                Vec::from_iter(versions[service].iter().take(MAX_VERSIONS).map(|it| name(it)))
                    .join(" and ")
            );
        }
        let hottest = group
            .functions(profile, Sort::Own)
            .first()
            .map(|it| format!(", hottest: {}", name(&it.label())));
        let _ = writeln!(text, "{}", hottest.unwrap_or_default());
    }
    if groups.len() > rows {
        let _ = writeln!(text, "and {} more", groups.len() - rows);
    }
    text
}
