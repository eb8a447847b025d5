//! `pilotlight convert`

use std::path::PathBuf;

use anyhow::Result;

use super::output::{self, Outputs};
use crate::account::Account;
use crate::format::{View, input};
use crate::problem::usage;
use crate::profile::{Filter, Matchers, Profile};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    outputs: Outputs,
}

/// Profiles in files.
#[derive(clap::Args)]
pub struct Inputs {
    /// Folded stacks or pprof; `-` is standard input
    #[arg(required = true, value_name = "INPUT")]
    files: Vec<PathBuf>,
    /// Keep the samples whose labels match
    #[arg(long = "match", value_name = "MATCHERS", help_heading = "Selection")]
    matchers: Option<Matchers>,
    /// Keep only this event
    #[arg(short, long, value_name = "NAME", help_heading = "Selection")]
    event: Option<String>,
    /// Make this label's value the first frame. Repeatable
    #[arg(long, value_name = "LABEL", value_delimiter = ',', help_heading = "Selection")]
    group_by: Vec<String>,
}

impl Inputs {
    pub fn read(&self) -> Result<(Profile, View)> {
        let mut profile = input::merge(
            self.files.iter().map(|path| input::read_file(path)).collect::<Result<_>>()?,
        );
        if let Some(name) = self.event.as_deref().filter(|name| profile.event_named(name).is_none())
        {
            let known: Vec<_> = profile.events().map(|(_, event)| &*event.name).collect();
            return Err(usage(
                format!("the input has no event `{name}`"),
                format!("one of {}", known.join(", ")),
            ));
        }
        if self.matchers.is_some() || self.event.is_some() {
            profile = profile.filtered(&Filter {
                matchers: self.matchers.clone().unwrap_or_default(),
                event: self.event.clone(),
                ..Filter::default()
            });
        }
        if profile.is_empty() {
            log::warn!("no samples are in the input, or none match");
        }
        let names: Vec<_> = self
            .files
            .iter()
            .map(|path| path.file_name().unwrap_or_default().to_string_lossy())
            .collect();
        let view = View::of(
            &profile,
            crate::text::shortened(&names.join(", "), 100).into(),
            &self.group_by,
        );
        Ok((profile, view))
    }
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let outputs = arguments.outputs.check(None, Account::behind_sudo().as_ref())?;
    if outputs.is_empty() {
        return Err(usage(
            "nothing to write",
            "add -o FILE, such as -o flamegraph.svg, or -o - for folded text",
        ));
    }
    let (profile, view) = arguments.inputs.read()?;
    output::write_profile(&outputs, &profile, &view).map(|()| 0)
}
