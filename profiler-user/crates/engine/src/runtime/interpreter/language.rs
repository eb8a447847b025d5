//! What each interpreter must provide beside its walk.

use host::Memory;
use model::Sample;
use pilotlight_ebpf::runtime::fields::as_fields_mut;
use pilotlight_ebpf::runtime::interpreter::{Frame, Interpreter, Settings, slot};

use crate::runtime::outside::Pages;
use crate::unwind::{Generated, Place};

/// What a native frame is to the interpreter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// One for each frame that is an entry.
    Call,
    /// It runs the same frames as the call that it is under.
    Inner,
    Other,
}

/// Where a walk starts.
pub enum State {
    /// The thread's own data points at it.
    OfEachThread,
    /// At this address in the file.
    OfMainThread(u64),
    Unneeded,
}

/// A function's names.
pub struct Code<Lines> {
    pub name: String,
    /// Absent for one that is written in C.
    pub file: Option<String>,
    pub first_line: u32,
    pub lines: Lines,
}

/// One file that holds an interpreter.
pub trait Language: Send + Sync + 'static {
    type Walk: Interpreter + Send;
    /// What it takes to read names in one process.
    type Reader: Send;
    type Lines: Send;

    /// Its frames have the very addresses of generated code.
    const KNOWS_EACH_INSTRUCTION: bool = false;

    fn description(&self) -> String;

    fn walk(&self, bias: u64) -> Self::Walk;

    fn state(&self) -> State {
        State::OfEachThread
    }

    fn generated(&self, _bias: u64) -> Generated {
        Generated::default()
    }

    /// Of the first of `places`, which go on to its callers.
    fn part(&self, places: &[Place], is_whole: bool) -> Part;

    fn reader(&self, bias: u64) -> Self::Reader;

    /// For a walk that leaves it to user space to tell which of its frames are real.
    fn sift(_: &mut Self::Reader, _: &mut Vec<Frame>, _: &Sample, _: Memory) {}

    /// Absent unless it is still the function that the walk saw.
    fn read(
        reader: &mut Self::Reader,
        frame: &Frame,
        pages: &mut Pages,
    ) -> Option<Code<Self::Lines>>;

    fn line(_: &Self::Lines, position: u32) -> u32 {
        position
    }

    fn bytes_in(_: &Self::Lines) -> usize {
        0
    }
}

pub fn settings_of<L: Language>(language: &L, bias: u64) -> Settings {
    let mut settings = Settings::default();
    match language.state() {
        State::OfEachThread => {}
        State::OfMainThread(address) => settings.only_state = address.wrapping_add(bias),
        State::Unneeded => settings.slot = slot::UNNEEDED,
    }
    if let Generated::Pushed(callers) = language.generated(bias) {
        settings.callers = callers;
    }
    *as_fields_mut(&mut settings.own) = language.walk(bias);
    settings
}

/// A name or a path, up to a NUL. Absent if it is longer than a path can be.
pub fn text(address: u64, length: u64, pages: &Pages) -> Option<String> {
    let bytes = (length <= libc::PATH_MAX as u64).then(|| pages.bytes(address, length))??;
    Some(String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next()?).into())
}
