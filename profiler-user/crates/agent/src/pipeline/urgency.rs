//! Which records are worth waking the unwinding thread for. At a low rate, most processes end with
//! no sample, and a thread that wakes costs more than their records do.

use std::hash::BuildHasher;

use foldhash::{HashMap, HashSet};
use model::{Backing, Body, Ending, MappedFile, Pid, Record, Role, SECOND_NS, Sample};

/// A file that nothing maps stays open for longer than this, unless windows are very short.
const FAMILIAR_NS: u64 = 2 * SECOND_NS;
const MAX_FILES: usize = 1 << 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// It can wait for the next poll.
    Low,
    /// It is to be passed on now.
    Prompt,
    /// It is to be replayed as soon as all earlier records have come.
    Turn,
    /// Both.
    Highest,
}

#[derive(Default)]
pub struct Triage {
    is_leisurely: bool,
    /// When each file was last mapped, by its hash.
    files: HashMap<u64, u64>,
    /// They have started a program since records were last passed on, so the kernel knows none of its code.
    starting: HashSet<Pid>,
}

impl Triage {
    pub fn new(is_leisurely: bool) -> Self {
        Self { is_leisurely, ..Self::default() }
    }

    pub fn of(&mut self, Record { time_ns, body }: &Record) -> Urgency {
        match body {
            Body::Sample(sample) if sample.is_urgent => Urgency::Turn,
            // The kernel walks replaced code with its old rules until the new mapping has had its turn.
            Body::Mapped { .. } if !self.is_leisurely => Urgency::Highest,
            _ if !self.is_leisurely => Urgency::Prompt,
            Body::Mapped { pid, region, .. } => match &region.backing {
                Backing::File(file) if !self.is_familiar(file, *time_ns) => Urgency::Highest,
                Backing::File(file) if engine::is_awaited(&file.path) => Urgency::Turn,
                _ if self.starting.contains(pid) => Urgency::Low,
                _ => Urgency::Turn,
            },
            Body::Exec { pid } => {
                self.starting.insert(*pid);
                Urgency::Low
            }
            // What it calls itself must be read while it lives.
            Body::Sample(sample) if is_first(sample) => Urgency::Turn,
            Body::Sample(sample) if sample.ending != Ending::Withheld => Urgency::Low,
            Body::Forked { .. } | Body::ThreadEnded { .. } | Body::Tallies(_) => Urgency::Low,
            _ => Urgency::Prompt,
        }
    }

    pub fn passed_on(&mut self) {
        self.starting.clear();
    }

    fn is_familiar(&mut self, file: &MappedFile, time_ns: u64) -> bool {
        if self.files.len() >= MAX_FILES {
            self.files.clear();
        }
        let last_ns = self.files.insert(self.files.hasher().hash_one(file), time_ns);
        last_ns.is_some_and(|last_ns| time_ns < last_ns + FAMILIAR_NS)
    }
}

pub fn is_loading(body: &Body) -> bool {
    match body {
        Body::Mapped { region, .. } => region.backing != Backing::Anonymous,
        _ => matches!(body, Body::Exec { .. }),
    }
}

fn is_first(sample: &Sample) -> bool {
    sample.subject.role == Role::Plain
        && sample.generation == 0
        && matches!(sample.ending, Ending::Resume { .. })
}

#[cfg(test)]
mod tests {
    use model::{FileOffset, ProcessAddress, Region};

    use super::*;

    fn mapped(pid: Pid, path: &str) -> Body {
        let backing = Backing::named(path.as_bytes(), (1, 1), 1, 0);
        let (start, end, offset) = (ProcessAddress(1), ProcessAddress(2), FileOffset(0));
        Body::Mapped { pid, tid: pid, region: Region { start, end, offset, backing } }
    }

    #[test]
    fn only_known_plain_files_of_a_starting_program_wait() {
        let mut triage = Triage::new(true);
        for (seconds, body, expected) in [
            (1, Body::Exec { pid: 1 }, Urgency::Low),
            (1, mapped(1, "/bin/ls"), Urgency::Highest),
            (1, mapped(1, "/bin/python3"), Urgency::Highest),
            (2, Body::Exec { pid: 2 }, Urgency::Low),
            (2, mapped(2, "/bin/ls"), Urgency::Low),
            (2, mapped(2, "/bin/python3"), Urgency::Turn),
            (2, mapped(3, "/bin/ls"), Urgency::Turn),
            (9, mapped(2, "/bin/ls"), Urgency::Highest),
        ] {
            let record = Record { time_ns: seconds * SECOND_NS, body };
            assert_eq!(triage.of(&record), expected, "{record:?}");
        }
    }
}
