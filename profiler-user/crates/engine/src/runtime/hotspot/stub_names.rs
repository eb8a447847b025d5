//! Names the stubs that share one blob, from the list that the JVM keeps for its crash reports.

use std::ops::Range;
use std::sync::Arc;

use super::peek::Peek;
use crate::runtime::frame::RuntimeFrame;

/// `StubCodeDesc::_list`, which is not exported.
pub const LIST_SYMBOL: &str = "_ZN12StubCodeDesc5_listE";
/// A JVM has about 200.
const MAX_STUBS: usize = 1024;

/// Of a `StubCodeDesc`.
const NEXT: u64 = 0;
const NAME: u64 = 16;
const BEGIN: u64 = 24;
const END: u64 = 32;
const DESCRIPTION_BYTES: u64 = 40;

pub struct StubNames {
    /// Absent when libjvm has no symbol table.
    list_at: Option<u64>,
    /// The first of the list, when all of that was last read. New stubs come before it.
    newest: u64,
    stubs: Vec<(Range<u64>, Arc<RuntimeFrame>)>,
}

impl StubNames {
    pub fn new(list_at: Option<u64>) -> Self {
        Self { list_at, newest: 0, stubs: Vec::new() }
    }

    /// These stubs are never freed, so a late reading is as good as any.
    pub fn find(&mut self, address: u64, peek: Peek) -> Option<Arc<RuntimeFrame>> {
        if self.known(address).is_none() {
            self.catch_up(peek);
        }
        self.known(address)
    }

    fn known(&self, address: u64) -> Option<Arc<RuntimeFrame>> {
        self.stubs.iter().find(|(code, _)| code.contains(&address)).map(|(_, name)| name.clone())
    }

    fn catch_up(&mut self, peek: Peek) -> Option<()> {
        let newest = peek.u64(self.list_at?, 0)?;
        let mut next = newest;
        let mut found = Vec::new();
        while next != self.newest && self.stubs.len() + found.len() < MAX_STUBS {
            let description = peek.object(next, DESCRIPTION_BYTES)?;
            let code = description.u64(BEGIN)?..description.u64(END)?;
            // The JVM is still writing this one.
            (code.end != 0).then_some(())?;
            let name = peek.c_string(description.u64(NAME)?).filter(|name| !name.is_empty())?;
            found.push((code, RuntimeFrame::stub(&name)));
            next = description.u64(NEXT)?;
        }
        self.stubs.append(&mut found);
        self.newest = newest;
        Some(())
    }
}
