//! Whom an HTTPS client of ours trusts, and who it says it is.

use std::path::Path;

use anyhow::Result;
use model::{in_words, problem};
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, parse_pem};

use super::tls::{load_tls, read_pem};

const ADVICE: &str = "name a PEM file, which has lines that begin with -----BEGIN";

fn unusable(path: &Path, cause: &str) -> anyhow::Error {
    problem(format!("cannot use {}: {cause}", path.display()), ADVICE)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    read_pem(path).map_err(|error| unusable(path, &in_words(&error)))
}

fn certificates(path: &Path) -> Result<Vec<Certificate<'static>>> {
    let found: Vec<_> = parse_pem(&read(path)?)
        .filter_map(|item| if let Ok(PemItem::Certificate(one)) = item { Some(one) } else { None })
        .collect();
    if found.is_empty() { Err(unusable(path, "it holds no certificate")) } else { Ok(found) }
}

/// Those in `ca_file`, else the host's, else the ones built in, as in an image with no files.
pub fn roots(url: &str, ca_file: Option<&Path>) -> Result<RootCerts> {
    let roots = match ca_file {
        Some(path) => certificates(path)?,
        None if url.starts_with("https") => {
            let of_host = rustls_native_certs::load_native_certs().certs;
            of_host.iter().map(|root| Certificate::from_der(root).to_owned()).collect()
        }
        None => Vec::new(),
    };
    Ok(if roots.is_empty() { RootCerts::WebPki } else { RootCerts::new_with_certs(&roots) })
}

pub fn identity(certificate: &Path, key: &Path) -> Result<ClientCert> {
    // The HTTP client panics on a pair that TLS cannot use.
    load_tls(certificate, key).map_err(|error| {
        problem(error.to_string(), "give a PEM certificate and the key that it was made for")
    })?;
    let private_key =
        PrivateKey::from_pem(&read(key)?).map_err(|_| unusable(key, "it holds no private key"))?;
    Ok(ClientCert::new_with_certs(&certificates(certificate)?, private_key))
}
