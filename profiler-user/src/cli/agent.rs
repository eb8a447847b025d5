//! `pilotlight agent`

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;

use super::logging::say;
use super::sampling::{Purpose, Sampling};
use super::sudo;
use crate::counts::Counts;
use crate::export::metrics::Metrics;
use crate::pipeline::Windows;
use crate::server::{self, Agent, Recent};
use crate::text::parse_duration;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub sampling: Sampling,
    /// Where to serve HTTP
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7411", help_heading = "Agent")]
    listen: String,
    /// Where history is kept
    #[arg(long, value_name = "DIR", default_value = "/var/lib/pilotlight", help_heading = "Agent")]
    data_dir: PathBuf,
    /// How often samples are closed into a profile
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_window, help_heading = "Agent")]
    window: Duration,
}

fn parse_window(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(100)..=Duration::from_secs(3600);
    Some(parse_duration(text)?)
        .filter(|window| allowed.contains(window))
        .ok_or_else(|| "a window is between 100ms and 1h".into())
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    if arguments.sampling.wants_sudo() {
        return sudo::run_again();
    }
    super::block_on(async {
        let listener = server::bind(&arguments.listen).await?;
        let counts = Arc::new(Counts::default());
        let metrics = Arc::new(Metrics::new(counts.clone())?);
        let recent = Arc::new(Mutex::new(Recent::default()));
        let on_close = {
            let (metrics, recent) = (metrics.clone(), recent.clone());
            move |window| {
                metrics.add_window(&window);
                recent
                    .lock()
                    .into_iter()
                    .next()
                    .map(|mut recent| recent.push(window))
                    .unwrap_or_default()
            }
        };
        let run = arguments.sampling.start(
            &Purpose::ALWAYS_ON,
            Some(Windows { length: arguments.window, on_close: Box::new(on_close) }),
            counts,
        )?;
        say(&format!("listening on http://{}", listener.local_addr()?));
        let agent = Agent {
            metrics,
            recent,
            viewer: run.viewer(),
            root_labels: arguments.sampling.root_labels(),
        };
        tokio::spawn(server::serve(listener, agent.routes()));
        let (_, ender) = run.until_end(None, || true).await?;
        Ok(ender.status().await)
    })
}
