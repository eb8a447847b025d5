//! Which proxy a URL is reached through, by the variables that curl and Go programs read.

use anyhow::Result;
use hyper_util::client::proxy::matcher::Matcher;
use model::problem;
use ureq::http::Uri;
use ureq::{Proxy, ProxyProtocol};

pub fn proxy_for(url: &Uri, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Proxy>> {
    let either_case = |name: &str| {
        let spellings = [name.to_owned(), name.to_lowercase()];
        spellings.iter().filter_map(|name| variable(name)).find(|value| !value.trim().is_empty())
    };
    if is_loopback(url) || is_excepted(url, &either_case("NO_PROXY").unwrap_or_default()) {
        return Ok(None);
    }
    let name = if is_https(url) { "HTTPS_PROXY" } else { "HTTP_PROXY" };
    let Some(text) = either_case(name) else { return Ok(None) };
    let is_http =
        |proxy: &Proxy| matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https);
    // The text may hold a password.
    Proxy::new(text.trim()).ok().filter(is_http).map(Some).ok_or_else(|| {
        problem(format!("{name} is not the URL of an HTTP proxy"), "write it as http://HOST:PORT")
    })
}

pub fn is_loopback(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost")
        || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
}

pub fn is_https(url: &Uri) -> bool {
    url.scheme_str() == Some("https")
}

/// The library takes domains, addresses and networks between commas, so ports are settled here.
fn is_excepted(url: &Uri, exceptions: &str) -> bool {
    let port = format!(":{}", url.port_u16().unwrap_or(if is_https(url) { 443 } else { 80 }));
    let entries = exceptions.split([',', ' ']).filter(|entry| !entry.is_empty()).map(|entry| {
        entry.strip_suffix(&port).unwrap_or(entry).trim_start_matches("*.").trim_matches(['[', ']'])
    });
    let entries: Vec<_> = entries.collect();
    let rules = Matcher::builder().all("http://proxy").no(entries.join(",")).build();
    entries.contains(&"*") || rules.intercept(url).is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_scheme_has_its_proxy_and_exceptions_go_direct() {
        let variable = |name: &str| match name {
            "HTTPS_PROXY" => Some("http://secure:1".to_owned()),
            "http_proxy" => Some("plain:2".to_owned()),
            "no_proxy" => Some(
                ".inside.example, 10.0.0.0/8,port.example:81 *.star.example,[fd00::1]:80"
                    .to_owned(),
            ),
            _ => None,
        };
        for (url, expected) in [
            ("https://a.example", Some("secure")),
            ("http://a.example", Some("plain")),
            ("http://notinside.example", Some("plain")),
            ("http://port.example", Some("plain")),
            ("http://11.0.0.1", Some("plain")),
            ("http://port.example:81", None),
            ("https://a.Inside.example", None),
            ("http://10.2.3.4:4040", None),
            ("http://localhost:4040", None),
            ("https://[::1]", None),
            ("http://127.8.0.1", None),
            ("http://a.star.example", None),
            ("http://[fd00::1]", None),
            ("https://[fd00::1]", Some("secure")),
        ] {
            let proxy = proxy_for(&url.parse().unwrap(), variable).unwrap();
            assert_eq!(proxy.as_ref().map(Proxy::host), expected, "{url}");
        }
    }
}
