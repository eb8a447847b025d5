//! What a back end's answer means for the request.

use std::time::Duration;

use model::problem;
use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceResponse;
use prost::Message;
use ureq::http::{HeaderMap, StatusCode};

use super::protocol::Protocol;

/// A wrong header must not silence an agent for days.
const MAX_RETRY_AFTER: Duration = Duration::from_hours(1);

pub enum Verdict {
    Accepted,
    /// Sending it again would not help, or would repeat the part that was taken.
    Refused(String),
    /// The server cannot take it now, and may have said for how long.
    Busy(anyhow::Error, Option<Duration>),
    /// It was sent, and no answer came in time.
    Late(anyhow::Error),
    /// The fault is not in this request: nothing gets through until someone mends the setup.
    Blocked(anyhow::Error),
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

/// `google.rpc.Status`, in which OTLP receivers explain an error.
#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
}

impl Reply {
    pub fn verdict(&self, protocol: &Protocol, redact: impl Fn(&str) -> String) -> Verdict {
        let (name, is_otlp) = (protocol.name(), matches!(protocol, Protocol::Otlp { .. }));
        let status = format!("it answered {}", self.status);
        let quoting = |message: &str| match redact(message).trim() {
            "" => status.clone(),
            said => format!("{status}: {}", model::text::shortened(said, 400)),
        };
        let blocked =
            |cause: &str, advice| Verdict::Blocked(problem(format!("{status}{cause}"), advice));
        let wrong_url = format!("check --{name}, and that the server has profiles turned on");
        let message = self.message();
        match self.status.as_u16() {
            200..=299 if self.is_page() => blocked(" with a web page", wrong_url),
            200..=299 => match ExportProfilesServiceResponse::decode(&*self.body) {
                Ok(ExportProfilesServiceResponse { partial_success: Some(part) })
                    if is_otlp && part.rejected_profiles > 0 =>
                {
                    let (count, said) = (part.rejected_profiles, quoting(&part.error_message));
                    Verdict::Refused(format!("{count} of its profiles were rejected; {said}"))
                }
                _ => Verdict::Accepted,
            },
            300..=399 => blocked(
                ", and redirects are not followed",
                format!("give --{name} the URL that it leads to"),
            ),
            401 | 403 | 407 => blocked(
                ", so the credentials are wrong or missing",
                format!("check the user, password, tenant or --{name}-headers-file"),
            ),
            404 | 405 | 415 => blocked("", wrong_url),
            // Pyroscope has taken the other series, and waiting frees none.
            429 if message.contains("series limit") => Verdict::Refused(quoting(&message)),
            code if matches!(code, 429 | 502..=504) || !is_otlp && matches!(code, 408 | 500..) => {
                let advice = "look at the back end's health and its limits";
                Verdict::Busy(problem(quoting(&message), advice), self.retry_after())
            }
            _ => Verdict::Refused(quoting(&message)),
        }
    }

    fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().trim()
    }

    fn is_page(&self) -> bool {
        self.header("content-type").starts_with("text/html")
    }

    fn message(&self) -> String {
        if self.header("content-type").contains("proto") {
            return Status::decode(&*self.body).unwrap_or_default().message;
        }
        match serde_json::from_slice::<serde_json::Value>(&self.body) {
            Ok(json) => json["message"].as_str().or(json["error"].as_str()).unwrap_or("").into(),
            Err(_) if self.is_page() => String::new(),
            Err(_) => String::from_utf8_lossy(&self.body).into(),
        }
    }

    /// Seconds, or a date.
    fn retry_after(&self) -> Option<Duration> {
        let text = self.header("retry-after");
        let seconds = text.parse().ok().or_else(|| {
            let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
            u64::try_from(date.as_second() - jiff::Timestamp::now().as_second()).ok()
        })?;
        Some(Duration::from_secs(seconds).min(MAX_RETRY_AFTER))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reply(status: u16, (name, value): (&'static str, &str), body: &str) -> Reply {
        let headers = HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);
        Reply { status: status.try_into().unwrap(), headers, body: body.into() }
    }

    #[test]
    fn only_a_fault_of_the_request_itself_drops_it() {
        let otlp = Protocol::Otlp { resource: Vec::new(), is_compressed: true };
        for (status, kind, body, expected) in [
            (200, "application/proto", "", ["accepted", "accepted"]),
            (200, "application/x-protobuf", "\n\x02\x08\x01", ["accepted", "refused"]),
            (200, "application/x-protobuf", "\n\x03\x12\x01w", ["accepted", "accepted"]),
            (200, "text/html", "<p>", ["blocked", "blocked"]),
            (307, "", "", ["blocked", "blocked"]),
            (400, "", "", ["refused", "refused"]),
            (401, "", "", ["blocked", "blocked"]),
            (404, "", "", ["blocked", "blocked"]),
            (413, "", "", ["refused", "refused"]),
            (429, "", "", ["busy", "busy"]),
            (429, "", r#"{"message": "active series limit exceeded"}"#, ["refused", "refused"]),
            (500, "", "", ["busy", "refused"]),
            (503, "", "", ["busy", "busy"]),
        ] {
            let reply = reply(status, ("content-type", kind), body);
            let meaning = |protocol| match reply.verdict(protocol, str::to_owned) {
                Verdict::Accepted => "accepted",
                Verdict::Refused(_) => "refused",
                Verdict::Busy(..) | Verdict::Late(_) => "busy",
                Verdict::Blocked(_) => "blocked",
            };
            assert_eq!([&Protocol::Pyroscope, &otlp].map(meaning), expected, "{status} {body}");
        }
    }

    #[test]
    fn retry_after_is_seconds_or_a_date_and_at_most_an_hour() {
        for (text, seconds) in [
            ("7", Some(7)),
            ("999999", Some(3600)),
            ("Fri, 01 Jan 2100 00:00:00 GMT", Some(3600)),
            ("Thu, 01 Jan 1970 00:00:00 GMT", None),
            ("soon", None),
        ] {
            let wait = reply(429, ("retry-after", text), "").retry_after();
            assert_eq!(wait, seconds.map(Duration::from_secs), "{text}");
        }
    }
}
