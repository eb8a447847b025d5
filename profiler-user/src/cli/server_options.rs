//! The options that the agent's server and the fleet's page share.

use std::path::PathBuf;
use std::sync::Arc;

use agent::Access;
use anyhow::Result;
use host::procfs::host_name;
use host::{Account, http};
use model::usage;

#[derive(clap::Args)]
pub struct ServerOptions {
    /// Where people reach this server; an agent's alerts and dashboards link there
    #[arg(long, value_name = "URL", value_parser = agent::parse_url, help_heading = "Server")]
    pub external_url: Option<String>,
    /// Serve HTTPS with this PEM certificate chain
    #[arg(long, value_name = "FILE", help_heading = "Server")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "FILE", help_heading = "Server")]
    tls_key: Option<PathBuf>,
}

impl ServerOptions {
    /// For our own user and the one behind sudo, and no token.
    pub fn access(&self) -> Access {
        let caller = Account::behind_sudo().map(|account| account.uid);
        let users = [rustix::process::geteuid().as_raw()].into_iter().chain(caller).collect();
        let host_of = |url: &str| Some(url.parse::<axum::http::Uri>().ok()?.host()?.to_owned());
        let external = self.external_url.as_deref().and_then(host_of).into_iter();
        let host_names = external.chain([host_name()]).map(|name| name.to_lowercase()).collect();
        Access { users, host_names, ..Access::default() }
    }

    pub fn tls(&self) -> Result<Option<Arc<rustls::ServerConfig>>> {
        let advice = "give both --tls-cert and --tls-key";
        match (&self.tls_cert, &self.tls_key) {
            (Some(certificate), Some(key)) => http::load_tls(certificate, key).map(Some),
            (None, None) => Ok(None),
            _ => Err(usage("HTTPS needs a certificate and its key", advice)),
        }
    }
}
