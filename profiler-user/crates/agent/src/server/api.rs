//! The routes that read history. docs/api.md describes them.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::IntoResponse;
use formats::{Difference, Format, View};
use model::text::{printable, shortened};
use model::{KeptLabels, Profile, rfc3339};
use serde_json::json;
use tokio::sync::OwnedSemaphorePermit;

use super::parameters::Parameters;
use super::refusal::{Outcome, Refusal};
use super::shared::{Served, Shared};
use crate::history::{Answer, Chart, Timeline};
use crate::store::block;

const QUEUE_TIME: Duration = Duration::from_secs(20);
/// An answer larger than this keeps its place among the queries until the client has taken it.
const LARGE_ANSWER_BYTES: usize = 4 << 20;

/// What an answer says about itself, whatever its format.
pub mod answer_header {
    pub const SINCE: &str = "pilotlight-since";
    pub const UNTIL: &str = "pilotlight-until";
    pub const SAMPLED_SECONDS: &str = "pilotlight-sampled-seconds";
    pub const SAMPLING: &str = "pilotlight-sampling";
    pub const WARNING: &str = "pilotlight-warning";
}

pub struct Reply {
    content_type: &'static str,
    headers: Vec<(&'static str, String)>,
    body: Vec<u8>,
}

impl Reply {
    pub(super) fn json(value: impl serde::Serialize) -> Outcome<Self> {
        Self::written("application/json", |out| Ok(serde_json::to_writer(out, &value)?))
    }

    pub(super) fn written(
        content_type: &'static str,
        write: impl FnOnce(&mut dyn std::io::Write) -> std::io::Result<()>,
    ) -> Outcome<Self> {
        let mut body = Vec::new();
        write(&mut body).map_err(anyhow::Error::from)?;
        Ok(Self { content_type, headers: Vec::new(), body })
    }
}

fn headers_of(Answer { profile, sampled_ns, warnings }: &Answer) -> Vec<(&'static str, String)> {
    let mut headers = Vec::new();
    if let Some(span) = profile.span {
        headers.push((answer_header::SINCE, rfc3339(span.start_ns)));
        headers.push((answer_header::UNTIL, rfc3339(span.end_ns)));
    }
    headers.push((answer_header::SAMPLED_SECONDS, (*sampled_ns as f64 / 1e9).to_string()));
    let event = if profile.is_empty() { None } else { profile.main_event() };
    headers.extend(event.map(|event| (answer_header::SAMPLING, profile.event_title(event))));
    headers.extend(warnings.iter().map(|warning| (answer_header::WARNING, warning.clone())));
    headers
}

struct HeldBody(
    Vec<u8>,
    #[expect(dead_code, reason = "held until it is dropped")] Option<OwnedSemaphorePermit>,
);

impl AsRef<[u8]> for HeldBody {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// Runs a query off the server's thread, a few at a time.
pub async fn answer(
    shared: Arc<Shared>,
    work: impl FnOnce(&Shared) -> Outcome<Reply> + Send + 'static,
) -> Outcome {
    let turn = shared.queries.clone().acquire_owned();
    let Ok(Ok(permit)) = tokio::time::timeout(QUEUE_TIME, turn).await else {
        let message = "other queries are still running; try again shortly";
        return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, message));
    };
    let query = tokio::task::spawn_blocking(move || {
        let reply = work(&shared);
        host::memory::release_free_pages();
        reply.map(|reply| (reply, permit))
    });
    let (Reply { content_type, headers, body }, permit) =
        query.await.map_err(anyhow::Error::from)??;
    let permit = (body.len() > LARGE_ANSWER_BYTES).then_some(permit);
    let body = Bytes::from_owner(HeldBody(body, permit));
    let mut response = ([(header::CONTENT_TYPE, content_type)], body).into_response();
    for (name, text) in headers {
        if let Ok(value) = HeaderValue::from_bytes(printable(&shortened(&text, 2000)).as_bytes()) {
            response.headers_mut().append(name, value);
        }
    }
    Ok(response)
}

pub fn title(shared: &Shared, parameters: &Parameters) -> String {
    match (parameters.get("match"), shared.history.files()) {
        (Some(matchers), _) => matchers.into(),
        (None, Some(files)) => shortened(&files.names().join(", "), 100).into(),
        (None, _) => "all processes".into(),
    }
}

/// The selection's samples in focus, with the labels that the view, or a format that keeps all, needs.
pub fn select(
    shared: &Shared,
    parameters: &Parameters,
    keeps_labels: bool,
) -> Outcome<(Answer, View)> {
    let group_by = [parameters.group_by()?, shared.group_by.clone()].concat();
    let labels = match parameters.get("keep_labels") {
        Some(names) => KeptLabels::Only(
            names.split(',').take(64).map(Into::into).chain(View::root_labels(&group_by)).collect(),
        ),
        None => View::kept_labels(keeps_labels, &group_by),
    };
    let selection = parameters.selection("", labels)?;
    let focus = parameters.focus()?;
    let mut answer = shared.history.profile(&selection, &parameters.details())?;
    if let Some(focus) = focus {
        answer.profile = answer.profile.focused(&focus);
    }
    let view = View::of(&answer.profile, title(shared, parameters), &group_by);
    answer.profile.hide(parameters.hiding()?);
    Ok((answer, view))
}

fn profile_reply(shared: &Shared, parameters: &Parameters, format: Format) -> Outcome<Reply> {
    let (mut answer, view) = select(shared, parameters, format.keeps_labels())?;
    if let Some(max_nodes) = parameters.number("max_nodes", 1..=u32::MAX.into())? {
        answer.profile = answer.profile.pruned_around(&parameters.details(), max_nodes as usize);
    }
    if parameters.get("prefer") == Some(block::CONTENT_TYPE) {
        let body = block::encode(&answer.profile).map_err(anyhow::Error::from)?;
        return Ok(Reply { content_type: block::CONTENT_TYPE, headers: headers_of(&answer), body });
    }
    let (headers, view) = (headers_of(&answer), View { shape: parameters.shape()?, ..view });
    let profile = view.shaped(answer.profile, format);
    format
        .check(&profile)
        .map_err(|error| Refusal::new(StatusCode::NOT_FOUND, model::causes(&error)))?;
    let reply = Reply::written(format.content_type(), |out| format.write(&profile, &view, out))?;
    Ok(Reply { headers, ..reply })
}

/// The selection against its baseline. The answer describes the later side, and has no samples.
pub fn compare(shared: &Shared, parameters: &Parameters) -> Outcome<(Difference, Answer, View)> {
    let (group_by, focus) = (parameters.group_by()?, parameters.focus()?);
    let normalization = parameters.choice("normalize")?.unwrap_or_default();
    let [before, after] = ["baseline_", ""]
        .map(|prefix| parameters.selection(prefix, Difference::kept_labels(&group_by)));
    let [before, after] = shared.history.sides([&before?, &after?], &parameters.details())?;
    // A baseline that was sampled and has no match is an answer: all is new.
    let is_unknown = before.profile.events().len() == 0 && shared.history.files().is_none();
    if after.profile.is_empty() || is_unknown {
        let empty = if after.profile.is_empty() { &after } else { &before };
        return Err(Refusal::new(StatusCode::NOT_FOUND, empty.warnings.join("; ")));
    }
    let of_baseline = before.warnings.iter().map(|warning| format!("baseline: {warning}"));
    let outline = Answer {
        profile: after.profile.emptied(),
        sampled_ns: after.sampled_ns,
        warnings: after.warnings.iter().cloned().chain(of_baseline).collect(),
    };
    let sides = [before.profile, after.profile];
    let has_runtime = sides.iter().any(Profile::has_frames_to_charge);
    let difference =
        Difference::new(sides, None, focus.as_ref(), normalization, parameters.hiding()?)?;
    let view = View::of(&Profile::default(), title(shared, parameters), &group_by);
    Ok((difference, outline, View { has_runtime, ..view }))
}

/// JSON when there is no `format`.
fn diff_reply(shared: &Shared, parameters: &Parameters, format: Option<Format>) -> Outcome<Reply> {
    if !parameters.has_baseline() {
        let message = "a diff needs baseline_since, baseline_until or baseline_match";
        return Err(Refusal::bad_request(message));
    }
    if format.is_some_and(|format| !Difference::supports(format)) {
        let message = "format: a diff comes as json, svg, html, pprof or folded";
        return Err(Refusal::bad_request(message));
    }
    let (difference, outline, view) = compare(shared, parameters)?;
    let reply = match format {
        Some(format) => {
            let view = View { shape: parameters.shape()?, ..view };
            let difference = difference.shaped(&view, format);
            Reply::written(format.content_type(), |out| difference.write(format, &view, out))?
        }
        None => Reply::json(&difference.comparison)?,
    };
    Ok(Reply { headers: headers_of(&outline), ..reply })
}

pub(super) async fn profile(State(shared): Served, parameters: Parameters) -> Outcome {
    let format = parameters.choice("format")?.unwrap_or(Format::Folded);
    if format.is_streamed() {
        return Err(Refusal::bad_request(
            "format: the agent keeps no single samples; ask for folded, svg, html, pprof, speedscope, pgo or llvm",
        ));
    }
    answer(shared, move |shared| profile_reply(shared, &parameters, format)).await
}

pub(super) async fn diff(State(shared): Served, parameters: Parameters) -> Outcome {
    let is_json = parameters.get("format") == Some("json");
    let format = if is_json { None } else { parameters.choice("format")? };
    answer(shared, move |shared| diff_reply(shared, &parameters, format)).await
}

pub(super) async fn source(State(shared): Served, parameters: Parameters) -> Outcome {
    let missing =
        || Refusal::bad_request("function: give a function's name, as a tree or a diff has it");
    let function = parameters.get("function").ok_or_else(missing)?.to_owned();
    answer(shared, move |shared| {
        let (Answer { profile, .. }, view) = select(shared, &parameters, true)?;
        Reply::json(json!({ "files": shared.sources.annotate(&profile, view.event, &function) }))
    })
    .await
}

pub(super) async fn timeline(State(shared): Served, parameters: Parameters) -> Outcome {
    let group_by = parameters
        .group_by()?
        .pop()
        .unwrap_or(Timeline::usual_label(parameters.get("event")).into());
    let mut selection = parameters.selection("", KeptLabels::Only(vec![group_by.clone()]))?;
    if parameters.is_on("hide_idle")? {
        selection.filter.matchers = selection.filter.matchers.without_idle();
    }
    let points = parameters.number("points", 1..=1000)?.unwrap_or(240) as usize;
    let (focus, limit) = (parameters.focus()?, parameters.number("limit", 1..=100)?);
    answer(shared, move |shared| {
        let chart = Chart::new(&group_by, points, focus.as_ref());
        let max_series = limit.map_or(chart.max_series, |limit| limit as usize);
        Reply::json(shared.history.timeline(&selection, Chart { max_series, ..chart })?)
    })
    .await
}

pub(super) async fn traces(State(shared): Served, parameters: Parameters) -> Outcome {
    let selection = parameters.selection("", KeptLabels::All)?;
    let limit = parameters.number("limit", 1..=1000)?.unwrap_or(20) as usize;
    let focus = parameters.focus()?;
    answer(shared, move |shared| {
        Reply::json(shared.history.traces(&selection, focus.as_ref(), limit)?)
    })
    .await
}

pub(super) async fn labels(State(shared): Served, parameters: Parameters) -> Outcome {
    let selection = parameters.selection("", KeptLabels::All)?;
    answer(shared, move |shared| Reply::json(shared.history.labels(&selection)?)).await
}

pub(super) async fn label_values(
    State(shared): Served,
    name: Result<Path<String>, axum::extract::rejection::PathRejection>,
    parameters: Parameters,
) -> Outcome {
    let Path(name) = name.map_err(|error| Refusal::bad_request(error.body_text()))?;
    let selection = parameters.selection("", KeptLabels::Only(vec![name.clone()]))?;
    answer(shared, move |shared| Reply::json(shared.history.values(&selection, &name)?)).await
}
