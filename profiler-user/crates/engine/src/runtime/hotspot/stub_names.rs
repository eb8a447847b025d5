//! Names the stubs that share one blob, from the list that the JVM keeps for its crash reports.

use std::ops::Range;
use std::sync::Arc;

use super::peek::Peek;
use crate::runtime::frame::RuntimeFrame;

/// `StubCodeDesc::_list`, which is not exported.
pub const LIST_SYMBOL: &str = "_ZN12StubCodeDesc5_listE";
/// A JVM has up to 400.
const MAX_STUBS: usize = 1024;

/// Of a `StubCodeDesc`.
const NEXT: u64 = 0;
const NAME: u64 = 16;
const BEGIN: u64 = 24;
/// A number comes before it.
const BEGIN_BEFORE_9: u64 = 32;

pub struct StubNames {
    /// Absent when libjvm has no symbol table.
    list_at: Option<u64>,
    begin_offset: u64,
    /// The first of the list, when all of that was last read. New stubs come before it.
    newest: u64,
    stubs: Vec<Stub>,
}

pub struct Stub {
    pub code: Range<u64>,
    pub name: Arc<RuntimeFrame>,
}

impl StubNames {
    pub fn new(list_at: Option<u64>, is_before_9: bool) -> Self {
        let begin_offset = if is_before_9 { BEGIN_BEFORE_9 } else { BEGIN };
        Self { list_at, begin_offset, newest: 0, stubs: Vec::new() }
    }

    /// These stubs are never freed, so a late reading is as good as any.
    pub fn find(&mut self, address: u64, peek: Peek) -> Option<&Stub> {
        if self.known(address).is_none() {
            self.catch_up(peek);
        }
        self.known(address)
    }

    fn known(&self, address: u64) -> Option<&Stub> {
        self.stubs.iter().find(|stub| stub.code.contains(&address))
    }

    fn catch_up(&mut self, peek: Peek) -> Option<()> {
        let newest = peek.u64(self.list_at?, 0)?;
        let mut next = newest;
        let mut found = Vec::new();
        while next != self.newest && self.stubs.len() + found.len() < MAX_STUBS {
            let description = peek.object(next, self.begin_offset + 16)?;
            let code =
                description.u64(self.begin_offset)?..description.u64(self.begin_offset + 8)?;
            // The JVM is still writing this one.
            (code.end != 0).then_some(())?;
            let name = peek.c_string(description.u64(NAME)?).filter(|name| !name.is_empty())?;
            found.push(Stub { code, name: RuntimeFrame::stub(&name) });
            next = description.u64(NEXT)?;
        }
        self.stubs.append(&mut found);
        self.newest = newest;
        Some(())
    }
}
