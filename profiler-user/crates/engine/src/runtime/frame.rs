//! The frames that a runtime puts in the places of native ones.

use std::sync::Arc;

use model::FrameKind;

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
    /// The runtime's own code, and not the program's.
    pub is_stub: bool,
}

impl RuntimeFrame {
    pub fn stub(name: &str) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            file: "".into(),
            line: 0,
            kind: FrameKind::Jit,
            is_stub: true,
        })
    }

    /// Stands for frames whose memory was freed, moved or unreadable.
    pub fn unknown() -> Arc<Self> {
        static UNKNOWN: std::sync::LazyLock<Arc<RuntimeFrame>> = std::sync::LazyLock::new(|| {
            Arc::new(RuntimeFrame {
                name: model::UNKNOWN.into(),
                file: "".into(),
                line: 0,
                kind: FrameKind::Unnamed,
                is_stub: false,
            })
        });
        UNKNOWN.clone()
    }
}
