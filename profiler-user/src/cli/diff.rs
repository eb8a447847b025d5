//! `pilotlight diff`

use std::path::{Path, PathBuf};

use agent::{Selection, parse_range, status};
use anyhow::{Context, Result};
use formats::{Difference, View, growth};
use host::Account;
use model::{Extent, Filter, Matchers, Normalization, Profile, problem, usage, user_regex};

use super::frames::TableFrames;
use super::logging::say;
use super::output::{self, Outputs};
use super::source::Source;
use crate::report::{self, Sort};

const TITLES: [&str; 2] = ["before: ", "after:  "];
const RANGE_ADVICE: &str = "write a range as SINCE..UNTIL, such as 2h..1h";

#[derive(clap::Args)]
pub struct Arguments {
    /// A file, or a time range such as 25h..24h
    #[arg(required_unless_present_any = ["before_runs", "versions"])]
    before: Option<String>,
    /// A file, or a time range such as 1h..now
    #[arg(required_unless_present_any = ["after_runs", "versions"])]
    after: Option<String>,
    /// In place of BEFORE: several files, each of one or more runs
    #[arg(long = "before", value_name = "FILE", num_args = 1.., requires = "after_runs", conflicts_with = "before", help_heading = "Selection")]
    before_runs: Vec<PathBuf>,
    /// In place of AFTER: several files, each of one or more runs
    #[arg(long = "after", value_name = "FILE", num_args = 1.., requires = "before_runs", conflicts_with = "after", help_heading = "Selection")]
    after_runs: Vec<PathBuf>,
    /// Compare the versions before and after the last deploy: of all history, or of the range BEFORE
    #[arg(long, conflicts_with_all = ["after", "before_runs", "before_match", "after_match"], help_heading = "Selection")]
    versions: bool,
    /// Prometheus matchers for both sides
    #[arg(long = "match", value_name = "MATCHERS", help_heading = "Selection")]
    matchers: Option<Matchers>,
    /// Matchers for BEFORE alone
    #[arg(long, value_name = "MATCHERS", help_heading = "Selection")]
    before_match: Option<Matchers>,
    /// Matchers for AFTER alone
    #[arg(long, value_name = "MATCHERS", help_heading = "Selection")]
    after_match: Option<Matchers>,
    /// The event to compare [default: cpu-clock]
    #[arg(short, long, value_name = "NAME", help_heading = "Selection")]
    event: Option<String>,
    /// Only stacks that hold a matching function
    #[arg(long, value_name = "REGEX", value_parser = user_regex, help_heading = "Selection")]
    focus: Option<regex::Regex>,
    /// How BEFORE is scaled to the length of AFTER
    #[arg(long, value_name = "HOW", default_value = "auto")]
    normalize: Normalization,
    /// Exit with status 3 if a function grew by more than this, beyond noise
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_above: Option<f64>,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    recordings: super::recordings::Recordings,
    #[command(flatten)]
    frames: TableFrames,
    #[command(flatten)]
    outputs: Outputs,
    /// Which changes come first
    #[arg(long, value_name = "BY", default_value = "self", help_heading = "Output")]
    sort: Sort,
    /// Compare source lines, and not functions
    #[arg(long, help_heading = "Output")]
    lines: bool,
    /// Print every function's change as JSON
    #[arg(long, help_heading = "Output")]
    json: bool,
    /// How many functions to print
    #[arg(long, value_name = "N", default_value = "20", help_heading = "Output")]
    top: usize,
}

fn parse_percent(text: &str) -> Result<f64, String> {
    match text.trim_end_matches('%').parse::<f64>() {
        Ok(percent) if percent.is_finite() && percent >= 0.0 => Ok(percent),
        _ => Err("write a percentage, such as 10".into()),
    }
}

enum Side {
    File(Box<Profile>),
    Range(Selection),
}

impl Arguments {
    fn side(
        &self,
        text: Option<&str>,
        runs: &[PathBuf],
        matchers: &Option<Matchers>,
    ) -> Result<Side> {
        let matchers = matchers.clone().or(self.matchers.clone()).unwrap_or_default();
        let filter = Filter { matchers, labels: Difference::kept_labels(&[]), ..Filter::default() };
        let Some(range) = text.filter(|text| !Path::new(text).exists()).and_then(parse_range)
        else {
            let paths = text.map(Path::new).into_iter().chain(runs.iter().map(PathBuf::as_path));
            return Ok(Side::File(self.read(paths, &filter)?.into()));
        };
        let selection = range.and_then(|[since, until]| {
            Selection::new(since, until, Filter { event: self.event.clone(), ..filter })
        });
        let selection = selection.map_err(|cause| usage(cause, RANGE_ADVICE))?;
        Ok(Side::Range(selection))
    }

    fn read<'a>(&self, paths: impl Iterator<Item = &'a Path>, filter: &Filter) -> Result<Profile> {
        let (options, mut runs) = (self.recordings.options()?, Profile::default());
        for path in paths {
            let profile = formats::replay::read_file(path, &options)?;
            if profile.is_empty() {
                let cause = format!("{} has no samples", path.display());
                return Err(problem(cause, "record it again, for longer"));
            }
            runs.add_runs(profile.filtered(filter));
        }
        Ok(runs)
    }

    /// Two ranges are asked for together.
    fn sides(&self) -> Result<[Profile; 2]> {
        let before = self.side(self.before.as_deref(), &self.before_runs, &self.before_match)?;
        let after = self.side(self.after.as_deref(), &self.after_runs, &self.after_match)?;
        if let (Side::Range(before), Side::Range(after)) = (&before, &after) {
            return self.source.pair(TITLES, [before, after], &self.focus);
        }
        let alone = |title, side| match side {
            Side::File(profile) => Ok(*profile),
            Side::Range(selection) => self.source.profile(title, &selection, &self.focus),
        };
        Ok([alone(TITLES[0], before)?, alone(TITLES[1], after)?])
    }

    /// With their title.
    fn sides_of_last_deploy(&self) -> Result<([Profile; 2], String)> {
        const MAX_OTHERS: usize = 5;
        let matchers = self.matchers.clone().unwrap_or_default();
        let filter = Filter {
            matchers,
            event: self.event.clone(),
            labels: Difference::kept_labels(&[]),
            ..Filter::default()
        };
        let range = |text: &str| match parse_range(text) {
            Some(range) => {
                range.and_then(|[since, until]| Selection::new(since, until, filter.clone()))
            }
            None => Err(format!("--versions looks in history, and `{text}` is not a range")),
        };
        let range = self
            .before
            .as_deref()
            .map(range)
            .transpose()
            .map_err(|cause| usage(cause, RANGE_ADVICE))?;
        let deploys = self.source.deploys(range.map(|it| it.range), &filter)?;
        let mut newest_first = deploys.iter().rev();
        let last = newest_first.next().context("no deploy was found")?;
        say(&report::deploy(last));
        for other in newest_first.take(MAX_OTHERS) {
            say(&format!("  earlier, for --match or a range: {}", report::deploy(other)));
        }
        let sides = self.source.pair(TITLES, last.sides(&filter).each_ref(), &self.focus)?;
        Ok((sides, format!("{}: {} → {}", last.service, last.from, last.to)))
    }

    fn title(&self) -> String {
        let side = |text: &Option<String>, runs: &[PathBuf]| {
            text.clone()
                .unwrap_or_else(|| format!("{} and {} more", runs[0].display(), runs.len() - 1))
        };
        let before = side(&self.before, &self.before_runs);
        format!("{before} → {}", side(&self.after, &self.after_runs))
    }
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let outputs = arguments.outputs.check(None, Account::behind_sudo().as_ref())?;
    if outputs.iter().any(|output| !Difference::supports(output.format)) {
        let cause = "that format cannot hold a difference";
        return Err(usage(cause, "write .svg, .html, .pb.gz or .folded, or use --json"));
    }
    let (event, focus) = (arguments.event.as_deref(), arguments.focus.as_ref());
    let (sides, title) = if arguments.versions {
        arguments.sides_of_last_deploy()?
    } else {
        (arguments.sides()?, arguments.title())
    };
    if arguments.fail_above.is_some() && sides[1].is_empty() {
        let cause = "the later side has no samples, so the gate has nothing to judge";
        return Err(problem(cause, "check the range and the matchers with `pilotlight query`"));
    }
    let (of_files, of_tables) = (
        arguments.frames.of_files.hiding(),
        arguments.frames.hiding_for(arguments.matchers.as_ref()),
    );
    let hiding = if outputs.is_empty() { of_tables } else { of_files };
    let mut difference = Difference::new(sides, event, focus, arguments.normalize, hiding)?;
    if arguments.lines {
        difference = difference.reshaped(Profile::split_by_lines);
    }
    let view = View::of(&Profile::default(), title, &[]);
    let written = output::write_all(&outputs, |format, out| difference.write(format, &view, out));
    if hiding != of_tables
        && let charged = difference.reshaped(|side| side.hide(of_tables))
    {
        difference = charged;
    }
    if arguments.sort == Sort::Total {
        difference.comparison.sort_by_total();
    }
    if arguments.json {
        output::print(&serde_json::to_string_pretty(&difference.comparison)?)?;
    } else if outputs.is_empty() {
        let lines = if arguments.lines { String::new() } else { report::rising_lines(&difference) };
        output::print(&(report::changes(&difference, arguments.sort, arguments.top) + &lines))?;
    }
    written?;
    arguments.fail_above.map_or(Ok(0), |percent| gate(&difference, percent, arguments.top))
}

/// The exit status.
fn gate(difference: &Difference, percent: f64, rows: usize) -> Result<u8> {
    let comparison = &difference.comparison;
    let regressions: Vec<_> = comparison.regressions(percent).collect();
    let passes_if_timed = difference.if_timed().map(|it| it.regressions(percent).next().is_none());
    if passes_if_timed.is_some_and(|passes| passes != regressions.is_empty()) {
        let cause = "the verdict depends on whether the sides are runs of the same work or timed recordings, and they do not say";
        let advice =
            "--normalize none for runs of the same work, time for timed pprof files, or typical";
        return Err(usage(cause, advice));
    }
    if difference.sides().iter().any(|side| side.extent == Extent::Work && side.runs().count == 1) {
        say(
            "one run cannot show how much runs differ, so that is assumed\n  try: record --repeat 10",
        );
    }
    for change in regressions.iter().take(rows) {
        let own = growth(change.before_self, change.after_self);
        let total = growth(change.before_total, change.after_total);
        say(&format!("regression: {} (self {own}, total {total})", report::name(&change.name)));
    }
    Ok(if regressions.is_empty() { 0 } else { status::REGRESSION })
}
