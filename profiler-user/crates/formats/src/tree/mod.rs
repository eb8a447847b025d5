//! The call tree as the page reads it: JSON in columns. docs/api.md describes it.

mod calls;
mod keys;

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use model::{
    CallTree, Comparison, End, FrameId, FrameKind, LabelsId, Matchers, Path, Profile, TRUNCATED,
    Value,
};
use serde::Serialize;
use serde_json::{Value as Json, json};

use crate::pprof::BASE_LABEL;
use crate::view::View;
use calls::Calls;
use keys::{Keys, Sample};

const MAX_UNNAMED_FILES: usize = 10;

/// Which part of a profile goes into a tree.
#[derive(Default)]
pub struct Lens {
    pub matchers: Matchers,
    pub max_nodes: usize,
    pub cut: End,
    pub hides_kernel: bool,
    /// Only stacks that hold all of these names count. At most 64.
    pub through: Vec<String>,
    pub search: Option<regex::Regex>,
    /// Otherwise samples that differ only in their labels are one.
    pub keeps_labels: bool,
    pub calls: CallsOf,
}

/// Whose callers and callees are counted before pruning.
#[derive(Default)]
pub enum CallsOf {
    #[default]
    None,
    /// By its label.
    Function(String),
    /// For a page that cannot ask again.
    AllIfPruned,
}

#[derive(Default, Serialize)]
pub struct Tree<'a> {
    pub warnings: Vec<String>,
    pub sampled_seconds: f64,
    pub baseline_since_ms: Option<i64>,
    pub baseline_until_ms: Option<i64>,
    #[serde(flatten)]
    about: Json,
    pub is_pruned: bool,
    names: Vec<&'a str>,
    files: Vec<&'a str>,
    frames: Frames,
    functions: Functions,
    nodes: Nodes,
    samples: Samples,
    #[serde(skip_serializing_if = "Option::is_none")]
    calls: Option<Calls>,
    label_sets: Vec<std::collections::BTreeMap<&'a str, &'a str>>,
    comparison: Option<&'a Comparison>,
}

#[derive(Default, Serialize)]
struct Frames {
    name: Vec<usize>,
    kind: Vec<u8>,
    file: Vec<usize>,
    line: Vec<u32>,
    #[serde(rename = "self")]
    own: Vec<u64>,
}

#[derive(Default, Serialize)]
struct Functions {
    name: Vec<usize>,
    kernel: Vec<u8>,
    #[serde(rename = "self")]
    own: Vec<u64>,
    total: Vec<u64>,
}

#[derive(Default, Serialize)]
struct Nodes {
    parent: Vec<i64>,
    frame: Vec<usize>,
}

#[derive(Default, Serialize)]
struct Samples {
    node: Vec<u32>,
    labels: Vec<usize>,
    weight: Vec<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    before: Option<Vec<f64>>,
}

fn later<'a>(samples: &[Sample<'a>]) -> impl Iterator<Item = (&'a [FrameId], Value)> {
    samples.iter().filter(|sample| !sample.is_before).map(|sample| (sample.frames, sample.value))
}

impl<'a> Tree<'a> {
    /// With a `comparison`, the samples that have [`BASE_LABEL`] are its earlier side.
    pub fn of(
        profile: &'a Profile,
        view: &View,
        lens: &Lens,
        comparison: Option<&'a Comparison>,
    ) -> Self {
        let keys = Keys::of(profile, &view.root_labels);
        let sides: Vec<Option<bool>> = (profile.label_sets())
            .map(|labels| {
                let is_before =
                    comparison.is_some() && profile.label(labels, BASE_LABEL.0).is_some();
                lens.matchers.accept(profile.labels(labels)).then_some(is_before)
            })
            .collect();
        let scale = comparison.map_or(1.0, |comparison| comparison.scale);
        let mut samples: Vec<_> = (profile.samples_of(view.event))
            .filter_map(|(key, value)| {
                let (stack, is_before) = (profile.stack(key.stack), sides[key.labels.index()]?);
                let frames = if lens.hides_kernel { profile.user_part(stack) } else { stack };
                let weight = value.weight as f64;
                let weights = if is_before { [0.0, weight * scale] } else { [weight, 0.0] };
                Some(Sample { labels: key.labels, frames, value, is_before, weights })
            })
            .collect();
        let about = about(profile, view, lens, &keys, &samples);

        if !lens.through.is_empty() {
            let bit = |name: &str| lens.through.iter().position(|wanted| wanted == name);
            let all =
                lens.through.iter().filter_map(|name| bit(name)).fold(0, |all, bit| all | 1 << bit);
            let found = keys.bits_of(|name| bit(name).map_or(0, |bit| 1 << bit));
            samples.retain(|sample| found(sample) == all);
        }
        let paths = samples.iter().map(|&Sample { labels, frames, weights, .. }| {
            let roots = &keys.of_labels[labels.index()];
            Path {
                roots: if roots.is_empty() && frames.is_empty() { &keys.no_stack } else { roots },
                frames,
                group: if lens.keeps_labels { labels.0 } else { 0 },
                weights,
            }
        });
        // Stacks that are cut at the root share no nodes.
        let branches = if lens.cut == End::Root { lens.max_nodes / 4 } else { lens.max_nodes };
        let calls = CallTree::of(paths, &keys.of_frames, keys.pruned, lens.cut, branches);

        let sampled_seconds = profile.span.map_or(0.0, |span| span.length_ns() as f64 / 1e9);
        let warnings = profile.warnings.clone();
        let mut tree = Self { warnings, about, comparison, sampled_seconds, ..Self::default() };
        tree.fill_columns(profile, &keys, &samples, &calls, &lens.calls);
        tree
    }

    /// Lists only the names, files and frames that something refers to.
    fn fill_columns(
        &mut self,
        profile: &'a Profile,
        keys: &Keys<'a>,
        samples: &[Sample],
        calls: &CallTree,
        calls_of: &CallsOf,
    ) {
        let mut frames = IndexSet::<u32, RandomState>::default();
        for &(parent, key) in &calls.nodes {
            self.nodes.parent.push(parent.map_or(-1, i64::from));
            self.nodes.frame.push(frames.insert_full(key).0);
        }
        let mut own = vec![0u64; keys.all.len()];
        for (stack, value) in later(samples) {
            let Some(leaf) = stack.last() else { continue };
            let own = &mut own[keys.of_frames[leaf.index()] as usize];
            *own = own.saturating_add(value.weight);
        }
        frames.extend((0..).zip(&own).filter(|(_, own)| **own > 0).map(|(key, _)| key));
        self.calls = match calls_of {
            CallsOf::Function(label) => Some(Calls::of(keys, samples, Some(label), &mut frames)),
            CallsOf::AllIfPruned if calls.is_pruned => {
                Some(Calls::of(keys, samples, None, &mut frames))
            }
            _ => None,
        };

        let mut names = IndexSet::<_, RandomState>::default();
        let mut files = IndexSet::<_, RandomState>::from_iter([""]);
        for key in frames {
            let (name, kind, file, line) = keys.all[key as usize];
            self.frames.name.push(names.insert_full(name).0);
            self.frames.kind.push(kind as u8);
            self.frames.file.push(files.insert_full(file).0);
            self.frames.line.push(line);
            self.frames.own.push(own[key as usize]);
        }
        let functions = profile.functions_in(later(samples));
        for function in functions.iter().filter(|function| function.kind != FrameKind::Marker) {
            self.functions.name.push(names.insert_full(function.name).0);
            self.functions.kernel.push((function.kind == FrameKind::Kernel).into());
            self.functions.own.push(function.own.weight);
            self.functions.total.push(function.total.weight);
        }
        (self.names, self.files) = (Vec::from_iter(names), Vec::from_iter(files));

        let mut label_sets = IndexSet::<u32, RandomState>::from_iter([0]);
        for (&(node, labels), weights) in &calls.weights {
            self.samples.node.push(node);
            self.samples.labels.push(label_sets.insert_full(labels).0);
            self.samples.weight.push(weights[0] as u64);
        }
        let before = calls.weights.values().map(|weights| (weights[1] * 1000.0).round() / 1000.0);
        self.samples.before = self.comparison.map(|_| before.collect());
        self.label_sets =
            label_sets.iter().map(|&id| profile.labels(LabelsId(id)).collect()).collect();
        self.is_pruned = calls.is_pruned;
    }
}

/// What holds for the whole selection, however far the page has zoomed.
fn about(profile: &Profile, view: &View, lens: &Lens, keys: &Keys, samples: &[Sample]) -> Json {
    let total_where = |is_counted: &dyn Fn(&Sample) -> bool| {
        let counted = samples.iter().filter(|sample| !sample.is_before && is_counted(sample));
        counted.map(|sample| sample.value).sum::<Value>()
    };
    let total = total_where(&|_| true);
    // Folded text has the names of the process and the thread before it.
    let is_truncated: Vec<_> =
        profile.frames().map(|frame| profile.string(frame.name) == TRUNCATED).collect();
    let truncated = total_where(&|sample| {
        sample.frames.iter().take(3).any(|frame| is_truncated[frame.index()])
    });
    let matched = lens.search.as_ref().map(|search| {
        let found = keys.bits_of(|name| search.is_match(name).into());
        total_where(&|sample| found(sample) != 0).weight
    });
    let unnamed = profile.unnamed_files(later(samples));
    let unnamed_files = unnamed.iter().take(MAX_UNNAMED_FILES);
    let event = profile.events().nth(view.event.index()).map(|(_, event)| event.clone());
    let event = event.unwrap_or_else(|| model::Event::cpu(0));
    json!({
        "title": view.title,
        "since_ms": profile.span.map(|span| span.start_ns / 1_000_000),
        "until_ms": profile.span.map(|span| span.end_ns / 1_000_000),
        "event": { "name": event.name, "unit": event.unit.name(), "step": event.step(), "title": event.title(total) },
        "events": Vec::from_iter(profile.events().map(|(_, event)| &event.name)),
        "total": { "samples": total.samples, "weight": total.weight },
        "has_runtime": view.has_runtime,
        "lost": profile.lost,
        "has_uncounted_loss": profile.has_uncounted_loss,
        "truncated": truncated.weight,
        "unnamed": unnamed.iter().map(|(_, weight)| *weight).fold(0, u64::saturating_add),
        "unnamed_files": Vec::from_iter(unnamed_files.map(|(path, weight)| json!({ "path": path, "weight": weight }))),
        "matched": matched,
    })
}
