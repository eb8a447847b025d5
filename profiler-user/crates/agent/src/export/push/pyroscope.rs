//! Pyroscope's push API: for each series, labels and a gzipped pprof.

use std::sync::Once;

use formats::{View, pprof};
use model::{Event, Importer, LabelsId, Profile, SampleKey, label};
use prost::Message;

use super::pieces::{Labelling, Labels, Piece, gzip, label_value};

/// The limit is 30, and `__name__` is one.
const MAX_LABELS: usize = 29;
const MAX_NAME_BYTES: usize = 1024;

#[derive(Message)]
struct PushRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<Series>,
}

#[derive(Message)]
struct Series {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Label>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
}

#[derive(Message)]
struct Label {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct Sample {
    #[prost(bytes, tag = "1")]
    pprof: Vec<u8>,
    #[prost(string, tag = "2")]
    uuid: String,
}

fn label_name(text: &str) -> String {
    let mut name = text.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if name.is_empty() || !model::is_label_name(&name) {
        name.insert_str(0, "label_");
    }
    name.truncate(MAX_NAME_BYTES);
    name
}

/// Sorted, and without those that would make a series of every process, thread or CPU.
pub fn series_labels(window: &Profile, id: LabelsId, labelling: &Labelling) -> Labels {
    let service = window.label(id, label::SERVICE_NAME).unwrap_or("unknown_service");
    let kept = window
        .labels(id)
        .filter(|(name, _)| label::makes_series(name) && !labelling.is_of_request(name));
    let mut labels: Labels = std::iter::once((label::SERVICE_NAME, service))
        .chain(kept)
        .map(|(name, value)| {
            // As in `kworker/3:1-events`.
            let is_kernel_thread = name == label::COMM && value.split('/').next() == Some(service);
            (label_name(name), label_value(if is_kernel_thread { service } else { value }))
        })
        .collect();
    labels.sort_by(|a, b| a.0.cmp(&b.0));
    labels.dedup_by(|a, b| a.0 == b.0);
    if labels.len() > MAX_LABELS {
        static WARNING: Once = Once::new();
        labels.sort_by_key(|(name, _)| {
            (label::find(name).is_none(), name.starts_with(label::OF_PODS))
        });
        let (first, _) = &labels[MAX_LABELS];
        WARNING.call_once(|| {
            log::warn!("Pyroscope takes 30 labels, so `{first}` and any after it are left out");
        });
        labels.truncate(MAX_LABELS);
        labels.sort();
    }
    labels
}

pub fn encode(window: &Profile, pieces: &[Piece], labelling: &mut Labelling) -> Vec<u8> {
    let series = pieces.iter().map(|piece| series(window, piece, labelling)).collect();
    PushRequest { series }.encode_to_vec()
}

/// Pyroscope adds them to those of the series, all but `span_id`, by which it finds a span's profile.
fn sample_labels(
    window: &Profile,
    id: LabelsId,
    series: &Labels,
    labelling: &mut Labelling,
) -> Labels {
    let of_request = window
        .labels(id)
        .filter(|(name, _)| labelling.is_of_request(name) && label::makes_series(name));
    let named = of_request.map(|(name, value)| (label_name(name), label_value(value)));
    // One place is for `__delta__`.
    let labels = named.take((MAX_LABELS - 1).saturating_sub(series.len())).collect();
    let mut labels =
        labelling.seats.shown(window.label(id, label::SERVICE_NAME).unwrap_or_default(), labels);
    labels
        .extend(window.label(id, label::SPAN_ID).map(|span| (label::SPAN_ID.into(), span.into())));
    labels
}

fn series(window: &Profile, piece: &Piece, labelling: &mut Labelling) -> Series {
    let (mut profile, mut importer) = (Profile::default(), Importer::new(window));
    let (kind, mut label_sets) = (window.event(piece.event), foldhash::HashMap::default());
    let event = profile.intern_event(kind);
    profile.span = Some(piece.span);
    for &(key, value) in &piece.samples {
        let labels = *label_sets.entry(key.labels).or_insert_with(|| {
            let labels = sample_labels(window, key.labels, &piece.labels, labelling);
            profile.intern_labels(labels.iter().map(|(name, value)| (&**name, &**value)))
        });
        let stack = importer.stack(&mut profile, key.stack);
        profile.add(SampleKey { event, labels, stack }, value);
    }
    let name = match &*kind.name {
        Event::CPU => "process_cpu".into(),
        Event::HEAP | Event::ALLOC => "memory".into(),
        _ => pprof::sample_type(kind),
    };
    let mut labels = piece.labels.clone();
    if kind.name == Event::ALLOC {
        if labels.len() == MAX_LABELS {
            labels.remove(
                labels.iter().rposition(|(name, _)| label::find(name).is_none()).unwrap_or(0),
            );
        }
        // Otherwise it takes allocations for a total since the start, as Go's are, and subtracts the last.
        labels.insert(0, ("__delta__".into(), "false".into()));
    }
    let labels = std::iter::once(("__name__".into(), label_value(&name))).chain(labels);
    let id = model::text::hex(&piece.id(window));
    let uuid = [0..8, 8..12, 12..16, 16..20, 20..32].map(|digits| &id[digits]).join("-");
    Series {
        labels: labels.map(|(name, value)| Label { name, value }).collect(),
        samples: vec![Sample { pprof: gzip(&pprof::encode(&profile, &View::default())), uuid }],
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn any_text() -> impl Strategy<Value = String> {
        let bytes = (vec(any::<u8>(), 0..6), prop_oneof![9 => Just(1), 1 => Just(900)]);
        prop_oneof![
            bytes.prop_map(|(bytes, times)| String::from_utf8_lossy(&bytes).repeat(times)),
            "pid|thread|comm|service.name|__name__|[a.-]{1,2}",
        ]
    }

    proptest! {
        #[test]
        fn any_bytes_in_labels_become_a_valid_series(pairs in vec((any_text(), any_text()), 0..60)) {
            let mut window = Profile::default();
            let id = window.intern_labels(pairs.iter().map(|(name, value)| (&**name, &**value)));
            let labels = series_labels(&window, id, &Labelling::with_fixed(pairs.iter().map(|(name, _)| name.clone()).collect()));
            prop_assert!(labels.len() < 30 && labels.is_sorted_by(|a, b| a.0 < b.0));
            prop_assert!(labels.iter().any(|(name, _)| name == "service_name"));
            for (name, value) in &labels {
                prop_assert!(name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'));
                prop_assert!(!name.starts_with(char::is_numeric) && !name.starts_with("__"));
                prop_assert!((1..=1024).contains(&name.len()) && (1..=2048).contains(&value.len()));
                prop_assert!(name != "pid" && name != "thread");
            }
        }
    }
}
