//! Running `pilotlight record`, and reading its folded text and its counts.

use std::fs;

use serde_json::Value;

use super::folded::Profile;
use super::host::{is_guest, pilotlight};
use super::process::{Finished, Process};
use super::scratch::Scratch;
use super::wait;

/// `record`'s default frequency.
pub const HERTZ: f64 = 997.0;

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
        // An emulated CPU empties the ring many times slower, while the timer keeps its pace.
        let needs_room = is_guest() && !arguments.contains(&"--ring-size");
        let ring = needs_room.then_some("--ring-size=32MiB");
        let process =
            Process::spawn(pilotlight().arg("record").args(outputs).args(ring).args(arguments));
        Self { process, files }
    }

    /// Waits until it has a perf event open, which is as near to "sampling" as can be seen.
    pub fn await_sampling(&self) {
        wait::until("record to open its events", || {
            assert!(!self.process.has_ended(), "record ended early");
            let descriptors = fs::read_dir(format!("/proc/{}/fd", self.process.pid())).unwrap();
            descriptors
                .filter_map(|descriptor| fs::read_link(descriptor.ok()?.path()).ok())
                .any(|file| file.as_os_str() == "anon_inode:[perf_event]")
        });
    }

    #[track_caller]
    pub fn finish(self, status: i32) -> Recorded {
        let output = self.process.finish();
        output.assert_status(status);
        let folded = self.files.read("profile.folded");
        let stats = serde_json::from_str(&self.files.read("stats.json")).unwrap();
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
    /// How many samples the profile holds. Folded text counts their weights.
    pub fn samples_kept(&self) -> u64 {
        self.samples_from(|_| true)
    }

    pub fn samples_truncated(&self) -> u64 {
        self.samples_from(|root| root == Some("[truncated]"))
    }

    fn samples_from(&self, is_wanted_root: impl Fn(Option<&str>) -> bool) -> u64 {
        let bytes = fs::read(self.files.path("profile.pb.gz")).unwrap();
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
