//! `pilotlight diff`

use std::fmt::Write;
use std::path::Path;

use anyhow::Result;

use super::logging::say;
use super::output::{self, Outputs};
use super::source::Source;
use super::status;
use crate::account::Account;
use crate::format::View;
use crate::format::diff::Difference;
use crate::history::{Selection, parse_range};
use crate::problem::usage;
use crate::profile::{Change, Filter, Matchers, Normalization, Profile, user_regex};
use crate::text::{printable, shortened};

#[derive(clap::Args)]
pub struct Arguments {
    /// A file, or a time range such as 25h..24h
    before: String,
    /// A file, or a time range such as 1h..now
    after: String,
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
    text.trim_end_matches('%')
        .parse()
        .ok()
        .filter(|percent: &f64| percent.is_finite() && *percent >= 0.0)
        .ok_or_else(|| "write a percentage, such as 10".into())
}

enum Side {
    File(Box<Profile>),
    Range(Selection),
}

impl Arguments {
    fn side(&self, text: &str, matchers: &Option<Matchers>) -> Result<Side> {
        let matchers = matchers.clone().or(self.matchers.clone()).unwrap_or_default();
        let filter = Filter { matchers, event: None, labels: View::kept_labels(false, &[]) };
        let Some(range) = parse_range(text).filter(|_| !Path::new(text).exists()) else {
            let profile = crate::replay::read_file(text.as_ref(), &self.recordings.options()?)?;
            return Ok(Side::File(profile.filtered(&filter).into()));
        };
        let selection = range.and_then(|[since, until]| {
            Selection::new(since, until, Filter { event: self.event.clone(), ..filter })
        });
        let selection = selection
            .map_err(|cause| usage(cause, "write a range as SINCE..UNTIL, such as 2h..1h"))?;
        Ok(Side::Range(selection))
    }

    /// Both profiles, and whether both are ranges of time. Those are asked for together.
    fn sides(&self) -> Result<([Profile; 2], bool)> {
        let sides = [
            self.side(&self.before, &self.before_match)?,
            self.side(&self.after, &self.after_match)?,
        ];
        let ranges: Vec<_> = std::iter::zip(["before: ", "after:  "], &sides)
            .filter_map(|(title, side)| match side {
                Side::Range(selection) => Some((title, selection)),
                Side::File(_) => None,
            })
            .collect();
        let mut answers = self.source.profiles(&ranges, &[])?;
        let are_ranges = answers.len() == 2;
        let profiles = sides.map(|side| match side {
            Side::File(profile) => *profile,
            Side::Range(_) => answers.remove(0).for_comparison(),
        });
        Ok((profiles, are_ranges))
    }
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let outputs = arguments.outputs.check(None, Account::behind_sudo().as_ref())?;
    if outputs.iter().any(|output| !Difference::supports(output.format)) {
        return Err(usage(
            "that format cannot hold a difference",
            "write .svg, .html, .pb.gz or .folded, or use --json",
        ));
    }
    let ([before, after], are_ranges) = arguments.sides()?;
    let normalization = match arguments.normalize {
        Normalization::Auto if are_ranges => Normalization::Time,
        Normalization::Time if before.span.is_none() || after.span.is_none() => {
            return Err(usage(
                "folded stacks do not say how long they lasted",
                "use pprof files, or --normalize typical",
            ));
        }
        chosen => chosen,
    };
    let difference = Difference::new(
        [before, after],
        arguments.event.as_deref(),
        arguments.focus.as_ref(),
        normalization,
    )?;

    if arguments.json {
        output::print(&serde_json::to_string_pretty(&difference.comparison)?)?;
    } else if outputs.is_empty() {
        output::print(&table(&difference, arguments.top))?;
    }
    let view =
        View::of(&Profile::default(), format!("{} → {}", arguments.before, arguments.after), &[]);
    output::write_all(&outputs, |format, out| difference.write(format, &view, out))?;

    let regressions: Vec<_> = arguments
        .fail_above
        .into_iter()
        .flat_map(|percent| difference.comparison.regressions(percent))
        .collect();
    for change in regressions.iter().take(arguments.top) {
        let [own, total] =
            [(change.before_self, change.after_self), (change.before_total, change.after_total)]
                .map(|(before, after)| growth(before, after));
        say(&format!("regression: {} (self {own}, total {total})", name(change)));
    }
    Ok(if regressions.is_empty() { 0 } else { status::REGRESSION })
}

fn name(change: &Change) -> String {
    printable(&shortened(&change.name, 100)).into()
}

fn growth(before: f64, after: f64) -> String {
    match (before > 0.0, after > 0.0) {
        (false, true) => "new".into(),
        (false, false) => "+0.0%".into(),
        (true, _) => format!("{:+.1}%", 100.0 * (after / before - 1.0)),
    }
}

fn table(difference: &Difference, rows: usize) -> String {
    let (comparison, amount) =
        (&difference.comparison, |weight: f64| difference.event().describe(weight.round() as u64));
    let basis = match comparison.normalization {
        Normalization::Time => "to the same length of time",
        Normalization::Share => "to the same total",
        Normalization::None => "not at all",
        Normalization::Auto | Normalization::Typical => "so that the typical function is unchanged",
    };
    let (before, after) = (comparison.before_total, comparison.after_total);
    let mut text = format!(
        "total: {} → {} ({}); before is scaled {basis} (×{:.3})\n\n",
        amount(before),
        amount(after),
        growth(before, after),
        comparison.scale
    );
    let _ = write!(
        text,
        "{:>11} {:>11} {:>9} {:>7}  function",
        "self before", "self after", "change", "sigmas"
    );
    let mut is_noise = false;
    for change in comparison
        .functions
        .iter()
        .filter(|change| change.before_self + change.after_self > 0.0)
        .take(rows)
    {
        if !change.significant && !std::mem::replace(&mut is_noise, true) {
            text.push_str("\nwithin sampling noise:");
        }
        let (before, after) = (change.before_self, change.after_self);
        let _ = write!(
            text,
            "\n{:>11} {:>11} {:>9} {:>+7.1}  {}",
            amount(before),
            amount(after),
            growth(before, after),
            change.sigmas,
            name(change)
        );
    }
    text
}
