//! Holds routes to the rules of access.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::IntoResponse;

use super::access::has_token;
use super::peer::Peer;
use super::refusal::{Outcome, Refusal};
use super::shared::Served;
use crate::export::Functions;

pub(super) async fn guard_profiles(
    State(shared): Served,
    Extension(peer): Extension<Arc<Peer>>,
    request: Request,
    next: Next,
) -> Outcome {
    let is_browser = (request.headers().get(header::ACCEPT))
        .is_some_and(|accepted| accepted.as_bytes().starts_with(b"text/html"));
    let wants_page = is_browser && request.uri().path() == "/";
    match shared.access.admit(request.headers(), &peer).await {
        Ok(()) => {
            peer.note_admitted();
            Ok(next.run(request).await)
        }
        // The page holds no profile. It asks for the token, or says who may look.
        Err(refusal) if wants_page => {
            let (refused, _) = refusal.into_response().into_parts();
            let mut page = super::page::page().await?;
            *page.status_mut() = refused.status;
            let challenge = refused.headers.get(header::WWW_AUTHENTICATE).cloned();
            page.headers_mut().extend(challenge.map(|value| (header::WWW_AUTHENTICATE, value)));
            Ok(page)
        }
        Err(refusal) => Err(refusal),
    }
}

/// Tells the route whether this client gets the series of functions.
pub(super) async fn guard_metrics(
    State(shared): Served,
    Extension(peer): Extension<Arc<Peer>>,
    mut request: Request,
    next: Next,
) -> Outcome {
    let (access, headers) = (&shared.access, request.headers());
    let is_admitted = has_token(headers, access.metrics_token.as_ref())
        || access.admit(headers, &peer).await.is_ok();
    if is_admitted {
        peer.note_admitted();
    } else if access.metrics_token.is_some() {
        let message = "metrics need their token, as `Authorization: Bearer TOKEN`";
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, message));
    } else if peer.is_loopback() {
        access.check_host(headers)?;
    }
    let is_shown = is_admitted || access.opens_functions;
    request.extensions_mut().insert(if is_shown { Functions::Shown } else { Functions::Withheld });
    Ok(next.run(request).await)
}
