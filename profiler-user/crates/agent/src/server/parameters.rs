//! The query parameters of the API.

use std::ops::RangeInclusive;

use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use clap::ValueEnum;
use formats::{Shape, parse_step};
use model::{Filter, Hiding, KeptLabels, Matchers, RuntimeFrames, label, user_regex};

use super::refusal::{Outcome, Refusal};
use crate::history::Selection;

const KNOWN: [&str; 32] = [
    "since",
    "until",
    "match",
    "event",
    "group_by",
    "format",
    "baseline_since",
    "baseline_until",
    "baseline_match",
    "focus",
    "normalize",
    "points",
    "seconds",
    "debug",
    "max_nodes",
    "inverted",
    "hide_kernel",
    "hide_runtime",
    "charge_runtime",
    "hide_idle",
    "through",
    "search",
    "name",
    "modified",
    "function",
    "collapse",
    "zoom",
    "trace_id",
    "limit",
    "keep_labels",
    "detail",
    "prefer",
];

/// An empty value counts as absent.
pub struct Parameters(Vec<(String, String)>);

impl<S: Sync> FromRequestParts<S> for Parameters {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Outcome<Self> {
        let Query(mut pairs) = Query::<Vec<(String, String)>>::try_from_uri(&parts.uri)
            .map_err(|error| Refusal::bad_request(error.body_text()))?;
        pairs.retain(|(_, value)| !value.is_empty());
        // Scrapers add parameters of their own, but a misspelt one must not be ignored in silence.
        for (name, _) in pairs.iter().filter(|(name, _)| !KNOWN.contains(&name.as_str())) {
            let is_slip =
                |near: &&&str| strsim::damerau_levenshtein(&name.to_lowercase(), near) <= 2;
            if let Some(near) = model::text::nearest(name, KNOWN).iter().find(is_slip) {
                let message = format!("there is no parameter `{name}`; did you mean `{near}`?");
                return Err(Refusal::bad_request(message));
            }
        }
        Ok(Self(pairs))
    }
}

impl Parameters {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().rfind(|(known, _)| known == name).map(|(_, value)| &**value)
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(known, _)| known == name).map(|(_, value)| &**value)
    }

    pub fn parsed<T>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Outcome<Option<T>> {
        let parsed = self.get(name).map(parse).transpose();
        parsed.map_err(|cause| Refusal::bad_request(format!("{name}: {cause}")))
    }

    pub fn choice<T: ValueEnum>(&self, name: &str) -> Outcome<Option<T>> {
        self.parsed(name, |text| {
            T::from_str(text, true).map_err(|_| {
                let values = T::value_variants().iter().filter_map(T::to_possible_value);
                let known: Vec<_> = values.map(|value| value.get_name().to_owned()).collect();
                format!("`{text}` is not one of {}", known.join(", "))
            })
        })
    }

    pub fn number(&self, name: &str, allowed: RangeInclusive<u64>) -> Outcome<Option<u64>> {
        let refusal = |text: &str| {
            format!("`{text}` is not a whole number from {} to {}", allowed.start(), allowed.end())
        };
        self.parsed(name, |text| {
            text.parse().ok().filter(|number| allowed.contains(number)).ok_or_else(|| refusal(text))
        })
    }

    pub fn is_on(&self, name: &str) -> Outcome<bool> {
        Ok(self.number(name, 0..=1)? == Some(1))
    }

    fn matchers(&self, prefix: &str) -> Outcome<Matchers> {
        let matchers: Matchers =
            self.parsed(&format!("{prefix}match"), str::parse)?.unwrap_or_default();
        let trace = self.parsed(label::TRACE_ID, |text| {
            label::plain_id(label::TRACE_ID, text)
                .ok_or_else(|| "write up to 32 hexadecimal digits".into())
        })?;
        Ok(match trace {
            Some(trace) if prefix.is_empty() => matchers.and(label::TRACE_ID, &trace),
            _ => matchers,
        })
    }

    pub fn hiding(&self) -> Outcome<Hiding> {
        let runtime = match (self.is_on("hide_runtime")?, self.is_on("charge_runtime")?) {
            (true, _) => RuntimeFrames::Hidden,
            (false, true) => RuntimeFrames::Charged,
            (false, false) => RuntimeFrames::Shown,
        };
        let (kernel, under_waits) = (self.is_on("hide_kernel")?, self.is_on("charge_runtime")?);
        let matchers = self.matchers("")?;
        Ok(Hiding {
            runtime,
            kernel,
            under_waits,
            idle: self.is_on("hide_idle")? && matchers.ignore_reason(),
        })
    }

    pub fn shape(&self) -> Outcome<Shape> {
        let zoom = self.all("zoom").map(parse_step).collect::<Option<_>>();
        let refusal = "zoom: write a frame kind's number, a dot and a name, as in 0.main";
        Ok(Shape {
            collapses: self.is_on("collapse")?,
            is_inverted: self.is_on("inverted")?,
            zoom: zoom.ok_or_else(|| Refusal::bad_request(refusal))?,
            search: self.get("search").unwrap_or_default().into(),
        })
    }

    pub fn focus(&self) -> Outcome<Option<regex::Regex>> {
        self.parsed("focus", user_regex)
    }

    /// The functions that the asker looks at, the narrowest first.
    pub fn details(&self) -> Vec<regex::Regex> {
        const MAX_DETAILS: usize = 8;
        // A name may end in its file, to tell it from a namesake.
        let exactly = |name: &str| {
            let bare = name.split(" (").next().unwrap_or(name).trim_end_matches("_[k]");
            format!(r"^{}($| \()", regex::escape(bare))
        };
        let mut through = self.all("through").map(exactly);
        let patterns = (self.all("detail").map(Into::into))
            .chain(self.get("function").map(exactly))
            .chain(through.next())
            .chain(self.get("search").map(|pattern| format!("(?i){pattern}")))
            .chain(self.get("focus").map(Into::into))
            .chain(through);
        // They are only hints. Each parameter is checked where it counts.
        patterns.take(MAX_DETAILS).filter_map(|pattern| user_regex(&pattern).ok()).collect()
    }

    /// The same query, in which each side is of one host.
    pub fn of_host(&self, host: &str) -> Outcome<String> {
        let mut query = form_urlencoded::Serializer::new(String::new());
        for name in ["match", "baseline_match"]
            .into_iter()
            .filter(|name| *name == "match" || self.get(name).is_some())
        {
            let matchers: Matchers = self.parsed(name, str::parse)?.unwrap_or_default();
            query.append_pair(name, matchers.and(label::HOST, host).text());
        }
        Ok(query.extend_pairs(self.0.iter().filter(|(name, _)| !name.ends_with("match"))).finish())
    }

    pub fn group_by(&self) -> Outcome<Vec<String>> {
        let names = self.all("group_by").flat_map(|value| value.split(','));
        let checked = |name: &str| {
            (!name.is_empty() && !name.starts_with("__") && name.chars().all(label::is_name_char))
                .then(|| name.to_owned())
                .ok_or_else(|| {
                    Refusal::bad_request(format!("group_by: `{name}` is not a label's name"))
                })
        };
        names.take(16).map(str::trim).map(checked).collect()
    }

    /// With `prefix` `baseline_`, the other side of a diff, which shares what it does not override.
    pub fn selection(&self, prefix: &str, labels: KeptLabels) -> Outcome<Selection> {
        let is_set = |name| self.get(&format!("{prefix}{name}")).is_some();
        let time_prefix = if is_set("since") || is_set("until") { prefix } else { "" };
        let [since, until] =
            ["since", "until"].map(|name| self.parsed(&format!("{time_prefix}{name}"), str::parse));
        let match_prefix = if is_set("match") { prefix } else { "" };
        let filter = Filter {
            matchers: self.matchers(match_prefix)?,
            event: self.get("event").map(Into::into),
            labels,
            ..Filter::default()
        };
        Selection::new(since?, until?, filter).map_err(Refusal::bad_request)
    }

    pub fn has_baseline(&self) -> bool {
        self.0.iter().any(|(name, _)| name.starts_with("baseline_"))
    }
}
