//! Asks a running agent.

use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::http::HeaderValue;
use formats::input;
use host::http;
use model::{KeptLabels, in_words, label, problem, rfc3339};

use crate::history::{Answer, Selection, Timeline, Traces};
use crate::server::{IDENTITY_HEADER, answer_header, read_token};

const PATIENCE: Duration = Duration::from_secs(90);
const CONNECT_PATIENCE: Duration = Duration::from_secs(10);

/// Accepts `host:port` too, and gives a URL with no `/` at its end.
pub fn parse_url(text: &str) -> Result<String, String> {
    let url = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    let is_valid = url.parse::<axum::http::Uri>().is_ok_and(|uri| {
        matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some()
    });
    is_valid
        .then(|| url.trim_end_matches('/').into())
        .ok_or_else(|| "write a URL such as http://127.0.0.1:7411".into())
}

pub struct Remote {
    url: String,
    token: Option<String>,
    client: ureq::Agent,
    patience: Duration,
    identity: OnceLock<HeaderValue>,
}

impl Remote {
    pub fn new(url: &str, token_file: Option<&Path>, ca_file: Option<&Path>) -> Result<Self> {
        let config = http::client(url, ca_file, None)?
            .max_idle_connections(0)
            .timeout_connect(Some(CONNECT_PATIENCE));
        Ok(Self {
            url: url.into(),
            token: token_file.map(read_token).transpose()?,
            client: config.build().into(),
            patience: PATIENCE,
            identity: OnceLock::new(),
        })
    }

    /// Another agent, asked with the same token and trust.
    pub fn at(&self, url: &str, patience: Option<Duration>) -> Self {
        let (token, client) = (self.token.clone(), self.client.clone());
        let patience = patience.unwrap_or(self.patience);
        Self { url: url.into(), token, client, patience, identity: OnceLock::new() }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Known once it has answered. It is the same under every URL.
    pub fn identity(&self) -> Option<&HeaderValue> {
        self.identity.get()
    }

    fn get(
        &self,
        route: &str,
        selection: &Selection,
        more: &[(&str, &str)],
    ) -> Result<(axum::http::HeaderMap, Vec<u8>)> {
        let mut request = (self.client.get(format!("{}/api/v1/{route}", self.url)))
            .query("since", rfc3339(selection.range.start_ns))
            .query("until", rfc3339(selection.range.end_ns))
            .query("match", selection.filter.matchers.text())
            .query("event", selection.filter.event.as_deref().unwrap_or_default())
            .query_pairs(more.iter().copied())
            .config()
            .timeout_global(Some(self.patience))
            .build();
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let unreachable = |error: ureq::Error| {
            let cause = match &error {
                ureq::Error::Io(error) => in_words(error),
                ureq::Error::Timeout(_) => "it did not answer in time".into(),
                other => other.to_string(),
            };
            let advice = if http::is_distrust(&error) {
                "give --ca-file the certificate that signed the agent's"
            } else {
                "start it with `sudo pilotlight agent`, name another with --agent URL, or read a folder with --data-dir DIR"
            };
            problem(format!("cannot reach the agent at {}: {cause}", self.url), advice)
        };
        let (head, mut body) = request.call().map_err(unreachable)?.into_parts();
        let body =
            body.with_config().limit(input::MAX_INPUT_BYTES).read_to_vec().map_err(unreachable)?;
        if let Some(identity) = head.headers.get(IDENTITY_HEADER) {
            self.identity.get_or_init(|| identity.clone());
        }
        if head.status.is_success() {
            return Ok((head.headers, body));
        }
        let json: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        let said = json["error"].as_str().map_or(head.status.to_string(), String::from);
        let advice = match head.status.as_u16() {
            401 | 403 => "run with sudo, join the group `pilotlight`, or give --token-file",
            _ => "check that --agent names a pilotlight agent, and the selection",
        };
        Err(problem(format!("the agent at {} refused: {said}", self.url), advice))
    }

    pub fn profile(&self, selection: &Selection, group_by: &[String]) -> Result<Answer> {
        let kept = match &selection.filter.labels {
            KeptLabels::Only(names) => [&[label::COMM.into()], &names[..]].concat().join(","),
            _ => String::new(),
        };
        let more = [("format", "pprof"), ("group_by", &group_by.join(",")), ("keep_labels", &kept)];
        let (headers, body) = self.get("profile", selection, &more)?;
        let texts = |name| {
            let values = headers.get_all(name).into_iter();
            values.map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
        };
        let sampled_seconds: f64 =
            texts(answer_header::SAMPLED_SECONDS).find_map(|text| text.parse().ok()).unwrap_or(0.0);
        let profile = input::parse(&body)
            .with_context(|| format!("cannot read the answer of {}", self.url))?;
        let warnings = texts(answer_header::WARNING).collect();
        Ok(Answer::of_range(profile, (sampled_seconds * 1e9) as i64, warnings))
    }

    pub fn timeline(
        &self,
        selection: &Selection,
        group_by: &str,
        points: usize,
        focus: Option<&regex::Regex>,
    ) -> Result<Timeline> {
        let more = [
            ("group_by", group_by),
            ("points", &points.to_string()),
            ("focus", focus.map_or("", |it| it.as_str())),
        ];
        self.json("timeline", selection, &more)
    }

    pub fn traces(
        &self,
        selection: &Selection,
        focus: Option<&regex::Regex>,
        limit: usize,
    ) -> Result<Traces> {
        let more = [("limit", &*limit.to_string()), ("focus", focus.map_or("", |it| it.as_str()))];
        self.json("traces", selection, &more)
    }

    fn json<T: serde::de::DeserializeOwned>(
        &self,
        route: &str,
        selection: &Selection,
        more: &[(&str, &str)],
    ) -> Result<T> {
        let (_, body) = self.get(route, selection, more)?;
        serde_json::from_slice(&body)
            .with_context(|| format!("cannot read the answer of {}", self.url))
    }
}
