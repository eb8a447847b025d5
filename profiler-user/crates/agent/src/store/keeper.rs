//! Keeps a sound database open for the writer: it notices damage and files that are gone, and
//! puts a whole store in their place.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use model::{Count, Span, causes};
use rusqlite::Connection;

use super::catalogue;
use super::damage::{damage, is_damage};
use super::database::{self, FILE, FILES, LOCK, LOG, LOG_INDEX};
use super::rebuild::{self, Outcome};
use super::wal::Log;

const AUDIT_PERIOD: Duration = Duration::from_hours(1);
/// After a rebuild, the next waits this many times as long as it took.
const REBUILD_PAUSE: u32 = 20;

/// What has befallen the store since it was opened.
#[derive(Debug, Default)]
pub struct Incidents {
    /// Times that it was found damaged, and was rebuilt or set aside.
    pub damaged: Count,
    pub blocks_lost: Count,
    /// Times that its files were removed or replaced.
    pub removed: Count,
}

/// Device and inode. They are not given again while we hold the file open.
type FileId = Option<(u64, u64)>;

struct Opened {
    connection: Connection,
    /// Of [`FILES`].
    files: [FileId; 3],
    audited: Instant,
    has_checked_pages: bool,
}

pub struct Keeper {
    folder: PathBuf,
    max_bytes: u64,
    /// Absent while the database is damaged or cannot be opened, as on a full disk.
    opened: Option<Opened>,
    /// What was found, until it is mended.
    damage: Option<String>,
    next_rebuild: Instant,
    pub incidents: Arc<Incidents>,
    lock: File,
}

impl Drop for Keeper {
    /// Closing would leave the lock with any child that has been forked and has yet to `exec`.
    fn drop(&mut self) {
        self.opened = None;
        let _ = self.lock.unlock();
    }
}

impl Keeper {
    pub fn lock(folder: &Path, max_bytes: u64) -> Result<Self> {
        Ok(Self {
            lock: database::lock(folder)?,
            folder: folder.into(),
            max_bytes,
            opened: None,
            damage: None,
            next_rebuild: Instant::now(),
            incidents: Arc::default(),
        })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn connection(&self) -> Result<&Connection> {
        Ok(&self.opened.as_ref().context("the store is not open")?.connection)
    }

    /// Stops writing until [`Self::restore`] has rebuilt the store.
    pub fn note_damage(&mut self, cause: String) {
        self.close_as_it_is();
        self.damage.get_or_insert(cause);
    }

    fn close_as_it_is(&mut self) {
        if let Some(opened) = self.opened.take() {
            let _ = database::checkpoint_on_close(&opened.connection, false);
        }
    }

    /// Takes note of an error that is damage, and gives nothing for it.
    pub fn unless_damaged<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if is_damage(&error) => {
                self.note_damage(causes(&error));
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    /// Looks for damage, when that is due. It changes no file.
    pub fn inspect(&mut self) -> Result<()> {
        let Some(opened) = &mut self.opened else { return Ok(()) };
        let result = if !std::mem::replace(&mut opened.has_checked_pages, true) {
            database::check_pages(&opened.connection)
        } else if opened.audited.elapsed() > AUDIT_PERIOD {
            opened.audited = Instant::now();
            catalogue::audit(&opened.connection)
        } else {
            Ok(())
        };
        self.unless_damaged(result).map(drop)
    }

    /// Once this succeeds, the connection is open on the folder's files.
    pub fn restore(&mut self) -> Result<()> {
        self.follow_files()?;
        if self.opened.is_none() && self.damage.is_none() {
            let opened = self.open();
            self.opened = self.unless_damaged(opened)?;
        }
        if let Some(cause) = self.damage.clone() {
            self.mend(&cause).with_context(|| format!("it is damaged ({cause})"))?;
            self.damage = None;
            self.opened = Some(Opened { has_checked_pages: true, ..self.open()? });
        }
        Ok(())
    }

    fn id_of(&self, name: &str) -> FileId {
        self.folder.join(name).metadata().ok().map(|file| (file.dev(), file.ino()))
    }

    fn open(&self) -> Result<Opened> {
        rebuild::settle(&self.folder)?;
        if Log::read(&self.folder)?.is_damaged && self.id_of(FILE).is_some() {
            return Err(damage("its write-ahead log is broken"));
        }
        let connection = database::open_for_writing(&self.folder, self.max_bytes)?;
        catalogue::audit(&connection)?;
        database::checkpoint_on_close(&connection, true)?;
        let files = FILES.map(|name| self.id_of(name));
        Ok(Opened { connection, files, audited: Instant::now(), has_checked_pages: false })
    }

    /// An open file can be written for ever after its name is gone.
    fn follow_files(&mut self) -> Result<()> {
        let [log, index, file] = FILES.map(|name| self.id_of(name));
        if let Some(opened) = &self.opened
            && opened.files != [log, index, file]
        {
            let [our_log, our_index, our_file] = opened.files;
            if file == our_file {
                // Only our descriptor still leads to what the log holds.
                let saved = opened.connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
                self.unless_damaged(saved.map_err(Into::into))?;
            } else {
                self.note_removal();
            }
            self.close_as_it_is();
            for (name, is_ours) in [(LOG, log == our_log), (LOG_INDEX, index == our_index)] {
                if is_ours && self.damage.is_none() {
                    database::remove_if_present(&self.folder.join(name))?;
                }
            }
        } else if file.is_none() && self.damage.take().is_some() {
            self.note_removal();
        }
        let lock = self.lock.metadata()?;
        if self.id_of(LOCK) != Some((lock.dev(), lock.ino())) {
            self.lock = database::lock(&self.folder)?;
        }
        Ok(())
    }

    fn note_removal(&mut self) {
        let folder = self.folder.display();
        log::warn!("the history in {folder} was removed or replaced; a new store takes its place");
        self.incidents.removed.add(1);
    }

    fn mend(&mut self, cause: &str) -> Result<()> {
        let start = Instant::now();
        if start < self.next_rebuild {
            bail!("it was rebuilt a moment ago");
        }
        let outcome = rebuild::rebuild(&self.folder);
        self.next_rebuild = Instant::now() + REBUILD_PAUSE * start.elapsed();
        let result = match outcome.context("cannot rebuild it")? {
            Some(outcome) => {
                self.incidents.blocks_lost.add(outcome.lost.len() as u64 + outcome.unknown as u64);
                described(&outcome)
            }
            None => format!(
                "no block can be read, so it is set aside in {}, and a new one begins",
                database::set_aside(&self.folder)?.display()
            ),
        };
        log::warn!("the history was damaged ({cause}); {result}");
        self.incidents.damaged.add(1);
        Ok(())
    }
}

fn described(outcome: &Outcome) -> String {
    let Outcome { kept, lost, unknown, left_out } = outcome;
    let mut text = format!("it is rebuilt with {kept} blocks");
    match lost.iter().copied().reduce(Span::union) {
        Some(span) => text += &format!(", and lost {} within {span}", lost.len()),
        None if *unknown == 0 => text += ", and lost none",
        None => {}
    }
    if *unknown > 0 {
        text += &format!(", and lost {unknown} whose times are unknown");
    }
    if *left_out > 0 {
        text += &format!("; the disk had no room for {left_out} more, whose roll-ups are kept");
    }
    text
}
