//! Reads pprof: ours, Go's and other profilers'.

use std::borrow::Cow;

use anyhow::Result;
use foldhash::HashMap;
use model::{
    Event, Extent, Frame, FrameId, FrameKind, Measure, Module, Profile, SampleKey, Span, Unit,
    Value, problem,
};
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, skip_field};

use super::{
    EVENT_COMMENT, LOST_COMMENT, PSEUDO_FILES, TIME_COMMENT, WORK_COMMENT, accrual_of, census,
    proto,
};
use crate::allowance::Allowance;
use crate::bare::{BareFrame, Parsed};

const MAX_RECORDS: usize = 8 << 20;
const MAX_STRING_BYTES: usize = 8 * model::text::MAX_NAME_BYTES;
/// A sample's entry in the profile, for each event.
const SAMPLE_BYTES: usize = 64;
const MAX_SAMPLE_TYPES: usize = 64;
const STRING_TABLE: u32 = 6;

/// The number of top-level fields, if the bytes are nothing else, and among them is a string table
/// that starts with the empty string.
fn count_records(mut bytes: &[u8]) -> Option<usize> {
    let (mut records, mut has_strings) = (0, false);
    while !bytes.is_empty() {
        let (tag, wire_type) = decode_key(&mut bytes).ok()?;
        if tag == STRING_TABLE
            && !std::mem::replace(&mut has_strings, true)
            && (wire_type != WireType::LengthDelimited || bytes.first() != Some(&0))
        {
            return None;
        }
        skip_field(wire_type, tag, &mut bytes, DecodeContext::default()).ok()?;
        records += 1;
    }
    has_strings.then_some(records)
}

pub fn is_pprof(bytes: &[u8]) -> bool {
    count_records(bytes).is_some()
}

fn damaged(cause: impl std::fmt::Display) -> anyhow::Error {
    let cause = format!("it is damaged pprof: {cause}");
    problem(cause, "record it again, or check it with `go tool pprof`")
}

/// One of our events, and the columns that hold it.
struct Columns {
    event: Event,
    samples: Option<usize>,
    weight: usize,
    /// From the column's unit to ours.
    factor: u64,
}

impl Columns {
    /// A clock's weight is a whole number of its periods. Other weights, such as those of Go's heap
    /// and block profiles, are scaled estimates that say nothing of how many samples they rest on.
    fn periods_in(&self, weight: u64) -> u64 {
        match (self.event.unit, self.event.period) {
            (Unit::Nanoseconds, period @ 2..) => weight.div_ceil(period),
            _ => 0,
        }
    }
}

fn extent_of(comment: &str) -> Option<Extent> {
    if comment == WORK_COMMENT {
        return Some(Extent::Work);
    }
    let sampled_ns = comment.strip_prefix(TIME_COMMENT)?.strip_suffix(" ns")?.parse().ok()?;
    Some(Extent::Time { sampled_ns })
}

struct Source {
    message: proto::Profile,
}

pub fn read(bytes: &[u8], mut allowance: Allowance) -> Result<Parsed> {
    if count_records(bytes).is_none_or(|records| records > MAX_RECORDS) {
        let cause = "it holds more than the limit of 8 million records";
        return Err(problem(cause, "split it, or record a shorter time"));
    }
    census::charge(bytes, &mut allowance)?;
    let source = Source { message: proto::Profile::decode(bytes).map_err(damaged)? };
    let message = &source.message;
    let mut profile = Profile::default();
    if message.time_nanos > 0 && message.duration_nanos > 0 {
        let start_ns = message.time_nanos;
        let end_ns = start_ns.saturating_add(message.duration_nanos);
        profile.span = Some(Span { start_ns, end_ns });
    }
    let lost = source.comments().find_map(|text| text.strip_prefix(LOST_COMMENT)?.parse().ok());
    profile.lost = lost.unwrap_or(0);
    profile.extent = source.comments().find_map(|comment| extent_of(&comment)).unwrap_or_default();
    let interned = |columns: Columns| (profile.intern_event(&columns.event), columns);
    let events: Vec<_> = source.events()?.into_iter().map(interned).collect();
    let mut bare = Vec::new();
    let locations = source.locations(&mut profile, &mut bare, &mut allowance)?;

    let mut frames = Vec::new();
    for (number, sample) in message.sample.iter().enumerate() {
        allowance.spend(SAMPLE_BYTES * events.len())?;
        frames.clear();
        for id in sample.location_id.iter().rev() {
            let location = locations.get(id).ok_or_else(|| {
                damaged(format_args!("sample {number} names location {id}, which is missing"))
            })?;
            for &frame in location {
                allowance.spend_on_frame(profile.string(profile.frame(frame).name))?;
                frames.push(frame);
            }
        }
        let label = |label: &proto::Label| {
            let value = match label.text {
                0 => label.number.to_string().into(),
                index => source.string(index)?,
            };
            let pair = (source.string(label.key)?, value);
            allowance.spend(size_of_val(&pair) + pair.0.len() + pair.1.len())?;
            Ok(pair)
        };
        let given = sample.label.iter().filter(|label| label.text != 0 || label.number != 0);
        let labels = given.map(label).collect::<Result<Vec<_>>>()?;
        let stack = profile.intern_stack(&frames);
        let labels = profile.intern_labels(labels.iter().map(|(name, value)| (&**name, &**value)));
        let column = |index: usize| {
            let too_few = || damaged(format_args!("sample {number} has too few values"));
            let value = *sample.value.get(index).ok_or_else(too_few)?;
            let cause = "it has negative values, so it is a difference of two profiles";
            let advice = "give the two profiles to `pilotlight diff`";
            u64::try_from(value).map_err(|_| problem(cause, advice))
        };
        for (event, columns) in &events {
            let weight = column(columns.weight)?.saturating_mul(columns.factor);
            let samples = columns.samples.map_or(Ok(columns.periods_in(weight)), column)?;
            if weight > 0 || samples > 0 {
                profile.add(SampleKey { event: *event, labels, stack }, Value { samples, weight });
            }
        }
    }
    Ok(Parsed { profile, bare, allowance })
}

impl Source {
    fn string(&self, index: i64) -> Result<Cow<'_, str>> {
        let bytes =
            usize::try_from(index).ok().and_then(|index| self.message.string_table.get(index));
        let bytes = bytes.ok_or_else(|| damaged(format_args!("string {index} is missing")))?;
        if bytes.len() <= MAX_STRING_BYTES {
            return Ok(String::from_utf8_lossy(bytes));
        }
        // Cut first, as one string can be named any number of times.
        Ok(format!("{}…", String::from_utf8_lossy(&bytes[..MAX_STRING_BYTES])).into())
    }

    fn comments(&self) -> impl Iterator<Item = Cow<'_, str>> {
        let indices = self.message.comment.iter().take(2 * MAX_SAMPLE_TYPES);
        indices.filter_map(|&index| self.string(index).ok())
    }

    /// The default event first.
    fn events(&self) -> Result<Vec<Columns>> {
        let named =
            |kind: &proto::ValueType| Ok((self.string(kind.kind)?, self.string(kind.unit)?));
        let declared = &self.message.sample_type;
        let types =
            declared.iter().take(MAX_SAMPLE_TYPES).map(named).collect::<Result<Vec<_>>>()?;
        let period_type = self.message.period_type.as_ref().map(named).transpose()?;
        let period = period_type.as_ref().map(|(name, unit)| {
            let (unit, factor) = unit_of(unit);
            (name, unit, (self.message.period.max(0) as u64).saturating_mul(factor))
        });
        let is_sample_count = |index: usize| {
            types.get(index).is_some_and(|(name, _)| {
                ["samples", "sample"].contains(&&**name) || name.ends_with("_samples")
            })
        };
        let mut all = Vec::new();
        for (index, (name, unit)) in types.iter().enumerate() {
            if is_sample_count(index) && index + 1 < types.len() {
                continue;
            }
            let (unit, factor) = unit_of(unit);
            let columns = match period {
                // Only counts, but the period says what each stands for.
                Some((name, Unit::Nanoseconds, period @ 1..)) if is_sample_count(index) => {
                    let event = self.event(name, Unit::Nanoseconds, period, true);
                    Columns { event, samples: Some(index), weight: index, factor: period }
                }
                _ if is_sample_count(index) => {
                    Columns { event: Event::bare(), samples: Some(index), weight: index, factor: 1 }
                }
                _ => {
                    let samples = index.checked_sub(1).filter(|&before| is_sample_count(before));
                    let period =
                        period.filter(|(of, ..)| *of == name).map_or(0, |(.., period)| period);
                    let event = self.event(name, unit, period, samples.is_some());
                    Columns { event, samples, weight: index, factor }
                }
            };
            all.push(columns);
        }
        // pprof shows the last type unless another is named.
        let default = declared.iter().position(|it| it.kind == self.message.default_sample_type);
        let default = all.iter().position(|columns| Some(columns.weight) == default);
        if let Some(default) = default.or(all.len().checked_sub(1)) {
            all[..=default].rotate_right(1);
        }
        Ok(all)
    }

    fn event(&self, sample_type: &str, unit: Unit, period: u64, has_samples: bool) -> Event {
        let ours = self.comments().find_map(|comment| {
            let rest = comment.strip_prefix(EVENT_COMMENT)?.strip_prefix(sample_type)?;
            let (measure, name) = rest.strip_prefix(' ')?.split_once(' ')?;
            let measures = [Measure::Samples, Measure::Weight, Measure::Microseconds];
            let measure = measures.into_iter().find(|known| format!("{known:?}") == measure)?;
            Some((name.to_owned(), measure))
        });
        let is_cpu = sample_type == "cpu" && unit == Unit::Nanoseconds;
        let name = if is_cpu { Event::CPU } else { sample_type };
        let counts_samples = unit == Unit::Nanoseconds && (has_samples || period > 1);
        let measure = if counts_samples { Measure::Samples } else { Measure::Weight };
        let (name, measure) = ours.unwrap_or((name.into(), measure));
        Event { accrual: accrual_of(&name), name, unit, measure, period }
    }

    /// Each location's frames, outermost first.
    fn locations(
        &self,
        profile: &mut Profile,
        bare: &mut Vec<BareFrame>,
        allowance: &mut Allowance,
    ) -> Result<HashMap<u64, Vec<FrameId>>> {
        let mappings: HashMap<_, _> =
            self.message.mapping.iter().map(|mapping| (mapping.id, mapping)).collect();
        let functions: HashMap<_, _> =
            self.message.function.iter().map(|function| (function.id, function)).collect();
        let mut strings = HashMap::default();
        let mut intern = |profile: &mut Profile, index: i64| -> Result<_> {
            Ok(match strings.get(&index) {
                Some(&known) => known,
                None => *strings.entry(index).or_insert(profile.intern(&self.string(index)?)),
            })
        };
        let mut locations = HashMap::default();
        for location in &self.message.location {
            let mapping =
                mappings.get(&location.mapping_id).map_or_else(Default::default, |it| **it);
            let module = Module {
                path: intern(profile, mapping.filename)?,
                build_id: intern(profile, mapping.build_id)?,
            };
            let path = profile.string(module.path);
            allowance.spend(path.len())?;
            let is_file = !path.is_empty() && !path.starts_with('[');
            let pseudo_file = PSEUDO_FILES.iter().find(|(_, file)| path.starts_with(file));
            let pseudo_kind = pseudo_file.map(|(kind, _)| *kind);
            let offset = location.address.wrapping_sub(mapping.memory_start);
            let address = offset.wrapping_add(mapping.file_offset);
            let mut base = Frame { address, ..Frame::default() };
            if pseudo_kind.is_none() {
                base.module = profile.intern_module(module);
            }
            let mut frames = Vec::new();
            for line in location.line.iter().rev() {
                let function = functions.get(&line.function_id).ok_or_else(|| {
                    damaged(format_args!("function {} is missing", line.function_id))
                })?;
                let name = if function.name != 0 { function.name } else { function.system_name };
                let name = intern(profile, name)?;
                allowance.spend_on_frame(profile.string(name))?;
                let kind = if frames.is_empty() {
                    pseudo_kind.unwrap_or(FrameKind::of_plain_name(profile.string(name)))
                } else {
                    FrameKind::Inlined
                };
                let file = intern(profile, function.filename)?;
                let linkage_name =
                    Some(intern(profile, function.system_name)?).filter(|it| *it != name);
                let frame = Frame {
                    name,
                    kind,
                    is_of_runtime: function.is_of_runtime,
                    file,
                    line: line.line.try_into().unwrap_or(0),
                    start_line: function.start_line.try_into().unwrap_or(0),
                    discriminator: line.discriminator,
                    linkage_name: linkage_name.unwrap_or_default(),
                    ..base
                };
                frames.extend((name != Default::default()).then(|| profile.intern_frame(frame)));
            }
            if frames.is_empty() {
                let file = profile.string(module.path).rsplit('/').next();
                let file = file.filter(|name| !name.is_empty()).unwrap_or("[unknown]");
                let name = profile.intern(&format!("{file}+{address:#x}"));
                let frame = profile.intern_frame(Frame { name, kind: FrameKind::Unnamed, ..base });
                frames.push(frame);
                // Otherwise the address may be a file's offset or its own address: writers differ.
                let is_mapped = mapping.memory_start != 0
                    && (mapping.memory_start..mapping.memory_limit).contains(&location.address);
                bare.extend((is_file && is_mapped).then_some(BareFrame { frame, inode: None }));
            }
            locations.insert(location.id, frames);
        }
        Ok(locations)
    }
}

fn unit_of(name: &str) -> (Unit, u64) {
    match name.to_lowercase().as_str() {
        "nanoseconds" | "nanosecond" | "ns" => (Unit::Nanoseconds, 1),
        "microseconds" | "microsecond" | "us" => (Unit::Nanoseconds, 1000),
        "milliseconds" | "millisecond" | "ms" => (Unit::Nanoseconds, 1_000_000),
        "seconds" | "second" | "s" => (Unit::Nanoseconds, 1_000_000_000),
        "bytes" | "byte" => (Unit::Bytes, 1),
        _ => (Unit::Count, 1),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::pprof::encode;
    use crate::view::View;
    use model::arbitrary::{contents, profile};

    proptest! {
        #[test]
        fn our_pprof_reads_back_the_same(original in profile()) {
            prop_assert_eq!(contents(&read(&encode(&original, &View::default()), Allowance::for_file(0)).unwrap().profile), contents(&original));
        }

        #[test]
        fn damaged_pprof_gives_a_profile_or_words(original in profile(), at: prop::sample::Index, byte: u8) {
            let mut bytes = encode(&original, &View::default());
            *at.get_mut(&mut bytes) = byte;
            prop_assert!(crate::input::parse(&bytes).err().is_none_or(|error| !error.to_string().is_empty()));
        }
    }
}
