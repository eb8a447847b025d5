//! A file that is dropped on the page of `view`.

use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use formats::input::MAX_INPUT_BYTES;
use formats::{FORMATS, replay};
use model::text::{printable, shortened};

use super::api::{Reply, answer};
use super::parameters::Parameters;
use super::refusal::{Outcome, Refusal};
use super::shared::Served;
use crate::history::Files;

/// Another site's page cannot send this without asking first, and it gets no consent.
const PROOF_OF_OWN_PAGE: &str = "pilotlight-upload";

pub(super) async fn add_file(
    State(shared): Served,
    Extension(files): Extension<Arc<Files>>,
    parameters: Parameters,
    request: Request,
) -> Outcome {
    if !request.headers().contains_key(PROOF_OF_OWN_PAGE) {
        return Err(Refusal::new(StatusCode::FORBIDDEN, "send the header `Pilotlight-Upload: 1`"));
    }
    let name = printable(&shortened(parameters.get("name").unwrap_or("profile"), 200)).into_owned();
    let modified_ms = parameters.number("modified", 0..=u64::from(u32::MAX) * 1000)?;
    let bytes = axum::body::to_bytes(request.into_body(), MAX_INPUT_BYTES as usize).await;
    let bytes = bytes.map_err(|_| {
        let message = "the file is cut off or over 256 MiB; open it with `pilotlight view FILE`";
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    })?;
    answer(shared, move |_| {
        // perf.data is read out of order, from a file.
        let mut copy = tempfile::NamedTempFile::new().map_err(anyhow::Error::from)?;
        copy.write_all(&bytes).map_err(anyhow::Error::from)?;
        // A recording with no clock of its own is dated by its file.
        if let Some(ms) = modified_ms {
            let modified = UNIX_EPOCH + Duration::from_millis(ms);
            copy.as_file().set_modified(modified).map_err(anyhow::Error::from)?;
        }
        let mut profile = replay::read_upload(copy.path(), &files.recordings).map_err(|error| {
            let cause = model::causes(&error).replace(&*copy.path().to_string_lossy(), &name);
            let advice = model::find_problem(&error).map_or(FORMATS, |problem| &problem.advice);
            Refusal::bad_request(format!("{cause}; {advice}"))
        })?;
        if profile.is_empty() {
            return Err(Refusal::bad_request(format!("{name} holds no samples; {FORMATS}")));
        }
        let own_name = copy.path().file_name().unwrap_or_default().to_string_lossy();
        for warning in &mut profile.warnings {
            *warning = warning.replace(&*own_name, &name);
        }
        Reply::json(serde_json::json!({ "name": files.add(&name, profile)? }))
    })
    .await
}
