//! A block: one profile, self-contained and compressed. docs/history.md describes the bytes.

use std::cell::RefCell;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use model::{
    Accrual, Event, EventId, Filter, Frame, FrameId, FrameKind, LabelsId, Measure, Module,
    ModuleId, Profile, SampleKey, StackId, StringId, Unit, Value,
};
use prost::encoding::{decode_varint, encode_varint};

/// Between agents, a block is several times cheaper than pprof. Change this with the format.
pub const CONTENT_TYPE: &str = "application/vnd.pilotlight.block.4";
const COMPRESSION_LEVEL: i32 = 6;
const MAX_UNPACKED_BYTES: u64 = 256 << 20;
/// A count may lie, so room is made beforehand for only so many items.
const MAX_RESERVED: usize = 1 << 16;
/// Their positions are stored.
const UNITS: [Unit; 3] = [Unit::Nanoseconds, Unit::Count, Unit::Bytes];
const MEASURES: [Measure; 3] = [Measure::Samples, Measure::Weight, Measure::Microseconds];

/// Added to the measure of a level, and to the kind of a frame that a runtime owns.
const FLAG: usize = 8;

#[derive(Default)]
struct Writer(Vec<u8>);

impl Writer {
    fn number(&mut self, number: impl TryInto<u64>) {
        encode_varint(number.try_into().unwrap_or(u64::MAX), &mut self.0);
    }

    /// Small in either direction.
    fn difference(&mut self, value: u64, base: u64) {
        let difference = value.wrapping_sub(base) as i64;
        self.number((difference << 1 ^ difference >> 63) as u64);
    }

    fn text(&mut self, text: &str) {
        self.number(text.len());
        self.0.extend(text.as_bytes());
    }
}

/// Keeps everything but the span, which the block's row holds, and frames' addresses.
pub fn encode(profile: &Profile) -> std::io::Result<Vec<u8>> {
    let mut out = Writer::default();
    out.number(profile.lost);
    out.number(profile.events().len());
    for (_, event) in profile.events() {
        out.text(&event.name);
        out.number(UNITS.iter().position(|unit| *unit == event.unit).unwrap_or(0));
        let measure = MEASURES.iter().position(|measure| *measure == event.measure).unwrap_or(0);
        out.number(measure + FLAG * usize::from(event.accrual == Accrual::Level));
        out.number(event.period);
    }
    out.number(profile.strings().len());
    profile.strings().for_each(|text| out.text(text));
    out.number(profile.modules().len());
    for module in profile.modules() {
        out.number(module.path.0);
        out.number(module.build_id.0);
    }
    out.number(profile.label_sets().len());
    for labels in profile.label_sets().map(|id| profile.label_ids(id)) {
        out.number(labels.len());
        labels.iter().flat_map(|&(name, value)| [name, value]).for_each(|id| out.number(id.0));
    }
    out.number(profile.frames().len());
    encode_frames(profile, FIRST_COLUMNS, &mut out);
    encode_samples(profile, &mut out);
    if profile.frames().any(|frame| frame_row(frame)[LAST_COLUMNS].iter().any(|&value| value != 0))
    {
        encode_frames(profile, LAST_COLUMNS, &mut out);
    }

    let mut compressor = zstd::bulk::Compressor::new(COMPRESSION_LEVEL)?;
    compressor.include_checksum(true)?;
    compressor.compress(&out.0)
}

const FRAME_COLUMNS: usize = 8;
const FIRST_COLUMNS: Range<usize> = 0..5;
/// They end the block, which leaves them out if they are all 0.
const LAST_COLUMNS: Range<usize> = 5..FRAME_COLUMNS;
/// Names and files are numbered in order of first use, so each is near the one before.
const DELTA_COLUMNS: [usize; 2] = [0, 1];

fn frame_row(frame: &Frame) -> [u64; FRAME_COLUMNS] {
    let kind = frame.kind as usize + FLAG * usize::from(frame.is_of_runtime);
    let Frame { name, file, line, module, start_line, discriminator, linkage_name, .. } = *frame;
    [name.0, file.0, line, module.0, kind as u32, start_line, discriminator, linkage_name.0]
        .map(u64::from)
}

fn encode_frames(profile: &Profile, columns: Range<usize>, out: &mut Writer) {
    for column in columns {
        profile.frames().map(|frame| frame_row(frame)[column]).fold(0, |previous, value| {
            out.difference(value, if DELTA_COLUMNS.contains(&column) { previous } else { 0 });
            value
        });
    }
}

/// Sorted by stack, so that each stack is mostly the one before it.
fn encode_samples(profile: &Profile, out: &mut Writer) {
    let mut samples: Vec<_> =
        profile.samples().map(|(key, value)| (profile.stack(key.stack), key, value)).collect();
    samples.sort_unstable_by_key(|&(stack, key, _)| (stack, key));
    let [mut shapes, mut frames, mut values] = std::array::from_fn(|_| Writer::default());
    let mut previous: &[FrameId] = &[];
    for &(stack, key, value) in &samples {
        let shared = std::iter::zip(stack, previous).take_while(|(a, b)| a == b).count();
        shapes.number(previous.len() - shared);
        shapes.number(stack.len() - shared);
        for index in shared..stack.len() {
            let caller = index.checked_sub(1).map_or(0, |caller| stack[caller].0.into());
            frames.difference(stack[index].0.into(), caller);
        }
        values.number(key.event.0);
        values.number(key.labels.0);
        values.number(value.samples);
        values
            .difference(value.weight, value.samples.wrapping_mul(profile.event(key.event).period));
        previous = stack;
    }
    out.number(samples.len());
    for column in [shapes, frames, values] {
        out.number(column.0.len());
        out.0.extend(column.0);
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    #[inline(always)]
    fn number(&mut self) -> Option<u64> {
        match *self.0 {
            [only @ ..0x80, ref rest @ ..] => {
                self.0 = rest;
                Some(only.into())
            }
            _ => self.long_number(),
        }
    }

    fn long_number(&mut self) -> Option<u64> {
        decode_varint(&mut self.0).ok()
    }

    fn index(&mut self) -> Option<usize> {
        self.number()?.try_into().ok()
    }

    fn after(&mut self, base: u64) -> Option<u64> {
        self.number().map(|zigzag| base.wrapping_add(zigzag >> 1 ^ (zigzag & 1).wrapping_neg()))
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.index()?;
        self.0.split_off(..length)
    }

    fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }

    /// A count, then that many items of at least a byte each.
    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let count = self.index().filter(|&count| count <= self.0.len())?;
        let mut items = Vec::with_capacity(count.min(MAX_RESERVED));
        for _ in 0..count {
            items.push(item(self)?);
        }
        Some(items)
    }
}

/// Fails unless the checksum holds.
pub(super) fn unpack(packed: &[u8]) -> Result<Vec<u8>> {
    unpack_within(packed, MAX_UNPACKED_BYTES)
}

fn unpack_within(packed: &[u8], max_bytes: u64) -> Result<Vec<u8>> {
    let length = zstd::zstd_safe::get_frame_content_size(packed).ok().flatten();
    let length = length.context("it is not compressed data")?;
    ensure!(length <= max_bytes, "it is too large");
    thread_local! {
        /// Making one asks the CPU for its features, which traps in a virtual machine.
        static UNPACKER: RefCell<zstd::bulk::Decompressor<'static>> = RefCell::default();
    }
    Ok(UNPACKER.with_borrow_mut(|unpacker| unpacker.decompress(packed, length as usize))?)
}

/// Adds what `filter` keeps of a block to `into`, interning only what those samples use.
pub fn merge_into(packed: &[u8], filter: &Filter, into: &mut Profile) -> Result<()> {
    merge_unpacked(Reader(&unpack(packed)?), filter, into, usize::MAX)
        .context("its contents are inconsistent")
}

/// A block that another host has sent. It takes at most about eight times `max_unpacked_bytes`.
pub fn decode(packed: &[u8], max_unpacked_bytes: usize) -> Result<Profile> {
    let (bytes, mut profile) =
        (unpack_within(packed, max_unpacked_bytes as u64)?, Profile::default());
    let merged =
        merge_unpacked(Reader(&bytes), &Filter::default(), &mut profile, 8 * max_unpacked_bytes);
    merged.map(|()| profile).context("its contents are inconsistent, or expand too far")
}

/// A block's tables, with where each entry went in the profile that is being built.
struct Tables<'a> {
    strings: Vec<(&'a str, Option<StringId>)>,
    modules: Vec<([usize; 2], Option<ModuleId>)>,
    frames: Vec<([u32; FRAME_COLUMNS], Option<FrameId>)>,
}

impl Tables<'_> {
    fn read_frames(&mut self, columns: Range<usize>, reader: &mut Reader) -> Option<()> {
        for column in columns {
            self.frames.iter_mut().try_fold(0, |previous, (row, _)| {
                let value =
                    reader.after(if DELTA_COLUMNS.contains(&column) { previous } else { 0 })?;
                row[column] = value.try_into().ok()?;
                Some(value)
            })?;
        }
        Some(())
    }

    fn string(&mut self, index: usize, into: &mut Profile) -> Option<StringId> {
        let (text, id) = self.strings.get_mut(index)?;
        Some(*id.get_or_insert_with(|| into.intern(text)))
    }

    fn module(&mut self, index: usize, into: &mut Profile) -> Option<ModuleId> {
        let ([path, build_id], known) = *self.modules.get(index)?;
        if known.is_none() {
            let module =
                Module { path: self.string(path, into)?, build_id: self.string(build_id, into)? };
            self.modules[index].1 = Some(into.intern_module(module));
        }
        self.modules[index].1
    }

    #[inline(always)]
    fn frame(&mut self, index: usize, into: &mut Profile) -> Option<FrameId> {
        self.frames.get(index)?.1.or_else(|| self.import_frame(index, into))
    }

    fn import_frame(&mut self, index: usize, into: &mut Profile) -> Option<FrameId> {
        let (row, _) = self.frames[index];
        let [name, file, line, module, kind, start_line, discriminator, linkage_name] =
            row.map(|value| value as usize);
        let frame = Frame {
            name: self.string(name, into)?,
            file: self.string(file, into)?,
            module: self.module(module, into)?,
            line: line as u32,
            start_line: start_line as u32,
            discriminator: discriminator as u32,
            linkage_name: self.string(linkage_name, into)?,
            kind: *FrameKind::ALL.get(kind & !FLAG)?,
            is_of_runtime: kind & FLAG != 0,
            address: 0,
        };
        self.frames[index].1 = Some(into.intern_frame(frame));
        self.frames[index].1
    }
}

/// `allowance` bounds what its tables and stacks take, where a few bytes can stand for much.
fn merge_unpacked(
    mut reader: Reader,
    filter: &Filter,
    into: &mut Profile,
    mut allowance: usize,
) -> Option<()> {
    const EVENT_BYTES: usize = 1 << 20;
    const FRAME_BYTES: usize = 24;
    const ENTRY_BYTES: usize = 96;
    let mut spend = |bytes: usize| allowance.checked_sub(bytes).map(|left| allowance = left);
    into.lost = into.lost.saturating_add(reader.number()?);
    let events: Vec<(Option<EventId>, u64)> = reader.list(|reader| {
        let (name, unit, measure) = (reader.text()?, reader.index()?, reader.index()?);
        spend(EVENT_BYTES)?;
        let event = Event {
            name: name.into(),
            accrual: if measure & FLAG == 0 { Accrual::Flow } else { Accrual::Level },
            unit: *UNITS.get(unit)?,
            measure: *MEASURES.get(measure & !FLAG)?,
            period: reader.number()?,
        };
        Some((filter.keeps_event(&event.name).then(|| into.intern_event(&event)), event.period))
    })?;
    let strings = reader.list(|reader| spend(ENTRY_BYTES).and(Some((reader.text()?, None))))?;
    let modules = reader
        .list(|reader| spend(ENTRY_BYTES).and(Some(([reader.index()?, reader.index()?], None))))?;
    let label_sets: Vec<Option<LabelsId>> = reader.list(|reader| {
        spend(ENTRY_BYTES)?;
        let labels = reader.list(|reader| {
            let (name, value) = (strings.get(reader.index()?)?.0, strings.get(reader.index()?)?.0);
            spend(ENTRY_BYTES + name.len() + value.len()).and(Some((name, value)))
        })?;
        let kept = labels.iter().copied().filter(|(name, _)| filter.keeps_label(name));
        Some(filter.matchers.accept(labels.iter().copied()).then(|| into.intern_labels(kept)))
    })?;
    let frames = reader.list(|_| spend(ENTRY_BYTES).and(Some(([0; FRAME_COLUMNS], None))))?;
    let mut tables = Tables { strings, modules, frames };
    tables.read_frames(FIRST_COLUMNS, &mut reader)?;

    let count = reader.index()?;
    let (mut shapes, mut frames, mut values) =
        (Reader(reader.bytes()?), Reader(reader.bytes()?), Reader(reader.bytes()?));
    if !reader.0.is_empty() {
        tables.read_frames(LAST_COLUMNS, &mut reader)?;
    }
    // `imported` is as much of `stored` as has been needed.
    let (mut stored, mut imported, mut stack): (Vec<u64>, Vec<FrameId>, Option<StackId>) =
        Default::default();
    let mut rows: Vec<(SampleKey, Value)> = Vec::with_capacity(count.min(MAX_RESERVED));
    for _ in 0..count {
        let (dropped, added) = (shapes.index()?, shapes.index()?);
        stored.truncate(stored.len().checked_sub(dropped)?);
        imported.truncate(stored.len());
        for _ in 0..added {
            stored.push(frames.after(stored.last().copied().unwrap_or(0))?);
        }
        if dropped != 0 || added != 0 {
            stack = None;
        }
        let ((event, period), labels, samples) =
            (*events.get(values.index()?)?, *label_sets.get(values.index()?)?, values.number()?);
        let weight = values.after(samples.wrapping_mul(period))?;
        let (Some(event), Some(labels)) = (event, labels) else { continue };
        for &frame in &stored[imported.len()..] {
            imported.push(tables.frame(frame as usize, into)?);
        }
        spend(ENTRY_BYTES + FRAME_BYTES * imported.len())?;
        let stack = *stack.get_or_insert_with(|| into.intern_stack(&imported));
        let (key, value) = (SampleKey { event, labels, stack }, Value { samples, weight });
        match rows.last_mut() {
            Some((last, sum)) if *last == key => *sum += value,
            _ => rows.push((key, value)),
        }
    }
    // Each of these misses the cache. In a loop of their own, the misses overlap.
    rows.into_iter().for_each(|(key, value)| into.add(key, value));
    Some(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use model::arbitrary::{contents, profile};

    #[test]
    fn few_bytes_that_stand_for_many_deep_stacks_are_refused() {
        let mut deep = Profile::default();
        let (event, frame) =
            (deep.intern_event(&Event::bare()), deep.named_frame("f", FrameKind::Native));
        for depth in 1..2000 {
            let stack = deep.intern_stack(&vec![frame; depth]);
            deep.add(
                SampleKey { event, labels: Default::default(), stack },
                Value { samples: 1, weight: 1 },
            );
        }
        let packed = encode(&deep).unwrap();
        assert_eq!([1 << 20, 16 << 20].map(|bytes| decode(&packed, bytes).is_ok()), [false, true]);
    }

    proptest! {
        #[test]
        fn a_block_gives_back_its_profile(original in profile()) {
            let mut decoded = Profile::default();
            merge_into(&encode(&original).unwrap(), &Filter::default(), &mut decoded).unwrap();
            prop_assert_eq!((contents(&decoded), decoded.lost), (contents(&original), original.lost));
        }

        #[test]
        fn damage_is_noticed_and_never_panics(original in profile(), at: prop::sample::Index, flip in 1..=255u8) {
            let mut packed = encode(&original).unwrap();
            let mut unpacked = zstd::decode_all(&*packed).unwrap();
            *at.get_mut(&mut unpacked) ^= flip;
            let _ = merge_unpacked(Reader(&unpacked), &Filter::default(), &mut Profile::default(), usize::MAX);
            *at.get_mut(&mut packed) ^= flip;
            let mut decoded = Profile::default();
            let result = merge_into(&packed, &Filter::default(), &mut decoded);
            prop_assert!(result.is_err() || contents(&decoded) == contents(&original));
        }
    }
}
