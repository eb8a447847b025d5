//! The agent's options for back ends, and OpenTelemetry's variables beneath them.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use agent::{Backend, Credentials, Password, Protocol, Url, header_given_by, parse_pairs};
use anyhow::Result;
use model::text::parse_duration;
use model::{Hiding, usage};

const PASSWORD_VARIABLE: &str = "PILOTLIGHT_PYROSCOPE_PASSWORD";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

// The URLs are checked after parsing, as clap's refusal would print a password in one.
#[derive(clap::Args)]
pub struct PushOptions {
    /// Push every window to this Pyroscope
    #[arg(long, value_name = "URL", help_heading = "Push")]
    pyroscope: Option<String>,
    /// The user for basic authentication
    #[arg(long, value_name = "NAME", help_heading = "Push")]
    pyroscope_user: Option<String>,
    /// That user's password, unless it is in PILOTLIGHT_PYROSCOPE_PASSWORD
    #[arg(long, value_name = "FILE", help_heading = "Push")]
    pyroscope_password_file: Option<PathBuf>,
    /// The tenant, sent as X-Scope-OrgID
    #[arg(long, value_name = "ID", help_heading = "Push")]
    pyroscope_tenant: Option<String>,
    /// More headers, one `Name: value` a line
    #[arg(long, value_name = "FILE", help_heading = "Push")]
    pyroscope_headers_file: Option<PathBuf>,
    /// Trust these PEM certificates instead of the host's
    #[arg(long, value_name = "FILE", help_heading = "Push")]
    pyroscope_ca_file: Option<PathBuf>,
    /// Push every window to this OTLP/HTTP receiver [default: OTEL_EXPORTER_OTLP_ENDPOINT]
    #[arg(long, value_name = "URL", help_heading = "Push")]
    otlp: Option<String>,
    /// More headers, one `Name: value` a line
    #[arg(long, value_name = "FILE", help_heading = "Push")]
    otlp_headers_file: Option<PathBuf>,
    /// Trust these PEM certificates instead of the host's
    #[arg(long, value_name = "FILE", help_heading = "Push")]
    otlp_ca_file: Option<PathBuf>,
    /// How long one request may take [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = parse_timeout, help_heading = "Push")]
    push_timeout: Option<Duration>,
}

pub fn parse_timeout(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?)
        .filter(|timeout| !timeout.is_zero())
        .ok_or_else(|| "a timeout is longer than 0".into())
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    Some(value).filter(|value| !value.is_empty())
}

fn secret_variable(name: &str) -> Option<Vec<u8>> {
    Some(std::env::var_os(name)?.as_bytes().trim_ascii().to_vec()).filter(|bytes| !bytes.is_empty())
}

/// The name and value of the variable for profiles, else of the one for all signals.
fn otlp_variable(ending: &str) -> Option<(String, String)> {
    let names = ["PROFILES_", ""].map(|signal| format!("OTEL_EXPORTER_OTLP_{signal}{ending}"));
    names.into_iter().find_map(|name| variable(&name).map(|value| (name, value)))
}

fn pairs(name: &str, text: &str) -> Result<Vec<(String, String)>> {
    parse_pairs(text).ok_or_else(|| {
        usage(format!("{name} is not a list of pairs"), "write it as name=value,name=value")
    })
}

/// OpenTelemetry asks that a value which cannot be used be reported and passed over.
fn understood<T>(ending: &str, wanted: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
    let (name, text) = otlp_variable(ending)?;
    parse(&text.to_lowercase()).or_else(|| {
        log::warn!("{name} is ignored: pilotlight takes only {wanted}");
        None
    })
}

impl PushOptions {
    pub fn backends(&self, hiding: Hiding) -> Result<Vec<Backend>> {
        Ok(self.pyroscope(hiding)?.into_iter().chain(self.otlp(hiding)?).collect())
    }

    fn pyroscope(&self, hiding: Hiding) -> Result<Option<Backend>> {
        let Some(url) = &self.pyroscope else { return Ok(None) };
        let url = Url::parse(url, Protocol::Pyroscope.route(), "--pyroscope")?;
        let password = (self.pyroscope_password_file.clone().map(Password::File))
            .or_else(|| secret_variable(PASSWORD_VARIABLE).map(Password::Given));
        if self.pyroscope_user.is_some() != password.is_some() {
            return Err(usage(
                "basic authentication needs a user and a password",
                format!(
                    "give --pyroscope-user with --pyroscope-password-file or {PASSWORD_VARIABLE}"
                ),
            ));
        }
        let tenant = (self.pyroscope_tenant.iter())
            .map(|tenant| header_given_by("--pyroscope-tenant", ("x-scope-orgid", tenant)));
        Ok(Some(Backend {
            hiding,
            protocol: Protocol::Pyroscope,
            url,
            credentials: Credentials {
                headers: tenant.collect::<Result<_>>()?,
                headers_file: self.pyroscope_headers_file.clone(),
                basic: self.pyroscope_user.clone().zip(password),
            },
            ca_file: self.pyroscope_ca_file.clone(),
            identity: None,
            timeout: self.push_timeout.unwrap_or(DEFAULT_TIMEOUT),
        }))
    }

    fn otlp(&self, hiding: Hiding) -> Result<Option<Backend>> {
        let is_off = [("OTEL_SDK_DISABLED", "true"), ("OTEL_PROFILES_EXPORTER", "none")]
            .iter()
            .any(|(name, off)| variable(name).is_some_and(|value| value.eq_ignore_ascii_case(off)));
        let from_flag = self.otlp.clone().map(|url| ("--otlp".into(), url));
        let endpoint = from_flag.or(if is_off { None } else { otlp_variable("ENDPOINT") });
        let Some((place, url)) = endpoint else { return Ok(None) };
        understood("PROTOCOL", "http/protobuf", |text| (text == "http/protobuf").then_some(()));
        let is_compressed = understood("COMPRESSION", "gzip or none", |text| {
            ["gzip", "none"].contains(&text).then_some(text == "gzip")
        });
        let timeout = understood("TIMEOUT", "milliseconds above 0", |text| {
            parse_timeout(&format!("{}ms", text.parse::<u32>().ok()?)).ok()
        });
        const RESOURCE: &str = "OTEL_RESOURCE_ATTRIBUTES";
        let protocol = Protocol::Otlp {
            resource: pairs(RESOURCE, &variable(RESOURCE).unwrap_or_default())?,
            is_compressed: is_compressed.unwrap_or(true),
        };
        let (name, text) = otlp_variable("HEADERS").unwrap_or_default();
        let headers = (pairs(&name, &text)?.iter())
            .map(|(key, value)| header_given_by(&name, (key, value)))
            .collect::<Result<_>>()?;
        let file = |ending| otlp_variable(ending).map(|(_, path)| PathBuf::from(path));
        let identity = match ["CLIENT_CERTIFICATE", "CLIENT_KEY"].map(file) {
            [Some(certificate), Some(key)] => Some([certificate, key]),
            [None, None] => None,
            _ => {
                return Err(usage(
                    "a client certificate needs its key",
                    "set both OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY",
                ));
            }
        };
        // The variable for one signal holds the whole URL.
        let route = if place.contains("PROFILES") { "" } else { protocol.route() };
        let headers_file = self.otlp_headers_file.clone();
        Ok(Some(Backend {
            hiding,
            url: Url::parse(&url, route, &place)?,
            protocol,
            credentials: Credentials { headers, headers_file, basic: None },
            ca_file: self.otlp_ca_file.clone().or(file("CERTIFICATE")),
            identity,
            timeout: self.push_timeout.or(timeout).unwrap_or(DEFAULT_TIMEOUT),
        }))
    }
}
