//! `pilotlight annotate`

use anyhow::Result;
use formats::Annotation;
use model::KeptLabels;

use super::frames::{SourceRoots, TableFrames};
use super::output;
use super::question::Question;
use crate::report::Annotated;

#[derive(clap::Args)]
#[command(mut_arg("group_by", |option| option.hide(true).conflicts_with("function")))]
pub struct Arguments {
    /// A function's name, or a part of it
    function: String,
    #[command(flatten)]
    question: Question,
    #[command(flatten)]
    frames: TableFrames,
    #[command(flatten)]
    sources: SourceRoots,
    /// How many of the functions that match to print
    #[arg(long, value_name = "N", default_value = "3", help_heading = "Output")]
    top: usize,
    /// Print JSON
    #[arg(long, help_heading = "Output")]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let whole = arguments
        .question
        .profile(KeptLabels::Only(Annotation::LABELS.map(String::from).into()))?;
    let (profile, event) = (
        whole.hiding(arguments.frames.hiding_for(arguments.question.narrowing.matchers.as_ref())),
        whole.main_event().unwrap_or_default(),
    );
    let annotated = Annotated::of(
        &profile,
        event,
        &arguments.function,
        arguments.top,
        &arguments.sources.finder(),
    )?;
    annotated.warnings().for_each(|warning| log::warn!("{warning}"));
    output::print(&if arguments.json {
        format!("{:#}", annotated.json())
    } else {
        annotated.text()
    })
    .map(|()| 0)
}
