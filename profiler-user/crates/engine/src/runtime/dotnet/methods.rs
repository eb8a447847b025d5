//! From the runtime's record of a method to its name.

use std::sync::Arc;

use foldhash::HashMap;
use model::FrameKind;
use model::text::shortened;

use super::layout::Offsets;
use super::metadata::Metadata;
use crate::runtime::frame::RuntimeFrame;
use crate::runtime::outside::Pages;

const ENTRY_BYTES: usize = 200;

pub struct Method {
    pub frame: Arc<RuntimeFrame>,
    pub may_be_freed: bool,
}

/// Both by address, and only of what is never freed.
#[derive(Default)]
pub struct Methods {
    frames: HashMap<u64, Arc<RuntimeFrame>>,
    modules: HashMap<u64, Metadata>,
    bytes: usize,
}

fn frame_of(name: &str) -> Arc<RuntimeFrame> {
    Arc::new(RuntimeFrame::new(shortened(name, 512).into(), "".into(), 0, FrameKind::Jit))
}

impl Methods {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn read(
        &mut self,
        method: u64,
        is_collectible: bool,
        offsets: &Offsets,
        pages: &Pages,
    ) -> Option<Method> {
        const TOKEN_BITS: u32 = 12;
        const DYNAMIC: u64 = 7;
        if let Some(frame) = self.frames.get(&method) {
            return Some(Method { frame: frame.clone(), may_be_freed: false });
        }
        if pages.field(method, offsets.method_flags) & DYNAMIC == DYNAMIC {
            let name = pages.c_string(pages.field(method, offsets.method_dynamic_name))?;
            let is_stub = name.starts_with("IL_STUB_");
            let frame =
                if is_stub { RuntimeFrame::stub(&shortened(&name, 512)) } else { frame_of(&name) };
            return Some(Method { frame, may_be_freed: is_collectible || !is_stub });
        }
        let into_chunk = 8 * (pages.field(method, offsets.method_chunk_index) & 0xff);
        let chunk = method.wrapping_sub(into_chunk + u64::from(offsets.chunk_bytes));
        let bits = |structure, offset| pages.field(structure, offset) % (1 << TOKEN_BITS);
        let row =
            bits(chunk, offsets.chunk_token) << TOKEN_BITS | bits(method, offsets.method_token);
        let module = pages.field(pages.field(chunk, offsets.chunk_class), offsets.class_module);
        let path = [
            offsets.module_assembly,
            offsets.assembly_image,
            offsets.image_layout,
            offsets.layout_base,
        ];
        let image =
            || path.into_iter().fold(module, |structure, offset| pages.field(structure, offset));
        let metadata =
            self.modules.get(&module).copied().or_else(|| Metadata::read(image(), pages))?;
        let (class, name) = metadata.method(row, pages)?;
        let frame = frame_of(&as_written(&class, &name));
        if !is_collectible {
            self.modules.insert(module, metadata);
            self.frames.insert(method, frame.clone());
            self.bytes += ENTRY_BYTES + frame.name.len();
        }
        Some(Method { frame, may_be_freed: is_collectible })
    }
}

/// The compiler moves the body of an `async` method or an iterator into a class that is named for it.
fn as_written(class: &str, method: &str) -> String {
    let moved = class.rsplit_once("+<").and_then(|(outer, rest)| {
        let (own, kind) = rest.rsplit_once('>')?;
        (method == "MoveNext" && kind.starts_with('d')).then_some((outer, own))
    });
    let (class, method) = moved.unwrap_or((class, method));
    format!("{class}.{method}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn state_machine_has_the_name_of_its_method() {
        for (class, method, expected) in [
            ("A.Shop+<SellAsync>d__3", "MoveNext", "A.Shop.SellAsync"),
            ("A.Shop+<>c+<<Open>b__0_0>d", "MoveNext", "A.Shop+<>c.<Open>b__0_0"),
            ("A.Shop+<Items>d__4`1", "Dispose", "A.Shop+<Items>d__4`1.Dispose"),
            ("A.Shop+<>c", "MoveNext", "A.Shop+<>c.MoveNext"),
            ("A.List`1+Enumerator", "MoveNext", "A.List`1+Enumerator.MoveNext"),
        ] {
            assert_eq!(as_written(class, method), expected);
        }
    }
}
