//! Language runtimes, one folder each. A process's files come in, and BPF is told how to read its
//! frames; a sample comes in, and the program's own functions go out, in the places of native ones.
//! The process is only ever read.

mod attached;
mod hotspot;
mod image;
mod memory;
mod python;
mod stalls;
mod v8;

use std::sync::Arc;

use pilotlight_ebpf::runtime::RuntimeSettings;

pub use attached::{Loan, Runtimes, SettingsWriter};
pub use image::Image;
pub use memory::Memory;
pub use stalls::Suspect;

use crate::binary::{Binary, guarded};
use crate::profile::FrameKind;
use crate::raw::Sample;
use crate::unwind::{Place, Stepper};

const KINDS: &[Kind] = &[python::KIND, hotspot::KIND, v8::KIND];

/// A build that we can read, or else why not.
pub type Recognized = Result<Arc<dyn Build>, String>;

struct Kind {
    /// By a file's name: whether to look inside. A process's own executable is always looked at.
    is_likely: fn(&str) -> bool,
    /// Absent when the file is not this runtime.
    recognize: fn(&Image) -> Option<Recognized>,
}

/// One file that holds a runtime.
pub trait Build: Send + Sync {
    /// What it is, and what its frames will show.
    fn describe(&self) -> String;

    /// For a process in which the file's addresses are moved by `bias`.
    fn attach(self: Arc<Self>, bias: u64) -> Box<dyn Runtime>;
}

/// A runtime in one process.
pub trait Runtime: Send {
    fn walk_settings(&self) -> RuntimeSettings;

    fn cached_bytes(&self) -> usize;

    /// Present when its generated code keeps no frame pointers.
    fn stepper(&mut self, _memory: Memory) -> Option<Box<dyn Stepper + '_>> {
        None
    }

    /// In the order of `places`, which are leaf first and reach the thread's root if `is_whole`.
    fn overlays(
        &mut self,
        sample: &Sample,
        places: &[Place],
        is_whole: bool,
        memory: Memory,
    ) -> Vec<Overlay>;
}

/// The frames that stand in for one native frame.
#[derive(Clone, Debug)]
pub struct Overlay {
    pub at: usize,
    /// Leaf first.
    pub frames: Vec<Arc<RuntimeFrame>>,
}

impl Overlay {
    /// Without the frames, which are shared.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + 16 + size_of_val(&*self.frames)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct RuntimeFrame {
    pub name: Arc<str>,
    pub file: Arc<str>,
    pub line: u32,
    pub kind: FrameKind,
}

impl RuntimeFrame {
    /// Stands for frames whose memory was freed, moved or unreadable.
    pub fn unknown() -> Arc<Self> {
        static UNKNOWN: std::sync::LazyLock<Arc<RuntimeFrame>> = std::sync::LazyLock::new(|| {
            Arc::new(RuntimeFrame {
                name: crate::profile::UNKNOWN.into(),
                file: "".into(),
                line: 0,
                kind: FrameKind::Unnamed,
            })
        });
        UNKNOWN.clone()
    }
}

pub fn is_likely(binary: &Binary) -> bool {
    let name = binary.file_name();
    KINDS.iter().any(|kind| (kind.is_likely)(&name))
}

/// Absent when the file holds no runtime.
pub fn recognize(binary: &Binary) -> Option<Recognized> {
    let (contents, layout) =
        (binary.contents()?, binary.layout().filter(|layout| layout.is_64_bit)?);
    guarded(&contents, || {
        let image = Image::new(binary.id, &contents, layout)?;
        KINDS.iter().find_map(|kind| (kind.recognize)(&image))
    })?
}
