//! Loads the certificate and key for HTTPS.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use model::{in_words, problem};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

fn read(path: &Path) -> Result<String, pem::Error> {
    Ok(model::text::decode(&std::fs::read(path).map_err(pem::Error::Io)?).into())
}

pub fn load_tls(certificate: &Path, key: &Path) -> Result<Arc<rustls::ServerConfig>> {
    let unreadable = |path: &Path, what: &str, error| {
        let cause = match error {
            pem::Error::Io(error) => in_words(&error),
            _ => format!("it holds no {what} in PEM form"),
        };
        problem(
            format!("cannot use {}: {cause}", path.display()),
            "give --tls-cert the certificate chain and --tls-key its private key, both as PEM",
        )
    };
    let chain = read(certificate).and_then(|text| {
        CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>()
    });
    let chain = chain
        .and_then(|chain| if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) });
    let chain = chain.map_err(|error| unreadable(certificate, "certificate", error))?;
    let private_key = read(key)
        .and_then(|text| PrivateKeyDer::from_pem_slice(text.as_bytes()))
        .map_err(|error| unreadable(key, "private key", error))?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, private_key)
        .map_err(|error| {
            problem(
                format!(
                    "{} and {} do not make a pair: {error}",
                    certificate.display(),
                    key.display()
                ),
                "give the key that the certificate was made for",
            )
        })?;
    Ok(Arc::new(config))
}
