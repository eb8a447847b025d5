//! What every keeper of history can be asked: a folder, an agent, open files or a whole fleet.

use std::collections::BTreeMap;

use anyhow::Result;
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::selection::Selection;
use super::timeline::{Chart, Timeline};
use super::traces::Traces;
use super::{Answer, Files};

/// `details` match the functions that the asker looks at, the narrowest first. Where rare stacks
/// must be cut, these stay.
pub trait Past: Send + Sync {
    /// Whose history it is, for a title.
    fn subject(&self) -> String;

    fn profile(&self, selection: &Selection, details: &[Regex]) -> Result<Answer>;

    /// The two sides of a comparison.
    fn sides(&self, selections: [&Selection; 2], details: &[Regex]) -> Result<[Answer; 2]>;

    fn timeline(&self, selection: &Selection, chart: Chart) -> Result<Timeline>;

    fn traces(&self, selection: &Selection, focus: Option<&Regex>, limit: usize) -> Result<Traces>;

    fn labels(&self, selection: &Selection) -> Result<Labels>;

    fn values(&self, selection: &Selection, name: &str) -> Result<Values>;

    /// The services that a scraper should ask for one by one.
    fn targets(&self, selection: &Selection) -> Result<Vec<Target>>;

    /// Whether other `details` may give more of what is cut.
    fn heeds_details(&self) -> bool {
        false
    }

    fn files(&self) -> Option<&Files> {
        None
    }
}

/// The context of an error that is neither the asker's fault nor ours.
#[derive(Debug)]
pub struct Unanswered(pub String);

impl std::fmt::Display for Unanswered {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Labels {
    pub labels: Vec<String>,
    pub events: Vec<String>,
    #[serde(default)]
    pub warnings: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Values {
    pub values: Vec<String>,
    #[serde(default)]
    pub warnings: Vec<String>,
}

impl Values {
    pub const MAX: usize = 10_000;

    pub fn capped(mut self) -> Self {
        if self.values.len() > Self::MAX {
            let more = self.values.split_off(Self::MAX).len();
            self.warnings.push(format!("{more} more values are left out; narrow the selection"));
        }
        self
    }
}

#[derive(Deserialize)]
pub struct Target {
    /// The agent's, if it is another than the one that was asked.
    #[serde(skip)]
    pub url: Option<String>,
    pub labels: BTreeMap<String, String>,
}

impl Target {
    /// Of one agent.
    pub const MAX: usize = 200;
    /// The first two tell a service from the others of its host.
    pub const LABELS: [&str; 3] =
        [model::label::SERVICE_NAME, model::label::NAMESPACE, model::label::HOST];
}
