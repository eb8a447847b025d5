//! Asks a process what it calls itself: once for a program and all its forks, and now and then for
//! what it may publish later.

use std::sync::{Arc, OnceLock};

use host::Host;
use model::{Pid, ProcessKey, Retry, SECOND_NS, Subject};
use object::{Object, ObjectSymbol};

use super::address_space::{AddressSpace, Mapping};
use crate::binary::{Binary, guarded};
use crate::service::{Identity, Reading, Service, VARIABLES, published};

/// A worker's parent can be a worker too: the server that forks them.
pub const MAX_ANCESTORS: usize = 2;

#[derive(Debug, Default)]
pub struct Inquiry {
    /// Whichever of a family is sampled first reads it for all.
    at_start: Arc<OnceLock<Identity>>,
    published: Service,
    /// 0 if that was before we knew the process.
    born_ns: u64,
    retry: Retry,
    identity: Option<Arc<Identity>>,
}

/// The process that is asked.
pub struct Asked<'a> {
    pub subject: &'a Subject,
    pub run: ProcessKey,
    pub space: &'a AddressSpace,
    pub executable: Option<&'a Binary>,
    /// Whether another process may be read.
    pub may_read: &'a mut dyn FnMut(Pid) -> bool,
}

impl Inquiry {
    pub fn after_exec(born_ns: u64) -> Self {
        Self { born_ns, ..Self::default() }
    }

    pub fn after_fork(&self, born_ns: u64) -> Self {
        let (at_start, published) = (self.at_start.clone(), self.published.clone());
        Self {
            at_start,
            published,
            born_ns,
            retry: Retry::default(),
            identity: self.identity.clone(),
        }
    }

    pub fn identity(&self) -> Option<&Arc<Identity>> {
        self.identity.as_ref()
    }

    pub fn is_due(&self, time_ns: u64) -> bool {
        self.retry.is_due(time_ns)
    }

    pub fn is_early_and_due(&self, time_ns: u64) -> bool {
        self.is_due(time_ns) && self.retry.wait_ns() < 8 * SECOND_NS
    }

    /// Returns whether the identity has changed.
    pub fn ask(&mut self, host: &dyn Host, asked: &mut Asked, time_ns: u64) -> bool {
        self.retry.put_off(time_ns);
        if self.at_start.get().is_none()
            && let Some(identity) = read(host, asked)
        {
            self.at_start.get_or_init(|| identity);
        }
        let Some(at_start) = self.at_start.get() else { return false };
        // That takes all of its mappings to find, and most processes end sooner.
        if time_ns > self.born_ns + SECOND_NS
            && let Some(payload) = host.read_context(asked.subject.pid, asked.subject.tid)
        {
            self.published = published(&payload).unwrap_or_default();
        }
        let identity = at_start.declaring([self.published.clone()]);
        let has_changed = self.identity.as_deref() != Some(&identity);
        if has_changed {
            self.identity = Some(identity.into());
        }
        has_changed
    }
}

fn read(host: &dyn Host, asked: &mut Asked) -> Option<Identity> {
    let &Subject { pid, tid, .. } = asked.subject;
    let mut reading = Reading::of(host, pid, tid, Some(asked.run.start_stack))?;
    if reading.has_moved_environment
        && let Some(address) = environ(asked)
    {
        reading.add_variables(&host.read_variables(pid, tid, address, &VARIABLES)?);
    }
    for _ in 0..MAX_ANCESTORS {
        let Some(parent) = reading.works_for.filter(|&parent| (asked.may_read)(parent)) else {
            break;
        };
        let Some(of_parent) = Reading::of(host, parent, parent, None) else { break };
        // One whose parent has ended has been adopted.
        if of_parent.program != reading.program {
            break;
        }
        (reading.identity.own, reading.works_for) = (of_parent.identity.own, of_parent.works_for);
    }
    Some(reading.identity)
}

/// The address of the C library's variable, which the program has a copy of if it uses it.
fn environ(asked: &Asked) -> Option<u64> {
    const MAX_SYMBOLS: usize = 1 << 17;
    let address_in = |mapping: &Mapping| {
        let contents = mapping.binary()?.contents()?;
        let address = guarded(&contents, || {
            let file = object::File::parse(contents.bytes()).ok()?;
            let is_it = |symbol: &object::Symbol| {
                symbol.is_definition() && matches!(symbol.name(), Ok("environ" | "__environ"))
            };
            Some(file.dynamic_symbols().take(MAX_SYMBOLS).find(is_it)?.address())
        })??;
        Some(address.wrapping_add(mapping.bias()?))
    };
    let in_file = |is_it: &dyn Fn(&Binary) -> bool| {
        address_in(
            asked
                .space
                .mappings()
                .iter()
                .find(|mapping| mapping.binary().is_some_and(|file| is_it(file)))?,
        )
    };
    let is_libc = |file: &Binary| {
        ["libc.so", "libc-", "ld-musl"].iter().any(|start| file.file_name().starts_with(start))
    };
    in_file(&|file| asked.executable.is_some_and(|program| program.id == file.id))
        .or_else(|| in_file(&is_libc))
}
