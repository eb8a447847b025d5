//! Where a Go program keeps a goroutine's labels. The offset moves between versions, so it is read
//! from the one function that stores them, which a program has only if it can set any.

use pilotlight_ebpf::go::M_CURRENT_G;
use pilotlight_ebpf::request::{GoLabels, LOADED_WORDS};

use crate::runtime::Image;

const SETTER: &str = "runtime/pprof.runtime_setProfLabel";
/// Far into `runtime.g`, and past anything else that the function writes.
const OFFSETS: std::ops::Range<u32> = 256..8 * LOADED_WORDS as u32;

pub fn find(image: &Image) -> Option<GoLabels> {
    let table = image.layout.go_table(image.contents.bytes())?;
    let code =
        image.layout.code_of(image.contents.bytes(), &table.function_named(SETTER)?.range)?;
    let mut offsets = stores(code.bytes).into_iter().filter(|offset| OFFSETS.contains(offset));
    let offset = offsets.next().filter(|&first| first % 8 == 0 && offsets.all(|it| it == first))?;
    let minor = minor_version(image)?;
    Some(GoLabels {
        in_goroutine: offset as u16,
        in_machine: M_CURRENT_G as u16 + if minor < 25 { 8 } else { 0 },
        is_map: (minor < 24).into(),
        constants: image.layout.constants(),
    })
}

/// The offset of each store of a word through a register other than the stack pointer.
#[cfg(target_arch = "x86_64")]
fn stores(code: &[u8]) -> Vec<u32> {
    use iced_x86::{Code, Decoder, OpKind, Register};
    let stores = Decoder::new(64, code, 0).into_iter().filter(|it| {
        it.code() == Code::Mov_rm64_r64
            && it.op0_kind() == OpKind::Memory
            && ![Register::RSP, Register::RIP].contains(&it.memory_base())
    });
    stores.map(|it| it.memory_displacement32()).collect()
}

#[cfg(target_arch = "aarch64")]
fn stores(code: &[u8]) -> Vec<u32> {
    const STORE_AT_OFFSET: u32 = 0xf900_0000 >> 22;
    const SP: u32 = 31;
    let words = code.as_chunks().0.iter().copied().map(u32::from_le_bytes);
    let stores = words.filter(|word| word >> 22 == STORE_AT_OFFSET && word >> 5 & 31 != SP);
    stores.map(|word| 8 * (word >> 10 & 0xfff)).collect()
}

/// After its header, the section has the length of a text such as `go1.24.2` or `devel go1.26-f00`.
fn minor_version(image: &Image) -> Option<u32> {
    const HEADER_BYTES: usize = 32;
    let (&length, rest) = image.section(".go.buildinfo")?.1.get(HEADER_BYTES..)?.split_first()?;
    let (_, minor) = str::from_utf8(rest.get(..length.into())?).ok()?.split_once("go1.")?;
    minor.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}
