//! Our rows, run by the step that BPF runs, against gimli's own reading of real libraries.

use gimli::{CfaRule, RegisterRule, UnwindSection, X86_64};
use model::StackMemory;
use object::{Object, ObjectSection};
use pilotlight_ebpf::rule::{Cursor, Step};
use proptest::prelude::*;

use super::*;
use crate::arch::NATIVE;

const SP: u64 = 0x7000_0000;
const BP: u64 = SP + 0x10_0000;

fn library(name: &str) -> std::path::PathBuf {
    let output =
        std::process::Command::new("g++").arg(format!("-print-file-name={name}")).output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// Each word of this memory tells where it was read.
fn word_at(address: u64) -> u64 {
    address + 0x1_0000_0000
}

/// The caller's (ip, sp, bp) by gimli's row, for the rows that need no expression.
fn by_gimli(row: &gimli::UnwindTableRow<usize>) -> Option<(u64, u64, u64)> {
    let cfa = match *row.cfa() {
        CfaRule::RegisterAndOffset { register: X86_64::RSP, offset: offset @ 1.. } => {
            SP + offset as u64
        }
        CfaRule::RegisterAndOffset { register: X86_64::RBP, offset: offset @ 1.. } => {
            BP + offset as u64
        }
        _ => return None,
    };
    let bp = match row.register(X86_64::RBP) {
        None => BP,
        Some(RegisterRule::Offset(offset @ ..0)) => word_at(cfa.wrapping_add_signed(offset)),
        _ => return None,
    };
    let is_plain = row.register(X86_64::RA) == Some(RegisterRule::Offset(-8))
        && row.register(X86_64::RSP).is_none();
    is_plain.then(|| (word_at(cfa - 8), cfa, bp))
}

#[test]
fn our_rows_agree_with_gimli_on_every_byte_of_libc_and_libstdcxx() {
    for name in ["libc.so.6", "libstdc++.so.6"] {
        let path = library(name);
        let (binary, bytes) = (Binary::open(&path).unwrap(), std::fs::read(&path).unwrap());
        let file = object::File::parse(&*bytes).unwrap();
        let section = file.section_by_name(".eh_frame").unwrap();
        let eh_frame = gimli::EhFrame::new(section.data().unwrap(), gimli::LittleEndian);
        let bases = gimli::BaseAddresses::default().set_eh_frame(section.address());
        let (mut ours, mut theirs) = (UnwindContext::new(), UnwindContext::new());
        let mut pieces = foldhash::HashMap::default();
        let (mut compared, mut special, mut left_to_user_space) = (0, 0, 0);

        let mut entries = eh_frame.entries(&bases);
        while let Some(entry) = entries.next().unwrap() {
            let gimli::CieOrFde::Fde(partial) = entry else { continue };
            let function = partial.parse(gimli::EhFrame::cie_from_offset).unwrap();
            let mut rows = function.rows(&eh_frame, &bases, &mut theirs).unwrap();
            while let Some(row) = rows.next_row().unwrap() {
                for address in row.start_address()..row.end_address() {
                    let number = (address >> PIECE_SHIFT) as u32;
                    let piece = pieces
                        .entry(number)
                        .or_insert_with(|| rows_of_piece(&binary, number, &mut ours).unwrap());
                    let rule = piece
                        [piece.partition_point(|(start, _)| *start <= address as u16) - 1]
                        .1
                        .unpack();
                    let mut cursor = Cursor { ip: address, sp: SP, bp: BP, ..Cursor::default() };
                    let step =
                        <pilotlight_ebpf::Native as pilotlight_ebpf::stepping::Stepping>::step(
                            rule,
                            &mut cursor,
                            u64::MAX,
                            |address| Some(word_at(address)),
                        );
                    let place = format_args!("{name} at {address:#x}: {rule:?} for {row:?}");
                    match (by_gimli(row), rule) {
                        (Some(caller), _) => {
                            assert_eq!(
                                (step, (cursor.ip, cursor.sp, cursor.bp)),
                                (Step::Moved, caller),
                                "{place}"
                            );
                            compared += 1;
                        }
                        (None, Rule::Root) => assert_eq!(
                            row.register(X86_64::RA),
                            Some(RegisterRule::Undefined),
                            "{place}"
                        ),
                        (None, Rule::Signal) => assert!(function.is_signal_trampoline(), "{place}"),
                        (None, Rule::Plt { .. } | Rule::Realigned { .. }) => {
                            assert_eq!(
                                by_evaluation(&binary, address),
                                (cursor.ip, cursor.sp, cursor.bp),
                                "{place}"
                            );
                            special += 1;
                        }
                        (None, Rule::Unsupported) => left_to_user_space += 1,
                        (None, _) => panic!("{place}"),
                    }
                }
            }
        }
        assert!(
            compared > 500_000 && special > 100,
            "{name}: compared {compared} plain bytes and {special} others"
        );
        assert!(
            left_to_user_space < compared / 500,
            "{name}: {left_to_user_space} bytes have no rule for the kernel"
        );
    }
}

/// The caller's (ip, sp, bp) by gimli's evaluation of the row's expressions.
fn by_evaluation(binary: &Binary, address: u64) -> (u64, u64, u64) {
    let Some(WayOut::Described(recipe)) =
        way_out(binary, ElfAddress(address), &mut UnwindContext::new())
    else {
        panic!()
    };
    let mut stack = StackMemory::default();
    for start in [SP, BP - 128, word_at(BP - 128) - 8] {
        stack.push(
            start,
            (0..32).flat_map(|word| word_at(start + 8 * word).to_le_bytes()).collect(),
        );
    }
    let (mut registers, abi) = ([None; _], NATIVE.abi());
    let [ip, sp, bp] = [abi.ip, abi.sp, abi.bp].map(usize::from);
    (registers[ip], registers[sp], registers[bp]) = (Some(address), Some(SP), Some(BP));
    assert_eq!(recipe.step(abi, u64::MAX, &mut registers, &stack), Step::Moved);
    (registers[ip].unwrap(), registers[sp].unwrap(), registers[bp].unwrap())
}

proptest! {
    #[test]
    fn damaged_files_give_sorted_rows_or_none(damage in prop::collection::vec((any::<bool>(), any::<prop::sample::Index>(), any::<u8>()), 1..60)) {
        static ORIGINAL: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(|| std::fs::read(library("libgcc_s.so.1")).unwrap());
        let mut bytes = ORIGINAL.clone();
        let cfi = object::File::parse(&**ORIGINAL).unwrap().section_by_name(".eh_frame_hdr").unwrap().file_range().unwrap().0 as usize;
        for (in_header, index, byte) in damage {
            let at = if in_header { index.index(0x2000) } else { cfi + index.index(bytes.len() - cfi) };
            bytes[at] = byte;
        }
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        let binary = Binary::open(file.path()).unwrap();
        let rows = rows_of_piece(&binary, 0, &mut UnwindContext::new());
        // A panic in our own code would be caught, and show here as no rows.
        prop_assert_eq!(rows.is_some(), binary.layout().is_some_and(|layout| layout.processor.is_some()));
        prop_assert!(rows.is_none_or(|rows| rows[0].0 == 0 && rows.is_sorted_by(|a, b| a.0 < b.0)));
    }

    #[test]
    fn branch_free_search_finds_the_last_start_at_or_below_the_key(mut starts in any::<[u16; 32]>(), key: u16) {
        starts.sort_unstable();
        let expected = starts.partition_point(|&start| start <= key).saturating_sub(1);
        prop_assert_eq!(pilotlight_ebpf::table::last_at_most(&starts, key.into()), expected);
    }
}
