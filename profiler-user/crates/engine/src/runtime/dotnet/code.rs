//! What is known of each instruction that a stack has had.

use std::sync::Arc;

use foldhash::HashMap;
use host::clock::monotonic_ns;
use model::ChainEntry;
use pilotlight_ebpf::rule::Rule;

use super::code_map::{CodeMap, Part};
use super::frames::{MAX_CODES_BYTES, MAX_EPILOGUE_BYTES, rule_by_codes, rule_in_epilogue};
use super::layout::Layout;
use super::methods::{Method, Methods};
use crate::arch::Code;
use crate::runtime::frame::RuntimeFrame;
use crate::runtime::outside::Pages;

/// The caches start over when they hold this much.
const MAX_BYTES: usize = 6 << 20;
const ENTRY_BYTES: usize = 64;

#[derive(Clone)]
pub struct Site {
    pub frame: Arc<RuntimeFrame>,
    pub rule: Option<Rule>,
}

pub struct Sites {
    layout: Arc<Layout>,
    bias: u64,
    /// Of code that is never freed.
    lasting: HashMap<u64, Site>,
    /// Of all other, by its start: what it was, and since when that is known.
    passing: HashMap<u64, (Arc<RuntimeFrame>, u64)>,
    methods: Methods,
}

impl Sites {
    pub fn new(layout: Arc<Layout>, bias: u64) -> Self {
        let (lasting, passing, methods) = Default::default();
        Self { layout, bias, lasting, passing, methods }
    }

    pub fn bytes(&self) -> usize {
        ENTRY_BYTES * (self.lasting.len() + 12 * self.passing.len()) + self.methods.bytes()
    }

    /// Whether a return address is in a method.
    pub fn is_managed(&self, address: u64, pages: &Pages) -> bool {
        self.lasting.contains_key(&address)
            || CodeMap::new(&self.layout, self.bias, pages).part(address.wrapping_sub(1)).is_some()
    }

    /// Absent outside methods.
    pub fn at(&mut self, entry: ChainEntry, sampled_ns: u64, pages: &Pages) -> Option<Site> {
        if let Some(site) = self.lasting.get(&entry.0) {
            return Some(site.clone());
        } else if self.bytes() > MAX_BYTES {
            *self = Self::new(self.layout.clone(), self.bias);
        }
        let part = CodeMap::new(&self.layout, self.bias, pages).part(entry.instruction().0)?;
        let read =
            |method| self.methods.read(method, part.is_collectible, &self.layout.offsets, pages);
        let (method, rule) = (part.method.and_then(read), rule_at(entry, &part, pages));
        let frame = match method {
            Some(Method { frame, may_be_freed: false }) if rule.is_some() => {
                self.lasting.insert(entry.0, Site { frame: frame.clone(), rule });
                frame
            }
            Some(Method { frame, .. }) => self.if_it_was_there(part.code.start, frame, sampled_ns),
            None => RuntimeFrame::unknown(),
        };
        Some(Site { frame, rule })
    }

    /// What is read now is of the sample's time only if it was also read before that.
    fn if_it_was_there(
        &mut self,
        start: u64,
        frame: Arc<RuntimeFrame>,
        sampled_ns: u64,
    ) -> Arc<RuntimeFrame> {
        match self.passing.get(&start) {
            Some((known, since_ns)) if *known == frame && *since_ns <= sampled_ns => {
                return known.clone();
            }
            Some((known, _)) if *known == frame => {}
            _ => drop(self.passing.insert(start, (frame, monotonic_ns()))),
        }
        RuntimeFrame::unknown()
    }
}

fn rule_at(entry: ChainEntry, part: &Part, pages: &Pages) -> Option<Rule> {
    let address = entry.address().0;
    let in_epilogue = || {
        let bytes =
            pages.bytes(address, part.code.end.wrapping_sub(address).min(MAX_EPILOGUE_BYTES))?;
        rule_in_epilogue(Code { address, bytes: &bytes }, &part.code)
    };
    entry.is_interrupted().then(in_epilogue).flatten().or_else(|| {
        rule_by_codes(
            &pages.available(part.unwind_codes, MAX_CODES_BYTES),
            address - part.code.start,
        )
    })
}
