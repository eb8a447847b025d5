//! The program in `tests/stand_in`, which takes the place of Pyroscope and of an OTLP receiver.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use serde::Deserialize;

use super::process::Process;
use super::scratch::Scratch;
use super::{http, wait};

pub type Stacks = BTreeMap<String, u64>;

/// One of its programs, under the Python that `cargo xtask test` sets up.
pub fn python(program: &str) -> Command {
    let package = env!("CARGO_MANIFEST_DIR");
    let python = format!("{package}/../target/stand-in/bin/python");
    assert!(Path::new(&python).exists(), "there is no {python}\n  try: cargo xtask test");
    let mut command = Command::new(python);
    command.args(["-B", &format!("{package}/tests/stand_in/{program}")]);
    command
}

#[derive(Debug, Deserialize)]
pub struct Push {
    pub time: f64,
    pub path: String,
    pub headers: BTreeMap<String, String>,
    pub step: String,
    refusal: String,
    pub profiles: Vec<Received>,
}

#[derive(Debug, PartialEq, Deserialize)]
pub struct Received {
    pub id: String,
    pub labels: BTreeMap<String, String>,
    pub start_ns: i64,
    pub types: Vec<String>,
    pub period: u64,
    pub stacks: Stacks,
    pub sample_labels: BTreeMap<String, String>,
    pub requests: Vec<BTreeMap<String, String>>,
}

pub struct StandIn {
    _process: Process,
    pub address: String,
    pub url: String,
    pub files: Scratch,
}

impl StandIn {
    /// `server.py` describes plans.
    pub fn start(plan: &str) -> Self {
        Self::with_tls(plan, &[])
    }

    pub fn with_tls(plan: &str, pem_files: &[&str]) -> Self {
        let files = Scratch::new();
        let process =
            Process::spawn(python("server.py").args([files.folder(), plan]).args(pem_files));
        let address = process.await_output("stdout", "listening on ");
        let url = format!("http{}://{address}", if pem_files.is_empty() { "" } else { "s" });
        Self { _process: process, address, url, files }
    }

    pub fn follow(&self, plan: &str) {
        http::get(&self.address, &format!("/plan/{plan}")).assert_status(200);
    }

    /// Every request so far. Fails if one broke a rule.
    pub fn pushes(&self) -> Vec<Push> {
        let log = self.files.read("log.jsonl");
        let whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let pushes: Vec<Push> =
            whole_lines.map(|line| serde_json::from_str(line).unwrap()).collect();
        pushes.iter().for_each(|push| assert_eq!(push.refusal, "", "a push broke this rule"));
        pushes
    }

    pub fn await_step(&self, step: &str, times: usize) {
        wait::until(step, || {
            self.pushes().iter().filter(|push| push.step == step).count() >= times
        });
    }

    /// The profiles that were answered with success, in the order of their arrival.
    pub fn accepted(&self) -> Vec<Received> {
        let pushes = self.pushes().into_iter().filter(|push| push.step == "ok");
        pushes.flat_map(|push| push.profiles).collect()
    }
}

pub fn sum<'a>(profiles: impl IntoIterator<Item = &'a Received>) -> Stacks {
    let mut sums = Stacks::new();
    for (stack, value) in profiles.into_iter().flat_map(|profile| &profile.stacks) {
        *sums.entry(stack.clone()).or_default() += value;
    }
    sums
}
