//! Names from Go's own table, which are the same whether or not the program was stripped.

use model::{ElfAddress, FrameKind};

use super::symbol::{Symbol, Texts};
use crate::binary::GoFunction;

/// The function, then those inlined into it at `address`.
pub fn symbols(
    function: &GoFunction,
    address: ElfAddress,
    inlined_frames: bool,
    texts: &mut Texts,
) -> Option<Vec<Symbol>> {
    let mut symbol = |name: &str, kind, address, start_line| {
        let (file, line) =
            function.source_at(address).map(|(file, line)| (texts.share(&file), line)).unzip();
        Symbol {
            name: texts.share(name),
            kind,
            file,
            line: line.unwrap_or(0),
            start_line,
            ..Symbol::default()
        }
    };
    let (mut symbols, mut address) = (Vec::new(), address);
    for call in function.inlined_at(address) {
        if inlined_frames {
            symbols.push(symbol(&call.name, FrameKind::Inlined, address, call.start_line));
        }
        address = call.site;
    }
    symbols.push(symbol(&function.name()?, FrameKind::Native, address, function.start_line()));
    symbols.reverse();
    Some(symbols)
}
