//! `pilotlight convert`

use std::path::PathBuf;

use anyhow::Result;
use formats::replay::{self, Input};
use formats::{Format, View, input};
use host::Account;
use model::{KeptLabels, Profile, usage};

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
}

/// Profiles in files.
#[derive(clap::Args)]
pub struct Inputs {
    /// Folded stacks, pprof or perf.data; `-` is standard input
    #[arg(required = true, value_name = "INPUT")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    narrowing: Narrowing,
    #[command(flatten)]
    recordings: Recordings,
}

impl Inputs {
    pub fn read(&self) -> Result<(Profile, View)> {
        let options = self.recordings.options()?;
        let profiles = self.files.iter().map(|path| replay::read_file(path, &options));
        self.select(input::merge(profiles.collect::<Result<_>>()?))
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

    fn select(&self, mut profile: Profile) -> Result<(Profile, View)> {
        if let Some(name) = &self.narrowing.event
            && profile.event_named(name).is_none()
        {
            let known: Vec<_> = profile.events().map(|(_, event)| &*event.name).collect();
            let cause = format!("the input has no event `{name}`");
            return Err(usage(cause, format!("one of {}", known.join(", "))));
        }
        if self.narrowing.drops_samples() {
            profile = profile.filtered(&self.narrowing.filter(KeptLabels::All));
        }
        if profile.is_empty() {
            log::warn!("no samples are in the input, or none match");
        }
        let names = self.files.iter().map(|path| path.file_name().unwrap_or_default());
        let names: Vec<_> = names.map(|name| name.to_string_lossy()).collect();
        let title = model::text::shortened(&names.join(", "), 100).into();
        let view = View::of(&profile, title, &self.narrowing.group_by);
        Ok((profile, view))
    }
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let outputs = arguments.outputs.check_with_streams(None, Account::behind_sudo().as_ref())?;
    if outputs.is_empty() {
        let advice = "add -o FILE, such as -o flamegraph.svg, or -o - for folded text";
        return Err(usage("nothing to write", advice));
    }
    let (streamed, outputs): (Vec<_>, Vec<_>) =
        outputs.into_iter().partition(|output| output.format.is_streamed());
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
    output::write_profile(&outputs, &profile, &view).map(|()| 0)
}
