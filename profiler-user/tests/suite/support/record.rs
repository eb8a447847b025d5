//! Running `pilotlight record`, and reading its folded text and its counts.

use std::fs;

use serde_json::Value;

use super::folded::Profile;
use super::host::{on_one_cpu, pilotlight};
use super::process::{Finished, Process};
use super::runtime::{WITHOUT_PRIORITY, with_priority};
use super::scratch::Scratch;

/// `record`'s default frequency.
pub const HERTZ: f64 = 997.0;

/// The default ring holds a tenth of a second of copied stacks. A busy or emulated machine can keep
/// the profiler from it for longer.
pub const RING: &str = "--ring-size=32MiB";

/// Runs `pilotlight record ARGUMENTS`, which must succeed.
#[track_caller]
pub fn record(arguments: &[&str]) -> Recorded {
    Recording::start(arguments).finish(0)
}

pub struct Recording {
    pub process: Process,
    files: Scratch,
}

impl Recording {
    pub fn start(arguments: &[&str]) -> Self {
        let files = Scratch::new();
        let [folded, pprof, stats] =
            ["profile.folded", "profile.pb.gz", "stats.json"].map(|name| files.path(name));
        let outputs = ["-o", &folded, "-o", &pprof, "--stats", &stats];
        let has_ring = arguments.iter().any(|word| word.starts_with("--ring-size"));
        let ring = (!has_ring).then_some(RING);
        let process =
            Process::spawn(pilotlight().arg("record").args(outputs).args(ring).args(arguments));
        Self { process, files }
    }

    /// For a command that the profiler must not fall behind, as one whose files soon go. They share
    /// a CPU, so that they stall together, and the profiler comes first on it.
    pub fn in_step(options: &[&str], command: &[&str]) -> Self {
        let arguments = [options, &["--"], &WITHOUT_PRIORITY, command].concat();
        on_one_cpu(|| with_priority(|| Self::start(&arguments)))
    }

    #[track_caller]
    pub fn await_sampling(&self) {
        self.process.await_sampling();
    }

    #[track_caller]
    pub fn finish(self, status: i32) -> Recorded {
        let output = self.process.finish();
        output.assert_status(status);
        let folded = self.files.read("profile.folded");
        let stats: Value = serde_json::from_str(&self.files.read("stats.json")).unwrap();
        // Shown if the test fails: it has the reasons for lost samples and truncated stacks.
        println!("{stats}");
        Recorded { profile: Profile::parse(&folded), folded, stats, output, files: self.files }
    }
}

pub struct Recorded {
    pub profile: Profile,
    pub folded: String,
    pub output: Finished,
    stats: Value,
    files: Scratch,
}

impl Recorded {
    pub fn pprof(&self) -> String {
        self.files.path("profile.pb.gz")
    }

    /// How many samples the profile holds. Folded text counts their weights.
    pub fn samples_kept(&self) -> u64 {
        self.samples_from(|_| true)
    }

    pub fn samples_truncated(&self) -> u64 {
        self.samples_from(|root| root == Some("[truncated]"))
    }

    fn samples_from(&self, is_wanted_root: impl Fn(Option<&str>) -> bool) -> u64 {
        let bytes = fs::read(self.pprof()).unwrap();
        let profile = formats::input::parse(&bytes).unwrap();
        let root = |stack| Some(profile.string(profile.frame(*profile.stack(stack).first()?).name));
        let wanted = profile.samples().filter(|(key, _)| is_wanted_root(root(key.stack)));
        wanted.map(|(_, value)| value.samples).sum()
    }

    /// A count from `--stats`, such as `samples` or `truncated_by_reason/too_deep`.
    #[track_caller]
    pub fn stat(&self, path: &str) -> u64 {
        let count = self.stats.pointer(&format!("/{path}")).and_then(Value::as_u64);
        count.unwrap_or_else(|| panic!("no {path} in {}", self.stats))
    }
}
