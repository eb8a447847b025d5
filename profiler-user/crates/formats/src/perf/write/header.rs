//! What a recording says about itself, laid out for a file or for a pipe.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use engine::{Counter, EventSpec, NATIVE, Rate, Source};
use model::Extras;
use perf_event_open_sys::bindings as perf;

use super::encode::{Bytes, padded};
use crate::perf::attribute::{Attribute, flag};
use crate::perf::header::SECTION_BYTES;
use crate::perf::{
    FILE_HEADER_BYTES, KERNEL, KERNEL_PID, MAGIC, MISC_BUILD_ID_SIZE, PIPE_HEADER_BYTES,
    UPDATE_NAME, feature, kind,
};

/// Each with its number, in ascending order.
pub type Features = Vec<(u64, Bytes)>;

/// perf takes 0 for "no event".
pub fn id_of(attribute: usize) -> u64 {
    attribute as u64 + 1
}

pub fn attribute(event: &EventSpec, extras: Extras) -> Attribute {
    // perf refuses a tracepoint without its format. It shows an unknown software event by its name.
    const UNKNOWN_SOFTWARE_EVENT: u64 = 1 << 16;
    let counter = match event.source {
        Source::Counter(counter) => counter,
        _ => Counter {
            kind: perf::PERF_TYPE_SOFTWARE,
            config: UNKNOWN_SOFTWARE_EVENT,
            ..Counter::default()
        },
    };
    let (Rate::Frequency(period) | Rate::Every(period)) = event.rate;
    let has_stack = extras.stack_bytes > 0;
    let has_user_registers = extras.user_registers || has_stack;
    let when = |condition: bool, bits: u64| if condition { bits } else { 0 };
    let always = perf::PERF_SAMPLE_IDENTIFIER
        | perf::PERF_SAMPLE_IP
        | perf::PERF_SAMPLE_TID
        | perf::PERF_SAMPLE_TIME
        | perf::PERF_SAMPLE_CPU
        | perf::PERF_SAMPLE_PERIOD
        | perf::PERF_SAMPLE_CALLCHAIN;
    Attribute {
        kind: counter.kind,
        config: counter.config,
        period,
        sample_type: u64::from(always)
            | when(has_user_registers, perf::PERF_SAMPLE_REGS_USER.into())
            | when(has_stack, perf::PERF_SAMPLE_STACK_USER.into())
            | when(extras.interrupted_registers, perf::PERF_SAMPLE_REGS_INTR.into()),
        flags: flag::SAMPLE_ID_ALL
            | flag::USE_CLOCK_ID
            | u64::from(counter.precise) << flag::PRECISE_SHIFT
            | when(counter.excludes_user, flag::EXCLUDE_USER)
            | when(counter.excludes_kernel, flag::EXCLUDE_KERNEL)
            | when(matches!(event.rate, Rate::Frequency(_)), flag::FREQUENCY)
            | when(has_stack, flag::EXCLUDE_USER_CHAIN),
        user_registers: when(has_user_registers, NATIVE.abi().perf_all),
        stack_bytes: extras.stack_bytes,
        interrupted_registers: when(extras.interrupted_registers, NATIVE.abi().perf_all),
        name: event.name.clone(),
        ..Attribute::default()
    }
}

/// All but the build IDs, which are known only at the end.
pub fn features(attributes: &[Attribute]) -> Features {
    const CLOCK_VERSION: u32 = 1;
    let host = rustix::system::uname();
    let mut names = Bytes::default().pair(attributes.len() as u32, Attribute::BYTES as u32);
    for (index, attribute) in attributes.iter().enumerate() {
        names =
            names.bytes(&attribute.bytes()).u32(1).string(&attribute.name).words(&[id_of(index)]);
    }
    let now = [host::clock::unix_ns() as u64, host::clock::monotonic_ns()];
    let clock = Bytes::default().pair(CLOCK_VERSION, libc::CLOCK_MONOTONIC as u32).words(&now);
    vec![
        (feature::RELEASE, Bytes::default().string(&host.release().to_string_lossy())),
        (feature::ARCHITECTURE, Bytes::default().string(&host.machine().to_string_lossy())),
        (feature::EVENT_NAMES, names),
        (feature::CLOCK, clock),
    ]
}

pub fn build_ids(kernel: &[u8], files: &BTreeMap<PathBuf, Vec<u8>>) -> (u64, Bytes) {
    let of_kernel = (perf::PERF_RECORD_MISC_KERNEL, KERNEL.as_bytes(), kernel);
    let of_files = files
        .iter()
        .map(|(path, id)| (perf::PERF_RECORD_MISC_USER, path.as_os_str().as_bytes(), &**id));
    let known = [of_kernel].into_iter().chain(of_files).filter(|(.., id)| !id.is_empty());
    let records = known.flat_map(|(mode, name, id)| {
        let (id, length) = padded(id);
        let record = Bytes::record(0, mode | MISC_BUILD_ID_SIZE);
        record.u32(KERNEL_PID).bytes(&id).u32(length).name(name).end()
    });
    (feature::BUILD_IDS, Bytes(records.collect()))
}

/// All that comes before a pipe's samples.
pub fn of_pipe(attributes: &[Attribute]) -> Vec<u8> {
    let mut bytes = Bytes::default().bytes(MAGIC).words(&[PIPE_HEADER_BYTES]).0;
    for (index, attribute) in attributes.iter().enumerate() {
        let record = Bytes::record(kind::ATTRIBUTE, 0).bytes(&attribute.bytes());
        bytes.extend(record.words(&[id_of(index)]).end());
    }
    for (index, attribute) in attributes.iter().enumerate() {
        let record = Bytes::record(kind::EVENT_UPDATE, 0).words(&[UPDATE_NAME, id_of(index)]);
        bytes.extend(record.name(attribute.name.as_bytes()).end());
    }
    for (number, content) in features(attributes) {
        if number != feature::EVENT_NAMES {
            let record = Bytes::record(kind::FEATURE, 0).words(&[number]).bytes(&content.0);
            let padding = record.0.len().wrapping_neg() % 8;
            bytes.extend(record.bytes(&[0; 8][..padding]).end());
        }
    }
    bytes
}

/// All that comes before a file's records. Its length depends only on `attributes`.
pub fn of_file(attributes: &[Attribute], record_bytes: u64, features: &Features) -> Vec<u8> {
    let (count, entry_bytes) = (attributes.len() as u64, Attribute::BYTES as u64 + SECTION_BYTES);
    let entries_at = FILE_HEADER_BYTES + 8 * count;
    let present = features.iter().fold(0, |bits, (number, _)| bits | 1 << number);
    let mut bytes = Bytes::default()
        .bytes(MAGIC)
        .words(&[FILE_HEADER_BYTES, entry_bytes, entries_at, count * entry_bytes])
        .words(&[entries_at + count * entry_bytes, record_bytes, 0, 0, present, 0, 0, 0])
        .words(&(0..attributes.len()).map(id_of).collect::<Vec<_>>());
    for (index, attribute) in (0..).zip(attributes) {
        bytes = bytes.bytes(&attribute.bytes()).words(&[FILE_HEADER_BYTES + 8 * index, 8]);
    }
    bytes.0
}

/// All that comes after a file's records, which end at `offset`.
pub fn trailer(mut offset: u64, features: &Features) -> Vec<u8> {
    offset += SECTION_BYTES * features.len() as u64;
    let mut bytes = Bytes::default();
    for (_, content) in features {
        bytes = bytes.words(&[offset, content.0.len() as u64]);
        offset += content.0.len() as u64;
    }
    features.iter().fold(bytes, |bytes, (_, content)| bytes.bytes(&content.0)).0
}
