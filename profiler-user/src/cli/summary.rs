//! What a profile comes to, in a few lines of text.

use std::fmt::Write;

use model::text::{grouped, printable};
use model::{Counts, EventId, GENERATED_CODE, Hiding, Loss, Miss, Profile, Truncation, Unlabelled};

/// The files in which frames went unnamed, with the share of the profile that ends in each.
pub fn unnamed_files(profile: &Profile, event: EventId) -> Option<String> {
    const MAX_FILES: usize = 5;
    const MIN_PERCENT: f64 = 0.5;
    let total = profile.total(event).weight as f64;
    let files = profile.unnamed_files(profile.stacks_of(event));
    let shares = files.iter().map(|&(path, weight)| (100.0 * weight as f64 / total, path));
    let shown =
        Vec::from_iter(shares.filter(|(percent, _)| *percent >= MIN_PERCENT).take(MAX_FILES));
    let advice = if shown.iter().any(|(_, path)| *path == GENERATED_CODE) {
        "install the debug package, set DEBUGINFOD_URLS, or have the runtime write /tmp/perf-PID.map"
    } else {
        "install the debug package, or set DEBUGINFOD_URLS"
    };
    let line = |(percent, path): &(f64, &str)| {
        format!("no symbols for {percent:.1}% in {}\n", printable(path))
    };
    (!shown.is_empty())
        .then(|| format!("{}  try: {advice}", String::from_iter(shown.iter().map(line))))
}

/// Says what a table has left out.
pub fn idle_time(whole: &Profile, event: EventId, hiding: Hiding) -> Option<String> {
    let weight = whole.idle_total(event).weight;
    (hiding.idle && weight > 0).then(|| {
        format!(
            "{} of idle threads is left out; --show-idle counts it",
            whole.event(event).describe(weight)
        )
    })
}

pub fn count_line(counts: &Counts) -> String {
    let [samples, lost, truncated] =
        [counts.samples(), counts.total_lost(), counts.total_truncated()].map(grouped);
    format!("{samples} samples, {lost} lost, {truncated} truncated")
}

/// The counts, with the cause of each loss and truncation.
pub fn counts_in_full(counts: &Counts) -> String {
    let mut text = count_line(counts);
    let begun_in_kernel = counts.unwound_in_kernel.get() + counts.unwound_in_user.get();
    if let Some(percent) = (100 * counts.unwound_in_kernel.get()).checked_div(begun_in_kernel) {
        let _ = write!(text, "; {percent}% unwound in the kernel");
    }
    let losses =
        Loss::ALL.iter().map(|&reason| (counts.lost(reason).get(), "lost", reason.remedy()));
    let truncations = Truncation::ALL
        .iter()
        .map(|&reason| (counts.truncated(reason).get(), "truncated", reason.remedy()));
    let misses = Miss::ALL
        .iter()
        .map(|&reason| (counts.missed(reason).get(), "looks at a wait missed", reason.remedy()));
    let unlabelled = Unlabelled::ALL.iter().map(|&reason| {
        (counts.unlabelled(reason).get(), "lack labels of their request", reason.remedy())
    });
    for (count, what, why) in
        losses.chain(truncations).chain(misses).chain(unlabelled).filter(|(count, ..)| *count > 0)
    {
        let _ = write!(text, "\n  {} {what}: {why}", grouped(count));
    }
    for (count, what) in [
        (&counts.memory.frees_lost, "frees were lost; raise --ring-size"),
        (
            &counts.memory.blocks_dropped,
            "sampled blocks are left out of the heap, as their frees could not be followed",
        ),
    ] {
        if count.get() > 0 {
            let _ = write!(text, "\n  {} {what}", grouped(count.get()));
        }
    }
    if counts.prunings.get() > 0 {
        text += "\n  rare stacks were folded into [pruned] to bound memory; totals are unchanged";
    }
    text
}

/// What `--stats` writes.
pub fn statistics(counts: &Counts, launched_ns: u64) -> serde_json::Value {
    let lost = Loss::ALL.iter().map(|&reason| (reason.label(), counts.lost(reason).get()));
    let truncated = Truncation::ALL.iter().map(|&it| (it.label(), counts.truncated(it).get()));
    serde_json::json!({
        "samples": counts.samples(),
        "lost": counts.total_lost(),
        "truncated": counts.total_truncated(),
        "unwound_in_kernel": counts.unwound_in_kernel.get(),
        "taken": (counts.taken.get() + counts.taken_otherwise.get()).saturating_sub(counts.before_exec.get()),
        "lost_by_reason": serde_json::Value::from_iter(lost),
        "truncated_by_reason": serde_json::Value::from_iter(truncated),
        "waits_missed": serde_json::Value::from_iter(Miss::ALL.iter().map(|&it| (it.label(), counts.missed(it).get()))),
        "request_labels_dropped": serde_json::Value::from_iter(Unlabelled::ALL.iter().map(|&it| (it.label(), counts.unlabelled(it).get()))),
        "frees_lost": counts.memory.frees_lost.get(),
        "blocks_dropped": counts.memory.blocks_dropped.get(),
        "side_band_gaps": counts.side_band_gaps.get(),
        "snapshot_bytes": counts.snapshot_bytes.get(),
        "pieces_loaded": counts.pieces_loaded.get(),
        "pieces_evicted": counts.pieces_evicted.get(),
        "first_sample_ms": counts.first_sample_ns.get().checked_sub(launched_ns).map(|ns| ns as f64 / 1e6),
    })
}
