//! `pilotlight convert`

use std::path::PathBuf;

use anyhow::Result;
use formats::replay::{self, Input};
use formats::{Format, View};
use host::Account;
use model::{KeptLabels, Profile, usage};

use super::files;
use super::frames::Frames;
use super::narrowing::Narrowing;
use super::output::{self, Output, Outputs};
use super::recordings::Recordings;
use super::streams::Streams;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    outputs: Outputs,
    #[command(flatten)]
    frames: Frames,
}

/// Profiles in files.
#[derive(clap::Args)]
pub struct Inputs {
    /// Folded stacks, pprof, perf.data or another profiler's file; `-` is standard input
    #[arg(required = true, value_name = "INPUT")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    narrowing: Narrowing,
    #[command(flatten)]
    recordings: Recordings,
}

impl Inputs {
    pub fn read(&self) -> Result<(Profile, View)> {
        self.select(files::read(&self.files, &self.recordings)?)
    }

    /// As `read`, and writes each sample to `outputs` on the way.
    fn read_streaming(&self, outputs: Vec<Output>) -> Result<(Profile, View)> {
        if outputs.iter().any(|output| output.format == Format::Perf) {
            let advice = "write .folded, .svg, .html, .pb.gz or .speedscope.json";
            return Err(usage("only `record` writes perf.data", advice));
        }
        let cause = "single samples come only from `record`, or from one whole perf.data file";
        let advice = "give one perf.data file and no selection, or write .folded, .svg or .pb.gz";
        let refusal = || usage(cause, advice);
        let ([path], false) = (&self.files[..], self.narrowing.drops_samples()) else {
            return Err(refusal());
        };
        let options = self.recordings.options()?;
        let Input::Recording(recording) = replay::open(path)? else { return Err(refusal()) };
        let (events, extras) = (recording.reader.events(), recording.reader.description().extras());
        let (streams, writers) = Streams::open(outputs, events, extras)?;
        let profile = recording.replay(&options, writers)?;
        streams.finish()?;
        self.select(profile)
    }

    fn select(&self, profile: Profile) -> Result<(Profile, View)> {
        let profile = self
            .narrowing
            .focused(files::narrowed(profile, &self.narrowing.filter(KeptLabels::All))?);
        let view = View::of(&profile, files::title(&self.files), &self.narrowing.group_by);
        Ok((profile, view))
    }
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let outputs = arguments.outputs.check_with_streams(None, Account::behind_sudo().as_ref())?;
    if outputs.is_empty() {
        let advice = "add -o FILE, such as -o flamegraph.svg, or -o - for folded text";
        return Err(usage("nothing to write", advice));
    }
    let hiding = arguments.frames.hiding();
    let (streamed, outputs) = output::streamed_apart(outputs, hiding)?;
    let inputs = &arguments.inputs;
    let (profile, view) =
        if streamed.is_empty() { inputs.read() } else { inputs.read_streaming(streamed) }?;
    let is_left_out = |(event, _)| event != view.event && profile.total(event).weight > 0;
    if profile.events().any(is_left_out)
        && outputs.iter().any(|output| matches!(output.format, Format::Folded | Format::Svg))
    {
        log::warn!(
            "folded text and flame graphs hold one event, here {}; choose another with --event",
            profile.event(view.event).name
        );
    }
    output::write_profile(&outputs, &profile.hiding(hiding), &view).map(|()| 0)
}
