//! Keeps the two sides of a comparison from sharing a block. A range widens to whole blocks, so
//! two that only touch would both get the block that holds their border.

use anyhow::Result;
use model::{Span, usage};

use super::Answer;
use super::selection::Selection;

fn share_time([before, after]: &[Answer; 2]) -> bool {
    before.profile.span.zip(after.profile.span).is_some_and(|(one, other)| one.overlaps(other))
}

/// `baseline` without what is `taken`. One that lies wholly inside moves out, and keeps its length.
fn outside(baseline: Span, taken: Span, is_earlier: bool) -> Span {
    let (Span { start_ns, end_ns }, length_ns) = (baseline, baseline.length_ns());
    match is_earlier {
        true if start_ns < taken.start_ns => Span { start_ns, end_ns: end_ns.min(taken.start_ns) },
        true => Span { start_ns: taken.start_ns - length_ns, end_ns: taken.start_ns },
        false if end_ns > taken.end_ns => Span { start_ns: start_ns.max(taken.end_ns), end_ns },
        false => Span { start_ns: taken.end_ns, end_ns: taken.end_ns + length_ns },
    }
}

/// Gets both answers from `ask`. Unless their ranges overlap as given, a shared block goes to `after`.
pub fn kept_apart(
    [before, after]: [&Selection; 2],
    ask: impl Fn([&Selection; 2]) -> Result<[Answer; 2]>,
) -> Result<[Answer; 2]> {
    let answers = ask([before, after])?;
    let (Some(taken), true, false) =
        (answers[1].profile.span, share_time(&answers), before.range.overlaps(after.range))
    else {
        return Ok(answers);
    };
    drop(answers);
    let range = outside(before.range, taken, before.range.start_ns < after.range.start_ns);
    let answers = ask([&Selection { range, ..before.clone() }, after])?;
    if share_time(&answers) {
        let cause = "history is now too coarse there to tell the two ranges apart";
        return Err(usage(cause, "choose ranges that are further apart, or that meet on the hour"));
    }
    Ok(answers)
}
