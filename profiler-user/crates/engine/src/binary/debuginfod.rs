//! Debug files from the servers in `DEBUGINFOD_URLS`, fetched on a thread of their own into a
//! bounded cache. Nothing is contacted unless that variable is set.

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use foldhash::HashMap;
use host::http;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const MAX_CACHE_BYTES: u64 = 1 << 30;
const MAX_FILE_BYTES: u64 = MAX_CACHE_BYTES / 2;
const MAX_QUEUED: usize = 64;
const MAX_REMEMBERED: usize = 1 << 14;
const CONNECT_TIME: Duration = Duration::from_secs(5);
const FETCH_TIME: Duration = Duration::from_secs(90);
/// How long a server's "not here" is believed.
const RETRY_AFTER_ABSENCE: Duration = Duration::from_secs(3600);
const RETRY_AFTER_FAILURE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Came,
    Absent,
    Failed,
}

pub struct Debuginfod {
    cache: PathBuf,
    requests: SyncSender<String>,
    /// Each build ID that was tried.
    outcomes: Receiver<(String, Outcome)>,
    /// When each may be asked for again.
    asked: HashMap<String, Instant>,
    has_news: bool,
    /// What is left of the time that may be spent waiting for downloads.
    patience: Duration,
}

impl Debuginfod {
    pub fn from_environment(patience: Duration) -> Option<Self> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let servers = Some(servers()).filter(|servers| !servers.is_empty())?;
        let cache =
            (variable("CACHE_DIRECTORY").or(variable("STATE_DIRECTORY")).map(PathBuf::from))
                .or(variable("XDG_CACHE_HOME").map(|cache| Path::new(&cache).join("pilotlight")))
                .or(variable("HOME").map(|home| Path::new(&home).join(".cache/pilotlight")))
                .unwrap_or("/var/cache/pilotlight".into())
                .join("debuginfod");
        let (requests, queue) = sync_channel::<String>(MAX_QUEUED);
        let (report, outcomes) = std::sync::mpsc::channel();
        let folder = cache.clone();
        let work = move || {
            let clients: Vec<_> =
                servers.into_iter().filter_map(|url| Some((client_for(&url)?, url))).collect();
            for build_id in queue {
                let outcome = ask_in_turn(&clients, &folder, &build_id);
                let _ = report.send((build_id, outcome));
            }
        };
        std::thread::Builder::new().name("debuginfod".into()).spawn(work).ok()?;
        let asked = HashMap::default();
        Some(Self { cache, requests, outcomes, asked, has_news: false, patience })
    }

    /// The cached file. If it is not there it is asked for, and awaited while patience lasts.
    pub fn path(&mut self, build_id: &[u8]) -> Option<PathBuf> {
        let build_id = Some(model::text::hex(build_id)).filter(|id| !id.is_empty())?;
        let path = self.cache.join(&build_id);
        if self.asked.len() >= MAX_REMEMBERED {
            self.asked.clear();
        }
        let is_new =
            !path.exists() && self.asked.get(&build_id).is_none_or(|&again| Instant::now() > again);
        if is_new && self.requests.try_send(build_id.clone()).is_ok() {
            let start = Instant::now();
            self.asked.insert(build_id.clone(), start + RETRY_AFTER_ABSENCE);
            while let Ok((tried, outcome)) =
                self.outcomes.recv_timeout(self.patience.saturating_sub(start.elapsed()))
            {
                if tried != build_id || outcome != Outcome::Came {
                    self.note(&tried, outcome);
                }
                if tried == build_id {
                    break;
                }
            }
            self.patience = self.patience.saturating_sub(start.elapsed());
        }
        let file = std::fs::File::open(&path).ok()?;
        // The cache evicts by this time.
        let _ = file.set_times(std::fs::FileTimes::new().set_accessed(SystemTime::now()));
        Some(path)
    }

    /// Whether files have come since the last call.
    pub fn has_news(&mut self) -> bool {
        while let Ok((build_id, outcome)) = self.outcomes.try_recv() {
            self.note(&build_id, outcome);
        }
        std::mem::take(&mut self.has_news)
    }

    fn note(&mut self, build_id: &str, outcome: Outcome) {
        self.has_news |= outcome == Outcome::Came;
        if outcome == Outcome::Failed {
            self.asked.insert(build_id.into(), Instant::now() + RETRY_AFTER_FAILURE);
        }
    }
}

fn servers() -> Vec<String> {
    let urls = std::env::var("DEBUGINFOD_URLS").unwrap_or_default();
    urls.split_whitespace().map(|url| url.trim_end_matches('/').into()).collect()
}

/// A source file of the build with that ID, from the first server that has it.
pub fn fetch_source(build_id: &str, path: &str, max_bytes: u64) -> Option<Vec<u8>> {
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'/');
    let is_id = !build_id.is_empty() && build_id.bytes().all(|byte| byte.is_ascii_hexdigit());
    // The protocol takes absolute paths. A `..` could lead to another of the server's routes.
    let mut parts = Vec::new();
    for part in path.strip_prefix('/').filter(|_| is_id)?.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    let path = utf8_percent_encode(&parts.join("/"), RESERVED).to_string();
    servers().iter().find_map(|server| {
        let request = client_for(server)?.get(format!("{server}/buildid/{build_id}/source/{path}"));
        request.call().ok()?.into_body().with_config().limit(max_bytes).read_to_vec().ok()
    })
}

fn client_for(url: &str) -> Option<ureq::Agent> {
    // It sends no secret, and public servers redirect to mirrors.
    let config = http::client(url, None, None)
        .ok()?
        .max_redirects(10)
        .proxy(ureq::Proxy::try_from_env())
        .http_status_as_error(true)
        .timeout_connect(Some(CONNECT_TIME))
        .timeout_global(Some(FETCH_TIME));
    Some(config.build().into())
}

fn ask_in_turn(servers: &[(ureq::Agent, String)], cache: &Path, build_id: &str) -> Outcome {
    let mut outcome = Outcome::Absent;
    for (client, server) in servers {
        let url = format!("{server}/buildid/{build_id}/debuginfo");
        let Err(error) = fetch(client, &url, cache, build_id) else { return Outcome::Came };
        log::info!("debuginfod has no file for {build_id}: {}", model::causes(&error));
        if !matches!(error.downcast_ref(), Some(ureq::Error::StatusCode(404))) {
            outcome = Outcome::Failed;
        }
    }
    outcome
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
    let entries = std::fs::read_dir(cache)?.flatten();
    let mut files = Vec::from_iter(entries.filter_map(|it| Some((it.metadata().ok()?, it.path()))));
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
