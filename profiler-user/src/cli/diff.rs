//! `pilotlight diff`

use std::path::{Path, PathBuf};

use agent::{Selection, parse_range, status};
use anyhow::Result;
use formats::{Difference, View, growth};
use host::Account;
use model::{Extent, Filter, Matchers, Normalization, Profile, problem, usage, user_regex};

use super::diff_table::{name, table};
use super::logging::say;
use super::output::{self, Outputs};
use super::source::Source;

const TITLES: [&str; 2] = ["before: ", "after:  "];

#[derive(clap::Args)]
pub struct Arguments {
    /// A file, or a time range such as 25h..24h
    #[arg(required_unless_present = "before_runs")]
    before: Option<String>,
    /// A file, or a time range such as 1h..now
    #[arg(required_unless_present = "after_runs")]
    after: Option<String>,
    /// In place of BEFORE: several files, each of one or more runs
    #[arg(long = "before", value_name = "FILE", num_args = 1.., requires = "after_runs", conflicts_with = "before", help_heading = "Selection")]
    before_runs: Vec<PathBuf>,
    /// In place of AFTER: several files, each of one or more runs
    #[arg(long = "after", value_name = "FILE", num_args = 1.., requires = "before_runs", conflicts_with = "after", help_heading = "Selection")]
    after_runs: Vec<PathBuf>,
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
    outputs: Outputs,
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
        let filter = Filter { matchers, event: None, labels: Difference::kept_labels(&[]) };
        let Some(range) = text.filter(|text| !Path::new(text).exists()).and_then(parse_range)
        else {
            let paths = text.map(Path::new).into_iter().chain(runs.iter().map(PathBuf::as_path));
            return Ok(Side::File(self.read(paths, &filter)?.into()));
        };
        let selection = range.and_then(|[since, until]| {
            Selection::new(since, until, Filter { event: self.event.clone(), ..filter })
        });
        let selection = selection
            .map_err(|cause| usage(cause, "write a range as SINCE..UNTIL, such as 2h..1h"))?;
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
            return self.source.pair(TITLES, [before, after]);
        }
        let alone = |title, side| match side {
            Side::File(profile) => Ok(*profile),
            Side::Range(selection) => self.source.profile(title, &selection, &[]),
        };
        Ok([alone(TITLES[0], before)?, alone(TITLES[1], after)?])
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
    let sides = arguments.sides()?;
    if arguments.fail_above.is_some() && sides[1].is_empty() {
        let cause = "the later side has no samples, so the gate has nothing to judge";
        return Err(problem(cause, "check the range and the matchers with `pilotlight query`"));
    }
    let difference = Difference::new(sides, event, focus, arguments.normalize)?;
    if arguments.json {
        output::print(&serde_json::to_string_pretty(&difference.comparison)?)?;
    } else if outputs.is_empty() {
        output::print(&table(&difference, arguments.top))?;
    }
    let view = View::of(&Profile::default(), arguments.title(), &[]);
    output::write_all(&outputs, |format, out| difference.write(format, &view, out))?;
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
        say(&format!("regression: {} (self {own}, total {total})", name(change)));
    }
    Ok(if regressions.is_empty() { 0 } else { status::REGRESSION })
}
