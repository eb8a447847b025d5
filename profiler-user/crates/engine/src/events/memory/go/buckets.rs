//! A bucket is a header, a stack, and the counts of the samples with that stack and size.

use host::Memory;

const HEADER_WORDS: usize = 6;
const OF_MEMORY: u64 = 1;
/// `GODEBUG=profstackdepth` ends at 1,024.
const MAX_FRAMES: u64 = 1100;
/// Those that the last collection has settled, and three cycles that are still open.
const CYCLES: usize = 4;
/// Allocations, frees, and the bytes of each.
const CYCLE_WORDS: usize = 4;
const CHUNK_BYTES: u64 = 64 << 10;

/// A process's memory in large reads. Go takes buckets from chunks in order, so neighbours come together.
pub struct Chunks {
    memory: Memory,
    start: u64,
    words: Vec<u64>,
}

impl Chunks {
    pub fn new(memory: Memory) -> Self {
        Self { memory, start: 0, words: Vec::new() }
    }

    fn words(&mut self, address: u64, count: usize) -> Option<&[u64]> {
        let end = address.checked_add(8 * count as u64).filter(|_| address.is_multiple_of(8))?;
        if address < self.start || end > self.start + 8 * self.words.len() as u64 {
            let chunk =
                address / CHUNK_BYTES * CHUNK_BYTES..end.checked_next_multiple_of(CHUNK_BYTES)?;
            [chunk, address..end]
                .into_iter()
                .find(|range| {
                    self.start = range.start;
                    self.words.resize((range.end - range.start) as usize / 8, 0);
                    self.memory.read(range.start, bytemuck::cast_slice_mut(&mut self.words))
                })
                .or_else(|| {
                    self.words.clear();
                    None
                })?;
        }
        self.words.get((address - self.start) as usize / 8..)?.get(..count)
    }
}

#[derive(Clone, Copy)]
pub struct Bucket {
    pub address: u64,
    pub bytes: u64,
    frames: u32,
}

/// Of samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub allocated: u64,
    /// As of the last collection that has been settled.
    pub live: u64,
    pub is_settled: bool,
}

impl Bucket {
    /// With the address of the next older one. Absent unless its hash is that of its stack and size.
    pub fn read(address: u64, chunks: &mut Chunks) -> Option<(Self, u64)> {
        let &[_, older, OF_MEMORY, hash, bytes, frames @ ..=MAX_FRAMES] =
            chunks.words(address, HEADER_WORDS)?
        else {
            return None;
        };
        let bucket = Self { address, bytes, frames: frames as u32 };
        (hash_of(bucket.stack(chunks)?, bytes) == hash).then_some((bucket, older))
    }

    /// Return addresses, leaf first.
    pub fn stack(self, chunks: &mut Chunks) -> Option<&[u64]> {
        chunks.words(self.address.checked_add(8 * HEADER_WORDS as u64)?, self.frames as usize)
    }

    /// Absent also when the bytes do not follow from the counts: it is being changed, or has another layout.
    pub fn counts(self, chunks: &mut Chunks) -> Option<Counts> {
        let address =
            self.address.checked_add(8 * (HEADER_WORDS as u64 + u64::from(self.frames)))?;
        let cycles: &[[u64; CYCLE_WORDS]] =
            chunks.words(address, CYCLES * CYCLE_WORDS)?.as_chunks().0;
        let [allocated, freed, ..] = cycles[0];
        let sum = cycles.iter().try_fold(0u64, |sum, &[count, _, bytes, _]| {
            sum.checked_add(count).filter(|_| count.checked_mul(self.bytes) == Some(bytes))
        })?;
        Some(Counts {
            allocated: sum,
            live: allocated.saturating_sub(freed),
            is_settled: allocated != 0,
        })
    }

    /// What one sample stands for, at one in `rate` bytes.
    pub fn weight(self, rate: u64) -> f64 {
        let bytes = self.bytes as f64;
        if rate <= 1 || self.bytes == 0 { bytes } else { bytes / -(-bytes / rate as f64).exp_m1() }
    }
}

/// Jenkins's one at a time, over words.
pub fn hash_of(stack: &[u64], bytes: u64) -> u64 {
    let hash = stack.iter().chain([&bytes]).fold(0u64, |hash, &word| {
        let hash = hash.wrapping_add(word).wrapping_mul(1 + (1 << 10));
        hash ^ hash >> 6
    });
    let hash = hash.wrapping_mul(1 + (1 << 3));
    hash ^ hash >> 11
}
