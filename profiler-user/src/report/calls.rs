//! Who calls a function, and what it calls.

use std::fmt::Write;

use anyhow::Result;
use model::{Direction, EventId, FunctionTotals, Profile, Value};
use serde_json::{Value as Json, json};

use super::functions::about;
use super::naming::{find, heading, name, others, percent};

pub struct Calls<'a> {
    profile: &'a Profile,
    event: EventId,
    /// The first is the one that is shown.
    found: Vec<FunctionTotals<'a>>,
    sides: Vec<(&'static str, Vec<(String, Value)>)>,
}

impl<'a> Calls<'a> {
    pub fn of(
        profile: &'a Profile,
        event: EventId,
        part: &str,
        directions: &[Direction],
    ) -> Result<Self> {
        let found = find(profile, event, part)?;
        let side = |&direction| {
            let title = if direction == Direction::Callers { "callers" } else { "callees" };
            (title, profile.calls(event, &found[0].label(), direction))
        };
        Ok(Self { profile, event, sides: directions.iter().map(side).collect(), found })
    }

    /// Shares are of the function's total.
    pub fn text(&self, rows: usize) -> String {
        let (function, event) = (&self.found[0], self.profile.event(self.event));
        let mut text = heading(self.profile, self.event, function);
        for (title, calls) in &self.sides {
            let _ = writeln!(text, "\n{:>7} {:>10}  {title}", "share", name(&event.name));
            for (other, Value { weight, .. }) in calls.iter().take(rows) {
                let _ = writeln!(
                    text,
                    "{:>6.1}% {:>10}  {}",
                    percent(*weight, function.total.weight),
                    event.describe(*weight),
                    name(other)
                );
            }
            match calls.len().saturating_sub(rows) {
                0 if calls.is_empty() => text += "none was sampled\n",
                0 => {}
                more => text += &format!("and {more} more\n"),
            }
        }
        text + &others(&self.found[1..])
    }

    pub fn json(&self, rows: usize) -> Json {
        let (mut answer, function) = (about(self.profile, self.event), &self.found[0]);
        answer["function"] = json!({ "name": function.label(), "self": function.own.weight, "total": function.total.weight });
        for (title, calls) in &self.sides {
            answer[title] = calls
                .iter()
                .take(rows)
                .map(|(name, value)| json!({ "name": name, "total": value.weight }))
                .collect();
        }
        answer
    }
}
