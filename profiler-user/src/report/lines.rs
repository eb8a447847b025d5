//! A function's source, with each line's share.

use std::cmp::Reverse;
use std::fmt::Write;

use anyhow::Result;
use formats::{Annotation, SourceFinder};
use model::text::printable;
use model::{EventId, FunctionTotals, Profile};
use serde_json::{Value as Json, json};

use super::functions::about;
use super::naming::{find, heading, others, percent};

pub struct Annotated<'a> {
    profile: &'a Profile,
    event: EventId,
    shown: Vec<(FunctionTotals<'a>, Vec<Annotation>)>,
    others: Vec<FunctionTotals<'a>>,
}

impl<'a> Annotated<'a> {
    /// Of the `most` heaviest functions that `part` names.
    pub fn of(
        profile: &'a Profile,
        event: EventId,
        part: &str,
        most: usize,
        sources: &SourceFinder,
    ) -> Result<Self> {
        let mut found = find(profile, event, part)?;
        let others = found.split_off(most.min(found.len()));
        let annotated = |function: FunctionTotals<'a>| {
            let files = sources.annotate(profile, event, &function.label());
            (function, files)
        };
        Ok(Self { profile, event, shown: found.into_iter().map(annotated).collect(), others })
    }

    pub fn warnings(&self) -> impl Iterator<Item = &str> {
        self.shown.iter().flat_map(|(_, files)| files).filter_map(|file| file.warning.as_deref())
    }

    /// Leaves each file its hottest lines.
    pub fn keep_hottest(&mut self, lines: usize) {
        for file in self.shown.iter_mut().flat_map(|(_, files)| files) {
            file.lines.retain(|line| line.total > 0);
            file.lines.sort_by_key(|line| Reverse(line.total));
            file.lines.truncate(lines);
            file.lines.sort_by_key(|line| line.line);
        }
    }

    /// Shares are of the function's total.
    pub fn text(&self) -> String {
        let mut text = String::new();
        for (function, files) in &self.shown {
            text += &heading(self.profile, self.event, function);
            for file in files {
                let source = file.source.as_ref().filter(|source| **source != file.file);
                let source =
                    source.map_or(String::new(), |source| format!(", from {}", printable(source)));
                let _ = writeln!(
                    text,
                    "\n{:>7} {:>7} {:>6}  {}{source}",
                    "self",
                    "total",
                    "line",
                    printable(&file.file)
                );
                let mut last = None;
                for line in &file.lines {
                    if last.replace(line.line).is_some_and(|last| last + 1 < line.line)
                        && line.text.is_some()
                    {
                        let _ = writeln!(text, "{:>22}", "…");
                    }
                    let [own, total] = [line.own, line.total].map(|weight| match weight {
                        0 => String::new(),
                        _ => format!("{:.1}%", percent(weight, function.total.weight)),
                    });
                    let number = if line.line == 0 { "?".into() } else { line.line.to_string() };
                    let row = format!(
                        "{own:>7} {total:>7} {number:>6}  {}",
                        printable(line.text.as_deref().unwrap_or_default())
                    );
                    let _ = writeln!(text, "{}", row.trim_end());
                }
            }
            text.push('\n');
        }
        text + others(&self.others).trim_start()
    }

    pub fn json(&self) -> Json {
        let described = |(function, files): &(FunctionTotals, Vec<Annotation>)| json!({ "name": function.label(), "self": function.own.weight, "total": function.total.weight, "files": files });
        let mut answer = about(self.profile, self.event);
        answer["functions"] = self.shown.iter().map(described).collect();
        answer
    }
}
