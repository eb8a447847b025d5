//! Who may see what. Profiles show what every user runs, so they need a token or a trusted local user.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use axum::Extension;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header, uri::Authority};
use axum::middleware::Next;
use axum::response::Response;

use super::peer::Peer;
use super::{Refusal, Served};
use crate::account::{Account, group_id};
use crate::problem::{in_words, problem};

#[derive(Default)]
pub struct Access {
    pub token: Option<String>,
    pub metrics_token: Option<String>,
    /// Who is trusted over loopback.
    pub users: Vec<u32>,
    /// Whether members of the group `pilotlight` are too.
    pub trusts_group: bool,
    /// What a local client may call us, beside `localhost` and addresses.
    pub host_names: Vec<String>,
}

pub fn read_token(path: &Path) -> Result<String> {
    let refusal = |cause: &str| {
        problem(
            format!("cannot use the token in {}: {cause}", path.display()),
            "write one with `openssl rand -hex 32 > FILE`",
        )
    };
    let bytes = std::fs::read(path).map_err(|error| refusal(&in_words(&error)))?;
    match crate::format::input::decode_text(&bytes).trim() {
        "" => Err(refusal("the file is empty")),
        token if token.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(token.into()),
        _ => Err(refusal("a token is one line of ASCII, with no spaces")),
    }
}

/// Takes the same time wherever the two differ.
fn is_same_secret(given: &str, token: &str) -> bool {
    let differences = given
        .bytes()
        .zip(token.bytes().cycle())
        .fold(0, |differences, (a, b)| std::hint::black_box(differences | a ^ b));
    differences == 0 && given.len() == token.len()
}

fn has_token(request: &Request, token: Option<&String>) -> bool {
    let given = request
        .headers()
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.split_once(' '));
    given.zip(token).is_some_and(|((scheme, given), token)| {
        scheme.eq_ignore_ascii_case("bearer") && is_same_secret(given.trim(), token)
    })
}

impl Access {
    /// A web page whose name was pointed at 127.0.0.1 would otherwise pass as the browser's user.
    fn check_host(&self, request: &Request) -> Result<(), Refusal> {
        let Some(host) = request.headers().get(header::HOST) else { return Ok(()) };
        let name = Authority::try_from(host.as_bytes())
            .map(|authority| authority.host().trim_end_matches('.').to_lowercase())
            .unwrap_or_default();
        let is_ours = name == "localhost"
            || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || self.host_names.contains(&name);
        is_ours.then_some(()).ok_or_else(|| {
            Refusal::new(StatusCode::FORBIDDEN, format!("the Host `{name}` is not this agent's; use localhost, or give the agent --external-url"))
        })
    }

    async fn trusts(&self, peer: &Peer) -> bool {
        let Some(uid) = peer.user().await else { return false };
        let is_member = move || {
            group_id(c"pilotlight")
                .zip(Account::of(uid))
                .is_some_and(|(group, account)| account.groups.contains(&group))
        };
        self.users.contains(&uid)
            || (self.trusts_group && tokio::task::spawn_blocking(is_member).await.unwrap_or(false))
    }
}

pub(super) async fn guard_profiles(
    State(shared): Served,
    Extension(peer): Extension<Arc<Peer>>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let access = &shared.agent.access;
    if !has_token(&request, access.token.as_ref()) {
        // A proxy on this host speaks for someone else, whoever owns its socket.
        let is_proxied = ["forwarded", "x-forwarded-for"]
            .iter()
            .any(|name| request.headers().contains_key(*name));
        if is_proxied || !access.trusts(&peer).await {
            return Err(match access.token {
                Some(_) => Refusal::new(
                    StatusCode::UNAUTHORIZED,
                    "profiles need the agent's token, as `Authorization: Bearer TOKEN`",
                ),
                None => Refusal::new(
                    StatusCode::FORBIDDEN,
                    "profiles are for root and the group `pilotlight` on the agent's own host; others need --token-file",
                ),
            });
        }
        access.check_host(&request)?;
    }
    Ok(next.run(request).await)
}

pub(super) async fn guard_metrics(
    State(shared): Served,
    Extension(peer): Extension<Arc<Peer>>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let access = &shared.agent.access;
    match &access.metrics_token {
        Some(token) if !has_token(&request, Some(token)) => {
            return Err(Refusal::new(
                StatusCode::UNAUTHORIZED,
                "metrics need their token, as `Authorization: Bearer TOKEN`",
            ));
        }
        None if peer.is_loopback() => access.check_host(&request)?,
        _ => {}
    }
    Ok(next.run(request).await)
}
