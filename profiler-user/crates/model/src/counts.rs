//! What the pipeline took, dropped and cut short. Every stage adds to it; anyone may read it.

use std::sync::atomic::{AtomicU64, Ordering};

use pilotlight_ebpf::config::MAX_EVENTS;

#[derive(Debug, Default)]
pub struct Count(AtomicU64);

impl Count {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, Ordering::Relaxed);
    }

    /// Whether it differs from `seen`, which is brought up to date.
    pub fn has_changed(&self, seen: &mut u64) -> bool {
        std::mem::replace(seen, self.get()) != *seen
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// Declares reasons once, each with its label and its remedy.
macro_rules! reasons {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $label:literal, $remedy:literal;)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $(#[doc = $remedy] $variant),+ }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn label(self) -> &'static str {
                match self { $(Self::$variant => $label),+ }
            }

            pub fn remedy(self) -> &'static str {
                match self { $(Self::$variant => $remedy),+ }
            }
        }
    };
}

reasons! {
    /// Why a sample was dropped.
    Loss {
        RingFull = "ring_full", "the kernel's ring filled up; lower -F or raise --ring-size";
        ScratchBusy = "scratch_busy", "another probe was preempted on the same CPU";
        UnwindBacklog = "unwind_backlog", "unwinding fell behind; lower -F";
        SymbolBacklog = "symbol_backlog", "naming frames fell behind; lower -F or use --no-inline";
        StalledRead = "stalled_read", "its process held up a read of its memory";
        TooManyWaits = "too_many_waits", "more than 32,768 threads were waiting at once";
        Storage = "storage", "history could not be written; free some disk space";
    }
}

reasons! {
    /// Why a thread or a task that was seen waiting gave no sample.
    Miss {
        Moved = "moved", "it woke while its stack was read";
        Unread = "unread", "its process had yet to be read, or has more stacks than there is room for";
        Forgotten = "forgotten", "its stack was lost after it had been read";
    }
}

reasons! {
    /// Why a sample lacks some of what its program had published of the request.
    Unlabelled {
        Invalid = "invalid", "the program's record was torn, or not in memory";
        TooMany = "too_many", "more than 16 labels or 2 KiB on a request, or 256 names in a process";
        BadName = "bad_name", "a name that is empty, or longer than 64 bytes";
        UnknownKey = "unknown_key", "a key that OpenTelemetry's process context does not name";
        TooManyProcesses = "too_many_processes", "more than 2,048 processes publish labels";
    }
}

reasons! {
    /// Why a stack does not reach its thread's entry point.
    Truncation {
        TooDeep = "too_deep", "deeper than 1,024 frames, or than Go records for memory";
        SnapshotBudget = "snapshot_budget", "too many stack copies; raise --snapshot-budget or --ring-size";
        SnapshotEnd = "snapshot_end", "the copy of the stack ended first";
        NoUnwindInfo = "no_unwind_info", "code with neither unwind tables nor frame pointers";
        BadUnwindInfo = "bad_unwind_info", "unwind tables that are damaged or do not match the stack";
        UnreadableFile = "unreadable_file", "an executable file that is gone, damaged or too slow to read";
        UnknownCode = "unknown_code", "an address in no known mapping";
        CodeReplaced = "code_replaced", "a library was replaced at the same address";
        GeneratedCode = "generated_code", "a frame of generated code whose caller could not be confirmed";
        WaitNotSampled = "wait_not_sampled", "a long wait that ended before it was read, on Linux before 6.16; its time is counted, without its stack";
        OverBudget = "over_budget", "the process brings more new code than --max-cpu can pay for";
        Withheld = "withheld", "not read, as it was not known yet whether the process is excluded";
        ThirtyTwoBit = "32_bit", "a 32-bit program, which is unwound by frame pointers alone";
        FramePointers = "frame_pointers", "the frame-pointer chain ended early; use --unwind auto";
    }
}

#[derive(Debug, Default)]
pub struct Counts {
    /// Samples that BPF began. Once all is drained, this is kept plus lost.
    pub taken: Count,
    /// Samples of a command before its `exec`, which are ours and not the command's.
    pub before_exec: Count,
    /// Samples that BPF did not begin: those read from outside, and waits with no stack.
    pub taken_otherwise: Count,
    pub unwound_in_kernel: Count,
    pub unwound_in_user: Count,
    /// Stacks of waiting threads and tasks that user space read from their processes.
    pub unwound_outside: Count,
    /// Samples that were unwound, by event.
    pub by_event: [Count; MAX_EVENTS],
    /// CPU time in which each event looked at waiting threads from outside.
    pub watch_ns: [Count; MAX_EVENTS],
    missed: [Count; Miss::ALL.len()],
    lost: [Count; Loss::ALL.len()],
    truncated: [Count; Truncation::ALL.len()],
    unlabelled: [Count; Unlabelled::ALL.len()],
    /// Times that process records were lost, and `/proc` had to be read again.
    pub side_band_gaps: Count,
    pub snapshot_bytes: Count,
    pub pieces_loaded: Count,
    pub pieces_evicted: Count,
    pub table_bytes_used: Count,
    pub table_bytes_total: Count,
    /// Times that rare stacks were folded into their callers to bound memory.
    pub prunings: Count,
    /// On `CLOCK_MONOTONIC`: all samples up to here have been named.
    pub named_until_ns: Count,
    pub bpf_ns: Count,
    /// In thousandths of a hertz.
    pub frequency: Count,
    pub budget: BudgetCounts,
    pub memory: MemoryCounts,
    pub map_bytes: Count,
    pub storage: StorageCounts,
    pub processes: Count,
    pub open_files: Count,
    pub pods: Count,
    pub pod_watch_failures: Count,
    /// On `CLOCK_MONOTONIC`; 0 until there is one.
    pub first_sample_ns: Count,
    pub last_sample_ns: Count,
    /// When sampling was told to stop; 0 until then.
    pub stopped_ns: Count,
}

#[derive(Debug, Default)]
pub struct MemoryCounts {
    pub frees_lost: Count,
    /// Sampled blocks that are left out of the heap, for lost frees or for lack of room.
    pub blocks_dropped: Count,
    pub kills_lost: Count,
}

#[derive(Debug, Default)]
pub struct BudgetCounts {
    pub cpu_ns_per_second: Count,
    pub memory_bytes: Count,
    /// For each event, how many of a million samples are not taken.
    pub passed_over: [Count; MAX_EVENTS],
    pub is_short_of_cpu: Count,
    pub is_short_of_memory: Count,
    /// For how long each of those two has held.
    pub short_ns: [Count; 2],
    /// What counts toward `memory_bytes`.
    pub held_bytes: Count,
    /// Each stage drops its caches when it sees this grow.
    pub sheddings: Count,
}

#[derive(Debug, Default)]
pub struct StorageCounts {
    pub bytes: Count,
    pub limit_bytes: Count,
    /// 0 while the store is empty.
    pub oldest_unix_ns: Count,
    pub write_failures: Count,
    pub windows_dropped: Count,
}

impl Counts {
    pub fn lost(&self, reason: Loss) -> &Count {
        &self.lost[reason as usize]
    }

    pub fn missed(&self, reason: Miss) -> &Count {
        &self.missed[reason as usize]
    }

    pub fn truncated(&self, reason: Truncation) -> &Count {
        &self.truncated[reason as usize]
    }

    pub fn unlabelled(&self, reason: Unlabelled) -> &Count {
        &self.unlabelled[reason as usize]
    }

    pub fn samples(&self) -> u64 {
        self.unwound_in_kernel.get() + self.unwound_in_user.get() + self.unwound_outside.get()
    }

    pub fn total_lost(&self) -> u64 {
        self.lost.iter().map(Count::get).sum()
    }

    pub fn total_truncated(&self) -> u64 {
        self.truncated.iter().map(Count::get).sum()
    }
}
