//! Where a thread has its copy of a variable: what the file says, and what the loader has made of that.

use object::Endianness;
use object::elf::{self, ProgramHeader64};
use object::read::elf::{ProgramHeader, Rela, SectionHeader};
use pilotlight_ebpf::request::{ThreadLocal, storage};

use crate::runtime::Image;

const IS_ARM: bool = cfg!(target_arch = "aarch64");
const DESCRIPTOR: u32 = if IS_ARM { elf::R_AARCH64_TLSDESC } else { elf::R_X86_64_TLSDESC };
const MODULE: u32 = if IS_ARM { elf::R_AARCH64_TLS_DTPMOD } else { elf::R_X86_64_DTPMOD64 };
const OFFSET: u32 = if IS_ARM { elf::R_AARCH64_TLS_TPREL } else { elf::R_X86_64_TPOFF64 };

/// No heap lies so low, and no thread's variables reach so far.
const MAX_STATIC_BYTES: u64 = 4 << 20;
const MAX_MODULES: u64 = 1 << 12;
const MAX_RELOCATIONS: usize = 1 << 21;

#[derive(Clone, Copy, Debug)]
pub enum Variable {
    /// The linker has fixed its distance from the thread pointer.
    OfProgram(u64),
    /// The loader writes a relocation of this kind at this address.
    OfLibrary { kind: u32, address: u64, in_block: u64 },
}

impl Variable {
    pub fn find(image: &Image, name: &str, is_program: bool) -> Option<Self> {
        let (elf, endian) = (&image.elf, image.elf.endian());
        let block = elf.elf_program_headers().iter().find(|it| it.p_type(endian) == elf::PT_TLS)?;
        let variable = image.symbol(name)?;
        let in_block = variable.start.0;
        if variable.end.0 != in_block.checked_add(8)? || variable.end.0 > block.p_memsz(endian) {
            return None;
        }
        if is_program {
            return Some(Self::OfProgram(
                start_of_program_block(block, endian).wrapping_add(in_block),
            ));
        }
        let (symbols, bytes) = (elf.elf_dynamic_symbol_table(), image.contents.bytes());
        let tables =
            elf.elf_section_table().iter().filter_map(|it| Some(it.rela(endian, bytes).ok()??.0));
        let found = tables.flatten().take(MAX_RELOCATIONS).filter_map(|relocation| {
            let kind = Some(relocation.r_type(endian, false))
                .filter(|kind| [DESCRIPTOR, MODULE, OFFSET].contains(kind))?;
            // With no symbol, the linker has bound it to the library's own. A module's number alone
            // comes last: a thread that uses a descriptor need not have the block in its table.
            let rank = match relocation.symbol(endian, false) {
                Some(index) => (symbols.symbol_name(endian, symbols.symbol(index).ok()?)
                    == Ok(name.as_bytes()))
                .then_some(0)?,
                None if kind == MODULE => 2,
                None => (relocation.r_addend(endian) as u64 == in_block).then_some(1)?,
            };
            Some((rank, Self::OfLibrary { kind, address: relocation.r_offset(endian), in_block }))
        });
        found.min_by_key(|(rank, _)| *rank).map(|(_, variable)| variable)
    }

    /// Absent until the loader has done its part. `tables` is the [`storage`] of the process's C library.
    pub fn locate(
        self,
        bias: u64,
        tables: u32,
        read: impl Fn(u64, u64) -> Option<Vec<u64>>,
    ) -> Option<ThreadLocal> {
        let fixed =
            |offset| ThreadLocal { storage: storage::STATIC, offset, ..ThreadLocal::default() };
        let (kind, address, in_block) = match self {
            Self::OfProgram(offset) => return Some(fixed(offset)),
            Self::OfLibrary { kind, address, in_block } => {
                (kind, address.wrapping_add(bias), in_block)
            }
        };
        let is_fixed = |offset: u64| {
            (1..MAX_STATIC_BYTES).contains(&if IS_ARM { offset } else { offset.wrapping_neg() })
        };
        let in_table = |module: u64, generation| {
            let is_sound = (1..MAX_MODULES).contains(&module) && tables != storage::NONE;
            is_sound.then_some(ThreadLocal {
                storage: tables,
                module: module as u32,
                offset: in_block,
                generation,
            })
        };
        match (kind, &read(address, 2)?[..]) {
            (OFFSET, &[offset, ..]) | (DESCRIPTOR, &[_, offset]) if is_fixed(offset) => {
                Some(fixed(offset))
            }
            // Another file's variable of that name may have taken its place.
            (MODULE, &[module, offset]) if offset == in_block || offset == 0 => in_table(module, 0),
            (DESCRIPTOR, &[_, index]) => match read(index, 3)?[..] {
                [module, offset, generation] if offset == in_block => {
                    in_table(module, if tables == storage::GLIBC { generation } else { 0 })
                }
                _ => None,
            },
            _ => None,
        }
    }
}

/// It ends at the thread pointer on x86-64, and starts two words above that on arm64. Either way
/// it keeps the alignment that its address has in the file.
fn start_of_program_block(block: &ProgramHeader64<Endianness>, endian: Endianness) -> u64 {
    let (address, mask) = (block.p_vaddr(endian), block.p_align(endian).max(1) - 1);
    if IS_ARM {
        (address.wrapping_sub(16) & mask).wrapping_add(16)
    } else {
        let unaligned = block.p_memsz(endian).wrapping_neg();
        unaligned.wrapping_sub(unaligned.wrapping_sub(address) & mask)
    }
}
