//! `pilotlight top`

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use agent::{Config, Finder, Fleet, Manner, Moment, Past, Run, Selection, StopSignals, parse_url};
use anyhow::Result;
use engine::Outlets;
use formats::View;
use model::text::parse_duration;
use model::{Counts, Filter, KeptLabels, Matchers, Profile, causes, label};

use super::frames::TableFrames;
use super::sampling::Sampling;
use super::{output, summary};
use crate::report::top_functions;
use crate::sudo;
use crate::top::{HeldOutput, Recent, Screen, Top};

const WINDOW: Duration = Duration::from_secs(1);
const KEY_TICK: Duration = Duration::from_millis(30);
const AGENT_TICK: Duration = Duration::from_secs(2);
const PLAIN_DURATION: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[command(after_help = "With no target, top profiles the whole host, at 199 Hz. \
    When piped, it samples for 3 s, or -d, or until the command ends, and prints one table.")]
pub struct Arguments {
    #[command(flatten)]
    pub sampling: Sampling,
    #[command(flatten)]
    frames: TableFrames,
    /// How much of the recent past the table covers [default: 5s; 30s of an agent]
    #[arg(long, value_name = "TIME", value_parser = parse_over, help_heading = "Selection")]
    over: Option<Duration>,
    /// Keep the samples whose labels match
    #[arg(long = "match", value_name = "MATCHERS", help_heading = "Selection")]
    matchers: Option<Matchers>,
    /// How many functions to print when piped
    #[arg(long, value_name = "N", default_value = "25", help_heading = "Selection")]
    top: usize,
    /// Follow this agent, and sample nothing; alone, the local one
    #[arg(long, value_name = "URL", value_parser = parse_url, conflicts_with = "target", num_args = 0..=1, default_missing_value = agent::DEFAULT_ADDRESS, help_heading = "Source")]
    agent: Option<String>,
    /// The agent's bearer token
    #[arg(long, value_name = "FILE", env = "PILOTLIGHT_TOKEN_FILE", help_heading = "Source")]
    token_file: Option<PathBuf>,
    /// Trust this PEM certificate for HTTPS
    #[arg(long, value_name = "FILE", help_heading = "Source")]
    ca_file: Option<PathBuf>,
}

fn parse_over(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?)
        .filter(|over| (WINDOW..=Duration::from_secs(300)).contains(over))
        .ok_or_else(|| "the table covers between 1s and 5m; for more, use `query`".into())
}

pub fn run(mut arguments: Arguments) -> Result<u8> {
    if arguments.agent.is_none() && arguments.sampling.wants_sudo() {
        return sudo::run_again();
    }
    let is_live = std::io::stdout().is_terminal()
        && std::env::var_os("TERM").is_none_or(|kind| kind != "dumb");
    match (arguments.agent.clone(), is_live) {
        (Some(url), _) => arguments.follow(url, is_live),
        (None, true) => agent::block_on(arguments.watch()),
        (None, false) => {
            arguments.sampling.end_after(PLAIN_DURATION);
            agent::block_on(arguments.sample_once())
        }
    }
}

impl Arguments {
    fn filter(&self) -> Filter {
        let labels = KeptLabels::Only(View::root_labels(&[label::PID.into()]));
        Filter { matchers: self.matchers.clone().unwrap_or_default(), labels, ..Filter::default() }
    }

    fn print(&self, profile: &Profile) -> Result<()> {
        match profile.main_event() {
            Some(event) if !profile.is_empty() => output::print(&top_functions(
                &profile.hiding(self.frames.hiding_for(self.matchers.as_ref())),
                event,
                self.top,
            )),
            _ => output::print("no samples fell: the target was idle, or nothing matches"),
        }
    }

    async fn sample_once(&self) -> Result<u8> {
        let counts = Arc::new(Counts::default());
        let config = self.sampling.over(Config::watching())?;
        let run = Run::start(config, Outlets::default(), counts.clone())?;
        let (profile, ender) = run.until_end(None, || true).await?;
        self.print(&profile.filtered(&self.filter()))?;
        super::logging::say(&summary::counts_in_full(&counts));
        Ok(ender.status().await)
    }

    async fn watch(&self) -> Result<u8> {
        let (sender, closed) = mpsc::sync_channel(16);
        let counts = Arc::new(Counts::default());
        let on_close = Box::new(move |window| drop(sender.try_send(window)));
        let mut config = self.sampling.over(Config::watching())?;
        config.engine.window = Some(WINDOW);
        let held = HeldOutput::start()?;
        let run =
            Run::start(config, Outlets { streams: Vec::new(), on_close: Some(on_close) }, counts)?;
        let mut recent = Recent::new(self.over.unwrap_or(Duration::from_secs(5)), self.filter());
        let (mut screen, mut top) = (
            Screen::enter(&held)?,
            Top::new(self.sampling.title(), self.frames.hiding_for(self.matchers.as_ref())),
        );
        let on_tick = || {
            closed.try_iter().for_each(|window| top.show(recent.add(&window)));
            screen.attend(&mut top)
        };
        let (last, ender) = run.until_end(Some(KEY_TICK), on_tick).await?;
        drop(screen);
        let status = ender.status().await;
        drop(held);
        // A command may end before anyone has read the screen.
        if !top.was_quit() {
            closed.try_iter().for_each(|window| drop(recent.add(&window)));
            self.print(&recent.add(&last))?;
        }
        Ok(status)
    }

    fn follow(&self, url: String, is_live: bool) -> Result<u8> {
        let finder = Finder {
            urls: vec![url.clone()],
            token_file: self.token_file.clone(),
            ..Finder::default()
        };
        let remote = Fleet::new(finder, self.ca_file.clone(), Manner::OF_COMMAND)?;
        let since = Moment::Ago(self.over.unwrap_or(Duration::from_secs(30)));
        let filter = Filter { labels: KeptLabels::Only(vec![label::PID.into()]), ..self.filter() };
        let ask = move || {
            let selection = Selection::new(Some(since), None, filter.clone());
            let selection = selection.map_err(anyhow::Error::msg)?;
            remote.profile(&selection, &[]).map(|answer| answer.profile)
        };
        let first = ask()?;
        if !is_live {
            return self.print(&first).map(|()| 0);
        }
        let (sender, answers) = mpsc::sync_channel(1);
        std::thread::spawn(move || {
            std::thread::sleep(AGENT_TICK);
            while sender.send(ask()).is_ok() {
                std::thread::sleep(AGENT_TICK);
            }
        });
        let end = self.sampling.duration().map(|duration| Instant::now() + duration);
        agent::block_on(async {
            let (mut signals, held) = (StopSignals::catch()?, HeldOutput::start()?);
            let (mut screen, mut top) = (
                Screen::enter(&held)?,
                Top::new(url, self.frames.hiding_for(self.matchers.as_ref())),
            );
            top.show(first);
            while screen.attend(&mut top) && end.is_none_or(|end| Instant::now() < end) {
                match answers.try_recv() {
                    Ok(Ok(profile)) => top.show(profile),
                    Ok(Err(error)) => top.warn(causes(&error)),
                    Err(_) => {}
                }
                if tokio::time::timeout(KEY_TICK, signals.next()).await.is_ok() {
                    break;
                }
            }
            Ok(0)
        })
    }
}
