//! The one setup of HTTP clients, and the TLS of our server.

mod proxy;
mod tls;
mod trust;

use std::path::{Path, PathBuf};

use anyhow::Result;
use ureq::config::ConfigBuilder;
use ureq::tls::TlsConfig;
use ureq::typestate::AgentScope;

pub use proxy::{is_https, is_loopback, proxy_for};
pub use tls::load_tls;

/// A redirect or a proxy would carry credentials and profiles to a place that nobody configured,
/// so both are off until the caller turns them on. `identity` is a certificate and its key.
pub fn client(
    url: &str,
    ca_file: Option<&Path>,
    identity: Option<&[PathBuf; 2]>,
) -> Result<ConfigBuilder<AgentScope>> {
    let identity = identity.map(|[chain, key]| trust::identity(chain, key)).transpose()?;
    let tls = TlsConfig::builder().root_certs(trust::roots(url, ca_file)?).client_cert(identity);
    Ok(ureq::Agent::config_builder()
        .tls_config(tls.build())
        .max_redirects(0)
        .proxy(None)
        .http_status_as_error(false)
        .user_agent(concat!("pilotlight/", env!("CARGO_PKG_VERSION"))))
}

/// Whether the server's certificate was not accepted.
pub fn is_distrust(error: &ureq::Error) -> bool {
    let of_tls = match error {
        ureq::Error::Rustls(error) => Some(error),
        ureq::Error::Io(error) => error.get_ref().and_then(|inner| inner.downcast_ref()),
        _ => None,
    };
    matches!(of_tls, Some(rustls::Error::InvalidCertificate(_)))
}
