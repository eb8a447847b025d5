//! Writes pprof. IDs run 1, 2, 3 with no gaps, as Parca demands.

use std::io::{self, Write};
use std::iter::zip;

use flate2::write::GzEncoder;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use model::{Extent, Frame, FrameId, FrameKind, LabelsId, Profile, StringId};
use prost::Message;

use super::{
    EVENT_COMMENT, LOST_COMMENT, PSEUDO_FILES, TIME_COMMENT, WORK_COMMENT, is_of_heap, proto,
    sample_type,
};
use crate::view::View;

pub fn write(profile: &Profile, view: &View, out: &mut dyn Write) -> io::Result<()> {
    pack(&encode(profile, view), out)
}

fn pack(bytes: &[u8], out: &mut dyn Write) -> io::Result<()> {
    let mut packed = GzEncoder::new(out, flate2::Compression::default());
    packed.write_all(bytes)?;
    packed.finish().map(drop)
}

/// The label by which pprof knows the samples that `-diff_base` subtracted.
pub const BASE_LABEL: (&str, &str) = ("pprof::base", "true");

/// Samples that have [`BASE_LABEL`] are multiplied by minus `scale`.
pub fn write_difference(
    profile: &Profile,
    view: &View,
    scale: f64,
    out: &mut dyn Write,
) -> io::Result<()> {
    let factor = |labels| profile.label(labels, BASE_LABEL.0).map(|_| -scale);
    pack(&encode_scaled(profile, view, factor), out)
}

/// Not compressed.
pub fn encode(profile: &Profile, view: &View) -> Vec<u8> {
    encode_scaled(profile, view, |_| None)
}

/// Each event has two sample types: its samples, then their weight. Bare counts, and weights that
/// came with no count, have only one.
fn encode_scaled(
    profile: &Profile,
    view: &View,
    factor: impl Fn(LabelsId) -> Option<f64>,
) -> Vec<u8> {
    let mut encoder = Encoder {
        profile,
        out: proto::Profile::default(),
        strings: IndexSet::default(),
        mappings: HashMap::default(),
        functions: HashMap::default(),
        locations: HashMap::default(),
    };
    encoder.string("");
    // pprof takes the first mapping for the program, and heads its reports with that name.
    if let Some(frame) = main_frame(profile) {
        encoder.mapping(frame);
    }
    let mut columns = Vec::new();
    for (id, event) in profile.events() {
        let name = sample_type(event);
        let samples = if id.index() == 0 && !is_of_heap(event) {
            "samples".to_owned()
        } else {
            format!("{name}_samples")
        };
        let types = [(&*samples, "count"), (&name, event.unit.name())].map(|(kind, unit)| {
            proto::ValueType { kind: encoder.string(kind), unit: encoder.string(unit) }
        });
        let first = encoder.out.sample_type.len();
        let total = profile.total(id);
        let has_one = event.is_bare() || total.samples == 0 && total.weight > 0;
        encoder.out.sample_type.extend(&types[usize::from(has_one)..]);
        columns.push([first, encoder.out.sample_type.len() - 1]);
        if id == view.event {
            let kind = if is_of_heap(event) { encoder.string("space") } else { types[1].kind };
            encoder.out.period_type = Some(proto::ValueType { kind, ..types[1] });
            encoder.out.period = event.period as i64;
            encoder.out.default_sample_type = types[1].kind;
        }
        if !event.is_cpu() && !event.is_bare() {
            let comment = encoder
                .string(&format!("{EVENT_COMMENT}{name} {:?} {}", event.measure, event.name));
            encoder.out.comment.push(comment);
        }
    }
    // Samples are encoded one by one: as messages they take many times the room.
    const SAMPLE_FIELD: u32 = 2;
    let mut bytes = Vec::new();
    for (key, value) in profile.samples() {
        let mut values = vec![0; encoder.out.sample_type.len()];
        for (column, value) in zip(columns[key.event.index()], [value.samples, value.weight]) {
            let value = value.try_into().unwrap_or(i64::MAX);
            values[column] =
                factor(key.labels).map_or(value, |factor| (value as f64 * factor).round() as i64);
        }
        let stack = profile.stack(key.stack);
        let physical = stack.chunk_by(|_, &next| profile.frame(next).kind == FrameKind::Inlined);
        let mut location_id: Vec<_> = physical.map(|frames| encoder.location(frames)).collect();
        location_id.reverse();
        let label = |(name, text)| proto::Label {
            key: encoder.string(name),
            text: encoder.string(text),
            number: 0,
        };
        let label = profile.labels(key.labels).map(label).collect();
        let sample = proto::Sample { location_id, value: values, label };
        prost::encoding::message::encode(SAMPLE_FIELD, &sample, &mut bytes);
    }
    let lost = encoder.string(&format!("{LOST_COMMENT}{}", profile.lost));
    encoder.out.comment.push(lost);
    let extent = match profile.extent {
        Extent::Unknown => None,
        Extent::Work => Some(WORK_COMMENT.into()),
        Extent::Time { sampled_ns } => Some(format!("{TIME_COMMENT}{sampled_ns} ns")),
    };
    let extent = extent.map(|text| encoder.string(&text));
    encoder.out.comment.extend(extent);
    if let Some(span) = profile.span {
        (encoder.out.time_nanos, encoder.out.duration_nanos) = (span.start_ns, span.length_ns());
    }
    encoder.out.string_table = encoder.strings.into_iter().map(String::into_bytes).collect();
    bytes.extend(encoder.out.encode_to_vec());
    bytes
}

/// The first frame of the heaviest stack that is in a file, and not in a library.
fn main_frame(profile: &Profile) -> Option<&Frame> {
    let (key, _) = profile.samples().max_by_key(|(_, value)| value.samples)?;
    profile.stack(key.stack).iter().map(|&id| profile.frame(id)).find(|frame| {
        let path = profile.string(profile.module(frame.module).path);
        path.starts_with('/') && !path.ends_with(".so") && !path.contains(".so.")
    })
}

struct Encoder<'a> {
    profile: &'a Profile,
    out: proto::Profile,
    strings: IndexSet<String, RandomState>,
    mappings: HashMap<(i64, i64), u64>,
    functions: HashMap<([i64; 3], u32, bool), u64>,
    locations: HashMap<&'a [FrameId], u64>,
}

impl<'a> Encoder<'a> {
    fn string(&mut self, text: &str) -> i64 {
        self.strings.get_index_of(text).unwrap_or_else(|| self.strings.insert_full(text.into()).0)
            as i64
    }

    /// `frames` are a function and those inlined into it.
    fn location(&mut self, frames: &'a [FrameId]) -> u64 {
        if let Some(&id) = self.locations.get(frames) {
            return id;
        }
        let profile = self.profile;
        let line = frames
            .iter()
            .rev()
            .map(|&id| profile.frame(id))
            .map(|frame| proto::Line {
                function_id: self.function(frame),
                line: frame.line.into(),
                discriminator: frame.discriminator,
            })
            .collect();
        let (id, outermost) = (self.out.location.len() as u64 + 1, profile.frame(frames[0]));
        let (mapping_id, address) = (self.mapping(outermost), outermost.address);
        self.out.location.push(proto::Location { id, mapping_id, address, line });
        self.locations.insert(frames, id);
        id
    }

    fn function(&mut self, frame: &Frame) -> u64 {
        // pprof leaves a name as it is, unless the system name is the same.
        let texts @ [name, system_name, filename] = [frame.name, frame.linkage_name, frame.file]
            .map(|id| self.string(self.profile.string(id)));
        let Frame { start_line, is_of_runtime, .. } = *frame;
        *self.functions.entry((texts, start_line, is_of_runtime)).or_insert_with(|| {
            let (id, start_line) = (self.out.function.len() as u64 + 1, start_line.into());
            self.out.function.push(proto::Function {
                id,
                name,
                system_name,
                filename,
                start_line,
                is_of_runtime,
            });
            id
        })
    }

    /// Addresses are in the file's own layout, so each mapping starts at 0.
    fn mapping(&mut self, frame: &Frame) -> u64 {
        let (profile, module) = (self.profile, self.profile.module(frame.module));
        let pseudo_file =
            PSEUDO_FILES.iter().find(|(kind, _)| *kind == frame.kind).map(|(_, file)| *file);
        let filename = self.string(pseudo_file.unwrap_or(profile.string(module.path)));
        let build_id = self.string(profile.string(module.build_id));
        let id = *self.mappings.entry((filename, build_id)).or_insert_with(|| {
            let id = self.out.mapping.len() as u64 + 1;
            self.out.mapping.push(proto::Mapping {
                id,
                filename,
                build_id,
                has_functions: true,
                has_inline_frames: true,
                ..Default::default()
            });
            id
        });
        let mapping = &mut self.out.mapping[id as usize - 1];
        mapping.memory_limit = mapping.memory_limit.max(frame.address.saturating_add(1));
        mapping.has_filenames |= frame.file != StringId::default();
        mapping.has_line_numbers |= frame.line != 0;
        id
    }
}
