//! Reads the buckets of one process, again and again, and makes samples of the heaviest.

use host::Memory;
use model::{ChainEntry, ElfAddress, Ending, PRUNED, Role, Sample, Subject};

use super::Variables;
use super::buckets::{Bucket, Chunks, Counts};
use crate::binary::{GoTable, guarded};
use crate::survey::LoadedFile;

#[derive(Clone, Copy)]
pub struct Limits {
    /// For each event.
    pub stacks: usize,
    /// Each takes 56 bytes here. Any more, the oldest, are left out.
    pub new_buckets: usize,
}

struct Known {
    bucket: Bucket,
    counts: Counts,
    /// How many of its samples have gone out as allocated.
    told: u64,
}

pub struct Reader {
    file: LoadedFile,
    bias: u64,
    variables: Variables,
    /// The bucket that was at the head of the list.
    newest: u64,
    /// By address.
    known: Vec<Known>,
    /// What it has allocated before the next reading is not of our time.
    skips_past: bool,
    /// The stacks of the last reading, by their buckets' addresses.
    stacks: foldhash::HashMap<u64, (Vec<ChainEntry>, Ending)>,
}

/// Of one bucket, or of several together.
#[derive(Clone, Copy, Default)]
struct Share {
    live: (u64, f64),
    new: (u64, f64),
}

impl Reader {
    pub fn new(file: LoadedFile, variables: Variables, skips_past: bool) -> Option<Self> {
        let (known, stacks) = Default::default();
        Some(Self { bias: file.bias()?, file, variables, newest: 0, known, skips_past, stacks })
    }

    /// In bytes for each sample; 0 while it takes none.
    pub fn rate(&self, memory: Memory) -> Option<u64> {
        memory
            .value::<i64>(self.variables.rate.0.wrapping_add(self.bias))
            .map(|rate| rate.max(0) as u64)
    }

    fn find_new(&mut self, most: usize, memory: Memory, chunks: &mut Chunks) -> Option<()> {
        let head_of = |list: &ElfAddress| memory.value::<u64>(list.0.wrapping_add(self.bias));
        let mut lists = self.variables.lists.iter();
        let list = *lists.find(|list| {
            head_of(list).is_some_and(|head| {
                head != 0 && (head == self.newest || Bucket::read(head, chunks).is_some())
            })
        })?;
        let (head, before) = (head_of(&list)?, self.known.len());
        self.variables.lists = vec![list];
        let (mut address, mut seen) = (head, foldhash::HashSet::default());
        while address != self.newest && address != 0 && seen.len() < most && seen.insert(address) {
            let Some((bucket, older)) = Bucket::read(address, chunks) else {
                self.known.truncate(before);
                return None;
            };
            self.known.push(Known { bucket, counts: Counts::default(), told: 0 });
            address = older;
        }
        if std::mem::replace(&mut self.newest, head) != head {
            self.known.sort_by_key(|known| known.bucket.address);
            self.known.dedup_by_key(|known| known.bucket.address);
            self.known.shrink_to(self.known.len() * 17 / 16);
        }
        Some(())
    }

    pub fn count(&self) -> usize {
        self.known.len()
    }

    /// The heaviest stacks, and one more sample for all the rest. Absent when the process cannot be read,
    /// or when nothing has changed and the last ones have arrived.
    pub fn read(
        &mut self,
        subject: Subject,
        limits: Limits,
        may_be_lost: bool,
        memory: Memory,
    ) -> Option<Vec<Sample>> {
        let (rate, chunks) =
            (self.rate(memory).filter(|&rate| rate != 0)?, &mut Chunks::new(memory));
        self.find_new(limits.new_buckets, memory, chunks)?;
        let mut has_changed = may_be_lost;
        for known in &mut self.known {
            let counts = known.bucket.counts(chunks).unwrap_or(known.counts);
            has_changed |= std::mem::replace(&mut known.counts, counts) != counts;
        }
        // Had it ended meanwhile, only the first would be up to date.
        self.rate(memory).filter(|_| has_changed)?;
        let (chosen, rest) = heaviest(self.shares(rate), limits.stacks);
        let mut stacks = std::mem::take(&mut self.stacks);
        let contents = self.file.binary.contents()?;
        let binary = self.file.binary.clone();
        let layout = binary.layout()?;
        let mut samples = guarded(&contents, || {
            let table = layout.go_table(contents.bytes())?;
            let sample = |(bucket, share): (Bucket, Share)| {
                let read = || self.physical(bucket.stack(chunks).unwrap_or_default(), &table);
                let (user, ending) = stacks.remove(&bucket.address).unwrap_or_else(read);
                self.stacks.insert(bucket.address, (user.clone(), ending));
                Sample { user, ending, ..share.sample(subject) }
            };
            Some(Vec::from_iter(chosen.into_iter().map(sample)))
        })??;
        samples.extend(
            rest.map(|rest| Sample { awaited: Some(PRUNED.into()), ..rest.sample(subject) }),
        );
        Some(samples)
    }

    fn shares(&mut self, rate: u64) -> impl Iterator<Item = (Bucket, Share)> {
        // Before the first collection, all that was allocated is there.
        let is_settled = self.known.iter().any(|known| known.counts.is_settled);
        let skips_past = std::mem::take(&mut self.skips_past);
        let share = move |Known { bucket, counts, told }: &mut Known| {
            let live = if is_settled { counts.live } else { counts.allocated };
            let new = if skips_past { 0 } else { counts.allocated.saturating_sub(*told) };
            *told = counts.allocated.max(*told);
            (live != 0 || new != 0).then(|| {
                let weight = bucket.weight(rate);
                (
                    *bucket,
                    Share { live: (live, live as f64 * weight), new: (new, new as f64 * weight) },
                )
            })
        };
        self.known.iter_mut().filter_map(share)
    }

    /// Go lists a caller that a function is inlined in as a frame of its own, and so would naming.
    fn physical(&self, stack: &[u64], table: &GoTable) -> (Vec<ChainEntry>, Ending) {
        let (mut chain, mut inlined_at, mut is_whole) = (Vec::new(), Vec::new(), false);
        for &address in stack {
            let call = ElfAddress(address.wrapping_sub(self.bias).wrapping_sub(1));
            if let Some(index) = inlined_at.iter().position(|&site| site == call) {
                inlined_at.drain(..=index);
                continue;
            }
            let function = table.function_at(call);
            inlined_at =
                function.iter().flat_map(|it| it.inlined_at(call)).map(|it| it.site).collect();
            is_whole = function.is_some_and(|it| it.is_top_frame());
            chain.push(ChainEntry::returning_to(address));
        }
        // Go leaves out the frames that started a stack of the runtime's own.
        const LEAST_LIMIT: usize = 32;
        (chain, if is_whole || stack.len() < LEAST_LIMIT { Ending::Root } else { Ending::TooDeep })
    }
}

impl Share {
    fn sample(self, subject: Subject) -> Sample {
        let [live_samples, new_samples] =
            [self.live.0, self.new.0].map(|count| count.try_into().unwrap_or(u32::MAX));
        let role = Role::Bucket { live_bytes: self.live.1 as u64, live_samples, new_samples };
        Sample {
            subject: Subject { role, period: self.new.1 as u64, ..subject },
            ..Sample::default()
        }
    }
}

/// Those that hold most and those that have allocated most, and the sum of the others if there are any.
fn heaviest<T>(
    shares: impl Iterator<Item = (T, Share)>,
    most: usize,
) -> (Vec<(T, Share)>, Option<Share>) {
    let (mut pool, mut rest) = (Vec::new(), None);
    for share in shares {
        pool.push(share);
        if pool.len() > 8 * most {
            (pool, rest) = sift(pool, rest, most);
        }
    }
    sift(pool, rest, most)
}

fn sift<T>(
    mut shares: Vec<(T, Share)>,
    rest: Option<Share>,
    most: usize,
) -> (Vec<(T, Share)>, Option<Share>) {
    let mut chosen = Vec::new();
    for weight in [(|share| share.live.1) as fn(&Share) -> f64, |share| share.new.1] {
        if shares.len() > most {
            shares.select_nth_unstable_by(most, |a, b| weight(&b.1).total_cmp(&weight(&a.1)));
        }
        chosen
            .extend(shares.extract_if(..most.min(shares.len()), |(_, share)| weight(share) > 0.0));
    }
    let add = |(count, bytes): (u64, f64), more: (u64, f64)| {
        (count.saturating_add(more.0), bytes + more.1)
    };
    let rest = shares.into_iter().map(|(_, share)| share).chain(rest);
    (
        chosen,
        rest.reduce(|sum, share| Share {
            live: add(sum.live, share.live),
            new: add(sum.new, share.new),
        }),
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn heaviest_of_each_event_keep_their_stacks_and_nothing_is_lost(counts in prop::collection::vec((0..9u64, 0..9u64), 0..40), most in 1..8usize) {
            let share = |&(live, new): &(u64, u64)| ((), Share { live: (live, live as f64), new: (new, new as f64) });
            let (chosen, rest) = heaviest(counts.iter().map(share), most);
            let kept = Vec::from_iter(chosen.iter().map(|(_, it)| (it.live.0, it.new.0)));
            let sum = |all: &[(u64, u64)], start| all.iter().fold(start, |sum: (u64, u64), it| (sum.0 + it.0, sum.1 + it.1));
            let rest = rest.unwrap_or_default();
            prop_assert_eq!(sum(&kept, (rest.live.0, rest.new.0)), sum(&counts, (0, 0)));
            let greatest = |all: &[(u64, u64)]| all.iter().fold((0, 0), |most, it| (it.0.max(most.0), it.1.max(most.1)));
            prop_assert!(kept.len() <= 2 * most && greatest(&kept) == greatest(&counts));
        }
    }
}
