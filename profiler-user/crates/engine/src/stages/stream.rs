//! Formats that hold single samples, and are written while sampling goes on.

use std::io;

use model::{KernelAddress, Subject};

use super::batches::RawParts;
use crate::arch::Processor;

pub struct StreamedSample<'a> {
    /// On `CLOCK_MONOTONIC`.
    pub time_ns: u64,
    pub subject: &'a Subject,
    pub request: &'a crate::request::Request,
    /// Of its registers.
    pub processor: &'static dyn Processor,
    /// Leaf first.
    pub kernel: &'a [KernelAddress],
    /// Leaf first.
    pub foreign: &'a [model::ForeignFrame],
    pub is_truncated: bool,
    pub raw: &'a RawParts,
    /// For each entry of `kernel`, if the writer wants names.
    pub kernel_names: &'a [String],
    /// For each entry of `raw.user`, if the writer wants names.
    pub user_names: &'a [crate::symbolize::Symbols],
    pub overlays: &'a [crate::runtime::Overlay],
}

pub trait SampleWriter: Send {
    fn wants_names(&self) -> bool {
        false
    }

    /// Samples come in time order.
    fn write(&mut self, sample: &StreamedSample) -> io::Result<()>;

    /// `lost` samples were taken but dropped.
    fn finish(&mut self, lost: u64) -> io::Result<()>;
}
