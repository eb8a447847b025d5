//! `pilotlight record`

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use agent::{Config, Run};
use anyhow::Result;
use engine::Outlets;
use formats::{Format, View};
use indicatif::{ProgressBar, ProgressStyle};
use model::{Counts, Event, Filter, Hiding, Kill, Profile, usage};

use super::frames::TableFrames;
use super::logging::{TERMINAL, say};
use super::output::{self, Destination, Output, Outputs};
use super::sampling::Sampling;
use super::streams::Streams;
use super::summary;
use crate::report::{top_functions, wakers};
use crate::{browser, sudo};

const TOP_FUNCTIONS: usize = 10;
const PROGRESS_TICK: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[command(after_help = "With no -o, the flame graph goes to flamegraph.svg.")]
pub struct Arguments {
    #[command(flatten)]
    pub sampling: Sampling,
    #[command(flatten)]
    outputs: Outputs,
    #[command(flatten)]
    frames: TableFrames,
    /// Run the command this many times, so that `diff` can judge by how much runs differ
    #[arg(long, value_name = "N", requires = "command", conflicts_with_all = ["duration", "pid", "cgroup", "all"], value_parser = clap::value_parser!(u16).range(1..=1000), help_heading = "Sampling")]
    repeat: Option<u16>,
    /// Write the counts of samples, lost and truncated as JSON
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    stats: Option<PathBuf>,
    /// Open the result in a browser; with no -o, that is flamegraph.html
    #[arg(long, help_heading = "Output")]
    open: bool,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let launched_ns = host::clock::monotonic_ns();
    let sampling = &arguments.sampling;
    let target = sampling.required_target()?;
    if sampling.wants_sudo() {
        return sudo::run_again();
    }
    let account = sampling.account();
    let runs = arguments.repeat.unwrap_or(1);
    let mut config = Config { runs, ..sampling.over(Config::recording())? };
    let default = if arguments.open { "flamegraph.html" } else { "flamegraph.svg" };
    let outputs = arguments.outputs.check_with_streams(Some(default), account.as_ref())?;
    let shown = arguments.open.then(|| page_among(&outputs)).transpose()?;
    let check = |path| Destination::check(path, account.as_ref());
    let statistics = arguments.stats.as_deref().map(check).transpose()?;
    let mut destinations = outputs.iter().map(|output| &output.destination).chain(&statistics);
    config.diverts_output = destinations.any(Destination::is_standard_output);
    let hiding = arguments.frames.of_files.hiding();
    let (streamed, outputs) = output::streamed_apart(outputs, hiding)?;

    let has_wall = config.engine.events.iter().any(|event| event.name == Event::WALL);
    if !streamed.is_empty() && (has_wall || config.engine.tuning.has_wakers) {
        let cause = ".data and .jsonl files hold single samples, and -e wall and --wakers join several into one";
        return Err(usage(cause, "-o FILE.pb.gz, or plain -e off-cpu"));
    }

    if !streamed.is_empty() && config.engine.tuning.memory.events.iter().any(Option::is_some) {
        return Err(usage(
            ".data and .jsonl files hold single samples, and no memory profile",
            "-o FILE.pb.gz",
        ));
    }

    if runs > 1 && config.engine.events.iter().any(|event| event.event().is_level()) {
        return Err(usage(
            "--repeat adds runs up, and heap and resident are read once, at the end",
            "-e alloc, or one run",
        ));
    }

    agent::block_on(async {
        let counts = Arc::new(Counts::default());
        let (streams, writers) = Streams::open(streamed, &config.engine.events, config.extras)?;
        let outlets = Outlets { streams: writers, on_close: None };
        let run = Run::start(config, outlets, counts.clone())?;
        let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}")?;
        let progress = TERMINAL.add(ProgressBar::no_length().with_style(style));
        let target = model::text::printable(&target.to_string()).into_owned();
        let show_progress = || {
            let counts = summary::count_line(&counts);
            progress.set_message(format!("{counts}  (sampling {target}; Ctrl-C stops)"));
            progress.tick();
            // What the command prints next overwrites the line, and does not follow it.
            let _ = io::stderr().write_all(if progress.is_hidden() { b"" } else { b"\r" });
            true
        };
        let ended =
            run.until_end((!progress.is_hidden()).then_some(PROGRESS_TICK), show_progress).await;
        progress.finish_and_clear();
        let (profile, ender) = ended?;

        let (profile, of_memory) = without_companions(profile, sampling);
        report(&profile, arguments.frames.hiding(), &counts);
        of_memory.iter().for_each(|text| say(text));
        let view = View::of(&profile, sampling.title(), &sampling.group_by());
        if profile.events().len() > 1
            && outputs.iter().any(|output| matches!(output.format, Format::Folded | Format::Svg))
        {
            log::warn!(
                "folded text and flame graphs hold one event, here {}; pprof holds them all",
                profile.event(view.event).name
            );
        }
        let written =
            output::write_profile(&outputs, &profile.hiding(hiding), &view).and(streams.finish());
        if let Some(destination) = statistics {
            destination
                .write(|out| writeln!(out, "{:#}", summary::statistics(&counts, launched_ns)))?;
        }
        if let (Some(path), Ok(())) = (shown, &written) {
            browser::open(path.as_os_str(), account.clone(), sampling.environment()?);
        }
        let status = ender.status().await;
        written.map(|()| status)
    })
}

/// Leaves out the events that only came along with `heap`, and returns what they had to say.
fn without_companions(profile: Profile, sampling: &Sampling) -> (Profile, Vec<String>) {
    let kills = profile.kills();
    let notes =
        profile.explained_memory().into_iter().chain(kills.iter().map(Kill::to_string)).collect();
    let unwanted_events: &[_] =
        match (sampling.names_event(Event::RESIDENT), sampling.names_event(Event::OOM_KILL)) {
            _ if !sampling.names_event(Event::HEAP) => return (profile, notes),
            (false, false) => &[Event::RESIDENT, Event::OOM_KILL],
            (false, true) => &[Event::RESIDENT],
            (true, false) => &[Event::OOM_KILL],
            (true, true) => &[],
        };
    (profile.filtered(&Filter { unwanted_events, ..Filter::default() }), notes)
}

/// The file that a browser shows best.
fn page_among(outputs: &[Output]) -> Result<PathBuf> {
    let file_of = |format| {
        let mut fitting = outputs.iter().filter(|output| output.format == format);
        fitting.find_map(|output| output.destination.file())
    };
    let path = file_of(Format::Html).or(file_of(Format::Svg)).ok_or_else(|| {
        usage("--open needs a file that a browser can show", "add -o profile.html")
    })?;
    Ok(std::path::absolute(path)?)
}

fn report(whole: &Profile, hiding: Hiding, counts: &Counts) {
    let profile = &whole.hiding(hiding);
    for (event, _) in profile.events() {
        if profile.total(event).samples > 0 {
            say(&format!(
                "\n{}{}\n",
                top_functions(profile, event, TOP_FUNCTIONS),
                wakers(profile, event, TOP_FUNCTIONS)
            ));
        }
        summary::idle_time(whole, event, hiding).inspect(|text| say(text));
        whole.wait_notes(event).iter().for_each(|note| log::warn!("{note}"));
    }
    say(&summary::counts_in_full(counts));
    if let Some(text) = summary::unnamed_files(profile, profile.main_event().unwrap_or_default()) {
        say(&text);
    }
    if whole.is_empty() && counts.total_lost() == 0 {
        let is_of_memory =
            [Event::HEAP, Event::ALLOC].iter().any(|name| profile.event_named(name).is_some());
        say(match profile.event_named(Event::CPU) {
            None if is_of_memory && counts.samples() > 0 => {
                "all that was sampled had been freed by the end\n  try: -d to end the recording before the program does, or -e alloc"
            }
            None if is_of_memory => {
                "no allocation was seen: there were few, or the program's allocator is out of reach. A static or set-user-ID program cannot preload the sampler, and its malloc can be probed only if it has symbols\n  try: a dynamic or unstripped build, or -e resident for its size"
            }
            Some(_) => {
                "no samples fell: the target used almost no CPU time\n  try: a longer run, a higher -F, or -e wall or -e off-cpu to see where it waits"
            }
            None => {
                "no samples fell: the event did not occur in the target\n  try: a longer run, -c 1, or another event"
            }
        });
    }
}
