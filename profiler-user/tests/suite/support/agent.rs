//! Running `pilotlight agent` on a free port.

use std::process::Command;

use super::folded::Profile;
use super::host::{self, pilotlight};
use super::http::{self, Response};
use super::process::{Finished, Process};
use super::scratch::Scratch;
use super::wait;

/// Options for a test that allows no lost sample or truncated stack. Until the agent has taught the
/// kernel, each sample is a copy of the stack, and the defaults last only a fraction of a second.
pub const ROOM: [&str; 2] = ["--snapshot-budget=64MiB", "--ring-size=16MiB"];

pub struct Agent {
    pub process: Process,
    pub address: String,
    _data: Option<Scratch>,
}

impl Agent {
    /// Returns once the agent is sampling.
    pub fn start(arguments: &[&str]) -> Self {
        Self::start_with(pilotlight(), arguments)
    }

    pub fn start_with(pilotlight: Command, arguments: &[&str]) -> Self {
        let data = Scratch::new();
        let agent = Self::launch(&mut agent_command(pilotlight, data.folder(), arguments));
        Self { _data: Some(data), ..agent }
    }

    /// With a data folder that outlives it.
    pub fn start_in(folder: &str, arguments: &[&str]) -> Self {
        Self::launch(&mut agent_command(pilotlight(), folder, arguments))
    }

    /// For a whole command line, which must name a target and a free port.
    pub fn launch(command: &mut Command) -> Self {
        let process = Process::spawn(command);
        let address = process.await_output("stderr", "listening on http://");
        let address = address.split([' ', '/']).next().unwrap().to_owned();
        let agent = Self { process, address, _data: None };
        wait::until("the agent to be ready", || agent.get("/readyz").status == 200);
        agent
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Ends it as a service manager does.
    #[track_caller]
    pub fn stop(self) -> Finished {
        self.process.signal(libc::SIGTERM);
        let finished = self.process.finish();
        finished.assert_status(0);
        finished
    }

    pub fn get(&self, path: &str) -> Response {
        http::get(&self.address, path)
    }

    /// Waits until the agent's profile satisfies `condition`.
    pub fn await_profile(&self, condition: impl Fn(&Profile) -> bool) -> Profile {
        wait::until_some("the agent's profile to fill", || {
            let profile = Profile::parse(&self.get("/api/v1/profile").assert_status(200).text());
            condition(&profile).then_some(profile)
        })
    }

    /// Waits until a scrape satisfies `condition`.
    pub fn await_metrics(&self, condition: impl Fn(&Metrics) -> bool) -> Metrics {
        wait::until_some("the agent's metrics to rise", || {
            let metrics = Metrics { text: self.get("/metrics").assert_status(200).text() };
            condition(&metrics).then_some(metrics)
        })
    }

    /// Waits until every sample of the past is in a closed window.
    pub fn settled(&self) -> Metrics {
        // The agent lets its windows drift from the wall clock by 50 ms.
        let past = jiff::Timestamp::now().as_millisecond() as f64 / 1e3 + 0.1;
        self.await_metrics(|it| it.sum("pilotlight_last_window_timestamp_seconds", &[]) > past);
        // That scrape may have read its counters before the window closed.
        self.await_metrics(|_| true)
    }
}

/// `pilotlight agent` on a free port.
pub fn agent_command(mut pilotlight: Command, folder: &str, arguments: &[&str]) -> Command {
    let has_target = arguments.iter().any(|word| ["-p", "--cgroup", "--"].contains(word));
    assert!(has_target || host::is_guest(), "with no target, it would profile the whole host");
    // Tests sample far faster than the default budget allows. A flag still overrides this.
    pilotlight.env("PILOTLIGHT_MAX_CPU", "100%");
    pilotlight.args(["agent", "--listen", "127.0.0.1:0", "--data-dir", folder]).args(arguments);
    pilotlight
}

pub struct Metrics {
    pub text: String,
}

impl Metrics {
    /// The sum of the series of `name` that have all of `labels`, each as `mode="user"`.
    pub fn sum(&self, name: &str, labels: &[&str]) -> f64 {
        self.text
            .lines()
            .filter(|line| line.split(['{', ' ']).next() == Some(name))
            .filter(|line| labels.iter().all(|label| line.contains(label)))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }

    /// Those of running threads.
    pub fn samples(&self) -> f64 {
        let sum = |unwound| self.sum("pilotlight_samples_total", &[unwound]);
        sum(r#"unwound="kernel""#) + sum(r#"unwound="user""#)
    }
}
