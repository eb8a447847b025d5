//! Reads speedscope's sampled and evented profiles.

use anyhow::Result;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use model::{Event, Frame, FrameId, Measure, Profile, SampleKey, StackId, Unit, Value, problem};
use serde::Deserialize;

use crate::allowance::Allowance;
use crate::{folded, fractions, json, pprof};

const KIND: &str = "speedscope JSON";
/// In a file with several profiles: the one that a sample came from.
const PROFILE_LABEL: &str = "profile";
const MAX_EVENTS: usize = 64;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    shared: Shared,
    profiles: Vec<Part>,
    active_profile_index: Option<usize>,
    exporter: Option<String>,
}

#[derive(Deserialize)]
struct Shared {
    frames: Vec<Function>,
}

#[derive(Deserialize)]
struct Function {
    name: String,
    file: Option<String>,
    line: Option<i64>,
}

/// One of the file's profiles. A tagged enum would hold all of it a second time while decoding.
#[derive(Deserialize)]
struct Part {
    r#type: Form,
    name: Option<String>,
    unit: PartUnit,
    #[serde(default)]
    samples: Vec<Vec<u32>>,
    #[serde(default)]
    weights: Vec<f64>,
    #[serde(default)]
    events: Vec<Step>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Form {
    Sampled,
    Evented,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum PartUnit {
    None,
    Nanoseconds,
    Microseconds,
    Milliseconds,
    Seconds,
    Bytes,
}

#[derive(Deserialize)]
struct Step {
    r#type: Direction,
    at: f64,
    frame: u32,
}

#[derive(Deserialize)]
enum Direction {
    #[serde(rename = "O")]
    Open,
    #[serde(rename = "C")]
    Close,
}

pub fn read(text: &str, mut allowance: Allowance) -> Result<Profile> {
    let mut file: File = json::decode(text, KIND, &mut allowance)?;
    let mut profile = Profile::default();
    let frames = file.shared.frames.iter().map(|function| function.intern(&mut profile)).collect();
    let mut stacks = Stacks { profile, frames, allowance };

    let is_ours = file.exporter.is_some_and(|name| name.starts_with("pilotlight "));
    let is_labelled = !is_ours && file.profiles.len() > 1;
    let has_fractions = file.profiles.iter().any(Part::has_fractional_counts);
    // The first event is the one that is shown.
    if let Some(up_to_active) = file.profiles.get_mut(..=file.active_profile_index.unwrap_or(0)) {
        up_to_active.rotate_right(1);
    }
    for part in &file.profiles {
        let (mut event, factor) = part.unit.event(has_fractions);
        let weighed = match part.r#type {
            Form::Sampled => part.sampled(factor, &mut stacks)?,
            Form::Evented => part.evented(factor, &mut stacks)?,
        };
        let name = part.name.as_deref().unwrap_or_default();
        if is_ours {
            event = event_of_title(name, event.unit, &weighed);
        }
        let profile = &mut stacks.profile;
        let labels = profile.intern_labels(is_labelled.then_some((PROFILE_LABEL, name)));
        let id = profile.intern_event(&event);
        if id.index() >= MAX_EVENTS {
            let cause = "it holds more than the limit of 64 events";
            return Err(problem(cause, "write it again with --event"));
        }
        // A stack may stand for any number of samples, unless its weight tells how many.
        let tells_samples = event.measure == Measure::Samples && !name.contains(" on average");
        for (stack, weight) in weighed.into_iter().filter(|(_, weight)| *weight > 0) {
            let samples = if tells_samples || event.is_bare() { weight / event.step() } else { 0 };
            profile.add(SampleKey { event: id, labels, stack }, Value { samples, weight });
        }
    }
    let mut profile = stacks.profile;
    profile.warnings.extend(has_fractions.then(|| fractions::WARNING.into()));
    if profile.events().len() < file.profiles.len() {
        let warning = "its profiles are added up; `--group-by profile` keeps them apart";
        profile.warnings.push(warning.into());
    }
    Ok(profile)
}

/// Undoes [`Event::title`]. The rate there is rounded, so it counts only if it fits every weight.
fn event_of_title(title: &str, unit: Unit, weighed: &[(StackId, u64)]) -> Event {
    let rate = title.split_once(" at ").or(title.split_once(", one sample in "));
    let (name, rate) = rate.unwrap_or((title, ""));
    let number = rate.trim_end_matches(" Hz").rsplit(' ').next().and_then(|it| it.parse().ok());
    let fits = |period: &u64| *period > 0 && weighed.iter().all(|(_, weight)| weight % period == 0);
    let clock_period = number.map(|hertz| Event::cpu(hertz).period).filter(fits);
    let (measure, period) = match (unit, clock_period) {
        (Unit::Count, _) if name == Event::bare().name => return Event::bare(),
        (Unit::Nanoseconds, Some(period)) => (Measure::Samples, period),
        (Unit::Nanoseconds, None) => (Measure::Microseconds, 0),
        _ => (Measure::Weight, number.unwrap_or(0)),
    };
    Event { accrual: pprof::accrual_of(name), ..Event::flow(name, unit, measure, period) }
}

impl Function {
    fn intern(&self, profile: &mut Profile) -> FrameId {
        let (name, kind) = folded::name_and_kind(&self.name);
        let [name, file] =
            [name, self.file.as_deref().unwrap_or_default()].map(|text| profile.intern(text));
        let line = self.line.and_then(|line| line.try_into().ok()).unwrap_or(0);
        profile.intern_frame(Frame { name, kind, file, line, ..Frame::default() })
    }
}

impl PartUnit {
    /// With the factor from this unit to the event's.
    fn event(self, has_fractions: bool) -> (Event, f64) {
        match self {
            Self::None if has_fractions => (fractions::event(), fractions::PARTS as f64),
            Self::None => (Event::bare(), 1.0),
            Self::Nanoseconds => (json::time_event(), 1.0),
            Self::Microseconds => (json::time_event(), 1e3),
            Self::Milliseconds => (json::time_event(), 1e6),
            Self::Seconds => (json::time_event(), 1e9),
            Self::Bytes => (Event::flow("bytes", Unit::Bytes, Measure::Weight, 0), 1.0),
        }
    }
}

struct Stacks {
    profile: Profile,
    /// By their places in the file.
    frames: Vec<FrameId>,
    allowance: Allowance,
}

impl Stacks {
    fn intern(&mut self, indices: &[u32]) -> Result<StackId> {
        let frame = |&index: &u32| {
            let missing = || json::damaged(KIND, format_args!("frame {index} is missing"));
            self.frames.get(index as usize).copied().ok_or_else(missing)
        };
        let frames = indices.iter().map(frame).collect::<Result<Vec<_>>>()?;
        self.allowance.intern_stack(&mut self.profile, &frames)
    }
}

impl Part {
    fn has_fractional_counts(&self) -> bool {
        let mut numbers = self.weights.iter().chain(self.events.iter().map(|step| &step.at));
        self.unit == PartUnit::None && numbers.any(|number| number.fract() != 0.0)
    }

    fn sampled(&self, factor: f64, stacks: &mut Stacks) -> Result<Vec<(StackId, u64)>> {
        let (samples, weights) = (self.samples.len(), self.weights.len());
        if samples != weights {
            let cause = format_args!("{samples} samples have {weights} weights");
            return Err(json::damaged(KIND, cause));
        }
        let weighed = |(stack, &weight): (&Vec<u32>, &f64)| {
            if weight < 0.0 {
                let cause = "it has negative weights, so it is a difference of two profiles";
                return Err(problem(cause, "give the two profiles to `pilotlight diff`"));
            }
            Ok((stacks.intern(stack)?, whole(weight * factor)?))
        };
        self.samples.iter().zip(&self.weights).map(weighed).collect()
    }

    /// Time with no frame open belongs to no stack.
    fn evented(&self, factor: f64, stacks: &mut Stacks) -> Result<Vec<(StackId, u64)>> {
        // Each call path is a caller's index and a frame, so that a step costs the same at any depth.
        let mut paths = IndexMap::<(Option<usize>, u32), u64, RandomState>::default();
        let start = self.events.first().map_or(0.0, |step| step.at);
        let (mut open, mut last) = (None, 0);
        for (number, step) in self.events.iter().enumerate() {
            let broken = |what| json::damaged(KIND, format_args!("event {number} {what}"));
            let at = whole((step.at - start) * factor)?;
            if step.at < start || at < last {
                return Err(broken("is earlier than the one before"));
            }
            let innermost = open.and_then(|path| paths.get_index_mut(path)).map(|(key, weight)| {
                *weight += at - last;
                *key
            });
            last = at;
            open = match (&step.r#type, innermost) {
                (Direction::Open, _) => {
                    let entry = paths.entry((open, step.frame));
                    let path = entry.index();
                    entry.or_default();
                    Some(path)
                }
                (Direction::Close, Some((caller, frame))) if frame == step.frame => caller,
                (Direction::Close, _) => return Err(broken("closes a frame that is not on top")),
            };
        }
        if open.is_some() {
            return Err(json::damaged(KIND, "a frame is never closed"));
        }
        let weighed = |(&leaf, &weight): (&(Option<usize>, u32), &u64)| {
            let caller = |&(caller, _): &(Option<usize>, u32)| Some(*paths.get_index(caller?)?.0);
            let mut indices: Vec<_> =
                std::iter::successors(Some(leaf), caller).map(|(_, frame)| frame).collect();
            indices.reverse();
            stacks.allowance.spend(size_of_val(&*indices))?;
            Ok((stacks.intern(&indices)?, weight))
        };
        paths.iter().filter(|(_, weight)| **weight > 0).map(weighed).collect()
    }
}

fn whole(amount: f64) -> Result<u64> {
    if amount >= u64::MAX as f64 {
        return Err(json::damaged(KIND, "a value is too large for its unit"));
    }
    Ok(amount.round() as u64)
}
