//! gperftools' heap profile, which Go also writes as text: a line of totals, then one for each stack.

use anyhow::Result;
use model::problem;

use super::heap::{Amount, Amounts, Heap, broken_line};
use crate::allowance::Allowance;
use crate::bare::Parsed;
use crate::lines;

fn header(text: &str) -> Option<(Amounts, &str)> {
    Amounts::parse(lines::opening(text).next()?.trim().strip_prefix("heap profile:")?)
}

pub fn is_profile(text: &str) -> bool {
    header(text).is_some()
}

pub fn read(text: &str, allowance: Allowance) -> Result<Parsed> {
    let unknown = || {
        let cause = "it is a heap profile whose first line does not say how it was sampled";
        problem(cause, "turn it into folded stacks with `google-pprof --collapsed PROGRAM FILE`")
    };
    let (totals, kind) = header(text).ok_or_else(unknown)?;
    let kind = kind.trim_start_matches('@').trim_start();
    let (kind, rate) = kind.split_once('/').unwrap_or((kind, ""));
    // A sampling allocator knows only what is in use, and writes that twice.
    let has_both = ![totals.in_use, Amount::default()].contains(&totals.allocated);
    let (interval, columns) = match (kind, rate.parse::<u64>()) {
        ("heapprofile", _) => (0, [true, true]),
        ("growth" | "growthz", _) => (0, [false, true]),
        ("heap_v2" | "heapz_v2", Ok(interval)) => (interval, [true, has_both]),
        ("heap", Ok(twice)) => (twice / 2, [true, has_both]),
        _ => return Err(unknown()),
    };
    let (mut heap, rows) = Heap::open(text, interval, columns, allowance)?;
    for (number, line) in rows.skip(1) {
        let broken = || broken_line(number, line);
        let (amounts, addresses) = Amounts::parse(line).ok_or_else(broken)?;
        let stack = heap.stack(addresses)?.ok_or_else(broken)?;
        heap.add(stack, amounts);
    }
    Ok(heap.finish())
}
