//! Self and total values of each function.

use foldhash::HashMap;

use super::{EventId, FrameKind, Profile, Value};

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
    /// The name, with `_[k]` on kernel functions.
    pub fn label(&self) -> String {
        format!(
            "{}{}",
            self.name,
            if self.kind == FrameKind::Kernel { FrameKind::Kernel.suffix() } else { "" }
        )
    }
}

impl Profile {
    /// Hottest first. A function's inlined copies count with it, and recursion counts once.
    pub fn functions(&self, event: EventId) -> Vec<FunctionTotals<'_>> {
        let mut functions = Vec::new();
        let mut by_name = HashMap::default();
        let mut function_of = |frame: &super::Frame| {
            let is_kernel = frame.kind == FrameKind::Kernel;
            *by_name.entry((frame.name, is_kernel)).or_insert_with(|| {
                let (own, total) = Default::default();
                functions.push(FunctionTotals {
                    name: self.string(frame.name),
                    kind: frame.kind,
                    own,
                    total,
                });
                functions.len() - 1
            })
        };
        let of_frame: Vec<usize> = self.frames().map(&mut function_of).collect();

        let mut last_counted = vec![usize::MAX; functions.len()];
        for (sample, (key, value)) in self.samples_of(event).enumerate() {
            let stack = self.stack(key.stack);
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
        functions.sort_by_key(|function| {
            (std::cmp::Reverse((function.own.weight, function.total.weight)), function.name)
        });
        functions
    }
}
