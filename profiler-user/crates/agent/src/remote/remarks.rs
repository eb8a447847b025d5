//! What there is to say about the answers of many agents, in few lines.

use std::collections::BTreeMap;

use anyhow::Result;
use model::problem;
use model::text::shortened;

use super::client::Failure;
use crate::history::Unanswered;

/// Of what agents that did answer have to add. Those that did not are all named.
const MAX_KINDS: usize = 8;
const MAX_OF_ONE_AGENT: usize = 16;
const MAX_BYTES: usize = 1000;

#[derive(Default)]
pub struct Missing {
    pub listed: usize,
    /// Those that said they were one that had answered.
    pub repeated: Vec<String>,
    by_failure: BTreeMap<Failure, Vec<String>>,
}

impl Missing {
    pub fn add(&mut self, name: &str, failure: Failure) {
        self.by_failure.entry(failure).or_default().push(name.into());
    }

    /// An error if no agent is left.
    pub fn into_warnings(mut self) -> Result<Vec<String>> {
        self.by_failure.values_mut().for_each(|names| names.sort());
        self.repeated.sort();
        let Self { listed, repeated, by_failure } = self;
        let listed = listed - repeated.len();
        let answered = listed - by_failure.values().map(Vec::len).sum::<usize>();
        let mut lines =
            Vec::from_iter(by_failure.iter().map(|(failure, names)| failure.of_agents(names)));
        lines.extend((!repeated.is_empty()).then(|| {
            format!("listed under another address too, and counted once: {}", repeated.join(", "))
        }));
        match by_failure.keys().next() {
            Some(failure) if answered == 0 && listed == 1 => {
                Err(problem(lines.concat(), failure.advice()))
            }
            Some(failure) if answered == 0 => {
                let none = Unanswered(format!("none of the {listed} agents answered"));
                Err(problem(lines.join("; "), failure.advice()).context(none))
            }
            Some(_) => {
                lines.insert(
                    0,
                    format!("only {answered} of the {listed} agents are in this answer"),
                );
                Ok(lines)
            }
            None => Ok(lines),
        }
    }
}

struct Remark {
    agent: String,
    text: String,
    /// It says only that the agent had no matching samples.
    is_unmatched: bool,
}

#[derive(Default)]
pub struct Remarks(Vec<Remark>);

/// Warnings that differ only in their figures are of one kind.
pub fn kind_of(text: &str) -> String {
    text.replace(|letter: char| letter.is_ascii_digit() || letter == ',', "")
}

impl Remarks {
    pub fn add(
        &mut self,
        agent: &str,
        warnings: impl IntoIterator<Item = String>,
        is_unmatched: bool,
    ) {
        let remark = |text: String| Remark {
            agent: agent.into(),
            text: shortened(&text, MAX_BYTES).into(),
            is_unmatched,
        };
        self.0.extend(warnings.into_iter().take(MAX_OF_ONE_AGENT).map(remark));
    }

    /// Most services run on only some hosts, so an empty answer matters only when all are.
    pub fn into_warnings(mut self, agents: usize, is_empty: bool) -> Vec<String> {
        if agents == 1 {
            return self.0.into_iter().map(|remark| remark.text).collect();
        }
        self.0.retain(|remark| is_empty || !remark.is_unmatched);
        self.0.sort_by(|one, other| one.agent.cmp(&other.agent));
        let mut kinds =
            indexmap::IndexMap::<String, (Remark, usize), foldhash::fast::RandomState>::default();
        for remark in self.0 {
            kinds
                .entry(kind_of(&remark.text))
                .and_modify(|(_, more)| *more += 1)
                .or_insert((remark, 0));
        }
        let more = kinds.len().saturating_sub(MAX_KINDS);
        let rest = (more > 0).then(|| format!("and {more} more warnings from agents"));
        let line = |(Remark { agent, text, .. }, more)| match more {
            0 => format!("{agent}: {text}"),
            more => format!("{agent}: {text} (and {more} more like it)"),
        };
        kinds.into_values().take(MAX_KINDS).map(line).chain(rest).collect()
    }
}
