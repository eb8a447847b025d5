//! Cuts a window into profiles and requests that fit Pyroscope's default limits. OTLP gets the same,
//! as Pyroscope may be what receives it.

use std::io::Write;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use model::text::{printable, shortened};
use model::{
    EventId, FrameId, FrameKind, Importer, LabelsId, PRUNED, Profile, SampleKey, Span, Value, label,
};

use super::seats::Seats;

const MAX_SAMPLES: usize = 16_000;
const MAX_FRAMES: usize = 1000;
/// Of a request, unpacked. Pyroscope's rate limiter never admits over 2 MiB at once.
const MAX_BYTES: usize = 1 << 20;
const MAX_VALUE_BYTES: usize = 2048;
/// What a sample, each frame of its stack, and a frame's first use take at most, beside strings.
const SAMPLE_BYTES: usize = 48;
const REFERENCE_BYTES: usize = 3;
const FRAME_BYTES: usize = 64;
/// Pyroscope takes profiles of one series and time to be copies, and keeps only one.
const STAGGER_NS: i64 = 1_000_000;

pub type Labels = Vec<(String, String)>;

/// Tells the labels that stay on a sample from those of its series.
#[derive(Default)]
pub struct Labelling {
    fixed: Vec<String>,
    pub seats: Seats,
}

impl Labelling {
    pub fn with_fixed(fixed: Vec<String>) -> Self {
        Self { fixed, seats: Seats::default() }
    }

    pub fn is_of_request(&self, name: &str) -> bool {
        label::is_of_request(name) && self.fixed.iter().all(|fixed| fixed != name)
    }
}

/// One profile as the back end sees it.
pub struct Piece {
    pub labels: Labels,
    pub event: EventId,
    pub span: Span,
    pub samples: Vec<(SampleKey, Value)>,
    bytes: usize,
}

impl Piece {
    /// A UUID that is the same on every try, also after a restart. The labels hold the host's name.
    pub fn id(&self, window: &Profile) -> [u8; 16] {
        const FNV_BASIS: u128 = 0x6c62_272e_07bb_0142_62b8_2175_6295_c58d;
        const FNV_PRIME: u128 = (1 << 88) + 0x13b;
        let times = format!("{} {}", self.span.start_ns, self.span.end_ns);
        let labels = self.labels.iter().flat_map(|(name, value)| [name, value]);
        let texts = [&times, &window.event(self.event).name].into_iter().chain(labels);
        let hash = texts
            .flat_map(|text| text.bytes().chain([0xff]))
            .fold(FNV_BASIS, |hash, byte| (hash ^ u128::from(byte)).wrapping_mul(FNV_PRIME));
        let mut id = hash.to_be_bytes();
        // Version 8, for UUIDs of one's own making.
        (id[6], id[8]) = (id[6] & 0x0f | 0x80, id[8] & 0x3f | 0x80);
        id
    }
}

pub fn label_value(text: &str) -> String {
    shortened(&printable(text), MAX_VALUE_BYTES).into()
}

/// At the quickest level: the default takes several times the CPU.
pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(bytes).and_then(|()| packer.finish()).expect("memory takes every write")
}

fn frame_bytes(window: &Profile) -> Vec<usize> {
    let bytes = |frame: &model::Frame| {
        FRAME_BYTES + window.string(frame.name).len() + window.string(frame.file).len()
    };
    window.frames().map(bytes).collect()
}

fn request_bytes(window: &Profile, labels: LabelsId) -> usize {
    const LABEL_BYTES: usize = 16;
    let of_request = window.labels(labels).filter(|(name, _)| label::is_of_request(name));
    of_request.map(|(_, value)| LABEL_BYTES + value.len()).sum()
}

/// Ends each stack that is too deep or too large for a profile of its own in [`PRUNED`].
pub fn with_short_stacks(window: Profile) -> Profile {
    let bytes = frame_bytes(&window);
    let fitting = |stack: &[FrameId]| {
        let sums = stack.iter().scan(0, |sum, frame| {
            *sum += bytes[frame.index()];
            Some(*sum)
        });
        sums.take(MAX_FRAMES).take_while(|&sum| sum <= MAX_BYTES).count()
    };
    let mut stacks = window.samples().map(|(key, _)| window.stack(key.stack));
    if stacks.all(|stack| fitting(stack) == stack.len()) {
        drop(stacks);
        return window;
    }
    let (mut short, mut importer) = (window.emptied(), Importer::new(&window));
    for (key, value) in window.samples() {
        let stack = window.stack(key.stack);
        let is_cut = fitting(stack) < stack.len();
        let kept = &stack[..fitting(stack).saturating_sub(is_cut.into())];
        let mut frames: Vec<_> = kept.iter().map(|&id| importer.frame(&mut short, id)).collect();
        frames.extend(is_cut.then(|| short.named_frame(PRUNED, FrameKind::Marker)));
        let (labels, stack) =
            (importer.labels(&mut short, key.labels), short.intern_stack(&frames));
        short.add(SampleKey { labels, stack, ..key }, value);
    }
    short
}

/// The pieces of each request. Samples of one event share a piece if `series_of` gives them the
/// same labels.
pub fn plan(window: &Profile, series_of: impl Fn(LabelsId) -> Labels) -> Vec<Vec<Piece>> {
    let Some(span) = window.span else { return Vec::new() };
    let mut series = indexmap::IndexSet::<Labels, RandomState>::default();
    let mut numbers = vec![None; window.label_sets().len()];
    let mut groups = IndexMap::<_, Vec<_>, RandomState>::default();
    // Sizes have no stacks, and are a metric.
    let sizes = window.event_named(model::Event::RESIDENT);
    for (key, value) in window.samples().filter(|(key, _)| Some(key.event) != sizes) {
        let number = *numbers[key.labels.index()]
            .get_or_insert_with(|| series.insert_full(series_of(key.labels)).0);
        groups.entry((number, key.event)).or_default().push((key, value));
    }

    let (bytes, mut pieces) = (frame_bytes(window), Vec::<Piece>::new());
    // For each frame, how many pieces there were when it was last paid for.
    let mut paid_in = vec![0; bytes.len()];
    for ((number, event), samples) in groups {
        let first = pieces.len();
        for (key, value) in samples {
            let stack = window.stack(key.stack);
            let unpaid = stack.iter().filter(|frame| paid_in[frame.index()] != pieces.len());
            let own_bytes =
                SAMPLE_BYTES + REFERENCE_BYTES * stack.len() + request_bytes(window, key.labels);
            let more = own_bytes + unpaid.map(|frame| bytes[frame.index()]).sum::<usize>();
            let has_room =
                |it: &Piece| it.samples.len() < MAX_SAMPLES && it.bytes + more <= MAX_BYTES;
            if !pieces[first..].last().is_some_and(has_room) {
                let start_ns = span.start_ns + (pieces.len() - first) as i64 * STAGGER_NS;
                let span = Span { start_ns, end_ns: span.end_ns.max(start_ns + 1) };
                let labels = series[number].clone();
                let bytes = labels.iter().map(|(name, value)| name.len() + value.len()).sum();
                pieces.push(Piece { labels, event, span, samples: Vec::new(), bytes });
            }
            let count = pieces.len();
            let piece = &mut pieces[count - 1];
            piece.samples.push((key, value));
            piece.bytes += own_bytes;
            for frame in stack {
                if std::mem::replace(&mut paid_in[frame.index()], count) != count {
                    piece.bytes += bytes[frame.index()];
                }
            }
        }
    }
    into_requests(pieces)
}

fn into_requests(pieces: Vec<Piece>) -> Vec<Vec<Piece>> {
    let (mut requests, mut bytes) = (Vec::<Vec<Piece>>::new(), 0);
    for piece in pieces {
        bytes += piece.bytes;
        match requests.last_mut() {
            Some(request) if bytes <= MAX_BYTES => request.push(piece),
            _ => {
                bytes = piece.bytes;
                requests.push(vec![piece]);
            }
        }
    }
    requests
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use model::arbitrary;

    proptest! {
        #[test]
        fn every_sample_is_in_one_piece_and_no_two_pieces_share_an_id(mut window in arbitrary::profile()) {
            let mut ids = BTreeSet::new();
            for start_ns in [0, 10] {
                window.span = Some(Span { start_ns, end_ns: start_ns + 10 });
                let owned = |(name, value): (&str, &str)| (name.into(), value.into());
                let requests = plan(&window, |labels| window.labels(labels).map(owned).collect());
                let mut samples = Vec::new();
                for piece in requests.iter().flatten() {
                    prop_assert!(ids.insert(piece.id(&window)));
                    samples.extend(&piece.samples);
                }
                let mut expected: Vec<_> = window.samples().collect();
                for list in [&mut samples, &mut expected] {
                    list.sort_by_key(|(key, _)| *key);
                }
                prop_assert_eq!(samples, expected);
            }
        }
    }
}
