//! Self and total values of each function.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::Profile;
use super::frame::{Frame, FrameKind, PRUNED, UNKNOWN};
use super::sample::{EventId, FrameId, Value};
use super::waits::WOKEN_BY;

/// Stands for the file of code that has none.
pub const GENERATED_CODE: &str = "generated code";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FunctionTotals<'a> {
    pub name: &'a str,
    /// Of the first frame that names it.
    pub kind: FrameKind,
    /// In the function itself.
    pub own: Value,
    /// In the function and all that it calls.
    pub total: Value,
}

impl FunctionTotals<'_> {
    pub fn label(&self) -> String {
        self.kind.label(self.name)
    }
}

impl Profile {
    /// Hottest first. A function's inlined copies count with it, and recursion counts once.
    pub fn functions(&self, event: EventId) -> Vec<FunctionTotals<'_>> {
        self.functions_in(self.stacks_of(event))
    }

    /// As [`Self::functions`], of some of this profile's stacks.
    pub fn functions_in<'a>(
        &self,
        stacks: impl Iterator<Item = (&'a [FrameId], Value)>,
    ) -> Vec<FunctionTotals<'_>> {
        let mut functions = Vec::new();
        let mut by_name = HashMap::default();
        let mut function_of = |frame: &Frame| {
            let name = self.string(frame.name);
            let kind = if name == PRUNED { FrameKind::Marker } else { frame.kind };
            let is_kernel = kind == FrameKind::Kernel;
            *by_name.entry((frame.name, is_kernel)).or_insert_with(|| {
                let (own, total) = Default::default();
                functions.push(FunctionTotals { name, kind, own, total });
                functions.len() - 1
            })
        };
        let of_frame: Vec<usize> = self.frames().map(&mut function_of).collect();

        let has_wakers = self.has_string(WOKEN_BY);
        let mut last_counted = vec![usize::MAX; functions.len()];
        for (sample, (stack, value)) in stacks.enumerate() {
            // A waker has not spent the time.
            let stack = if has_wakers { self.split_at_waker(stack).0 } else { stack };
            for function in stack.iter().map(|frame| of_frame[frame.index()]) {
                if std::mem::replace(&mut last_counted[function], sample) != sample {
                    functions[function].total += value;
                }
            }
            if let Some(leaf) = stack.last() {
                functions[of_frame[leaf.index()]].own += value;
            }
        }
        functions.retain(|function| function.total != Value::default());
        functions.sort_by_key(|it| (Reverse((it.own.weight, it.total.weight)), it.name));
        functions
    }

    /// The weight of the stacks whose innermost user frame has no symbol, by file, heaviest first.
    pub fn unnamed_files<'a>(
        &self,
        stacks: impl Iterator<Item = (&'a [FrameId], Value)>,
    ) -> Vec<(&str, u64)> {
        let mut by_file = HashMap::<&str, u64>::default();
        for (stack, value) in stacks {
            let leaf = self.user_part(stack).last().map(|&leaf| self.frame(leaf));
            if let Some(leaf) = leaf.filter(|leaf| leaf.kind == FrameKind::Unnamed) {
                // A format with no modules still has the file in `FILE+0xOFFSET`.
                let path = self.string(self.module(leaf.module).path);
                let file = match self.string(leaf.name) {
                    _ if !path.is_empty() => path,
                    UNKNOWN => "functions that their runtime had freed or moved",
                    name => name.rsplit_once("+0x").map_or(GENERATED_CODE, |(file, _)| file),
                };
                *by_file.entry(file).or_default() += value.weight;
            }
        }
        let mut files = Vec::from_iter(by_file);
        files.sort_by_key(|&(path, weight)| (Reverse(weight), path));
        files
    }
}
