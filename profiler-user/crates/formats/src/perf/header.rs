//! The header of a recording that was written to a file. Part of it lies after the records.

use std::fs::File;
use std::os::unix::fs::FileExt;

use model::side_band::Fields;

use super::description::{Description, MAX_ATTRIBUTES};
use super::{FILE_HEADER_BYTES, PIPE_HEADER_BYTES, feature};

const MAX_SECTION_BYTES: u64 = 64 << 20;
const MAX_ATTRIBUTE_BYTES: u64 = 4096;
/// An offset and a size.
pub const SECTION_BYTES: u64 = 16;
const WANTED: [u64; 6] = [
    feature::BUILD_IDS,
    feature::RELEASE,
    feature::ARCHITECTURE,
    feature::EVENT_NAMES,
    feature::DIRECTORY,
    feature::CLOCK,
];

pub struct Header {
    pub description: Description,
    pub records: std::ops::Range<u64>,
    pub is_whole: bool,
}

/// Gives nothing if the file does not even say what its events are.
pub fn read(file: &File) -> Option<Header> {
    let file_bytes = file.metadata().ok()?.len();
    let read = |offset: u64, length: u64| {
        let fits = length <= MAX_SECTION_BYTES && offset.checked_add(length)? <= file_bytes;
        let mut bytes = fits.then(|| vec![0; length as usize])?;
        file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    };
    let section = |fields: &mut Fields| read(fields.u64()?, fields.u64()?);

    let fixed = read(PIPE_HEADER_BYTES, FILE_HEADER_BYTES - PIPE_HEADER_BYTES)?;
    let mut fields = Fields(&fixed);
    let entry_bytes = fields.u64().filter(|bytes| (64..MAX_ATTRIBUTE_BYTES).contains(bytes))?;
    let (mut description, mut id_bytes) = (Description::default(), 0);
    for entry in section(&mut fields)?.chunks_exact(entry_bytes as usize).take(MAX_ATTRIBUTES) {
        let (attribute, ids) = entry.split_at((entry_bytes - SECTION_BYTES) as usize);
        let ids = section(&mut Fields(ids))?;
        id_bytes += ids.len() as u64;
        (id_bytes <= MAX_SECTION_BYTES).then(|| description.add_attribute(attribute, &ids))?;
    }

    let (start, length) = (fields.u64().filter(|&start| start <= file_bytes)?, fields.u64()?);
    let (_event_types, features) = (fields.bytes(SECTION_BYTES as usize)?, fields.u64()?);
    // perf fills in the length, and adds the features, only when it ends in good order.
    let Some(end) = start.checked_add(length).filter(|&end| length != 0 && end <= file_bytes)
    else {
        return Some(Header { description, records: start..file_bytes, is_whole: false });
    };
    let mut is_whole = true;
    for number in WANTED.into_iter().filter(|number| features >> number & 1 != 0) {
        let earlier = u64::from((features & ((1 << number) - 1)).count_ones());
        let bytes = read(end + earlier * SECTION_BYTES, SECTION_BYTES)
            .and_then(|entry| section(&mut Fields(&entry)));
        is_whole &=
            bytes.and_then(|bytes| description.add_feature(number, Fields(&bytes))).is_some();
    }
    Some(Header { description, records: start..end, is_whole })
}
