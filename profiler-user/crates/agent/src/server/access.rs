//! Who may see what. Profiles show what every user runs, so they need a token or a trusted local user.

use std::net::IpAddr;
use std::path::Path;

use anyhow::Result;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use host::{Account, group_id};
use model::{in_words, problem};
use subtle::ConstantTimeEq;

use super::peer::Peer;
use super::refusal::Refusal;

#[derive(Default)]
pub struct Access {
    pub token: Option<String>,
    pub metrics_token: Option<String>,
    /// Whether everyone who gets `/metrics` gets the series of functions and watches.
    pub opens_functions: bool,
    /// Who is trusted over loopback.
    pub users: Vec<u32>,
    /// Whether members of the group `pilotlight` are too.
    pub trusts_group: bool,
    /// What a local client may call us, beside `localhost` and addresses.
    pub host_names: Vec<String>,
}

pub fn read_token(path: &Path) -> Result<String> {
    let refusal = |cause: &str| {
        let advice = "write one with `openssl rand -hex 32 > FILE`";
        problem(format!("cannot use the token in {}: {cause}", path.display()), advice)
    };
    let bytes = std::fs::read(path).map_err(|error| refusal(&in_words(&error)))?;
    match model::text::decode(&bytes).trim() {
        "" => Err(refusal("the file is empty")),
        token if token.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(token.into()),
        _ => Err(refusal("a token is one line of ASCII, with no spaces")),
    }
}

pub fn has_token(headers: &HeaderMap, token: Option<&String>) -> bool {
    let given =
        headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    given.zip(token).is_some_and(|((scheme, given), token)| {
        scheme.eq_ignore_ascii_case("bearer")
            && given.trim().as_bytes().ct_eq(token.as_bytes()).into()
    })
}

impl Access {
    /// A web page whose name was pointed at 127.0.0.1 would otherwise pass as the browser's user.
    pub fn check_host(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let Some(host) = headers.get(header::HOST) else { return Ok(()) };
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

    pub async fn admit(&self, headers: &HeaderMap, peer: &Peer) -> Result<(), Refusal> {
        if has_token(headers, self.token.as_ref()) {
            return Ok(());
        }
        // A proxy on this host speaks for someone else, whoever owns its socket.
        let is_proxied = headers.keys().map(HeaderName::as_str).any(|name| {
            ["forwarded", "via", "x-real-ip"].contains(&name) || name.starts_with("x-forwarded-")
        });
        if !is_proxied && self.trusts(peer).await {
            return self.check_host(headers);
        }
        Err(match (&self.token, self.trusts_group) {
            (Some(_), _) => Refusal::new(
                StatusCode::UNAUTHORIZED,
                "profiles need the agent's token, as `Authorization: Bearer TOKEN`",
            ),
            (None, true) => Refusal::new(
                StatusCode::FORBIDDEN,
                "profiles are for root and the group `pilotlight` on the agent's own host; others need --token-file",
            ),
            (None, false) => Refusal::new(
                StatusCode::FORBIDDEN,
                "`view` serves only the user who started it, on its own host; to share a profile, write an .html file, or give a fleet's page a token",
            ),
        })
    }

    async fn trusts(&self, peer: &Peer) -> bool {
        let Some(uid) = peer.user().await else { return false };
        let is_member = move || {
            let found = group_id("pilotlight").zip(Account::of(uid));
            found.is_some_and(|(group, account)| account.groups.contains(&group))
        };
        self.users.contains(&uid)
            || (self.trusts_group && tokio::task::spawn_blocking(is_member).await.unwrap_or(false))
    }
}
