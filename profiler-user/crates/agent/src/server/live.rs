//! `/debug/pprof/profile`: the next few seconds, as Go serves them.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use formats::{Format, View};
use model::{Extent, KeptLabels};
use tokio::sync::Semaphore;

use super::api::{Reply, answer};
use super::parameters::Parameters;
use super::refusal::Refusal;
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

    pub(super) fn is_sampling(&self) -> bool {
        self.viewer.lag() < PATIENCE
    }
}

pub(super) async fn profile(
    State(shared): Served,
    Extension(live): Extension<Arc<Live>>,
    parameters: Parameters,
) -> Result<Response, Refusal> {
    let length = Duration::from_secs(parameters.number("seconds", 1..=MAX_SECONDS)?.unwrap_or(30));
    let mut filter = parameters.selection("", KeptLabels::NotOfTasks)?.filter;
    filter.event.get_or_insert_with(|| model::Event::CPU.into());

    let _turn = live.recordings.try_acquire().map_err(|_| {
        Refusal::new(StatusCode::TOO_MANY_REQUESTS, "four profiles are being taken already")
    })?;
    let recorded = tokio::time::timeout(length + PATIENCE, live.viewer.record(length))
        .await
        .ok()
        .and_then(Result::ok);
    let recorded = recorded.ok_or_else(|| {
        Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "sampling has stopped or fallen behind")
    })?;
    answer(shared, move |_| {
        let mut profile = recorded.filtered(&filter);
        profile.extent = Extent::Time { sampled_ns: length.as_nanos() as i64 };
        profile.tell_namesakes_apart();
        Reply::written(Format::Pprof.content_type(), |out| {
            Format::Pprof.write(&profile, &View::default(), out)
        })
    })
    .await
}
