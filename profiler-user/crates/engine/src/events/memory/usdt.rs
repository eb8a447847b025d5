//! OpenTelemetry's probes of memory, from SystemTap's notes in a file.

use model::ElfAddress;
use object::read::elf::{ElfFile64, SectionHeader};
use object::{Endianness, Object, ObjectSection};
use pilotlight_ebpf::events::memory::{Operand, Site};

use crate::survey::Handler;

const NOTE_TYPE: u32 = 3;
/// A compiler may copy one to many places.
const MAX_PROBES: usize = 64;

pub struct Usdt {
    pub handler: Handler,
    pub address: ElfAddress,
    pub semaphore: Option<ElfAddress>,
    pub site: Site,
}

/// Empty when it has none. Fails unless all are understood, as a free that is missed would be a leak.
pub fn find(elf: &ElfFile64<Endianness>) -> Result<Vec<Usdt>, String> {
    let notes = elf
        .section_by_name(".note.stapsdt")
        .and_then(|it| it.elf_section_header().notes(elf.endian(), elf.data()).ok()?);
    let base = elf.section_by_name(".stapsdt.base").map(|section| section.address());
    let mut probes = Vec::new();
    for note in notes.into_iter().flatten().map_while(Result::ok) {
        if note.name() == b"stapsdt" && note.n_type(elf.endian()) == NOTE_TYPE {
            probes.extend(parse_note(note.desc(), base)?);
        }
        if probes.len() > MAX_PROBES {
            return Err(format!("it has more than {MAX_PROBES}"));
        }
    }
    probes.sort_by_key(|probe| probe.handler != Handler::Release);
    match probes.first() {
        Some(first) if first.handler != Handler::Release => Err("it has none for frees".into()),
        _ => Ok(probes),
    }
}

/// Three addresses, then the provider, the name and the arguments. A file that was moved after linking
/// has its base elsewhere than the note says.
fn parse_note(note: &[u8], base: Option<u64>) -> Result<Option<Usdt>, String> {
    let Some((words, texts)) = note.split_first_chunk::<24>() else { return Ok(None) };
    let [address, noted_base, semaphore]: [u64; 3] = bytemuck::cast(*words);
    let texts = String::from_utf8_lossy(texts);
    let (handler, arguments) = match Vec::from_iter(texts.split('\0').take(3))[..] {
        ["otel_memory", "alloc", arguments] => (Handler::Allocation, arguments),
        ["otel_memory", "free", arguments] => (Handler::Release, arguments),
        _ => return Ok(None),
    };
    let unknown =
        || format!("the arguments `{}` are not understood", model::text::printable(arguments));
    let operands: Vec<_> =
        arguments.replace(", ", ",").split_whitespace().map(parse_operand).collect();
    let (subject, bytes) = match (handler, &operands[..]) {
        (Handler::Release, &[Some(block), ..]) => (block, Operand::default()),
        (Handler::Allocation, &[Some(block), _, Some(weight), ..]) => (block, weight),
        _ => return Err(unknown()),
    };
    let moved = |address: u64| {
        ElfAddress(address.wrapping_add(base.map_or(0, |base| base.wrapping_sub(noted_base))))
    };
    let site = Site { subject, bytes, is_sampled: 1, ..Site::default() };
    Ok(Some(Usdt {
        handler,
        address: moved(address),
        semaphore: (semaphore != 0).then(|| moved(semaphore)),
        site,
    }))
}

/// Such as `8@%rdi`, `-4@$5` and `8@-16(%rbp)`, or `8@x0`, `4@5` and `8@[sp,16]`.
fn parse_operand(text: &str) -> Option<Operand> {
    let (bytes, place) = text.split_once('@').unwrap_or(("8", text));
    let bytes: u16 =
        bytes.trim_start_matches('-').parse().ok().filter(|bytes| [1, 2, 4, 8].contains(bytes))?;
    let in_memory = |base: &str, offset: &str| {
        let number = if offset.is_empty() { 0 } else { offset.parse().ok()? };
        Some(Operand { kind: Operand::IN_MEMORY, number, ..Operand::register(register(base)?) })
    };
    let operand =
        if let Some((offset, base)) = place.strip_suffix(')').and_then(|it| it.split_once('(')) {
            in_memory(base, offset)?
        } else if let Some(inner) = place.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
            let (base, offset) = inner.split_once(',').unwrap_or((inner, ""));
            in_memory(base, offset)?
        } else if let Ok(number) = place.trim_start_matches('$').parse() {
            Operand::constant(number)
        } else {
            Operand::register(register(place)?)
        };
    Some(Operand { unused_bits: 64 - 8 * bytes, ..operand })
}

/// Its place in the kernel's `pt_regs`. The two processors share no name but for the `%`.
fn register(name: &str) -> Option<usize> {
    const OF_X86_64: [&str; 20] = [
        "15", "14", "13", "12", "bp", "bx", "11", "10", "9", "8", "ax", "cx", "dx", "si", "di", "",
        "", "", "", "sp",
    ];
    if let Some(name) = name.strip_prefix('%') {
        let stem = name.strip_prefix(['r', 'e'])?.trim_end_matches('d');
        return OF_X86_64.iter().position(|known| !known.is_empty() && *known == stem);
    }
    if name == "sp" {
        Some(31)
    } else {
        name.strip_prefix(['x', 'w'])?.parse().ok().filter(|&number| number < 31)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn operands_are_read_as_assemblers_write_them() {
        let at = |register, number| Operand {
            kind: Operand::IN_MEMORY,
            number,
            ..Operand::register(register)
        };
        let half = |operand| Operand { unused_bits: 32, ..operand };
        for (text, expected) in [
            ("8@%rdi", Some(Operand::register(14))),
            ("-4@%r12d", Some(half(Operand::register(3)))),
            ("4@%edx", Some(half(Operand::register(12)))),
            ("8@$524288", Some(Operand::constant(524_288))),
            ("8@-16(%rbp)", Some(at(4, -16))),
            ("8@(%rsp)", Some(at(19, 0))),
            ("8@x19", Some(Operand::register(19))),
            ("8@[sp,24]", Some(at(31, 24))),
            ("8@weight(%rip)", None),
            ("8@(%rax,%rbx,8)", None),
            ("16@%xmm0", None),
        ] {
            assert_eq!(parse_operand(text), expected, "{text}");
        }
    }

    proptest! {
        #[test]
        fn any_arguments_name_only_registers_that_exist(arguments in "([-8@%$()\\[\\],x ]|rdi|sp|[0-9]{1,11}|\\PC){0,20}") {
            let note = [&[0; 24][..], b"otel_memory\0alloc\0", arguments.as_bytes()].concat();
            if let Ok(Some(Usdt { site, .. })) = parse_note(&note, None) {
                prop_assert!(site.subject.register <= 31 && site.bytes.register <= 31);
            }
        }
    }
}
