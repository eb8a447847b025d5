//! What each tool answers: a short table, after what it rests on.

use std::fmt::Write;

use agent::{Files, Moment, Selection};
use anyhow::{Error, Result};
use formats::{Annotation, Difference, SourceFinder};
use model::text::printable;
use model::{
    Direction, EventId, Filter, Hiding, KeptLabels, Matchers, Normalization, Profile, label,
    problem, usage, user_regex,
};
use serde::Deserialize;

use crate::cli::source::{Source, basis};
use crate::report::{self, Annotated, Calls, Layout, Sort};

pub const MAX_ROWS: usize = 50;
const ROWS: usize = 15;
const MAX_WARNINGS: usize = 6;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Asked {
    since: Option<String>,
    until: Option<String>,
    #[serde(rename = "match")]
    matchers: Option<String>,
    baseline_since: Option<String>,
    baseline_until: Option<String>,
    baseline_match: Option<String>,
    event: Option<String>,
    service: Option<String>,
    focus: Option<String>,
    function: Option<String>,
    sort: Sort,
    limit: Option<usize>,
}

impl Asked {
    fn rows(&self) -> usize {
        self.limit.unwrap_or(ROWS).clamp(1, MAX_ROWS)
    }

    fn function(&self) -> Result<&str> {
        self.function
            .as_deref()
            .ok_or_else(|| usage("`function` is missing", "give a name from top_functions"))
    }

    fn focus(&self) -> Result<Option<regex::Regex>> {
        self.focus.as_deref().map(user_regex).transpose().map_err(Error::msg)
    }

    fn selection(&self) -> Result<Selection> {
        self.selection_of([&self.since, &self.until], self.matchers.as_deref())
    }

    fn selection_of(
        &self,
        times: [&Option<String>; 2],
        matchers: Option<&str>,
    ) -> Result<Selection> {
        let [since, until] = times.map(|text| {
            text.as_deref().map(Moment::on_command_line).transpose().map_err(Error::msg)
        });
        let mut matchers: Matchers = matchers.unwrap_or_default().parse().map_err(Error::msg)?;
        if let Some(service) = &self.service {
            matchers = matchers.and(label::SERVICE_NAME, service);
        }
        let names = [label::SERVICE_NAME, label::RUN].into_iter().chain(Annotation::LABELS);
        let labels = KeptLabels::Only(names.map(String::from).collect());
        Selection::new(
            since?,
            until?,
            Filter { matchers, event: self.event.clone(), labels, ..Filter::default() },
        )
        .map_err(Error::msg)
    }
}

pub struct Tools {
    /// With them, history is not asked.
    pub files: Option<Files>,
    pub source: Source,
    pub hiding: Hiding,
    pub sources: SourceFinder,
}

/// What an answer rests on, and its warnings.
fn preface(title: &str, profile: &Profile) -> String {
    let mut text = basis(profile).map_or(String::new(), |basis| format!("{title}{basis}\n"));
    for warning in profile.warnings.iter().take(MAX_WARNINGS) {
        let _ = writeln!(text, "warning: {}", printable(warning));
    }
    text
}

impl Tools {
    fn profile(&self, asked: &Asked, selection: &Selection) -> Result<Profile> {
        match &self.files {
            Some(files) => Ok(files.merged(&selection.filter)),
            None => self.source.profile("", selection, &asked.focus()?),
        }
    }

    fn answer(
        &self,
        asked: &Asked,
        table: impl FnOnce(&Profile, EventId) -> Result<String>,
    ) -> Result<String> {
        let selection = asked.selection()?;
        let mut profile = self.profile(asked, &selection)?;
        if let Some(focus) = asked.focus()? {
            profile = profile.focused(&focus);
        }
        profile.hide(Hiding {
            idle: self.hiding.idle && selection.filter.matchers.ignore_reason(),
            ..self.hiding
        });
        let (Some(event), false) = (profile.main_event(), profile.is_empty()) else {
            let cause = ["no samples match".to_owned()].into_iter().chain(profile.warnings);
            return Err(problem(
                Vec::from_iter(cause).join("; "),
                "a longer range, or a name from the tool services",
            ));
        };
        Ok(preface("", &profile) + &table(&profile, event)?)
    }

    pub fn services(&self, asked: &Asked) -> Result<String> {
        let files = self
            .files
            .as_ref()
            .map(|files| format!("files: {}\n", printable(&files.names().join(", "))));
        self.answer(asked, |profile, event| {
            Ok(files.unwrap_or_default() + &report::services(profile, event, asked.rows()))
        })
    }

    pub fn top_functions(&self, asked: &Asked) -> Result<String> {
        let layout = Layout { sort: asked.sort, rows: asked.rows(), group_by: &[] };
        self.answer(asked, |profile, event| Ok(report::functions_text(profile, event, layout)))
    }

    pub fn callers(&self, asked: &Asked) -> Result<String> {
        let (function, both) = (asked.function()?, [Direction::Callers, Direction::Callees]);
        self.answer(asked, |profile, event| {
            Ok(Calls::of(profile, event, function, &both)?.text(asked.rows()))
        })
    }

    pub fn hot_lines(&self, asked: &Asked) -> Result<String> {
        let function = asked.function()?;
        self.answer(asked, |profile, event| {
            let mut annotated = Annotated::of(profile, event, function, 1, &self.sources)?;
            annotated.keep_hottest(asked.rows());
            let warnings: String =
                annotated.warnings().map(|it| format!("warning: {}\n", printable(it))).collect();
            Ok(warnings + &annotated.text())
        })
    }

    pub fn diff(&self, asked: &Asked) -> Result<String> {
        let (after, times) = (asked.selection()?, [&asked.baseline_since, &asked.baseline_until]);
        let has_times = times.iter().any(|time| time.is_some());
        let (mut text, selections) = if has_times || asked.baseline_match.is_some() {
            let matchers = asked.baseline_match.as_deref().or(asked.matchers.as_deref());
            let before = asked.selection_of(
                if has_times { times } else { [&asked.since, &asked.until] },
                matchers,
            )?;
            (String::new(), [before, after])
        } else if self.files.is_some() {
            return Err(usage(
                "files have no deploys",
                r#"give baseline_match and match, as file="before.pb.gz""#,
            ));
        } else {
            let range = (asked.since.is_some() || asked.until.is_some()).then_some(after.range);
            let deploys = self.source.deploys(range, &after.filter)?;
            let last = &deploys[deploys.len() - 1];
            (report::deploy(last) + "\n", last.sides(&after.filter))
        };
        let sides = match &self.files {
            Some(_) => [self.profile(asked, &selections[0])?, self.profile(asked, &selections[1])?],
            None => self.source.pair(["", ""], selections.each_ref(), &asked.focus()?)?,
        };
        text += &(preface("before: ", &sides[0]) + &preface("after: ", &sides[1]));
        let mut difference = Difference::new(
            sides,
            asked.event.as_deref(),
            asked.focus()?.as_ref(),
            Normalization::Auto,
            self.hiding,
        )?;
        if asked.sort == Sort::Total {
            difference.comparison.sort_by_total();
        }
        Ok(text
            + &report::changes(&difference, asked.sort, asked.rows())
            + &report::rising_lines(&difference))
    }
}
