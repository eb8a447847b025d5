//! Which proxy a URL is reached through, by the variables that curl and Go programs read.

use std::net::IpAddr;

use anyhow::Result;
use ureq::{Proxy, ProxyProtocol};

use super::Url;
use crate::problem::problem;

pub fn for_url(url: &Url, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Proxy>> {
    let either_case = |name: &str| {
        let spellings = [name.to_owned(), name.to_lowercase()];
        spellings.iter().filter_map(|name| variable(name)).find(|value| !value.trim().is_empty())
    };
    let exceptions = either_case("NO_PROXY").unwrap_or_default();
    if url.is_loopback() || exceptions.split([',', ' ']).any(|entry| covers(entry, url)) {
        return Ok(None);
    }
    let name = if url.is_https() { "HTTPS_PROXY" } else { "HTTP_PROXY" };
    let Some(text) = either_case(name) else { return Ok(None) };
    let is_http =
        |proxy: &Proxy| matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https);
    // The text may hold a password.
    Proxy::new(text.trim()).ok().filter(is_http).map(Some).ok_or_else(|| {
        problem(format!("{name} is not the URL of an HTTP proxy"), "write it as http://HOST:PORT")
    })
}

/// An entry is `*`, a domain with all below it, an address or a network, and may have a port.
fn covers(entry: &str, url: &Url) -> bool {
    let host = url.host().to_lowercase();
    if let Some((network, length)) = entry.split_once('/') {
        let differing_bits = match (network.parse(), host.parse()) {
            (Ok(IpAddr::V4(a)), Ok(IpAddr::V4(b))) => u128::from(a.to_bits() ^ b.to_bits()) << 96,
            (Ok(IpAddr::V6(a)), Ok(IpAddr::V6(b))) => a.to_bits() ^ b.to_bits(),
            _ => return false,
        };
        return length.parse().is_ok_and(|length: u32| differing_bits.leading_zeros() >= length);
    }
    let port = url.0.port_u16().unwrap_or(if url.is_https() { 443 } else { 80 });
    let domain = entry.strip_suffix(&format!(":{port}")).unwrap_or(entry);
    let domain = domain.trim_start_matches(['*', '.', '[']).trim_end_matches(']').to_lowercase();
    entry == "*" || host == domain || !domain.is_empty() && host.ends_with(&format!(".{domain}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_scheme_has_its_proxy_and_exceptions_go_direct() {
        let variable = |name: &str| match name {
            "HTTPS_PROXY" => Some("http://secure:1".to_owned()),
            "http_proxy" => Some("plain:2".to_owned()),
            "no_proxy" => Some(".inside.example, 10.0.0.0/8,port.example:81".to_owned()),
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
        ] {
            let proxy = for_url(&Url::parse(url, "", "").unwrap(), variable).unwrap();
            assert_eq!(proxy.as_ref().map(Proxy::host), expected, "{url}");
        }
    }
}
