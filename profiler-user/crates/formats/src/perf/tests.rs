//! Recordings that are made up, for what real ones on an ordinary machine never hold.

use std::io::{Read, Seek, Write};
use std::sync::{Arc, LazyLock};

use engine::{
    Asked, Binary, Code, EventSpec, Mapping, NATIVE, RawParts, SampleWriter, StreamedSample,
    parse_event,
};
use model::{
    Backing, Body, ChainEntry, Extras, FileOffset, KernelAddress, ProcessAddress, Region,
    Registers, Sample, Subject, TaskName,
};
use perf_event_open_sys::bindings as perf;
use proptest::prelude::*;

use super::kind;
use super::read::Reader;
use super::write::{Bytes, Writer, header};
use crate::folded;
use crate::view::View;

const SP: u64 = 0x7000_0ff0;
const EVERYTHING: Extras =
    Extras { interrupted_registers: true, user_registers: true, stack_bytes: 65_528 };

fn event(name: &str) -> EventSpec {
    parse_event(name, Asked { frequency: 997, count: None, precise: 0 }).unwrap()
}

fn registers(first: u64) -> Box<Registers> {
    const ORIG_AX: usize = 15;
    const SP_PLACE: usize = 19;
    let mut registers = Registers::of(&Vec::from_iter(first..first + 21));
    (registers.0[ORIG_AX], registers.0[SP_PLACE]) = (0, SP);
    registers.into()
}

fn parts(stack: &[(u64, usize)]) -> RawParts {
    let mut raw = RawParts {
        user: vec![ChainEntry::interrupted(0x1010), ChainEntry::returning_to(0x1020)],
        user_registers: Some(registers(0x1000)),
        interrupted_registers: Some(registers(0x2000)),
        ..RawParts::default()
    };
    let (start, end) = (ProcessAddress(0x1000), ProcessAddress(0x2000));
    let region = Region { start, end, offset: FileOffset(0), backing: Backing::Anonymous };
    let shell = Arc::new(Binary::open("/bin/sh".as_ref()).unwrap());
    raw.space.insert(Mapping::new(&region, Code::File(shell), 0), None);
    stack.iter().for_each(|&(address, length)| raw.stack.push(address, vec![7; length]));
    raw
}

/// A file with one sample for each of `samples`, the last of which is a preempted wait.
fn written(samples: &[RawParts], extras: Extras) -> Vec<u8> {
    let mut file = tempfile::tempfile().unwrap();
    let events = [event("sched:sched_switch"), event("off-cpu")];
    let mut writer = Writer::new(file.try_clone().unwrap(), &events, extras).unwrap();
    for (index, raw) in samples.iter().enumerate() {
        let is_preempted = index + 1 == samples.len();
        let subject = Subject {
            pid: 40,
            tid: 41,
            process_name: TaskName::new(b"api"),
            thread_name: TaskName::new(b"worker"),
            event: is_preempted.into(),
            state: is_preempted.into(),
            period: 5,
            ..Subject::default()
        };
        let sample = StreamedSample {
            request: &Default::default(),
            time_ns: 100 + index as u64,
            subject: &subject,
            processor: NATIVE,
            kernel: &[KernelAddress(0xffff_ffff_8100_0000)],
            foreign: &[],
            is_truncated: false,
            raw,
            kernel_names: &[],
            user_names: &[],
            overlays: &[],
        };
        writer.write(&sample).unwrap();
    }
    writer.finish(3).unwrap();
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
    bytes
}

fn stored(bytes: &[u8]) -> tempfile::NamedTempFile {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

fn read(bytes: &[u8]) -> anyhow::Result<(Vec<Sample>, Reader)> {
    let (mut file, mut magic) = (stored(bytes).reopen()?, [0; 8]);
    file.read_exact(&mut magic)?;
    let (mut reader, mut samples) = (Reader::open(&magic, file)?, Vec::new());
    while let Some(records) = reader.next_batch()? {
        samples.extend(records.into_iter().filter_map(|record| match record.body {
            Body::Sample(sample) => Some(*sample),
            _ => None,
        }));
    }
    Ok((samples, reader))
}

fn pipe_header() -> Vec<u8> {
    header::of_pipe(&[header::attribute(&event("cpu-clock"), Extras::default())])
}

fn sample_with_chain(mode: u32, chain: &[i64]) -> Vec<u8> {
    let chain: Vec<_> = chain.iter().map(|&entry| entry as u64).collect();
    let start = Bytes::record(perf::PERF_RECORD_SAMPLE, mode).words(&[1, 0x99]).pair(0, 0);
    start.words(&[100, 0, 1, chain.len() as u64]).words(&chain).end()
}

/// Small pieces, so that records span them.
fn compressed(records: &[u8], kind: u32) -> Vec<u8> {
    let piece = |piece: &[u8]| match Bytes::record(kind, 0) {
        record if kind == kind::COMPRESSED => record.bytes(piece).end(),
        record => record.words(&[piece.len() as u64]).name(piece).end(),
    };
    zstd::encode_all(records, 1).unwrap().chunks(21).flat_map(piece).collect()
}

#[test]
fn what_is_written_is_read_back() {
    let with_hole = parts(&[(SP - 128, 144), (SP + 16 + 4096, 4096)]);
    let kernel_thread = RawParts { user: Vec::new(), user_registers: None, ..parts(&[]) };
    let bytes = written(&[with_hole, kernel_thread, parts(&[(SP, 70_000)])], EVERYTHING);
    let (samples, reader) = read(&bytes).unwrap();
    let [with_hole, kernel_thread, largest] = &samples[..] else { panic!("{samples:?}") };

    assert_eq!(with_hole.user_registers, Some(registers(0x1000)));
    assert_eq!(with_hole.interrupted_registers, Some(registers(0x2000)));
    assert_eq!(with_hole.stack.from(SP).unwrap(), [&[7; 16][..], &[0; 4096], &[7; 4096]].concat());
    assert_eq!(with_hole.subject.process_name.text(), "api");
    assert_eq!(with_hole.subject.thread_name.text(), "worker");
    assert_eq!((&kernel_thread.user_registers, kernel_thread.user.len()), (&None, 0));
    assert!((65_000..65_528).contains(&largest.stack.bytes()));
    assert_eq!((largest.subject.event, largest.subject.state), (1, 1));

    let names: Vec<_> = reader.events().iter().map(|event| &*event.name).collect();
    assert_eq!((&names[..], reader.lost()), (&["sched:sched_switch", "off-cpu"][..], 3));
}

#[test]
fn guest_and_hypervisor_parts_are_labelled_and_no_marker_is_a_frame() {
    let cases: [(u32, &[i64], &str); 4] = [
        (
            perf::PERF_RECORD_MISC_HYPERVISOR,
            &[-32, 0x10, -128, -0x10000],
            "[kernel]_[k];[hypervisor]+0x10_[k]",
        ),
        (
            perf::PERF_RECORD_MISC_GUEST_KERNEL,
            &[-2048, -2176, 0x20, -2560, 0x30],
            "[guest_user]+0x30_[k];[guest_kernel]+0x20_[k]",
        ),
        (perf::PERF_RECORD_MISC_GUEST_USER, &[], "[guest_user]+0x99_[k]"),
        (perf::PERF_RECORD_MISC_KERNEL, &[-128, -0x10000, -640, 0x40], "[truncated];[kernel]_[k]"),
    ];
    for (mode, chain, frames) in cases {
        let file = stored(&[pipe_header(), sample_with_chain(mode, chain)].concat());
        let options =
            crate::replay::Options { kallsyms: Some("/dev/null".into()), ..Default::default() };
        let (profile, mut text) =
            (crate::replay::read_file(file.path(), &options).unwrap(), Vec::new());
        folded::write(&profile, &View::of(&profile, String::new(), &[]), &mut text).unwrap();
        assert_eq!(String::from_utf8(text).unwrap(), format!("swapper;{frames} 1\n"));
    }
}

#[test]
fn records_may_span_compressed_ones_and_outgrow_the_buffer() {
    let records = sample_with_chain(perf::PERF_RECORD_MISC_USER, &[-512, 1, 2]).repeat(9000);
    for kind in [kind::COMPRESSED, kind::COMPRESSED_ALIGNED] {
        let (samples, reader) =
            read(&[pipe_header(), compressed(&records, kind)].concat()).unwrap();
        assert_eq!((samples.len(), reader.warnings()), (9000, Vec::new()));
    }
}

#[test]
fn cut_anywhere_it_gives_every_whole_record_and_a_warning() {
    let (header, sample) =
        (pipe_header(), sample_with_chain(perf::PERF_RECORD_MISC_USER, &[-512, 1]));
    for length in 0..3 * sample.len() {
        let (samples, reader) = read(&[&header[..], &sample.repeat(3)[..length]].concat()).unwrap();
        assert_eq!(samples.len(), length / sample.len());
        assert_eq!(reader.warnings().len(), usize::from(length % sample.len() != 0));
    }
}

static SEEDS: LazyLock<[Vec<u8>; 3]> = LazyLock::new(|| {
    let samples = [parts(&[(SP, 64)]), parts(&[(SP, 8)])];
    let records =
        sample_with_chain(perf::PERF_RECORD_MISC_KERNEL, &[-128, -9999, -512, 1]).repeat(4);
    [
        written(&samples, EVERYTHING),
        written(&samples, Extras::default()),
        [pipe_header(), compressed(&records, kind::COMPRESSED), records].concat(),
    ]
});

proptest! {
    #[test]
    fn damaged_recording_gives_a_profile_or_advice(
        seed in 0..3usize,
        changes in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>(), 1..9usize), 1..12),
        cut in prop::option::weighted(0.2, any::<prop::sample::Index>()),
    ) {
        let mut bytes = SEEDS[seed].clone();
        for (place, byte, length) in changes {
            let start = 8 + place.index(bytes.len() - 8);
            bytes[start..].iter_mut().take(length).for_each(|old| *old = byte);
        }
        bytes.truncate(cut.map_or(usize::MAX, |cut| 8 + cut.index(bytes.len())));
        let options = crate::replay::Options { kallsyms: Some("/dev/null".into()), ..Default::default() };
        if let Err(error) = crate::replay::read_file(stored(&bytes).path(), &options) {
            prop_assert!(model::find_problem(&error).is_some(), "{error:#}");
        }
    }

    #[test]
    fn sample_of_any_layout_never_holds_more_than_its_record(
        layout in prop::collection::vec(any::<u8>(), 112),
        words in prop::collection::vec(prop_oneof![8 => 0..4u64, 1 => any::<u64>()], 0..200),
        misc in 0..8u32,
    ) {
        let (attribute, body) = (super::attribute::Attribute::parse(&layout), Bytes::default().words(&words).0);
        if let Some((_, sample)) = super::sample::parse(&attribute, misc, model::side_band::Fields(&body), Some(NATIVE)) {
            let frames = sample.kernel.len() + sample.user.len() + sample.foreign.len();
            prop_assert!(8 * frames + sample.stack.bytes() <= body.len());
        }
    }
}
