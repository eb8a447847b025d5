//! Where to push, in which protocol, and as whom.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use model::{Hiding, usage};
use ureq::http::Uri;

use super::headers::Credentials;
use super::protocol::Protocol;

pub struct Backend {
    pub protocol: Protocol,
    pub url: Url,
    pub credentials: Credentials,
    pub ca_file: Option<PathBuf>,
    /// A certificate and its key.
    pub identity: Option<[PathBuf; 2]>,
    pub timeout: Duration,
    pub hiding: Hiding,
}

/// It is shown without its query, which may hold a key.
pub struct Url(pub(super) Uri);

impl Url {
    /// Adds `route` unless the path ends with it. A refusal names `place` and never repeats `text`.
    pub fn parse(text: &str, route: &str, place: &str) -> Result<Self> {
        let text = text.trim();
        if text.contains('@') {
            return Err(usage(
                format!("{place}: a URL may not hold a user or a password"),
                "keep secrets in a file; see the options under Push in `pilotlight agent --help`",
            ));
        }
        let (base, query) = text.split_at(text.find('?').unwrap_or(text.len()));
        let base = if route.is_empty() { base } else { base.trim_end_matches('/') };
        let scheme = if text.contains("://") { "" } else { "http://" };
        let route = if base.ends_with(route) { "" } else { route };
        let is_valid = |uri: &Uri| {
            let (host, authority) = (uri.host().unwrap_or_default(), uri.authority());
            matches!(uri.scheme_str(), Some("http" | "https"))
                && !host.is_empty()
                && (uri.port().is_some() || authority.is_some_and(|whole| whole == host))
        };
        let uri = format!("{scheme}{base}{route}{query}").parse().ok().filter(is_valid);
        uri.map(Self).ok_or_else(|| {
            usage(
                format!("{place}: that is not an HTTP or HTTPS URL"),
                "write one such as https://profiles.example.org or http://127.0.0.1:4040",
            )
        })
    }
}

impl fmt::Display for Url {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.0.to_string().split('?').next().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_route_is_added_once_and_no_secret_is_shown() {
        for (text, shown) in [
            ("a:1", "http://a:1/r"),
            (" https://a/prefix/ ", "https://a/prefix/r"),
            ("https://a/r/", "https://a/r"),
            ("http://[::1]:2?key=secret", "http://[::1]:2/r"),
        ] {
            assert_eq!(Url::parse(text, "/r", "here").unwrap().to_string(), shown);
        }
        for text in ["", "http://", "grpc://a", "a b", "http://a:secret", "https://me:secret@a"] {
            let refusal = Url::parse(text, "/r", "here").err().expect(text).to_string();
            assert!(refusal.starts_with("here: ") && !refusal.contains("secret"), "{refusal}");
        }
    }
}
