//! What the heap profiles of gperftools and jemalloc share: their amounts, and how they are unsampled.

use anyhow::Result;
use model::{Event, EventId, Measure, SampleKey, StackId, Unit, Value, problem};

use super::memory_map::Stacks;
use crate::allowance::Allowance;
use crate::bare::Parsed;
use crate::{lines, pprof};

const MAP_TITLES: [&str; 2] = ["MAPPED_LIBRARIES:", "--- Memory map: ---"];

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Amount {
    objects: u64,
    bytes: u64,
}

#[derive(Clone, Copy)]
pub struct Amounts {
    pub in_use: Amount,
    pub allocated: Amount,
}

impl Amounts {
    /// `OBJECTS: BYTES [OBJECTS: BYTES]`, and what follows.
    pub fn parse(text: &str) -> Option<(Self, &str)> {
        let amount = |text: &str| {
            let (objects, bytes) = text.split_once(':')?;
            Some(Amount {
                objects: objects.trim().parse().ok()?,
                bytes: bytes.trim().parse().ok()?,
            })
        };
        let (in_use, rest) = text.split_once('[')?;
        let (allocated, rest) = rest.split_once(']')?;
        Some((Self { in_use: amount(in_use)?, allocated: amount(allocated)? }, rest.trim()))
    }
}

/// One of the two amounts, as two events.
struct Column {
    events: [EventId; 2],
    /// Fractions go on to the next stack, so that the total is that of the allocator's own tool.
    carried: [f64; 2],
}

pub struct Heap {
    stacks: Stacks,
    /// The mean number of bytes between two samples; 0 where every allocation is counted.
    interval: u64,
    columns: [Option<Column>; 2],
}

impl Heap {
    /// Also returns the lines before the memory map, without blank ones and comments.
    pub fn open(
        text: &str,
        interval: u64,
        [has_in_use, has_allocated]: [bool; 2],
        allowance: Allowance,
    ) -> Result<(Self, impl Iterator<Item = (usize, &str)>)> {
        let parts = MAP_TITLES.iter().find_map(|title| text.split_once(title));
        let (rows, memory_map) = parts.unwrap_or((text, ""));
        let mut stacks = Stacks::new(memory_map, allowance)?;
        let mut column = |prefix: &str| {
            let events = [("space", Unit::Bytes), ("objects", Unit::Count)].map(|(name, unit)| {
                let name = format!("{prefix}_{name}");
                let event = Event::flow(&name, unit, Measure::Weight, 0);
                stacks.profile.intern_event(&Event { accrual: pprof::accrual_of(&name), ..event })
            });
            Column { events, carried: [0.0; 2] }
        };
        let columns = [has_in_use.then(|| column("inuse")), has_allocated.then(|| column("alloc"))];
        let rows = lines::numbered(rows).map(|(number, line)| (number, line.trim()));
        let rows = rows.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        Ok((Self { stacks, interval, columns }, rows))
    }

    /// From `@` and return addresses, leaf first. Absent for any other text.
    pub fn stack(&mut self, text: &str) -> Result<Option<StackId>> {
        let Some(words) = text.strip_prefix('@').map(str::split_whitespace) else {
            return Ok(None);
        };
        let address = |word: &str| u64::from_str_radix(word.trim_start_matches("0x"), 16).ok();
        if words.clone().any(|word| address(word).is_none()) {
            return Ok(None);
        }
        let calls = words.filter_map(address).map(|address| address.saturating_sub(1));
        self.stacks.intern(calls).map(Some)
    }

    pub fn add(&mut self, stack: StackId, Amounts { in_use, allocated }: Amounts) {
        for (column, amount) in self.columns.iter_mut().zip([in_use, allocated]) {
            let Some(Column { events, carried }) = column else { continue };
            let scale = amount.scale(self.interval);
            for (index, sampled) in [amount.bytes, amount.objects].into_iter().enumerate() {
                let estimate = sampled as f64 * scale + carried[index];
                carried[index] = estimate.fract();
                // The file has no count of samples: jemalloc's objects are themselves adjusted.
                let value = Value { samples: 0, weight: estimate as u64 };
                if value.weight > 0 {
                    let key = SampleKey { event: events[index], labels: Default::default(), stack };
                    self.stacks.profile.add(key, value);
                }
            }
        }
    }

    pub fn finish(self) -> Parsed {
        self.stacks.finish()
    }
}

impl Amount {
    /// Samples fall on bytes at random, so an object of S bytes has one with the chance 1 - e^(-S/interval).
    fn scale(self, interval: u64) -> f64 {
        if interval <= 1 || self.objects == 0 || self.bytes == 0 {
            return 1.0;
        }
        let size = self.bytes as f64 / self.objects as f64;
        -1.0 / (-size / interval as f64).exp_m1()
    }
}

pub fn broken_line(number: usize, line: &str) -> anyhow::Error {
    let cause = format!("line {number} of the heap profile is damaged: {}", lines::quoted(line));
    problem(cause, "copy it again, or have the program write another")
}
