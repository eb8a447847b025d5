//! For scrapers that keep only a target's labels, as Parca does: a target for each service, and its
//! latest windows.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use formats::{Format, View};
use model::{KeptLabels, Matchers, Span};
use serde_json::json;

use super::api::{Reply, answer};
use super::parameters::Parameters;
use super::refusal::{Outcome, Refusal};
use super::shared::Served;
use crate::history::{Archive, Selection, Target};

pub struct Closed {
    pub archive: Arc<Archive>,
    pub window: Duration,
}

/// As Prometheus' HTTP service discovery has them.
pub(super) async fn targets(
    State(shared): Served,
    headers: HeaderMap,
    parameters: Parameters,
) -> Outcome {
    let selection = parameters.selection("", KeptLabels::All)?;
    let own =
        headers.get(header::HOST).and_then(|it| it.to_str().ok()).unwrap_or_default().to_owned();
    answer(shared, move |shared| {
        let group = |Target { url, mut labels }| {
            let [service, namespace, _] = Target::LABELS;
            let value = |name| labels.get(name).map_or("", String::as_str);
            let matchers = Matchers::default().and(service, value(service)).and(namespace, value(namespace));
            labels.insert("__param_match".into(), matchers.text().into());
            let uri = url.and_then(|url: String| url.parse::<Uri>().ok()).unwrap_or_default();
            labels.extend(uri.scheme_str().map(|scheme| ("__scheme__".into(), scheme.into())));
            json!({ "targets": [uri.authority().and_then(|it| it.as_str().rsplit('@').next()).unwrap_or(&own)], "labels": labels })
        };
        Reply::json(Vec::from_iter(shared.history.targets(&selection)?.into_iter().map(group)))
    })
    .await
}

/// The windows of the last `seconds` that have closed. Unlike the next seconds, they need no waiting,
/// so any number of targets can have them.
pub(super) async fn recent(
    State(shared): Served,
    Extension(closed): Extension<Arc<Closed>>,
    Path(event): Path<String>,
    parameters: Parameters,
) -> Outcome {
    let window_ns = closed.window.as_nanos() as i64;
    let length_ns = parameters
        .number("seconds", 1..=3600)?
        .map_or(window_ns, |it| (it * model::SECOND_NS) as i64);
    if length_ns % window_ns != 0 {
        let message = format!(
            "seconds: scrape at a multiple of the agent's window, which is {:?}",
            closed.window
        );
        return Err(Refusal::bad_request(message));
    }
    let early = || Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "no window has closed yet");
    let end_ns = closed.archive.closed_until_ns().ok_or_else(early)?;
    let mut filter = parameters.selection("", KeptLabels::Only(Vec::new()))?.filter;
    filter.event = Some(event.clone());
    // Windows drift a little, and a range widens to all that it touches.
    let range = Span { start_ns: end_ns - length_ns + window_ns / 2, end_ns };
    let hiding = parameters.hiding()?;
    answer(shared, move |shared| {
        let mut profile = shared.history.profile(&Selection { range, filter }, &[])?.profile;
        if profile.events().len() == 0 {
            return Err(Refusal::new(
                StatusCode::NOT_FOUND,
                format!("this agent does not take the event `{event}`"),
            ));
        }
        profile.hide(hiding);
        Reply::written(Format::Pprof.content_type(), |out| {
            Format::Pprof.write(&profile, &View::default(), out)
        })
    })
    .await
}
