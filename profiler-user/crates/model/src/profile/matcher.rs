//! Prometheus's label matchers, such as `service_name="api",comm=~"worker.*"`.

use std::str::FromStr;

use regex::{Regex, RegexBuilder};

use super::waits::Reason;
use crate::label;
use crate::text::split_while;

const MAX_MATCHERS: usize = 32;
const MAX_REGEX_BYTES: usize = 256 << 10;

/// A pattern from a user, bounded in size. The error is one line.
pub fn user_regex(pattern: &str) -> Result<Regex, String> {
    RegexBuilder::new(pattern).size_limit(MAX_REGEX_BYTES).build().map_err(|error| {
        let explanation = error.to_string();
        let reason = explanation.lines().last().unwrap_or_default().trim_start_matches("error: ");
        format!("`{pattern}` is not a regular expression: {reason}")
    })
}

#[derive(Clone, Debug)]
struct Matcher {
    name: String,
    value: String,
    /// An ID as we write it. Other profilers' files may have it as it was given.
    plain_id: Option<String>,
    regex: Option<Regex>,
    is_negated: bool,
}

impl Matcher {
    fn new(name: &str, value: String, regex: Option<Regex>, is_negated: bool) -> Self {
        Self {
            name: name.into(),
            plain_id: label::plain_id(name, &value),
            value,
            regex,
            is_negated,
        }
    }

    fn finds(&self, value: &str) -> bool {
        match &self.regex {
            Some(regex) => regex.is_match(value),
            None => value == self.value || self.plain_id.as_deref() == Some(value),
        }
    }
}

/// All must hold. A label that is absent counts as empty.
#[derive(Clone, Debug, Default)]
pub struct Matchers {
    text: String,
    all: Vec<Matcher>,
}

impl Matchers {
    pub fn text(&self) -> &str {
        &self.text
    }

    /// With one more, that a label has this value.
    pub fn and(self, name: &str, value: &str) -> Self {
        self.with(name, value, false)
    }

    /// Whether they leave it open if idle threads are wanted. Whatever a trace waits for counts.
    pub fn ignore_reason(&self) -> bool {
        self.all.iter().all(|matcher| matcher.name != label::REASON) && self.trace().is_none()
    }

    /// The ID of the one trace that they ask for.
    pub fn trace(&self) -> Option<&str> {
        let found = self.all.iter().find(|matcher| {
            matcher.name == label::TRACE_ID && !matcher.is_negated && matcher.regex.is_none()
        });
        found.map(|it| it.plain_id.as_deref().unwrap_or(&it.value)).filter(|id| !id.is_empty())
    }

    /// With one more that leaves out idle threads, unless they choose by reason themselves.
    pub fn without_idle(self) -> Self {
        if self.ignore_reason() {
            self.with(label::REASON, Reason::Idle.label(), true)
        } else {
            self
        }
    }

    fn with(mut self, name: &str, value: &str, is_negated: bool) -> Self {
        let operator = if is_negated { "!=" } else { "=" };
        let inner = self
            .text
            .strip_prefix('{')
            .and_then(|text| text.strip_suffix('}'))
            .unwrap_or(&self.text);
        let quoted = value.replace('\\', "\\\\").replace('"', "\\\"");
        let inner = inner.trim().trim_end_matches(',');
        self.text = format!(
            "{inner}{}{name}{operator}\"{quoted}\"",
            if inner.is_empty() { "" } else { "," }
        );
        self.all.push(Matcher::new(name, value.into(), None, is_negated));
        self
    }

    /// Each label that is looked at, with the value or pattern that it is compared with.
    pub fn comparisons(&self) -> impl Iterator<Item = (&str, &str)> {
        self.all.iter().map(|matcher| (&*matcher.name, &*matcher.value))
    }

    /// Whether a matcher of that label says what it must not be.
    pub fn negates(&self, name: &str) -> bool {
        self.all.iter().any(|matcher| matcher.is_negated && matcher.name == name)
    }

    pub fn accept<'a>(&self, labels: impl Iterator<Item = (&'a str, &'a str)> + Clone) -> bool {
        self.accept_all_but("", labels)
    }

    /// Leaves out the matchers of one label.
    pub fn accept_all_but<'a>(
        &self,
        name: &str,
        labels: impl Iterator<Item = (&'a str, &'a str)> + Clone,
    ) -> bool {
        self.all.iter().filter(|matcher| matcher.name != name).all(|matcher| {
            let label = labels.clone().find(|(name, _)| label::is_same(name, &matcher.name));
            matcher.finds(label.map_or("", |(_, value)| value)) != matcher.is_negated
        })
    }
}

impl FromStr for Matchers {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let refusal = |rest: &str, problem: &str| {
            let column = text[..rest.as_ptr().addr() - text.as_ptr().addr()].chars().count() + 1;
            format!("bad matcher `{text}` at column {column}: {problem}")
        };
        let mut rest = text.trim();
        if let Some(inner) = rest.strip_prefix('{') {
            let unclosed = || refusal(&inner[inner.len()..], "the closing } is missing");
            rest = inner.strip_suffix('}').ok_or_else(unclosed)?.trim();
        }
        let mut all = Vec::new();
        while !rest.is_empty() {
            let (name, after) = split_while(rest, label::is_name_char);
            if name.is_empty() || all.len() == MAX_MATCHERS {
                let problem =
                    "expected a label's name, as in service_name=\"api\" (32 matchers at most)";
                return Err(refusal(rest, problem));
            }
            let after = after.trim_start();
            let (operator, after_operator) = split_while(after, |c| "=!~".contains(c));
            if !["=", "!=", "=~", "!~"].contains(&operator) {
                let nearest = if operator.contains('~') { "=~" } else { "=" };
                let problem = format!("expected =, !=, =~ or !~, as in {name}{nearest}\"...\"");
                return Err(refusal(after, &problem));
            }
            let quoted = after_operator.trim_start();
            let Some((value, after)) = take_value(quoted) else {
                let problem =
                    format!("the closing quote is missing; write {name}{operator}\"...\"");
                return Err(refusal(quoted, &problem));
            };
            let whole = || user_regex(&value).and_then(|_| user_regex(&format!("^(?s:{value})$")));
            let regex = operator.ends_with('~').then(whole).transpose();
            let regex = regex.map_err(|problem| refusal(quoted, &problem))?;
            let is_negated = operator.starts_with('!');
            all.push(Matcher::new(name, value, regex, is_negated));
            rest = after.trim_start();
            if !rest.is_empty() {
                let no_comma = || refusal(rest, "expected a comma between matchers");
                rest = rest.strip_prefix(',').ok_or_else(no_comma)?.trim_start();
            }
        }
        Ok(Self { text: text.trim().into(), all })
    }
}

/// As Prometheus has them.
pub fn is_label_name(name: &str) -> bool {
    name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && name.starts_with(|c: char| !c.is_ascii_digit())
        && !name.starts_with("__")
}

/// A value and what follows it. The quotes may be missing, as a shell takes them off.
fn take_value(text: &str) -> Option<(String, &str)> {
    let Some(quote) = text.chars().next().filter(|c| "\"'`".contains(*c)) else {
        let (value, rest) = text.split_at(text.find([',', ' ', '"']).unwrap_or(text.len()));
        return Some((value.into(), rest));
    };
    let (mut value, mut characters) = (String::new(), text[1..].chars());
    loop {
        match characters.next()? {
            c if c == quote => return Some((value, characters.as_str())),
            '\\' if quote != '`' => match characters.next()? {
                'n' => value.push('\n'),
                't' => value.push('\t'),
                c @ ('\\' | '"' | '\'') => value.push(c),
                // Such as the `\.` of a pattern.
                c => value.extend(['\\', c]),
            },
            c => value.push(c),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn matchers_mean_what_they_mean_in_prometheus() {
        let labels = [("comm", "worker-1"), ("service_name", "a\"pi")];
        for (text, expected) in [
            ("", true),
            (r#"{ service_name = "a\"pi", comm=~'worker.*', }"#, true),
            ("comm=worker-1", true),
            (r#"comm=~"worker""#, false),
            (r#"comm=~"x|worker-\d""#, true),
            (r#"comm!~"w.*""#, false),
            (r#"pod="""#, true),
            (r#"pod!="""#, false),
        ] {
            assert_eq!(
                text.parse::<Matchers>().unwrap().accept(labels.into_iter()),
                expected,
                "{text}"
            );
        }
    }

    #[test]
    fn a_bad_matcher_names_its_column() {
        for (text, column) in [
            (r#"comm=="a""#, 5),
            (r#"comm="a"#, 6),
            (r#"comm="a" pid="1""#, 10),
            (r#"a=~"(""#, 4),
            ("{a=b", 5),
        ] {
            let error = text.parse::<Matchers>().unwrap_err();
            assert!(error.contains(&format!("column {column}:")), "{error}");
        }
    }

    proptest! {
        #[test]
        fn any_value_can_be_quoted_and_no_text_panics(value in "[\\\\\"'{},=~ é\\PC]{0,12}") {
            let _ = value.parse::<Matchers>();
            let matchers: Matchers = "{b='',}".parse::<Matchers>().unwrap().and("a", &value).text().parse().unwrap();
            prop_assert!(matchers.accept([("a", &*value)].into_iter()));
        }
    }
}
