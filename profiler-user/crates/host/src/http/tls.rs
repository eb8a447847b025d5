//! Loads the certificate and key for HTTPS.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use model::{in_words, problem};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// A PEM file as UTF-8, however it was saved.
pub fn read_pem(path: &Path) -> std::io::Result<Vec<u8>> {
    Ok(model::text::decode(&std::fs::read(path)?).into_owned().into_bytes())
}

pub fn load_tls(certificate: &Path, key: &Path) -> Result<Arc<rustls::ServerConfig>> {
    let unusable = |path: &Path, cause: &str| {
        let advice =
            "give --tls-cert the certificate chain and --tls-key its private key, both as PEM";
        problem(format!("cannot use {}: {cause}", path.display()), advice)
    };
    let read = |path| read_pem(path).map_err(|error| unusable(path, &in_words(&error)));
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(certificate)?).collect();
    let Some(chain) = chain.ok().filter(|chain| !chain.is_empty()) else {
        return Err(unusable(certificate, "it holds no certificate in PEM form"));
    };
    let private_key = PrivateKeyDer::from_pem_slice(&read(key)?)
        .map_err(|_| unusable(key, "it holds no private key in PEM form"))?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, private_key);
    config.map(Arc::new).map_err(|error| {
        let (certificate, key) = (certificate.display(), key.display());
        let cause = format!("{certificate} and {key} do not make a pair: {error}");
        problem(cause, "give the key that the certificate was made for")
    })
}
