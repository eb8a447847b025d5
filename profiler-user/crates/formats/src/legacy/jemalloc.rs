//! jemalloc's `heap_v2`: each stack on a line, then its amounts for all threads and for each.

use anyhow::Result;

use super::heap::{Amount, Amounts, Heap, broken_line};
use crate::allowance::Allowance;
use crate::bare::Parsed;
use crate::lines;

const ALL_THREADS: &str = "t*";

fn interval(text: &str) -> Option<u64> {
    lines::opening(text).next()?.trim().strip_prefix("heap_v2/")?.parse().ok()
}

pub fn is_profile(text: &str) -> bool {
    interval(text).is_some()
}

/// Whose they are, and the amounts.
fn row(line: &str) -> Option<(&str, Amounts)> {
    let (thread, amounts) = line.trim().split_once(':')?;
    Some((thread, Amounts::parse(amounts)?.0)).filter(|_| thread.starts_with('t'))
}

pub fn read(text: &str, allowance: Allowance) -> Result<Parsed> {
    // What was ever allocated is counted only with `prof_accum`.
    let totals = lines::opening(text).nth(1).and_then(row);
    let has_allocated = totals.is_some_and(|(_, totals)| totals.allocated != Amount::default());
    let interval = interval(text).unwrap_or(0);
    let (mut heap, rows) = Heap::open(text, interval, [true, has_allocated], allowance)?;
    let mut stack = None;
    for (number, line) in rows.skip(1) {
        match (row(line), stack) {
            (Some((ALL_THREADS, amounts)), Some(stack)) => heap.add(stack, amounts),
            (Some(_), _) => {}
            (None, _) => stack = Some(heap.stack(line)?.ok_or_else(|| broken_line(number, line))?),
        }
    }
    Ok(heap.finish())
}
