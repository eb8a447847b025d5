//! Who calls whom, counted in whole stacks, which a pruned tree no longer has.

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use model::FrameKind;
use serde::Serialize;

use super::keys::{Keys, Sample};

/// `caller` and `callee` are frames, each of which stands for its whole function.
#[derive(Default, Serialize)]
pub struct Calls {
    caller: Vec<usize>,
    callee: Vec<usize>,
    weight: Vec<f64>,
    before: Vec<f64>,
}

struct Counted {
    weights: [f64; 2],
    last_sample: Option<usize>,
}

impl Calls {
    /// The calls to and from `function`, or else all. A call counts once in a stack. The frames
    /// that they refer to are added to `frames`.
    pub(super) fn of(
        keys: &Keys,
        samples: &[Sample],
        function: Option<&str>,
        frames: &mut IndexSet<u32, RandomState>,
    ) -> Self {
        let mut first_keys = HashMap::default();
        let function_of: Vec<u32> = (keys.all.iter().zip(0..))
            .map(|(&(name, kind, ..), key)| {
                let identity = (name, kind == FrameKind::Kernel, kind == FrameKind::Marker);
                *first_keys.entry(identity).or_insert(key)
            })
            .collect();
        let is_wanted: Vec<bool> = (keys.all.iter())
            .map(|&(name, kind, ..)| function.is_none_or(|wanted| kind.label(name) == wanted))
            .collect();

        let mut counts = IndexMap::<[u32; 2], Counted, RandomState>::default();
        for (number, sample) in samples.iter().enumerate() {
            let path = || keys.of_sample(sample).map(|key| function_of[key as usize]);
            for call in path().zip(path().skip(1)).map(<[u32; 2]>::from) {
                if !call.iter().any(|&key| is_wanted[key as usize]) {
                    continue;
                }
                let counted =
                    counts.entry(call).or_insert(Counted { weights: [0.0; 2], last_sample: None });
                if counted.last_sample.replace(number) != Some(number) {
                    counted.weights[0] += sample.weights[0];
                    counted.weights[1] += sample.weights[1];
                }
            }
        }
        let mut calls = Self::default();
        for ([caller, callee], Counted { weights: [weight, before], .. }) in counts {
            calls.caller.push(frames.insert_full(caller).0);
            calls.callee.push(frames.insert_full(callee).0);
            calls.weight.push(weight);
            calls.before.push(before);
        }
        calls
    }
}
