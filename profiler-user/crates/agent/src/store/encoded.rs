//! A block's two profiles, as they are stored.

use std::collections::HashMap;

use anyhow::Result;
use model::{Leaves, Profile, label};

use super::tier::{TIERS, WINDOWS};
use super::{block, trace_index};

/// Which of a block's two profiles to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The totals of each label set, without the IDs of requests.
    Summary,
    Stacks,
}

/// Of each [`Part`].
pub type Checksums = [u32; 2];

pub struct Encoded {
    pub summary: Vec<u8>,
    pub stacks: Vec<u8>,
    /// For the index.
    pub traces: Vec<u8>,
}

impl Encoded {
    pub fn of(profile: &Profile) -> Result<Self> {
        Ok(Self {
            summary: block::encode(&profile.summary_by(|name| !label::is_request_id(name)))?,
            stacks: block::encode(profile)?,
            traces: trace_index::marks(profile),
        })
    }

    /// Prunes until the block suits its tier, and takes at most `max_bytes`.
    pub fn within(profile: &Profile, tier: usize, max_bytes: i64) -> Result<Self> {
        let exact = Self::pruned(profile, tier, max_bytes, Leaves::Kept)?;
        if exact.bytes_on_disk() <= max_bytes {
            return Ok(exact);
        }
        Self::pruned(profile, tier, max_bytes, Leaves::Folded)
    }

    fn pruned(profile: &Profile, tier: usize, max_bytes: i64, leaves: Leaves) -> Result<Self> {
        let least_nodes = if leaves == Leaves::Kept { Leaves::LEAST_NODES } else { 0 };
        let max_nodes = TIERS[tier].max_nodes;
        let mut nodes: HashMap<_, _> =
            profile.events().map(|(_, event)| (event.name.clone(), max_nodes)).collect();
        let mut pruned = (tier != WINDOWS).then(|| {
            let capped = profile.with_capped_requests();
            capped.as_ref().unwrap_or(profile).pruned(max_nodes, leaves)
        });
        loop {
            let current = pruned.as_ref().unwrap_or(profile);
            let encoded = Self::of(current)?;
            let (is_large, mut is_cut) = (encoded.bytes_on_disk() > max_bytes, false);
            // Each label set repeats its stacks, so nodes alone do not bound a query's time.
            // A query is about one event.
            let is_slow = |event| current.samples_of(event).count() / 2 > max_nodes;
            if (is_large || current.events().any(|(id, _)| is_slow(id)))
                && let Some(fewer) = current.with_fewer_requests()
            {
                pruned = Some(fewer);
                continue;
            }
            for (id, event) in current.events() {
                if let Some(nodes) = nodes.get_mut(&event.name)
                    && *nodes > least_nodes
                    && (is_large || is_slow(id))
                {
                    let half = (*nodes).min(4 * current.stack_count()) / 2;
                    (*nodes, is_cut) = (half.max(least_nodes), true);
                }
            }
            if !is_cut {
                return Ok(encoded);
            }
            pruned = Some(current.reduced(|event| nodes[&event.name], leaves));
        }
    }

    /// With its rows, and the part of a page that it may leave empty.
    pub fn bytes_on_disk(&self) -> i64 {
        const ROW_BYTES: usize = 288;
        let length = self.summary.len() + self.stacks.len() + self.traces.len();
        (length + length.min(PAGE_BYTES) + ROW_BYTES) as i64
    }

    pub fn checksums(&self) -> Checksums {
        [checksum_of(&self.summary), checksum_of(&self.stacks)]
    }
}

/// A zstd frame ends in the checksum of what it holds.
pub fn checksum_of(packed: &[u8]) -> u32 {
    packed.last_chunk().copied().map_or(0, u32::from_le_bytes)
}

/// Whether these are the bytes that were stored, as far as `checksums` are known.
pub fn is_whole(packed: &[u8], part: Part, checksums: Option<Checksums>) -> bool {
    is_expected(packed, part, checksums) && block::unpack(packed).is_ok()
}

/// Whether it claims to be that part of that block. Unpacking it proves the claim.
pub fn is_expected(packed: &[u8], part: Part, checksums: Option<Checksums>) -> bool {
    checksums.is_none_or(|checksums| checksums[part as usize] == checksum_of(packed))
}

pub const PAGE_BYTES: usize = 4096;
