//! Credentials and other headers. No message from here repeats what a file or a variable holds.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use encoding_rs_io::DecodeReaderBytesBuilder;
use model::{in_words, problem};
use ureq::http::{HeaderMap, HeaderName, HeaderValue, header};

const MAX_FILE_BYTES: u64 = 64 << 10;
/// Shorter words are no secret, and hiding them would garble every message.
const MIN_SECRET_BYTES: usize = 4;
/// The protocol decides these.
const RESERVED: [&str; 4] =
    ["content-encoding", "content-length", "content-type", "transfer-encoding"];

/// A password is bytes, in whatever encoding its server expects.
pub enum Password {
    File(PathBuf),
    Given(Vec<u8>),
}

#[derive(Default)]
pub struct Credentials {
    /// Those of the file win.
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub headers_file: Option<PathBuf>,
    pub basic: Option<(String, Password)>,
}

pub struct Headers {
    pub map: HeaderMap,
    /// Longest first.
    secrets: Vec<String>,
}

impl Credentials {
    /// Reads the files anew, so that a secret can be replaced under a running agent.
    pub(super) fn read(&self) -> Result<Headers> {
        let (mut map, mut secrets) = (HeaderMap::from_iter(self.headers.clone()), Vec::new());
        if let Some(path) = &self.headers_file {
            let from_file = parse_file(&read_text(path)?).map_err(|(line, cause)| {
                let advice = "write one header a line, as in Authorization: Bearer TOKEN";
                problem(format!("{}, line {line}: {cause}", path.display()), advice)
            })?;
            map.extend(from_file);
        }
        if let Some((user, password)) = &self.basic {
            let password = match password {
                Password::File(path) => read_password(path)?,
                Password::Given(bytes) => bytes.clone(),
            };
            let pair = [user.as_bytes(), b":", &password].concat();
            let value = format!("Basic {}", BASE64_STANDARD.encode(pair));
            map.insert(header::AUTHORIZATION, value.parse()?);
        }
        for value in map.values_mut() {
            value.set_sensitive(true);
            let text = String::from_utf8_lossy(value.as_bytes());
            let token = text.rsplit(' ').next().unwrap_or_default();
            let decoded = BASE64_STANDARD.decode(token).unwrap_or_default();
            let decoded = String::from_utf8_lossy(&decoded);
            let password = decoded.split_once(':').unwrap_or_default().1;
            secrets.extend([&*text, token, password].map(String::from));
        }
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Ok(Headers { map, secrets })
    }
}

impl Headers {
    /// For what a server says, as it may quote the headers or the URL that it was sent.
    pub fn redact(&self, text: &str, query: &str) -> String {
        let in_query = query.split('&').filter_map(|pair| pair.splitn(2, '=').last());
        (self.secrets.iter().map(String::as_str).chain(in_query))
            .filter(|secret| secret.len() >= MIN_SECRET_BYTES)
            .fold(text.into(), |text: String, secret| text.replace(secret, "…"))
    }
}

fn unusable(path: &Path, cause: &str) -> anyhow::Error {
    let advice = "name a small text file that the agent may read";
    problem(format!("cannot use {}: {cause}", path.display()), advice)
}

/// The bytes as they are, unless a byte-order mark says that they are UTF-16.
fn read_secret(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .map(|file| DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file))
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| unusable(path, &in_words(&error)))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(unusable(path, "it is larger than 64 KiB"));
    }
    if bytes.trim_ascii().is_empty() {
        return Err(unusable(path, "it is empty"));
    }
    Ok(bytes)
}

/// A header is ASCII, so one with any other byte is refused later.
fn read_text(path: &Path) -> Result<String> {
    Ok(String::from_utf8_lossy(&read_secret(path)?).replace("\r\n", "\n").replace('\r', "\n"))
}

/// Basic authentication allows no control characters.
fn read_password(path: &Path) -> Result<Vec<u8>> {
    match read_secret(path)?.trim_ascii() {
        bytes if bytes.iter().any(u8::is_ascii_control) => {
            Err(unusable(path, "a password is one line, with no control characters"))
        }
        bytes => Ok(bytes.into()),
    }
}

fn parse_header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let name: HeaderName = name.trim().parse().map_err(|_| "that is no name for a header")?;
    if RESERVED.contains(&name.as_str()) {
        return Err("that header is set by the protocol");
    }
    let value = value.trim();
    match value.is_ascii().then(|| value.parse().ok()).flatten() {
        _ if value.is_empty() => Err("the header has no value"),
        Some(value) => Ok((name, value)),
        None => Err("a header's value must be printable ASCII"),
    }
}

/// Each line is `Name: value` or `Name=value`. A refusal has the number of its line.
fn parse_file(text: &str) -> Result<HeaderMap, (usize, &'static str)> {
    fn unquoted(text: &str) -> &str {
        let text = text.trim();
        let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
        inside('"').or_else(|| inside('\'')).unwrap_or(text)
    }
    let text = text.replace(['\u{a0}', '\u{202f}'], " ").replace(['\u{feff}', '\u{1a}'], "");
    let mut map = HeaderMap::new();
    for (line, number) in text.lines().map(unquoted).zip(1..) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let (name, value) = line
            .split_once([':', '='])
            .ok_or("there is no `:` after the header's name")
            .and_then(|(name, value)| parse_header(name, unquoted(value)))
            .map_err(|cause| (number, cause))?;
        if map.insert(name, value.clone()).is_some_and(|earlier| earlier != value) {
            return Err((number, "an earlier line gives that header another value"));
        }
    }
    Ok(map)
}

/// For a header that `place`, a variable or an option, gives.
pub fn header_given_by(
    place: &str,
    (name, value): (&str, &str),
) -> Result<(HeaderName, HeaderValue)> {
    parse_header(name, value).map_err(|cause| {
        model::usage(format!("{place}: {cause}"), "use letters, digits and punctuation")
    })
}

/// Reads OpenTelemetry's `a=1,b=two%20words`.
pub fn parse_pairs(text: &str) -> Option<Vec<(String, String)>> {
    let pairs = text.split(',').filter(|pair| !pair.trim().is_empty());
    pairs
        .map(|pair| pair.split_once('=').filter(|(name, _)| !name.trim().is_empty()))
        .map(|pair| pair.map(|(name, value)| (percent_decoded(name), percent_decoded(value))))
        .collect()
}

fn percent_decoded(text: &str) -> String {
    let mut parts = text.trim().split('%');
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        let digits = part.get(..2).filter(|digits| digits.bytes().all(|it| it.is_ascii_hexdigit()));
        let byte = digits.and_then(|digits| u8::from_str_radix(digits, 16).ok());
        bytes.push(byte.unwrap_or(b'%'));
        bytes.extend(&part.as_bytes()[if byte.is_some() { 2 } else { 0 }..]);
    }
    String::from_utf8_lossy(&bytes).into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(bytes: &[u8]) -> Result<Headers> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, bytes)?;
        Credentials { headers_file: Some(file.path().into()), ..Credentials::default() }.read()
    }

    #[test]
    fn a_headers_file_means_the_same_however_it_was_saved() {
        let plain = "Authorization: Basic YTpiY2RlZg==\nX-Team: a:b\n";
        let expected = read(plain.as_bytes()).unwrap().map;
        assert_eq!(expected["x-team"], "a:b");
        let utf16 = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [
            plain.replace('\n', "\r\n").into_bytes(),
            plain.replace('\n', "\r").into_bytes(),
            format!("\u{feff}\n# note\n{}", plain.replace('\n', " \t\n\n")).into_bytes(),
            "authorization=Basic YTpiY2RlZg==\n  x-team = \"a:b\"".into(),
            utf16,
        ] {
            assert_eq!(read(&bytes).unwrap().map, expected, "{bytes:?}");
        }
    }

    #[test]
    fn a_password_is_hidden_in_each_form_that_a_server_may_quote() {
        let headers = read(b"Authorization: Basic YTpiY2RlZg==").unwrap();
        let said = "Basic YTpiY2RlZg==, YTpiY2RlZg==, a:bcdef, /?key=ghij";
        assert_eq!(headers.redact(said, "key=ghij"), "…, …, a:…, /?key=…");
    }

    #[test]
    fn pairs_are_percent_decoded() {
        let pairs = parse_pairs(" a = Basic%20x== ,,b=5%,c=%c3%a9").unwrap();
        let expected = [("a", "Basic x=="), ("b", "5%"), ("c", "é")];
        assert_eq!(pairs, expected.map(|(name, value)| (name.into(), value.into())));
        assert_eq!(parse_pairs("a=1,b"), None);
    }

    proptest! {
        #[test]
        fn no_refusal_quotes_the_file(before in any::<Vec<u8>>(), after in "\\PC{0,8}") {
            if let Err(refusal) = read(&[&before, &b"hunter2"[..], after.as_bytes()].concat()) {
                prop_assert!(!model::explain(&refusal).contains("hunter2"));
            }
        }
    }
}
