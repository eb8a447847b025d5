//! The parts of `perf_event_attr` that say what was sampled and how its records are laid out.

use engine::{
    Abi, Asked, Counter, EventSpec, Rate, Source, counter_event, named_counters, parse_event,
};
use model::Extras;
use model::side_band::Fields;
use perf_event_open_sys::bindings as perf;

/// Bits of [`Attribute::flags`].
pub mod flag {
    pub const DISABLED: u64 = 1;
    pub const INHERIT: u64 = 1 << 1;
    pub const EXCLUDE_USER: u64 = 1 << 4;
    pub const EXCLUDE_KERNEL: u64 = 1 << 5;
    pub const FREQUENCY: u64 = 1 << 10;
    pub const PRECISE_SHIFT: u32 = 15;
    pub const SAMPLE_ID_ALL: u64 = 1 << 18;
    pub const EXCLUDE_USER_CHAIN: u64 = 1 << 22;
    pub const USE_CLOCK_ID: u64 = 1 << 25;
}

#[derive(Clone, Debug, Default)]
pub struct Attribute {
    pub kind: u32,
    pub config: u64,
    /// Or the frequency, if `flags` says so.
    pub period: u64,
    pub sample_type: u64,
    pub read_format: u64,
    pub flags: u64,
    pub branch_sample_type: u64,
    pub user_registers: u64,
    pub stack_bytes: u32,
    pub interrupted_registers: u64,
    /// Empty if the recording gives none.
    pub name: String,
}

impl Attribute {
    /// The size at which the structure has all that we use.
    pub const BYTES: usize = 112;

    /// Older versions of the structure are shorter, and newer ones longer.
    pub fn parse(bytes: &[u8]) -> Self {
        let word = |at: usize| bytes.get(at..).and_then(|rest| Fields(rest).u64()).unwrap_or(0);
        Self {
            kind: word(0) as u32,
            config: word(8),
            period: word(16),
            sample_type: word(24),
            read_format: word(32),
            flags: word(40),
            branch_sample_type: word(72),
            user_registers: word(80),
            stack_bytes: word(88) as u32,
            interrupted_registers: word(96),
            name: String::new(),
        }
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut words = [0; Self::BYTES / 8];
        words[0] = u64::from(self.kind) | (Self::BYTES as u64) << 32;
        words[1..6].copy_from_slice(&[
            self.config,
            self.period,
            self.sample_type,
            self.read_format,
            self.flags,
        ]);
        words[9..13].copy_from_slice(&[
            self.branch_sample_type,
            self.user_registers,
            u64::from(self.stack_bytes) | (libc::CLOCK_MONOTONIC as u64) << 32,
            self.interrupted_registers,
        ]);
        words.into_iter().flat_map(u64::to_le_bytes).collect()
    }

    pub fn has(&self, field: u32) -> bool {
        self.sample_type & u64::from(field) != 0
    }

    pub fn is_set(&self, flag: u64) -> bool {
        self.flags & flag != 0
    }

    /// How many of these one-word fields its records have.
    pub fn count(&self, fields: u32) -> usize {
        (self.sample_type & u64::from(fields)).count_ones() as usize
    }

    /// Whether pilotlight wrote it. perf opens its events disabled, inherited or both.
    pub fn is_ours(&self) -> bool {
        self.is_set(flag::USE_CLOCK_ID) && !self.is_set(flag::DISABLED | flag::INHERIT)
    }

    /// Such an event only carries records about processes.
    pub fn is_dummy(&self) -> bool {
        (self.kind, self.config) == (perf::PERF_TYPE_SOFTWARE, perf::PERF_COUNT_SW_DUMMY.into())
    }

    /// What a sample weighs that does not say. Only a clock's frequency tells that.
    pub fn fixed_period(&self) -> u64 {
        let counter = Counter { kind: self.kind, config: self.config, ..Counter::default() };
        match (self.is_set(flag::FREQUENCY), counter.is_clock()) {
            (false, _) => self.period,
            (true, true) => model::SECOND_NS / self.period.max(1),
            (true, false) => 1,
        }
        .max(1)
    }

    /// The event as `record` would name it, so that profiles from both can be compared.
    pub fn spec(&self) -> EventSpec {
        let counter = Counter {
            kind: self.kind,
            config: self.config,
            excludes_user: self.is_set(flag::EXCLUDE_USER),
            excludes_kernel: self.is_set(flag::EXCLUDE_KERNEL),
            precise: (self.flags >> flag::PRECISE_SHIFT & 3) as u8,
        };
        let rate = if self.is_set(flag::FREQUENCY) { Rate::Frequency } else { Rate::Every };
        let rate = rate(self.period.max(1));
        let head = self.name.split([':', '/']).next().unwrap_or_default();
        let is_renamed = match parse_event(head, Asked { frequency: 1, count: None, precise: 0 }) {
            Some(spec) if matches!(spec.source, Source::Own) => return spec,
            parsed => parsed.is_none() && !self.name.is_empty(),
        };
        let usual = named_counters().find(|(_, _, known)| {
            !is_renamed && (known.kind, known.config) == (self.kind, self.config)
        });
        let name = match (usual, counter.excludes_user, counter.excludes_kernel) {
            (Some((name, ..)), true, false) => name + ":k",
            (Some((name, ..)), false, true) => name + ":u",
            (Some((name, ..)), ..) => name,
            (None, ..) if self.name.is_empty() => format!("event-{}-{:#x}", self.kind, self.config),
            (None, ..) => self.name.clone(),
        };
        counter_event(name, counter, rate)
    }

    /// Only a whole set of registers counts, as zeros would pass for the missing ones.
    pub fn extras(&self, abi: &Abi) -> Extras {
        let is_whole = |mask| mask & abi.perf_all == abi.perf_all;
        Extras {
            interrupted_registers: self.has(perf::PERF_SAMPLE_REGS_INTR)
                && is_whole(self.interrupted_registers),
            user_registers: self.has(perf::PERF_SAMPLE_REGS_USER) && is_whole(self.user_registers),
            stack_bytes: if self.has(perf::PERF_SAMPLE_STACK_USER) { self.stack_bytes } else { 0 },
        }
    }
}

/// perf's samples have no room for a thread's state, so each but the usual one is an event of its
/// own. This gives those with their numbers.
pub fn events_of_states(event: &EventSpec) -> impl Iterator<Item = (u8, String)> {
    (0..)
        .zip(event.kind.states())
        .skip(1)
        .map(|(number, state)| (number, format!("{}:{}", event.name, state.name)))
}
