//! gperftools' CPU profile: words of the profiled machine. After the header, each record is a count,
//! a depth and that many addresses.

use anyhow::Result;
use model::{Event, SampleKey, Value, problem};

use super::memory_map::Stacks;
use crate::allowance::Allowance;
use crate::bare::Parsed;

/// The header is a record with no count, and these words: the version, the period and padding.
const HEADER_DEPTH: u64 = 3;

#[derive(Clone, Copy)]
struct Records<'a> {
    rest: &'a [u8],
    word_bytes: usize,
    is_big_endian: bool,
}

impl<'a> Records<'a> {
    fn of(bytes: &'a [u8]) -> Option<Self> {
        let layouts = [(8, false), (8, true), (4, false), (4, true)].into_iter();
        let mut all = layouts.map(|(word_bytes, is_big_endian)| Self {
            rest: bytes,
            word_bytes,
            is_big_endian,
        });
        all.find(|records| records.words(bytes).take(2).eq([0, HEADER_DEPTH]))
    }

    fn words(self, bytes: &'a [u8]) -> impl Iterator<Item = u64> {
        let append = |word: u64, &byte: &u8| word << 8 | u64::from(byte);
        bytes.chunks_exact(self.word_bytes).map(move |word| match self.is_big_endian {
            true => word.iter().fold(0, append),
            false => word.iter().rfold(0, append),
        })
    }

    /// The count, and the bytes of the addresses. Absent where the file is cut off.
    fn take(&mut self) -> Option<(u64, &'a [u8])> {
        let head = self.rest.split_off(..2 * self.word_bytes)?;
        let mut head = self.words(head);
        let (count, depth) = (head.next()?, usize::try_from(head.next()?).ok()?);
        Some((count, self.rest.split_off(..depth.checked_mul(self.word_bytes)?)?))
    }

    fn is_trailer(self, (count, addresses): (u64, &'a [u8])) -> bool {
        count == 0 && self.words(addresses).eq([0])
    }

    /// What follows the trailer, if there is one.
    fn memory_map(mut self) -> Option<&'a [u8]> {
        loop {
            let record = self.take()?;
            if self.is_trailer(record) {
                return Some(self.rest);
            }
        }
    }
}

pub fn is_profile(bytes: &[u8]) -> bool {
    Records::of(bytes).is_some()
}

pub fn read(bytes: &[u8], allowance: Allowance) -> Result<Parsed> {
    let damaged = || {
        let cause = "it is a gperftools CPU profile with a damaged header";
        problem(cause, "record it again, and let the program end by itself")
    };
    let mut records = Records::of(bytes).ok_or_else(damaged)?;
    let (_, header) = records.take().ok_or_else(damaged)?;
    let period = match records.words(header).collect::<Vec<_>>()[..] {
        [0, period_us @ 1..=0xffff_ffff, _] => period_us * 1000,
        [1, ..] => {
            let advice = "turn it into pprof with `go tool pprof -proto -output out.pb.gz FILE`";
            return Err(problem("it is a Java profile in pprof's old binary format", advice));
        }
        _ => return Err(damaged()),
    };
    let memory_map = records.memory_map();
    let mut stacks =
        Stacks::new(&String::from_utf8_lossy(memory_map.unwrap_or_default()), allowance)?;
    stacks.profile.has_uncounted_loss = memory_map.is_none();
    let event = stacks.profile.intern_event(&Event { period, ..Event::cpu(0) });
    while let Some(record @ (samples, addresses)) = records.take()
        && !records.is_trailer(record)
    {
        let mut addresses = records.words(addresses).peekable();
        let leaf = addresses.next();
        // The handler takes the leaf from the signal's context, and some unwinders find it again.
        addresses.next_if(|&address| Some(address) == leaf);
        let calls = addresses.map(|address| address.saturating_sub(1));
        let stack = stacks.intern(leaf.into_iter().chain(calls))?;
        if samples > 0 {
            let value = Value { samples, weight: samples.saturating_mul(period) };
            stacks.profile.add(SampleKey { event, labels: Default::default(), stack }, value);
        }
    }
    Ok(stacks.finish())
}
