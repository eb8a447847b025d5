//! The resident memory of each process.

use crate::survey::{Context, Visit};

const PLACE: u32 = 2;

#[unsafe(link_section = "iter/task")]
#[unsafe(no_mangle)]
fn survey_sizes(context: *const Context) -> u32 {
    // When a leader has ended, each of its threads speaks for the process.
    if let Some(visit) = Visit::of(context)
        && (visit.pid == visit.tid || !visit.task.leader().has_waits_worth_counting())
        && let Some(sighting) = visit.identify(PLACE)
    {
        visit.report_size(sighting);
    }
    0
}
