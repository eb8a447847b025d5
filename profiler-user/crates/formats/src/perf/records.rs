//! Splits a recording's bytes into records, and unpacks those that are compressed.

use std::io::{self, BufReader, Read};
use std::ops::Range;

use model::side_band::Fields;
use zstd::stream::raw::{Decoder, InBuffer, Operation, OutBuffer};

use super::{RECORD_HEADER_BYTES, kind};

const READ_BYTES: usize = 256 << 10;
/// Unpacked at a time, however well the data is compressed.
const UNPACK_BYTES: usize = 128 << 10;
/// What compressed records may unpack to: so much at first, and so much more for each packed byte.
/// Snapshots of empty stacks pack best; and each real record has a time of its own, which takes room.
const BYTES_ALLOWED: [u64; 2] = [64 << 20, 4000];
const RECORDS_ALLOWED: [u64; 2] = [1 << 18, 2];

pub struct Record<'a> {
    pub kind: u32,
    pub misc: u32,
    pub body: &'a [u8],
}

pub struct Records {
    source: BufReader<Box<dyn Read>>,
    /// The last record from `source`.
    current: Vec<u8>,
    /// What is left to unpack of `current`.
    packed: Range<usize>,
    /// All compressed records are one stream, and a record in it can span two of them.
    decoder: Option<Decoder<'static>>,
    /// The decoder filled all the room that it had, so it may hold more.
    has_output: bool,
    unpacked: Vec<u8>,
    /// How much of `unpacked` has been handed out.
    taken: usize,
    totals: Unpacked,
}

#[derive(Default)]
struct Unpacked {
    packed_bytes: u64,
    bytes: u64,
    records: u64,
}

impl Unpacked {
    fn add_record(&mut self, size: usize) -> io::Result<()> {
        (self.bytes, self.records) = (self.bytes + size as u64, self.records + 1);
        let allowed = |[at_first, per_byte]: [u64; 2]| at_first + per_byte * self.packed_bytes;
        if self.bytes > allowed(BYTES_ALLOWED) || self.records > allowed(RECORDS_ALLOWED) {
            return Err(io::Error::other(
                "it unpacks to far more than a recording of its size can hold; record it again without -z",
            ));
        }
        Ok(())
    }
}

fn damaged() -> io::Error {
    io::ErrorKind::InvalidData.into()
}

/// The size of the record that `bytes` start with, if they hold its header.
fn size_of_first(bytes: &[u8]) -> io::Result<Option<usize>> {
    let Some(&[.., low, high]) = bytes.first_chunk::<RECORD_HEADER_BYTES>() else {
        return Ok(None);
    };
    let size = usize::from(u16::from_le_bytes([low, high]));
    if size < RECORD_HEADER_BYTES { Err(damaged()) } else { Ok(Some(size)) }
}

fn split(bytes: &[u8]) -> Option<Record<'_>> {
    let mut fields = Fields(bytes);
    let (kind, misc, _size) = (fields.u32()?, fields.u16()?.into(), fields.u16()?);
    Some(Record { kind, misc, body: fields.0 })
}

impl Records {
    pub fn new(source: Box<dyn Read>) -> Self {
        Self {
            source: BufReader::with_capacity(READ_BYTES, source),
            current: Vec::new(),
            packed: 0..0,
            decoder: None,
            has_output: false,
            unpacked: Vec::new(),
            taken: 0,
            totals: Unpacked::default(),
        }
    }

    /// Fails with `UnexpectedEof` or `InvalidData` where no more records can be told apart.
    pub fn next(&mut self) -> io::Result<Option<Record<'_>>> {
        loop {
            let (start, rest) = (self.taken, &self.unpacked[self.taken..]);
            if let Some(size) = size_of_first(rest)?.filter(|&size| size <= rest.len()) {
                self.taken += size;
                self.totals.add_record(size)?;
                return Ok(split(&self.unpacked[start..self.taken]));
            }
            if self.unpack()? {
                continue;
            }
            if io::BufRead::fill_buf(&mut self.source)?.is_empty() {
                let is_whole = self.taken == self.unpacked.len();
                return if is_whole { Ok(None) } else { Err(io::ErrorKind::UnexpectedEof.into()) };
            }
            if self.read_plain()? {
                return Ok(split(&self.current));
            }
        }
    }

    /// Reads one record, and tells whether it is to be handed out as it is.
    fn read_plain(&mut self) -> io::Result<bool> {
        let mut header = [0; RECORD_HEADER_BYTES];
        self.source.read_exact(&mut header)?;
        self.current.resize(size_of_first(&header)?.ok_or_else(damaged)?, 0);
        self.current[..RECORD_HEADER_BYTES].copy_from_slice(&header);
        self.source.read_exact(&mut self.current[RECORD_HEADER_BYTES..])?;
        self.packed = 0..0;
        let record = split(&self.current).ok_or_else(damaged)?;
        let mut fields = Fields(record.body);
        let trailing_bytes = match record.kind {
            kind::COMPRESSED | kind::COMPRESSED_ALIGNED => {
                let is_aligned = record.kind == kind::COMPRESSED_ALIGNED;
                let length = if is_aligned { fields.u64() } else { Some(fields.0.len() as u64) };
                let length = length.filter(|&length| length <= fields.0.len() as u64);
                let start = self.current.len() - fields.0.len();
                self.packed = start..start + length.ok_or_else(damaged)? as usize;
                if self.decoder.is_none() {
                    self.decoder = Some(Decoder::new()?);
                }
                return Ok(false);
            }
            kind::TRACING_DATA => fields.u32().map(u64::from).ok_or_else(damaged)?,
            kind::AUXTRACE => fields.u64().ok_or_else(damaged)?,
            _ => return Ok(true),
        };
        let skipped = io::copy(&mut (&mut self.source).take(trailing_bytes), &mut io::sink())?;
        if skipped < trailing_bytes { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(false) }
    }

    /// Tells whether there was anything to unpack.
    fn unpack(&mut self) -> io::Result<bool> {
        let has_work = self.has_output || !self.packed.is_empty();
        let (Some(decoder), true) = (&mut self.decoder, has_work) else { return Ok(false) };
        self.unpacked.drain(..std::mem::take(&mut self.taken));
        self.unpacked.reserve(UNPACK_BYTES);
        let kept = self.unpacked.len();
        let mut input = InBuffer::around(&self.current[self.packed.clone()]);
        let mut output = OutBuffer::around_pos(&mut self.unpacked, kept);
        decoder.run(&mut input, &mut output).map_err(|_| damaged())?;
        self.packed.start += input.pos();
        self.totals.packed_bytes += input.pos() as u64;
        self.has_output = self.unpacked.len() == self.unpacked.capacity();
        Ok(true)
    }
}
