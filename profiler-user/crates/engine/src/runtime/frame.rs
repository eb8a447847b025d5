//! The frames that a runtime puts in the places of native ones.

use std::sync::{Arc, LazyLock};

use model::FrameKind;

/// What a cache spends on an entry beside its text: its slot in a table, and its allocations.
pub const ENTRY_BYTES: usize = 128;

/// The frames that stand in for one native frame.
#[derive(Clone, Debug)]
pub struct Overlay {
    /// One past the outermost native frame, for those that have none to stand in for.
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
    /// Where the function begins; 0 where that is not known.
    pub start_line: u32,
    pub kind: FrameKind,
    /// The runtime's own code, and not the program's.
    pub is_stub: bool,
}

impl RuntimeFrame {
    /// Of the program's own code.
    pub(super) fn new(name: Arc<str>, file: Arc<str>, line: u32, kind: FrameKind) -> Self {
        Self { name, file, line, start_line: 0, kind, is_stub: false }
    }

    pub(super) fn starting_at(self, start_line: u32) -> Self {
        Self { start_line, ..self }
    }

    pub fn stub(name: &str) -> Arc<Self> {
        Arc::new(Self { is_stub: true, ..Self::new(name.into(), "".into(), 0, FrameKind::Jit) })
    }

    /// Stands for frames whose memory was freed, moved or unreadable.
    pub fn unknown() -> Arc<Self> {
        static UNKNOWN: LazyLock<Arc<RuntimeFrame>> = LazyLock::new(|| {
            Arc::new(RuntimeFrame::new(model::UNKNOWN.into(), "".into(), 0, FrameKind::Unnamed))
        });
        UNKNOWN.clone()
    }
}
