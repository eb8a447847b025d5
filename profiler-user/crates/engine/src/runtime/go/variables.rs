//! Finds the runtime's variables by what they hold, as a stripped program has no names for them.

use std::ops::Range;
use std::sync::Arc;

use host::Memory;
use model::text::printable;

use super::goroutines::{G, MAX_GOROUTINES};

const MAX_SEARCHED_BYTES: u64 = 8 << 20;
const MAX_CANDIDATES: usize = 4096;

/// The runs of `N` words that start with a pointer and may be what is sought, each with its address.
fn candidates<const N: usize>(
    range: Range<u64>,
    memory: Memory,
    may_be: impl Fn([u64; N]) -> bool,
) -> Vec<(u64, [u64; N])> {
    const PART_BYTES: u64 = 64 << 10;
    let (end, mut found) =
        (range.end.min(range.start.saturating_add(MAX_SEARCHED_BYTES)), Vec::new());
    for start in (range.start..end).step_by(PART_BYTES as usize) {
        let bytes =
            memory.available(start, (end - start).min(PART_BYTES + 8 * (N as u64 - 1)) as usize);
        let words: Vec<u64> = bytemuck::pod_collect_to_vec(&bytes[..bytes.len() / 8 * 8]);
        let runs = (start..end).step_by(8).zip(words.array_windows().copied());
        found.extend(
            runs.filter(|&(_, run)| run[0] >= 1 << 16 && may_be(run))
                .take(MAX_CANDIDATES - found.len()),
        );
    }
    found
}

/// The address of `runtime.allgs`, a slice that starts with goroutine 1, and where a `g` has its ID.
pub fn find_list(bss: Range<u64>, memory: Memory) -> Option<(u64, usize)> {
    let is_slice =
        |[_, length, room]: [u64; 3]| (1..=room).contains(&length) && room <= 2 * MAX_GOROUTINES;
    candidates(bss, memory, is_slice).into_iter().find_map(|(address, [start, length, _])| {
        let g_at = |index: u64| G::read(memory.value(start.wrapping_add(8 * index))?, memory);
        let id_offset = g_at(0)?.offset_of_first_id()?;
        g_at(length - 1).map(|_| (address, id_offset))
    })
}

/// `runtime.waitReasonStrings`, each as a frame's name. Its order differs between versions, but not its start.
pub fn wait_reasons(data: Range<u64>, memory: Memory) -> Vec<Option<Arc<str>>> {
    const FIRST: [&str; 2] = ["GC assist marking", "IO wait"];
    const MAX_REASONS: u64 = 64;
    const MAX_BYTES: u64 = 64;
    let text = |address: u64| {
        let [start, length]: [u64; 2] = memory.value(address)?;
        String::from_utf8(
            (1..=MAX_BYTES).contains(&length).then(|| memory.bytes(start, length as usize))??,
        )
        .ok()
    };
    let has_lengths = |run: [u64; 4]| [run[1], run[3]] == FIRST.map(|text| text.len() as u64);
    let mut candidates = candidates(data, memory, has_lengths).into_iter();
    let Some((second, _)) =
        candidates.find(|(address, _)| text(*address).as_deref() == Some(FIRST[0]))
    else {
        return Vec::new();
    };
    let names = (0..MAX_REASONS).map(|index| {
        Some(format!("[{}]", printable(&text(second.wrapping_add(16 * index))?)).into())
    });
    // The first is for no reason.
    std::iter::once(None).chain(names).collect()
}
