//! A measured figure, and its line of the report.

use std::fmt;

pub struct Figure {
    name: String,
    unit: &'static str,
    /// One for each repeat, sorted.
    values: Vec<f64>,
    goal: Option<Goal>,
}

#[derive(Clone, Copy)]
enum Goal {
    AtMost(f64),
    AtLeast(f64),
}

impl Figure {
    pub fn new(name: &str, unit: &'static str, values: impl IntoIterator<Item = f64>) -> Self {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        Self { name: name.into(), unit, values, goal: None }
    }

    /// Of something that is measured once.
    pub fn one(name: &str, unit: &'static str, value: f64) -> Self {
        Self::new(name, unit, [value])
    }

    /// Sets a goal for the median.
    pub fn at_most(self, limit: f64) -> Self {
        Self { goal: Some(Goal::AtMost(limit)), ..self }
    }

    pub fn at_least(self, limit: f64) -> Self {
        Self { goal: Some(Goal::AtLeast(limit)), ..self }
    }

    pub fn misses_goal(&self) -> bool {
        let is_met = |goal| match goal {
            Goal::AtMost(limit) => self.median() <= limit,
            Goal::AtLeast(limit) => self.median() >= limit,
        };
        !self.goal.is_none_or(is_met)
    }

    /// The median and the spread, for a table.
    pub fn cell(&self, digits: usize) -> String {
        let (median, least, most) =
            (self.median(), self.values[0], self.values[self.values.len() - 1]);
        format!("{median:.digits$} ({least:.digits$} to {most:.digits$})")
    }

    fn median(&self) -> f64 {
        self.values[self.values.len() / 2]
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { name, unit, values, goal } = self;
        let (median, least, most) = (self.median(), values[0], values[values.len() - 1]);
        write!(out, "{name:<44} {median:>9.3} {unit:<5} ({least:.3} to {most:.3})")?;
        if let Some(goal) = goal {
            let (side, limit) = match goal {
                Goal::AtMost(limit) => ("most", limit),
                Goal::AtLeast(limit) => ("least", limit),
            };
            let verdict = if self.misses_goal() { "MISSED" } else { "met" };
            write!(out, "  goal: at {side} {limit:.2}, {verdict}")?;
        }
        Ok(())
    }
}
