//! Errors that tell the user the way out.

use std::{fmt, io};

/// What went wrong, and what to do about it.
#[derive(Debug)]
pub struct Problem {
    pub cause: String,
    pub advice: String,
    /// The user asked for something impossible, as opposed to something that failed.
    pub is_usage: bool,
}

impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.cause)
    }
}

impl std::error::Error for Problem {}

pub fn problem(cause: impl Into<String>, advice: impl Into<String>) -> anyhow::Error {
    Problem { cause: cause.into(), advice: advice.into(), is_usage: false }.into()
}

pub fn usage(cause: impl Into<String>, advice: impl Into<String>) -> anyhow::Error {
    Problem { cause: cause.into(), advice: advice.into(), is_usage: true }.into()
}

pub fn find_problem(error: &anyhow::Error) -> Option<&Problem> {
    error.chain().find_map(|cause| cause.downcast_ref())
}

/// An I/O error in words, without its number.
pub fn in_words(error: &io::Error) -> String {
    let text = error.to_string();
    let words = text.split(" (os error").next().unwrap_or_default();
    if error.raw_os_error().is_some() { words.to_lowercase() } else { words.to_owned() }
}

/// All causes on one line, outermost first.
pub fn causes(error: &anyhow::Error) -> String {
    let words =
        error.chain().map(|cause| cause.downcast_ref().map_or_else(|| cause.to_string(), in_words));
    words.collect::<Vec<_>>().join(": ")
}

/// The causes, then the advice if there is any.
pub fn explain(error: &anyhow::Error) -> String {
    let causes = crate::text::printable(&causes(error)).into_owned();
    match find_problem(error) {
        Some(problem) => format!("{causes}\n  try: {}", crate::text::printable(&problem.advice)),
        None => causes,
    }
}
