//! Finds a number that an interpreter changes whenever code may have been replaced.
//! While it stays the same, BPF need not read code again. Without one, it only takes longer.

use pilotlight_ebpf::runtime::python::{Changes, Offsets, changes};

use crate::arch::{NATIVE, Variable};
use crate::runtime::image::Image;

pub fn find(image: &Image, minor: u8, offsets: &Offsets) -> Changes {
    let in_interpreter = Changes {
        kind: changes::CODE_IN_INTERPRETER,
        place: offsets.interpreter_code_changes.into(),
    };
    let found = match minor {
        ..=11 => None,
        12 => next_serial(image),
        13 => has_next_serial(image, offsets).map(|()| in_interpreter),
        _ => Some(in_interpreter),
    };
    found.unwrap_or_default()
}

fn variables_of(image: &Image, function: &str) -> Option<Vec<Variable>> {
    const MAX_BYTES: u64 = 16 << 10;
    let function = image.symbol(function).filter(|code| code.end.0 - code.start.0 < MAX_BYTES)?;
    Some(NATIVE.variables(image.layout.code_of(image.contents.bytes(), &function)?))
}

/// `_Py_next_func_version` is not exported, but it is the only variable that making code writes,
/// beside the count of references to the type.
fn next_serial(image: &Image) -> Option<Changes> {
    let mut written = variables_of(image, "_PyCode_New")?;
    let code_type = image.symbol("PyCode_Type")?.start.0;
    written.retain(|variable| variable.is_written && variable.address != code_type);
    written.dedup();
    let [Variable { address, bytes: 4, .. }] = written[..] else { return None };
    Some(Changes { kind: changes::CODE_IN_FILE, place: address })
}

/// 3.13 does not publish its place, so the file must show it there: the main interpreter ends
/// `_PyRuntime`, and in it the number starts as 1, before an empty cache.
fn has_next_serial(image: &Image, offsets: &Offsets) -> Option<()> {
    const PUBLISHED_INTERPRETER_BYTES: usize = 48;
    const CACHE_BYTES: usize = 64 << 10;
    let runtime = image.symbol("_PyRuntime")?;
    let runtime =
        image.bytes_from(runtime.start)?.get(..(runtime.end.0 - runtime.start.0) as usize)?;
    let size = usize::from_le_bytes(*runtime.get(PUBLISHED_INTERPRETER_BYTES..)?.first_chunk()?);
    let interpreter = &runtime[runtime.len().checked_sub(size)?..];
    let (number, rest) =
        interpreter.get(offsets.interpreter_code_changes.into()..)?.split_first_chunk()?;
    (u64::from_le_bytes(*number) == 1 && rest.get(..CACHE_BYTES)?.iter().all(|&byte| byte == 0))
        .then_some(())
}
