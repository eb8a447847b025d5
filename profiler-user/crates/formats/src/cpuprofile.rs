//! The `.cpuprofile` of Chrome and Node: a call tree, and the node that each sample fell in.

use anyhow::Result;
use foldhash::HashMap;
use model::{Event, Frame, FrameId, FrameKind, Profile, SampleKey, Value};
use serde::Deserialize;

use crate::allowance::Allowance;
use crate::json;

const KIND: &str = "cpuprofile";

/// Times are in microseconds.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    nodes: Vec<Node>,
    start_time: f64,
    end_time: f64,
    #[serde(default)]
    samples: Vec<i64>,
    /// Each from the sample before, and the first from the start.
    #[serde(default)]
    time_deltas: Vec<f64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    id: i64,
    call_frame: CallFrame,
    #[serde(default)]
    hit_count: u64,
    #[serde(default)]
    children: Vec<i64>,
    /// In place of `children`, in a profile that was taken out of a trace.
    parent: Option<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CallFrame {
    function_name: String,
    #[serde(default)]
    url: String,
}

pub fn read(text: &str, mut allowance: Allowance) -> Result<Profile> {
    let file: File = json::decode(text, KIND, &mut allowance)?;
    let positions: HashMap<_, _> = file.nodes.iter().map(|node| node.id).zip(0..).collect();
    if positions.len() < file.nodes.len() {
        return Err(json::damaged(KIND, "two nodes have one ID"));
    }
    let position = |id: i64| {
        let missing = || json::damaged(KIND, format_args!("node {id} is missing"));
        positions.get(&id).copied().ok_or_else(missing)
    };
    let parents = file.parents(position)?;
    let (event, values) = if file.samples.is_empty() {
        let hits = |node: &Node| Value { samples: node.hit_count, weight: node.hit_count };
        (Event::bare(), file.nodes.iter().map(hits).collect())
    } else {
        allowance.spend(file.samples.len() * size_of::<(f64, i64)>())?;
        (json::time_event(), file.timed_values(position)?)
    };

    let mut profile = Profile::default();
    let event = profile.intern_event(&event);
    let frames: Vec<_> =
        file.nodes.iter().map(|node| node.call_frame.intern(&mut profile)).collect();
    let is_root =
        |at: usize| parents[at].is_none() && file.nodes[at].call_frame.function_name == "(root)";
    let mut stack = Vec::new();
    for (leaf, value) in values.into_iter().enumerate().filter(|(_, value)| value.samples > 0) {
        stack.clear();
        for at in std::iter::successors(Some(leaf), |&at| parents[at]).filter(|&at| !is_root(at)) {
            if stack.len() == frames.len() {
                return Err(json::damaged(KIND, "a node is its own ancestor"));
            }
            allowance.spend_on_frame(profile.string(profile.frame(frames[at]).name))?;
            stack.push(frames[at]);
        }
        stack.reverse();
        let stack = profile.intern_stack(&stack);
        profile.add(SampleKey { event, labels: Default::default(), stack }, value);
    }
    Ok(profile)
}

impl File {
    fn parents(&self, position: impl Fn(i64) -> Result<usize>) -> Result<Vec<Option<usize>>> {
        let given = self.nodes.iter().map(|node| node.parent.map(&position).transpose());
        let mut parents = given.collect::<Result<Vec<_>>>()?;
        for (parent, node) in self.nodes.iter().enumerate() {
            for &child in &node.children {
                if parents[position(child)?].replace(parent).is_some_and(|other| other != parent) {
                    return Err(json::damaged(KIND, format_args!("node {child} has two parents")));
                }
            }
        }
        Ok(parents)
    }

    /// For each node. A sample lasts until the next, and the last one until the end.
    fn timed_values(&self, position: impl Fn(i64) -> Result<usize>) -> Result<Vec<Value>> {
        let (samples, times) = (self.samples.len(), self.time_deltas.len());
        if samples != times {
            return Err(json::damaged(KIND, format_args!("{samples} samples have {times} times")));
        }
        let times_us = self.time_deltas.iter().scan(0.0, |elapsed, delta| {
            *elapsed += delta;
            Some(*elapsed)
        });
        let mut timed: Vec<(f64, i64)> = times_us.zip(self.samples.iter().copied()).collect();
        // V8 writes some samples out of order.
        timed.sort_by(|(a, _), (b, _)| a.total_cmp(b));
        let ends_us = timed.iter().skip(1).map(|(time_us, _)| *time_us);
        let ends_us = ends_us.chain([self.end_time - self.start_time]);
        let mut values = vec![Value::default(); self.nodes.len()];
        for (&(time_us, id), end_us) in timed.iter().zip(ends_us) {
            let weight = ((end_us - time_us) * 1e3).round() as u64;
            values[position(id)?] += Value { samples: 1, weight };
        }
        Ok(values)
    }
}

impl CallFrame {
    /// Named as in a live Node process.
    fn intern(&self, profile: &mut Profile) -> FrameId {
        let function =
            if self.function_name.is_empty() { "<anonymous>" } else { &self.function_name };
        if self.url.is_empty() {
            return profile.named_frame(function, FrameKind::Native);
        }
        let path = self.url.strip_prefix("file://").unwrap_or(&self.url);
        // A `data:` URL holds the whole script.
        let path = model::text::shortened(path, model::text::MAX_NAME_BYTES);
        let base_name = path.rsplit('/').next().filter(|name| !name.is_empty());
        let script = if path.starts_with("node:") { &path } else { base_name.unwrap_or(&path) };
        let (name, file) =
            (profile.intern(&format!("{function} ({script})")), profile.intern(&path));
        profile.intern_frame(Frame { name, file, kind: FrameKind::Interpreted, ..Frame::default() })
    }
}
