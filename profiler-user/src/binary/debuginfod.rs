//! Debug files from the servers in `DEBUGINFOD_URLS`, fetched on a thread of their own into a
//! bounded cache. Nothing is contacted unless that variable is set.

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use foldhash::HashMap;

const MAX_CACHE_BYTES: u64 = 1 << 30;
const MAX_FILE_BYTES: u64 = MAX_CACHE_BYTES / 2;
const MAX_QUEUED: usize = 64;
const MAX_REMEMBERED: usize = 1 << 14;
const CONNECT_TIME: Duration = Duration::from_secs(5);
const FETCH_TIME: Duration = Duration::from_secs(90);
/// How long a server's "not here" is believed.
const RETRY_AFTER: Duration = Duration::from_secs(3600);

pub struct Debuginfod {
    cache: PathBuf,
    requests: SyncSender<String>,
    /// Each build ID that was tried, and whether it came.
    outcomes: Receiver<(String, bool)>,
    asked: HashMap<String, Instant>,
    /// What is left of the time that may be spent waiting for downloads.
    patience: Duration,
}

impl Debuginfod {
    pub fn from_environment(patience: Duration) -> Option<Self> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let servers: Vec<String> = variable("DEBUGINFOD_URLS")?
            .to_str()?
            .split_whitespace()
            .map(|url| url.trim_end_matches('/').into())
            .collect();
        let cache =
            (variable("CACHE_DIRECTORY").or(variable("STATE_DIRECTORY")).map(PathBuf::from))
                .or(variable("XDG_CACHE_HOME").map(|cache| Path::new(&cache).join("pilotlight")))
                .or(variable("HOME").map(|home| Path::new(&home).join(".cache/pilotlight")))
                .unwrap_or("/var/cache/pilotlight".into())
                .join("debuginfod");
        let ((requests, queue), (report, outcomes)) =
            (sync_channel::<String>(MAX_QUEUED), std::sync::mpsc::channel());
        let folder = cache.clone();
        let work = move || {
            let client: ureq::Agent = ureq::Agent::config_builder()
                .timeout_connect(Some(CONNECT_TIME))
                .timeout_global(Some(FETCH_TIME))
                .build()
                .into();
            for build_id in queue {
                let has_come = servers.iter().any(|server| {
                    let fetched = fetch(
                        &client,
                        &format!("{server}/buildid/{build_id}/debuginfo"),
                        &folder,
                        &build_id,
                    );
                    fetched
                        .inspect_err(|error| {
                            log::info!(
                                "debuginfod has no file for {build_id}: {}",
                                crate::problem::causes(error)
                            )
                        })
                        .is_ok()
                });
                let _ = report.send((build_id, has_come));
            }
        };
        std::thread::Builder::new().name("debuginfod".into()).spawn(work).ok()?;
        Some(Self { cache, requests, outcomes, asked: HashMap::default(), patience })
    }

    /// The cached file. If it is not there it is asked for, and awaited while patience lasts.
    pub fn path(&mut self, build_id: &[u8]) -> Option<PathBuf> {
        let build_id = Some(crate::text::hex(build_id)).filter(|id| !id.is_empty())?;
        let path = self.cache.join(&build_id);
        if self.asked.len() >= MAX_REMEMBERED {
            self.asked.clear();
        }
        let is_new = !path.exists()
            && self.asked.get(&build_id).is_none_or(|asked| asked.elapsed() > RETRY_AFTER);
        if is_new && self.requests.try_send(build_id.clone()).is_ok() {
            let start = Instant::now();
            while !self.patience.is_zero()
                && self
                    .outcomes
                    .recv_timeout(self.patience.saturating_sub(start.elapsed()))
                    .is_ok_and(|(tried, _)| tried != build_id)
            {}
            self.patience = self.patience.saturating_sub(start.elapsed());
            self.asked.insert(build_id, start);
        }
        // The cache evicts by this time.
        std::fs::File::open(&path)
            .ok()
            .map(|file| {
                drop(file.set_times(std::fs::FileTimes::new().set_accessed(SystemTime::now())))
            })
            .map(|()| path)
    }

    /// Whether files have come since the last call.
    pub fn has_news(&self) -> bool {
        self.outcomes.try_iter().filter(|(_, has_come)| *has_come).count() > 0
    }
}

fn fetch(client: &ureq::Agent, url: &str, cache: &Path, name: &str) -> Result<()> {
    let mut body = client.get(url).call()?.into_body();
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(cache)?;
    evict(cache, MAX_CACHE_BYTES - body.content_length().unwrap_or(u64::MAX).min(MAX_FILE_BYTES))?;
    let mut file = tempfile::NamedTempFile::new_in(cache)?;
    std::io::copy(&mut body.with_config().limit(MAX_FILE_BYTES).reader(), &mut file)?;
    Ok(file.persist(cache.join(name)).map(drop)?)
}

/// Deletes the files that were used longest ago, until the rest fit in `room`.
fn evict(cache: &Path, room: u64) -> std::io::Result<()> {
    let mut files: Vec<_> = std::fs::read_dir(cache)?
        .flatten()
        .filter_map(|entry| Some((entry.metadata().ok()?, entry.path())))
        .collect();
    files.sort_by_key(|(status, _)| std::cmp::Reverse(status.accessed().ok()));
    let mut used = 0;
    for (status, path) in files {
        used += status.len();
        if used > room {
            std::fs::remove_file(path)?;
        }
    }
    Ok(())
}
