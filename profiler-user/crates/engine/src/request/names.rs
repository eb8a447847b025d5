//! What a program's label is called here: by its own name, unless that is one of ours.

use std::sync::Arc;

use foldhash::HashMap;
use model::text::printable;
use model::{Unlabelled, label};

use super::labels::Request;

/// In [`NameRules::dropped`].
pub const EVERY_LABEL: &str = "*";
/// As Prometheus marks a label that a target may not set.
const RENAMED: &str = "exported_";
const MAX_NAME_BYTES: usize = 64;
/// Of one process.
const MAX_NAMES: usize = 256;

#[derive(Clone, Debug, Default)]
pub struct NameRules {
    pub dropped: Vec<String>,
    /// Those that the operator gives every sample.
    pub fixed: Vec<String>,
}

impl NameRules {
    fn drops(&self, name: &str) -> bool {
        self.dropped.iter().any(|dropped| label::is_same(dropped, name))
    }

    /// Under any spelling that a back end would take for ours.
    fn is_ours(&self, name: &str) -> bool {
        let plain = name.replace(['.', '-'], "_");
        let of_otlp = label::ALL.iter().flat_map(|label| label.attributes).copied();
        let mut others = of_otlp.chain(self.fixed.iter().map(String::as_str));
        label::find(&plain).is_some()
            || !label::is_of_request(&plain)
            || plain.starts_with("k8s_pod_label_")
            || others.any(|other| label::is_same(other, name))
    }

    fn name_for(&self, given: &str) -> Name {
        let own = given.replace(|letter| !label::is_name_char(letter), "_");
        if self.drops(&own) {
            return Name::default();
        }
        // Datadog's `span id` is left out, as its digits are decimal.
        let id = match &*given.to_ascii_lowercase().replace(['_', '.', '-'], "") {
            "traceid" | "oteltraceid" => Some(label::TRACE_ID),
            "spanid" | "otelspanid" => Some(label::SPAN_ID),
            _ => None,
        };
        if id.is_some_and(|id| self.drops(id)) {
            return Name::default();
        }
        let name = if self.is_ours(&own) { format!("{RENAMED}{own}") } else { own };
        let is_free = !self.drops(&name) && !self.is_ours(&name);
        Name { id: id.map(Into::into), otherwise: is_free.then(|| name.into()) }
    }
}

#[derive(Default)]
struct Name {
    /// Ours, which it gets with a value that is an ID.
    id: Option<Arc<str>>,
    /// Absent if it is dropped.
    otherwise: Option<Arc<str>>,
}

/// Those that one process has used.
#[derive(Default)]
pub struct Names(HashMap<Box<[u8]>, Name>);

impl Names {
    pub fn add(
        &mut self,
        rules: &NameRules,
        (name, value): (&[u8], &str),
        to: &mut Request,
    ) -> Result<(), Unlabelled> {
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            return Err(Unlabelled::BadName);
        }
        if !self.0.contains_key(name) && self.0.len() < MAX_NAMES {
            self.0.insert(name.into(), rules.name_for(&String::from_utf8_lossy(name)));
        }
        let Name { id, otherwise } = self.0.get(name).ok_or(Unlabelled::TooMany)?;
        match (id.as_ref().and_then(|id| Some((id, label::plain_id(id, value)?))), otherwise) {
            // W3C has no ID of all zeros.
            (Some((_, digits)), _) if digits.bytes().all(|digit| digit == b'0') => {}
            (Some((id, digits)), _) => to.add(id.clone(), digits.into()),
            (None, Some(name)) => to.add(name.clone(), printable(value).into()),
            (None, None) => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_program_sets_a_label_of_ours_and_dropped_ones_go_under_any_spelling() {
        let rules = NameRules {
            dropped: vec!["user_email".into(), label::SPAN_ID.into()],
            fixed: vec!["env".into()],
        };
        for (name, value, expected) in [
            ("http.route", "/a\nb", "http.route=/a b"),
            ("trace endpoint", "a", "trace_endpoint=a"),
            ("host", "a", "exported_host=a"),
            ("service.name", "a", "exported_service.name=a"),
            ("k8s.pod.name", "a", "exported_k8s.pod.name=a"),
            ("pod-label-app", "a", "exported_pod-label-app=a"),
            ("__name__", "a", "exported___name__=a"),
            ("pprof::base", "true", "pprof__base=true"),
            ("file", "a", "exported_file=a"),
            ("env", "a", "exported_env=a"),
            ("traceId", "AB", "trace_id=000000000000000000000000000000ab"),
            ("trace_id", "0", ""),
            ("trace_id", "no hex", "exported_trace_id=no hex"),
            ("span id", "1234", ""),
            ("otel.spanId", "ab", ""),
            ("user.email", "a", ""),
        ] {
            let mut request = Request::default();
            Names::default().add(&rules, (name.as_bytes(), value), &mut request).unwrap();
            let found: String =
                request.labels().map(|(name, value)| format!("{name}={value}")).collect();
            assert_eq!(found, expected, "{name}");
        }
    }
}
