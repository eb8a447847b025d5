//! All that is known of a block but its profiles. It is stored twice: as a row of `blocks`, which
//! has indexes, and as a seal, which has a checksum.

use model::Span;
use prost::encoding::{decode_varint, encode_varint};

use super::damage::crc32;
use super::encoded::Checksums;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Rises in the order of writing, so a roll-up's is above its children's.
    pub id: i64,
    pub tier: usize,
    pub span: Span,
    /// For how much of the span the agent was running.
    pub sampled_ns: i64,
    /// The store's clock at its end.
    pub clock_ns: i64,
    /// The roll-up that includes it.
    pub parent: Option<i64>,
    /// How many blocks were rolled up into it.
    pub children: u32,
    /// What it is charged against its tier's share.
    pub bytes: i64,
    /// The part of `sampled_ns` whose samples were lost to damage.
    pub lost_ns: i64,
    /// A window's place in the queue.
    pub number: Option<i64>,
    /// The identity of its store.
    pub store: i64,
    /// Only a seal has them.
    pub checksums: Option<Checksums>,
}

/// The integers of a row of `blocks`, with 0 for no parent, then the window's number or 0, and the
/// store's identity.
pub type Columns = [i64; 12];

impl Entry {
    pub fn from_columns(columns: Columns) -> Option<Self> {
        let [id, tier, start_ns, end_ns, sampled_ns, clock_ns, parent, rest @ ..] = columns;
        let [children, bytes, lost_ns, number, store] = rest;
        let entry = Self {
            id,
            tier: tier.try_into().ok()?,
            span: Span { start_ns, end_ns },
            sampled_ns,
            clock_ns,
            parent: (parent != 0).then_some(parent),
            children: children.try_into().ok()?,
            bytes,
            lost_ns,
            number: (number != 0).then_some(number),
            store,
            checksums: None,
        };
        let is_possible = entry.tier < super::tier::TIERS.len()
            && start_ns <= end_ns
            && (0..=sampled_ns).contains(&lost_ns);
        is_possible.then_some(entry)
    }

    pub fn columns(&self) -> Columns {
        [
            self.id,
            self.tier as i64,
            self.span.start_ns,
            self.span.end_ns,
            self.sampled_ns,
            self.clock_ns,
            self.parent.unwrap_or(0),
            self.children.into(),
            self.bytes,
            self.lost_ns,
            self.number.unwrap_or(0),
            self.store,
        ]
    }

    /// The time whose samples it holds.
    pub fn kept_ns(&self) -> i64 {
        self.sampled_ns - self.lost_ns
    }

    pub fn seal(&self) -> Vec<u8> {
        let mut seal = Vec::new();
        let checksums = self.checksums.unwrap_or_default().map(i64::from);
        for number in self.columns().into_iter().chain(checksums) {
            encode_varint(number.cast_unsigned(), &mut seal);
        }
        seal.extend(crc32(&seal));
        seal
    }

    pub fn from_seal(seal: &[u8]) -> Option<Self> {
        let (mut numbers, stored) = seal.split_last_chunk()?;
        if crc32(numbers) != *stored {
            return None;
        }
        let mut columns = Columns::default();
        for column in &mut columns {
            *column = decode_varint(&mut numbers).ok()?.cast_signed();
        }
        let mut checksum = || decode_varint(&mut numbers).ok()?.try_into().ok();
        Some(Self { checksums: Some([checksum()?, checksum()?]), ..Self::from_columns(columns)? })
    }
}

/// Blocks that were lost with all record of their times.
#[derive(Clone, Copy, Debug)]
pub struct Gap {
    /// When that was found, in Unix time and on the store's clock.
    pub before_ns: i64,
    pub clock_ns: i64,
    pub blocks: i64,
}
