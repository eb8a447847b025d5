//! Sends one request, and says in words what came of it.

use std::io::Read;

use anyhow::Result;
use host::http;
use model::{in_words, problem};

use super::backend::Backend;
use super::verdict::{Reply, Verdict};

const MAX_REPLY_BYTES: u64 = 64 << 10;

pub struct Client(ureq::Agent);

impl Client {
    pub fn new(backend: &Backend) -> Result<Self> {
        let (url, ca_file) = (&backend.url.0, backend.ca_file.as_deref());
        let config = http::client(&url.to_string(), ca_file, backend.identity.as_ref())?
            .proxy(http::proxy_for(url, |name| std::env::var(name).ok())?)
            .timeout_global(Some(backend.timeout));
        Ok(Self(config.build().into()))
    }

    pub fn send(&self, backend: &Backend, body: &[u8]) -> Result<Verdict> {
        let headers = backend.credentials.read()?;
        let mut request = self.0.post(&backend.url.0);
        for (name, value) in &headers.map {
            request = request.header(name, value);
        }
        for &(name, value) in backend.protocol.headers() {
            request = request.header(name, value);
        }
        let response = match request.send(body) {
            Err(error @ ureq::Error::Timeout(_)) => {
                return Ok(Verdict::Late(unreachable(backend, &error)));
            }
            sent => sent.map_err(|error| unreachable(backend, &error))?,
        };
        let (head, mut reply) = response.into_parts();
        // The status has decided, so a body that breaks off changes nothing.
        let mut body = Vec::new();
        let _ = reply.as_reader().take(MAX_REPLY_BYTES).read_to_end(&mut body);
        let reply = Reply { status: head.status, headers: head.headers, body };
        let query = backend.url.0.query().unwrap_or_default();
        Ok(reply.verdict(&backend.protocol, |text| headers.redact(text, query)))
    }
}

fn unreachable(backend: &Backend, error: &ureq::Error) -> anyhow::Error {
    let cause = match error {
        ureq::Error::Io(error) => in_words(error),
        ureq::Error::Timeout(_) => {
            format!("no answer in {}", model::text::seconds(backend.timeout.as_secs_f64()))
        }
        ureq::Error::Protocol(_) => "the answer is not HTTP/1.1".into(),
        ureq::Error::BadUri(_) => "the URL cannot be used".into(),
        other => other.to_string(),
    };
    let name = backend.protocol.name();
    let advice = match error {
        _ if http::is_distrust(error) => {
            format!(
                "give --{name}-ca-file the certificate that signed the server's, and check the host's name"
            )
        }
        ureq::Error::Timeout(_) => {
            "check the server and the network, or raise --push-timeout".into()
        }
        ureq::Error::ConnectProxyFailed(_) => "check the proxy, or add the host to NO_PROXY".into(),
        _ => format!(
            "check the scheme, host and port of --{name}, and that it serves HTTP, not gRPC"
        ),
    };
    problem(cause, advice)
}

impl Backend {
    /// Reads every file that pushing needs, and sends nothing.
    pub fn check_files(&self) -> Result<()> {
        Client::new(self).and(self.credentials.read()).map(drop)
    }
}
