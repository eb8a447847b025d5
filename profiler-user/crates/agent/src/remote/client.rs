//! One request to one agent.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::Result;
use axum::http::{HeaderMap, StatusCode, Uri};
use host::http;
use model::in_words;
use model::text::shortened;
use ureq::config::Config;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout};

const CONNECT_PATIENCE: Duration = Duration::from_secs(10);
const MAX_REFUSAL_BYTES: usize = 500;

/// Accepts `host:port` too, and gives a URL with no `/` at its end.
pub fn parse_url(text: &str) -> Result<String, String> {
    let url = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    let is_valid = url.parse::<Uri>().is_ok_and(|uri| {
        matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some()
    });
    is_valid
        .then(|| url.trim_end_matches('/').into())
        .ok_or_else(|| "write a URL such as http://127.0.0.1:7411".into())
}

#[derive(Clone)]
pub struct Remote {
    /// What people are told.
    pub name: String,
    pub url: String,
    /// Where to connect, if the URL's host is only the name in its certificate.
    pub address: Option<SocketAddr>,
    pub token: Option<String>,
}

impl Remote {
    pub fn at(url: &str, token: Option<String>) -> Self {
        let name = match (url.split_once("://"), url.rsplit_once('@')) {
            (Some((scheme, _)), Some((_password, rest))) => format!("{scheme}://{rest}"),
            _ => url.into(),
        };
        Self { name, url: url.into(), address: None, token }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Failure {
    Unreachable(String),
    Distrusted(String),
    Refused(StatusCode, String),
    /// It has answered, but not with what was asked for.
    Unusable(String),
}

impl Failure {
    pub fn unusable(cause: impl std::fmt::Display) -> Self {
        Self::Unusable(shortened(&cause.to_string(), MAX_REFUSAL_BYTES).into())
    }

    pub fn late() -> Self {
        Self::Unreachable("it did not answer in time".into())
    }

    fn of(error: ureq::Error) -> Self {
        match &error {
            _ if http::is_distrust(&error) => Self::Distrusted(error.to_string()),
            ureq::Error::Io(error) => Self::Unreachable(in_words(error)),
            ureq::Error::Timeout(_) => Self::late(),
            ureq::Error::BodyExceedsLimit(_) => Self::unusable("it is too large"),
            other => Self::Unreachable(other.to_string()),
        }
    }

    /// A sentence about the agents that have failed so.
    pub fn of_agents(&self, names: &[String]) -> String {
        let agents =
            format!("the agent{} at {}", if names.len() == 1 { "" } else { "s" }, names.join(", "));
        match self {
            Self::Unreachable(cause) | Self::Distrusted(cause) => {
                format!("cannot reach {agents}: {cause}")
            }
            Self::Refused(_, said) => format!("{agents} refused: {said}"),
            Self::Unusable(cause) => format!("cannot use the answer of {agents}: {cause}"),
        }
    }

    pub fn advice(&self) -> &'static str {
        match self {
            Self::Unreachable(_) => {
                "start it with `sudo pilotlight agent`, name another with --agent URL, or read a folder with --data-dir DIR"
            }
            Self::Distrusted(_) => "give --ca-file the certificate that signed the agent's",
            Self::Refused(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => {
                "run with sudo, join the group `pilotlight`, or give --token-file"
            }
            _ => "check that --agent names a pilotlight agent, and the selection",
        }
    }
}

pub struct Reply {
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn json<T: serde::de::DeserializeOwned>(&self) -> Result<T, Failure> {
        serde_json::from_slice(&self.body).map_err(Failure::unusable)
    }

    pub fn texts(&self, header: &str) -> impl Iterator<Item = String> {
        self.headers
            .get_all(header)
            .into_iter()
            .map(|it| String::from_utf8_lossy(it.as_bytes()).into())
    }
}

#[derive(Clone, Default)]
pub struct Request {
    pub route: String,
    pub parameters: Vec<(&'static str, String)>,
    pub max_bytes: usize,
}

/// It follows no redirect and uses no proxy, so a token goes only where it was sent.
pub struct Client {
    ca_file: Option<PathBuf>,
    plain: ureq::Agent,
    /// The host's certificates take a while to read.
    secure: OnceLock<Result<ureq::Agent, Failure>>,
}

impl Client {
    pub fn new(ca_file: Option<PathBuf>) -> Result<Self> {
        Ok(Self { plain: Self::agent("http:", &ca_file)?, ca_file, secure: OnceLock::new() })
    }

    fn agent(scheme: &str, ca_file: &Option<PathBuf>) -> Result<ureq::Agent> {
        let config = http::client(scheme, ca_file.as_deref(), None)?
            .max_idle_connections(0)
            .output_buffer_size(64 << 10)
            .timeout_connect(Some(CONNECT_PATIENCE));
        Ok(Pinned(None).agent(config.build()))
    }

    fn agent_for(&self, remote: &Remote) -> Result<ureq::Agent, Failure> {
        let secure = || Self::agent("https:", &self.ca_file).map_err(Failure::unusable);
        let shared = if remote.url.starts_with("https") {
            self.secure.get_or_init(secure).clone()?
        } else {
            self.plain.clone()
        };
        Ok(match remote.address {
            Some(address) => Pinned(Some(address)).agent(shared.config().clone()),
            None => shared,
        })
    }

    /// Any answer will do. It sends no token.
    pub fn call(&self, remote: &Remote, patience: Duration) -> Result<(), Failure> {
        let request = self.agent_for(remote)?.get(format!("{}/healthz", remote.url));
        request
            .config()
            .timeout_global(Some(patience))
            .build()
            .call()
            .map(drop)
            .map_err(Failure::of)
    }

    pub fn get(
        &self,
        remote: &Remote,
        asked: &Request,
        patience: Duration,
    ) -> Result<Reply, Failure> {
        let mut request =
            (self.agent_for(remote)?.get(format!("{}/api/v1/{}", remote.url, asked.route)))
                .query_pairs(asked.parameters.iter().map(|(name, value)| (name, value)))
                .config()
                .timeout_global(Some(patience))
                .build();
        if let Some(token) = &remote.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let (head, mut body) = request.call().map_err(Failure::of)?.into_parts();
        let body =
            body.with_config().limit(asked.max_bytes as u64).read_to_vec().map_err(Failure::of)?;
        let reply = Reply { headers: head.headers, body };
        if head.status.is_success() {
            return Ok(reply);
        }
        #[derive(serde::Deserialize)]
        struct Refusal {
            error: String,
        }
        let said = reply.json().map_or(head.status.to_string(), |Refusal { error }| error);
        // Its words are shown to people who may not know its token.
        let said = remote.token.iter().fold(said, |said, token| said.replace(token, "…"));
        Err(Failure::Refused(head.status, shortened(&said, MAX_REFUSAL_BYTES).into()))
    }
}

/// Spares an address the thread that a lookup with a deadline takes.
#[derive(Debug)]
struct Pinned(Option<SocketAddr>);

impl Pinned {
    fn agent(self, config: Config) -> ureq::Agent {
        ureq::Agent::with_parts(config, DefaultConnector::new(), self)
    }
}

impl Resolver for Pinned {
    fn resolve(
        &self,
        uri: &Uri,
        config: &Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let Some(address) = self.0.or_else(|| uri.authority()?.as_str().parse().ok()) else {
            return DefaultResolver::default().resolve(uri, config, timeout);
        };
        let mut addresses = self.empty();
        addresses.push(address);
        Ok(addresses)
    }
}
