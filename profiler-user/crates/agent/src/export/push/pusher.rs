//! One back end's thread: sends the window after its cursor, and moves on only when that is settled.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use host::{http, random};
use model::{Profile, causes, in_words};

use super::backend::Backend;
use super::bell::Bell;
use super::client::Client;
use super::counts::{Dropped, PushCounts};
use super::cursor::Cursor;
use super::pieces::{self, Labelling};
use super::verdict::Verdict;
use crate::store::{Backlog, QueuedWindow};

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
const MAX_SPREAD: Duration = Duration::from_secs(5);
/// One complaint is not repeated sooner.
const QUIET_TIME: Duration = Duration::from_mins(10);
const MAX_COMPLAINTS: usize = 8;

enum Progress {
    CaughtUp,
    More,
    /// With how long the server asked us to wait.
    Failed(anyhow::Error, Option<Duration>),
}

pub struct Pusher {
    backend: Backend,
    /// Made anew after a failure, so that a mended certificate file takes effect.
    client: Option<Client>,
    labelling: Labelling,
    folder: PathBuf,
    cursor_file: PathBuf,
    cursor: Cursor,
    /// The newest window that we have seen in the cursor's store.
    newest: i64,
    /// A request of the window after the cursor was refused.
    is_refused: bool,
    /// The most profiles that go in one request. A server that takes them in turn may never finish
    /// many in time, as Pyroscope before 2.2 does with OTLP.
    stride: usize,
    /// Of the request at the cursor. A restart sends them again.
    settled_pieces: usize,
    counts: Arc<PushCounts>,
    /// What was said lately, and when.
    complaints: Vec<(String, Instant)>,
}

impl Pusher {
    pub fn new(
        backend: Backend,
        folder: &Path,
        labelling: Labelling,
        counts: Arc<PushCounts>,
    ) -> Self {
        let cursor_file = folder.join(format!("{}.cursor", counts.backend));
        let head = Backlog::after(i64::MAX, folder).ok();
        let head = head.map(|backlog| Cursor::after(backlog.store, backlog.newest));
        let cursor = match (Cursor::load(&cursor_file), head) {
            // A power cut can take the store's last windows, whose numbers are then given again.
            (Ok(saved), Some(head)) if saved.store == head.store && saved.window >= head.window => {
                head
            }
            (Ok(saved), _) => saved,
            (Err(error), _) => {
                if error.kind() != ErrorKind::NotFound {
                    let file = cursor_file.display();
                    log::warn!("cannot read {file}, so pushing begins with the next window");
                }
                head.unwrap_or_default()
            }
        };
        let mut pusher = Self {
            backend,
            client: None,
            labelling,
            folder: folder.into(),
            cursor_file,
            cursor,
            newest: cursor.window,
            is_refused: false,
            stride: usize::MAX,
            settled_pieces: 0,
            counts,
            complaints: Vec::new(),
        };
        pusher.move_to(cursor);
        pusher
    }

    /// Ends after the bell closes, and returns whether it has caught up.
    pub fn run(mut self, bell: &Bell, window: Duration) -> bool {
        let (mut is_failing, mut backoff) = (!self.greet(), FIRST_BACKOFF);
        loop {
            // Read first: the last window is stored before the bell closes.
            let (is_last_try, delivered) = (bell.is_closed(), self.counts.bytes.get());
            let progress = self.step().unwrap_or_else(|error| Progress::Failed(error, None));
            if self.counts.bytes.get() > delivered {
                backoff = FIRST_BACKOFF;
                if std::mem::take(&mut is_failing) {
                    self.complain("again", format!("{} takes windows again", self.backend.url));
                }
            }
            match progress {
                Progress::More => {}
                Progress::CaughtUp if is_last_try => return true,
                Progress::CaughtUp => {
                    host::memory::release_free_pages();
                    bell.wait();
                    // Every host closes its windows at the same instant.
                    bell.pause(random_part_of((window / 2).min(MAX_SPREAD)));
                }
                Progress::Failed(error, asked) => {
                    is_failing = true;
                    self.note_failure(&error);
                    let pause = backoff / 2 + random_part_of(backoff / 2);
                    bell.pause(asked.unwrap_or_default() + pause);
                    backoff = (backoff * 2).min(MAX_BACKOFF);
                    if is_last_try || asked.is_some() && bell.is_closed() {
                        return false;
                    }
                }
            }
        }
    }

    /// Sends a request with no profiles, so that a wrong setup shows before the first window closes.
    fn greet(&mut self) -> bool {
        let (url, credentials) = (&self.backend.url, &self.backend.credentials);
        let has_secret = credentials.read().is_ok_and(|it| it.map.contains_key("authorization"));
        if has_secret && !http::is_https(&url.0) && !http::is_loopback(&url.0) {
            log::warn!("the credentials for {url} cross the network in the clear; use https");
        }
        match self.send_nothing() {
            Err(error) | Ok(Verdict::Blocked(error) | Verdict::Late(error)) => {
                self.note_failure(&error)
            }
            Ok(_) => return true,
        }
        false
    }

    fn send_nothing(&mut self) -> Result<Verdict> {
        self.send(&self.backend.protocol.encode(
            &Profile::default(),
            &[],
            &mut Labelling::default(),
        ))
    }

    fn send(&mut self, body: &[u8]) -> Result<Verdict> {
        let client = self.client.take().map_or_else(|| Client::new(&self.backend), Ok)?;
        self.client.insert(client).send(&self.backend, body)
    }

    /// Reads the store on every try, so that what an outage evicts is counted while it lasts.
    fn step(&mut self) -> Result<Progress> {
        let Backlog { store, newest, next } = Backlog::after(self.cursor.window, &self.folder)?;
        if store != self.cursor.store {
            let unsent = self.newest - self.cursor.window;
            self.drop_windows(unsent, Dropped::Damaged, "the store was replaced");
            self.newest = 0;
            self.move_to(Cursor::after(store, 0));
            return Ok(Progress::More);
        }
        self.newest = newest;
        let last_gone = next.as_ref().map_or(newest, |next| next.number - 1);
        if last_gone > self.cursor.window {
            let cause = "history no longer holds them; raise --max-disk to outlast such an outage";
            self.drop_windows(last_gone - self.cursor.window, Dropped::Evicted, cause);
            self.move_to(Cursor::after(store, last_gone));
        }
        let since = next.as_ref().map_or(0, |next| next.span.end_ns as u64);
        self.counts.waiting_since_unix_ns.set(since);
        next.map_or(Ok(Progress::CaughtUp), |next| self.push(&next))
    }

    fn push(&mut self, queued: &QueuedWindow) -> Result<Progress> {
        let done = Cursor::after(self.cursor.store, queued.number);
        let window = match queued.profile() {
            Ok(mut window) => {
                window.hide(self.backend.hiding);
                pieces::with_short_stacks(window)
            }
            Err(error) => {
                self.drop_windows(1, Dropped::Damaged, &causes(&error));
                self.move_to(done);
                return Ok(Progress::More);
            }
        };
        self.labelling.seats.advance_to(queued.span.end_ns);
        let requests = self.backend.protocol.plan(&window, &self.labelling);
        for (index, pieces) in requests.iter().enumerate().skip(self.cursor.requests) {
            while let Some(left @ [_, ..]) = pieces.get(self.settled_pieces..) {
                let (pieces, start) = (&left[..left.len().min(self.stride)], Instant::now());
                let body = self.backend.protocol.encode(&window, pieces, &mut self.labelling);
                match self.send(&body)? {
                    Verdict::Accepted => {
                        self.counts.bytes.add(body.len() as u64);
                        if pieces.len() == self.stride && start.elapsed() < self.backend.timeout / 2
                        {
                            self.stride *= 2;
                        }
                    }
                    Verdict::Late(error) => {
                        // A server that is out of reach is late for an empty request too.
                        if pieces.len() > 1
                            && !matches!(self.send_nothing(), Err(_) | Ok(Verdict::Late(_)))
                        {
                            self.stride = pieces.len().div_ceil(2);
                        }
                        return Err(error);
                    }
                    Verdict::Refused(cause) => {
                        self.counts.failures.add(1);
                        if !std::mem::replace(&mut self.is_refused, true) {
                            self.drop_windows(1, Dropped::Refused, &cause);
                        }
                    }
                    Verdict::Busy(error, asked) => return Ok(Progress::Failed(error, asked)),
                    Verdict::Blocked(error) => return Err(error),
                }
                self.settled_pieces += pieces.len();
            }
            if index + 1 < requests.len() {
                self.move_to(Cursor { requests: index + 1, ..self.cursor });
            }
        }
        let is_whole = !self.is_refused;
        self.move_to(done);
        self.counts.windows.add(is_whole.into());
        Ok(Progress::More)
    }

    fn move_to(&mut self, cursor: Cursor) {
        self.is_refused &= cursor.requests > 0;
        (self.cursor, self.settled_pieces) = (cursor, 0);
        if let Err(error) = cursor.save(&self.cursor_file) {
            let (file, cause) = (self.cursor_file.display(), in_words(&error));
            let text =
                format!("cannot write {file}: {cause}; a restart may repeat or skip windows");
            self.complain("cursor", text);
        }
    }

    fn drop_windows(&mut self, count: i64, reason: Dropped, cause: &str) {
        if count > 0 {
            let windows = if count == 1 { "a window".into() } else { format!("{count} windows") };
            let text = format!("dropped {windows} for {}: {cause}", self.backend.url);
            self.complain(reason.label(), text);
            self.counts.dropped(reason).add(count as u64);
        }
    }

    fn note_failure(&mut self, error: &anyhow::Error) {
        self.client = None;
        let advice = model::find_problem(error).map_or("", |problem| &problem.advice);
        let (url, cause) = (&self.backend.url, causes(error));
        let text = format!("cannot push to {url}: {cause}; windows wait in the history; {advice}");
        // What a server adds after its status may differ each time.
        let topic = cause.split(':').next().unwrap_or_default();
        self.complain(topic, text.trim_end_matches([';', ' ']).into());
        self.counts.failures.add(1);
    }

    /// An outage or a refused backlog takes a few lines of the log. The metrics count all of it.
    fn complain(&mut self, topic: &str, text: String) {
        self.complaints.retain(|(_, time)| time.elapsed() < QUIET_TIME);
        let is_new = self.complaints.iter().all(|(said, _)| said != topic);
        if is_new && self.complaints.len() < MAX_COMPLAINTS {
            self.complaints.push((topic.into(), Instant::now()));
            log::warn!("{text}");
        } else {
            log::info!("{text}");
        }
    }
}

fn random_part_of(whole: Duration) -> Duration {
    whole.mul_f64(random::fraction())
}
