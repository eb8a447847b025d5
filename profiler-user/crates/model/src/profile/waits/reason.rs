//! The label `reason`. docs/waits.md gives these rules in words.

use super::authors::{Author, Code};
use super::signs::{Call, Purpose, call_of, fetches_work, purpose_of, sure_purpose_of};
use crate::profile::Profile;
use crate::profile::frame::FrameKind;
use crate::profile::sample::FrameId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    Running,
    Preempted,
    Lock,
    Network,
    Disk,
    Sleep,
    Idle,
    Other,
}

impl Reason {
    pub fn label(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Preempted => "preempted",
            Self::Lock => "lock",
            Self::Network => "network",
            Self::Disk => "disk",
            Self::Sleep => "sleep",
            Self::Idle => "idle",
            Self::Other => "other",
        }
    }
}

/// What is known of a thread beside its stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stance {
    Running,
    Preempted,
    Blocked,
    /// In a call whose first argument is 0. For `select` and `poll` that means no descriptors.
    BlockedOnNothing,
}

impl Profile {
    pub fn reason(&self, stack: &[FrameId], stance: Stance) -> Reason {
        match stance {
            Stance::Running => return Reason::Running,
            Stance::Preempted => return Reason::Preempted,
            Stance::Blocked | Stance::BlockedOnNothing => {}
        }
        let (stack, _) = self.split_at_waker(stack);
        let kernel =
            stack.iter().rev().map(|&id| self.frame(id)).filter(|it| it.kind == FrameKind::Kernel);
        let call = match kernel.filter_map(|frame| call_of(self.string(frame.name))).reduce(cause) {
            Some(Call::Poll) if stance == Stance::BlockedOnNothing => Some(Call::Sleep),
            call => call,
        };
        judge(&Code::of(self, stack), call)
    }
}

/// A file system's own locks and sleeps are part of waiting for the disk, and a Unix socket gets its
/// connections as messages.
fn cause(inner: Call, outer: Call) -> Call {
    match (inner, outer) {
        (Call::Lock | Call::Sleep, Call::Disk) | (Call::Socket, Call::Standby) => outer,
        _ => inner,
    }
}

fn judge(code: &Code, call: Option<Call>) -> Reason {
    let innermost = code.innermost();
    if call == Some(Call::Disk) {
        return Reason::Disk;
    }
    let sure = code.functions.iter().rev().find_map(|function| sure_purpose_of(function.name));
    if sure.is_none() && innermost.is_none() && code.is_whole && !code.functions.is_empty() {
        return Reason::Idle;
    }
    // The outermost call that the program made says most about what it wanted.
    let mut called =
        code.functions[innermost.unwrap_or(0)..].iter().filter(|it| it.author != Author::Program);
    let purpose = sure.or_else(|| called.find_map(|function| purpose_of(function.name)));
    let idle_or = |reason| {
        if innermost.is_some_and(|place| is_between_jobs(code, place)) {
            Reason::Idle
        } else {
            reason
        }
    };
    match (purpose, call) {
        (Some(Purpose::Work), _) => Reason::Idle,
        (Some(Purpose::Network), _) | (_, Some(Call::Socket)) => Reason::Network,
        (Some(Purpose::Sleep), _) | (_, Some(Call::Sleep)) => Reason::Sleep,
        (Some(Purpose::Lock), _) | (_, Some(Call::Lock)) => Reason::Lock,
        (_, Some(Call::Standby)) => Reason::Idle,
        (Some(Purpose::Signal), _) => idle_or(Reason::Lock),
        // A lock, or a pool with no work: the frames that would tell are missing.
        (_, Some(Call::Futex | Call::Poll)) if innermost.is_none() => Reason::Other,
        // Monitors, Python's locks and its GIL have no function in the script.
        (_, Some(Call::Futex)) if code.is_script => Reason::Lock,
        (_, Some(Call::Futex)) => idle_or(Reason::Lock),
        // That is how a runtime gives a socket a time limit.
        (_, Some(Call::Poll)) if code.is_script => Reason::Network,
        (_, Some(Call::Poll)) => idle_or(Reason::Network),
        (_, Some(Call::Input)) => idle_or(Reason::Other),
        (None, Some(Call::Disk) | None) => Reason::Other,
    }
}

/// A thread that waits in its outermost function, or in one that is named for it, has no job in hand.
fn is_between_jobs(code: &Code, place: usize) -> bool {
    const LIBRARY_DEPTH: usize = 3;
    let is_of_libraries = code.functions.iter().all(|function| function.author != Author::Program);
    let depth = if is_of_libraries { LIBRARY_DEPTH } else { 1 };
    (code.is_whole && code.depth(place) <= depth) || fetches_work(code.functions[place].name)
}
