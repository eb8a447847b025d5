//! `/debug/pprof/profile`: the next few seconds, as Go serves them. And `/readyz`.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::State;
use axum::http::StatusCode;
use formats::{Format, View};
use model::{Event, Extent, KeptLabels};
use tokio::sync::Semaphore;

use super::api::{Reply, answer};
use super::parameters::Parameters;
use super::refusal::{Outcome, Refusal};
use super::shared::Served;
use crate::pipeline::Viewer;

const MAX_SECONDS: u64 = 300;
const MAX_AT_ONCE: usize = 4;
const PATIENCE: Duration = Duration::from_secs(30);

/// The running pipeline.
pub struct Live {
    viewer: Viewer,
    recordings: Semaphore,
}

impl Live {
    pub fn new(viewer: Viewer) -> Self {
        Self { viewer, recordings: Semaphore::new(MAX_AT_ONCE) }
    }
}

fn stalled() -> Refusal {
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "sampling has stopped or fallen behind")
}

pub(super) async fn ready(Extension(live): Extension<Arc<Live>>) -> Outcome<&'static str> {
    if live.viewer.lag() < PATIENCE { Ok("ok\n") } else { Err(stalled()) }
}

pub(super) async fn profile(
    State(shared): Served,
    Extension(live): Extension<Arc<Live>>,
    parameters: Parameters,
) -> Outcome {
    let length = Duration::from_secs(parameters.number("seconds", 1..=MAX_SECONDS)?.unwrap_or(30));
    let mut filter = parameters.selection("", KeptLabels::NotOfTasks)?.filter;
    filter.event.get_or_insert_with(|| Event::CPU.into());
    if let Some(event @ (Event::WALL | Event::HEAP | Event::RESIDENT)) = filter.event.as_deref() {
        let message = format!(
            "event: {event} is taken by windows; ask /api/v1/profile?event={event}&format=pprof"
        );
        return Err(Refusal::bad_request(message));
    }
    let hiding = parameters.hiding()?;

    let _turn = live.recordings.try_acquire().map_err(|_| {
        Refusal::new(StatusCode::TOO_MANY_REQUESTS, "four profiles are being taken already")
    })?;
    let recorded = tokio::time::timeout(length + PATIENCE, live.viewer.record(length)).await;
    let Ok(Ok(recorded)) = recorded else { return Err(stalled()) };
    answer(shared, move |_| {
        let profile = recorded.filtered(&filter);
        let mut profile = profile.with_capped_requests().unwrap_or(profile);
        profile.extent = Extent::Time { sampled_ns: length.as_nanos() as i64 };
        profile.tell_namesakes_apart();
        profile.hide(hiding);
        Reply::written(Format::Pprof.content_type(), |out| {
            Format::Pprof.write(&profile, &View::default(), out)
        })
    })
    .await
}
