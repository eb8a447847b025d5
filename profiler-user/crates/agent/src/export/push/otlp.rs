//! OTLP profiles, as in opentelemetry-proto v1.10.0: resources that share one dictionary.

use std::ops::RangeBounds;

use foldhash::HashMap;
use formats::pprof::{is_of_heap, sample_type};
use model::{
    Event, Frame, FrameId, FrameKind, LabelsId, ModuleId, Profile, StackId, StringId, Unit, label,
};
use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::profiles::v1development as proto;
use opentelemetry_proto::tonic::resource::v1::Resource;
use prost::Message;

use super::pieces::{Labelling, Labels, Piece, label_value};

/// The keys and values of pilotlight's own labels within these scopes.
fn attributes(
    window: &Profile,
    id: LabelsId,
    scopes: impl RangeBounds<label::Scope>,
) -> impl Iterator<Item = (&str, &str)> {
    let known = window.labels(id).filter_map(|(name, value)| Some((label::find(name)?, value)));
    let wanted = known.filter(move |(label, _)| scopes.contains(&label.scope));
    wanted.flat_map(|(label, value)| label.attributes.iter().map(move |&key| (key, value)))
}

/// Sorted. Those of `defaults` yield to labels. Back ends make a series of each resource, so what
/// is narrower than a service goes on the sample.
pub fn resource_attributes(
    window: &Profile,
    id: LabelsId,
    defaults: &Labels,
    labelling: &Labelling,
) -> Labels {
    let known = attributes(window, id, ..=label::Scope::Service)
        .map(|(key, value)| (key.to_owned(), value));
    let others = window
        .labels(id)
        .filter(|(name, _)| {
            !name.is_empty() && label::find(name).is_none() && !labelling.is_of_request(name)
        })
        .map(|(name, value)| match name.strip_prefix(label::OF_PODS) {
            Some(key) => (format!("k8s.pod.label.{key}"), value),
            None => (name.to_owned(), value),
        });
    let mut attributes: Labels = (known.chain(others))
        .chain(defaults.iter().map(|(key, value)| (key.clone(), &**value)))
        .chain([("service.name".into(), "unknown_service"), ("os.type".into(), "linux")])
        .map(|(key, value)| (label_value(&model::text::shortened(&key, 256)), label_value(value)))
        .collect();
    attributes.sort_by(|a, b| a.0.cmp(&b.0));
    attributes.dedup_by(|a, b| a.0 == b.0);
    attributes
}

pub fn encode(window: &Profile, pieces: &[Piece], labelling: &Labelling) -> Vec<u8> {
    let mut encoder = Encoder::new(window, labelling);
    let resource_profiles = pieces.iter().map(|piece| encoder.resource(piece)).collect();
    ExportProfilesServiceRequest { resource_profiles, dictionary: Some(encoder.out) }
        .encode_to_vec()
}

fn any_value(key: &str, text: &str) -> Option<AnyValue> {
    let value = match text.parse() {
        Ok(number) if key == "process.pid" => any_value::Value::IntValue(number),
        _ => any_value::Value::StringValue(label_value(text)),
    };
    Some(AnyValue { value: Some(value) })
}

fn append<T>(table: &mut Vec<T>, entry: T) -> i32 {
    table.push(entry);
    table.len() as i32 - 1
}

/// Each map says where in `out` something has been put.
struct Encoder<'a> {
    window: &'a Profile,
    labelling: &'a Labelling,
    out: proto::ProfilesDictionary,
    strings: HashMap<String, i32>,
    attributes: HashMap<(&'a str, &'a str), i32>,
    links: HashMap<[&'a str; 2], i32>,
    label_sets: HashMap<LabelsId, Vec<i32>>,
    mappings: HashMap<ModuleId, i32>,
    functions: HashMap<(StringId, StringId), i32>,
    locations: HashMap<&'a [FrameId], i32>,
    stacks: HashMap<StackId, i32>,
}

impl<'a> Encoder<'a> {
    fn new(window: &'a Profile, labelling: &'a Labelling) -> Self {
        // Entry 0 of every table means "none".
        let out = proto::ProfilesDictionary {
            mapping_table: vec![Default::default()],
            location_table: vec![Default::default()],
            function_table: vec![Default::default()],
            link_table: vec![Default::default()],
            string_table: vec![Default::default()],
            attribute_table: vec![Default::default()],
            stack_table: vec![Default::default()],
        };
        let (attributes, links, label_sets, functions, locations, stacks) = Default::default();
        let strings = HashMap::from_iter([(String::new(), 0)]);
        let mappings = HashMap::from_iter([(ModuleId::default(), 0)]);
        Self {
            window,
            labelling,
            links,
            out,
            strings,
            attributes,
            label_sets,
            mappings,
            functions,
            locations,
            stacks,
        }
    }

    fn resource(&mut self, piece: &Piece) -> proto::ResourceProfiles {
        let attributes = piece.labels.iter().map(|(key, text)| KeyValue {
            key: key.clone(),
            value: any_value(key, text),
            ..Default::default()
        });
        let scope = InstrumentationScope {
            name: "pilotlight".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            ..Default::default()
        };
        let profiles = vec![self.profile(piece)];
        let of_scope = proto::ScopeProfiles { scope: Some(scope), profiles, ..Default::default() };
        proto::ResourceProfiles {
            resource: Some(Resource { attributes: attributes.collect(), ..Default::default() }),
            scope_profiles: vec![of_scope],
            ..Default::default()
        }
    }

    fn profile(&mut self, piece: &Piece) -> proto::Profile {
        let event = self.window.event(piece.event);
        let mut samples = Vec::with_capacity(piece.samples.len());
        for &(key, value) in &piece.samples {
            let number = if event.is_cpu() { event.number(value) } else { value.weight };
            samples.push(proto::Sample {
                stack_index: self.stack(key.stack),
                attribute_indices: self.sample_attributes(key.labels),
                link_index: self.link(key.labels),
                values: vec![number.try_into().unwrap_or(i64::MAX)],
                ..Default::default()
            });
        }
        let weight = self.value_type(&sample_type(event), event.unit.name());
        let (sample_type, period) = match event.unit {
            _ if event.is_cpu() => (self.value_type("samples", "count"), event.step()),
            // Receivers know off-CPU time by its having no period.
            Unit::Nanoseconds if event.name != Event::WALL => (weight, 0),
            _ => (weight, event.period.max(1)),
        };
        let period_type =
            if is_of_heap(event) { self.value_type("space", "bytes") } else { weight };
        proto::Profile {
            sample_type: Some(sample_type),
            samples,
            time_unix_nano: piece.span.start_ns as u64,
            duration_nano: piece.span.length_ns() as u64,
            period_type: (period > 0).then_some(period_type),
            period: period as i64,
            profile_id: piece.id(self.window).into(),
            ..Default::default()
        }
    }

    fn value_type(&mut self, kind: &str, unit: &str) -> proto::ValueType {
        proto::ValueType { type_strindex: self.string(kind), unit_strindex: self.string(unit) }
    }

    fn string(&mut self, text: &str) -> i32 {
        self.strings.get(text).copied().unwrap_or_else(|| {
            let index = append(&mut self.out.string_table, text.into());
            *self.strings.entry(text.into()).or_insert(index)
        })
    }

    fn attribute(&mut self, key: &'a str, text: &'a str) -> i32 {
        self.attributes.get(&(key, text)).copied().unwrap_or_else(|| {
            let (key_strindex, value) = (self.string(key), any_value(key, text));
            let entry = proto::KeyValueAndUnit { key_strindex, value, unit_strindex: 0 };
            let index = append(&mut self.out.attribute_table, entry);
            *self.attributes.entry((key, text)).or_insert(index)
        })
    }

    fn sample_attributes(&mut self, id: LabelsId) -> Vec<i32> {
        self.label_sets.get(&id).cloned().unwrap_or_else(|| {
            let narrow = attributes(self.window, id, label::Scope::Process..);
            let (window, labelling) = (self.window, self.labelling);
            let has_link = self.link(id) != 0;
            let is_in_link =
                |name: &str| has_link && [label::TRACE_ID, label::SPAN_ID].contains(&name);
            let of_request = window
                .labels(id)
                .filter(|(name, _)| labelling.is_of_request(name) && !is_in_link(name));
            let narrow = narrow.chain(of_request);
            let indices = narrow.map(|(key, value)| self.attribute(key, value)).collect();
            self.label_sets.entry(id).or_insert(indices).clone()
        })
    }

    /// One takes both IDs.
    fn link(&mut self, id: LabelsId) -> i32 {
        let [Some(trace), Some(span)] =
            [label::TRACE_ID, label::SPAN_ID].map(|name| self.window.label(id, name))
        else {
            return 0;
        };
        let (Ok(trace_id), Ok(span_id)) =
            (u128::from_str_radix(trace, 16), u64::from_str_radix(span, 16))
        else {
            return 0;
        };
        *self.links.entry([trace, span]).or_insert_with(|| {
            let link = proto::Link {
                trace_id: trace_id.to_be_bytes().into(),
                span_id: span_id.to_be_bytes().into(),
            };
            append(&mut self.out.link_table, link)
        })
    }

    fn stack(&mut self, id: StackId) -> i32 {
        let window = self.window;
        let known = self.stacks.get(&id).copied().or(window.stack(id).is_empty().then_some(0));
        known.unwrap_or_else(|| {
            let physical =
                window.stack(id).chunk_by(|_, &next| window.frame(next).kind == FrameKind::Inlined);
            let location_indices = physical.rev().map(|frames| self.location(frames)).collect();
            let index = append(&mut self.out.stack_table, proto::Stack { location_indices });
            *self.stacks.entry(id).or_insert(index)
        })
    }

    /// `frames` are a function and those inlined into it.
    fn location(&mut self, frames: &'a [FrameId]) -> i32 {
        self.locations.get(frames).copied().unwrap_or_else(|| {
            let (window, outermost) = (self.window, self.window.frame(frames[0]));
            let lines = (frames.iter().rev().map(|&id| window.frame(id)))
                .map(|frame| proto::Line {
                    function_index: self.function(frame),
                    line: frame.line.into(),
                    column: 0,
                })
                .collect();
            let kind = match outermost.kind {
                FrameKind::Kernel => Some("kernel"),
                FrameKind::Native | FrameKind::Inlined | FrameKind::Unnamed => Some("native"),
                _ => None,
            };
            let kind = kind.map(|kind| self.attribute("profile.frame.type", kind));
            let location = proto::Location {
                mapping_index: self.mapping(outermost.module),
                address: 0,
                lines,
                attribute_indices: kind.into_iter().collect(),
            };
            let index = append(&mut self.out.location_table, location);
            *self.locations.entry(frames).or_insert(index)
        })
    }

    fn function(&mut self, frame: &Frame) -> i32 {
        self.functions.get(&(frame.name, frame.file)).copied().unwrap_or_else(|| {
            let [name_strindex, filename_strindex] =
                [frame.name, frame.file].map(|id| self.string(self.window.string(id)));
            let function = proto::Function {
                name_strindex,
                filename_strindex,
                start_line: frame.start_line.into(),
                ..Default::default()
            };
            let index = append(&mut self.out.function_table, function);
            *self.functions.entry((frame.name, frame.file)).or_insert(index)
        })
    }

    fn mapping(&mut self, id: ModuleId) -> i32 {
        self.mappings.get(&id).copied().unwrap_or_else(|| {
            let (window, module) = (self.window, self.window.module(id));
            let build_id = Some(window.string(module.build_id)).filter(|text| !text.is_empty());
            let build_id =
                build_id.map(|text| self.attribute("process.executable.build_id.gnu", text));
            let mapping = proto::Mapping {
                filename_strindex: self.string(window.string(module.path)),
                attribute_indices: build_id.into_iter().collect(),
                ..Default::default()
            };
            let index = append(&mut self.out.mapping_table, mapping);
            *self.mappings.entry(id).or_insert(index)
        })
    }
}
