//! The files in the data folder, and how they are opened.

use std::fs::{DirBuilder, File, OpenOptions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use model::{in_words, problem};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, MAIN_DB, OpenFlags};
use rustix::fs::{Access, AtFlags, CWD};

use super::catalogue;
use super::damage::damage;
use super::encoded::PAGE_BYTES;
use super::schema::{self, APPLICATION_ID, CURRENT, FIRST_WITH_SEALS, MIGRATIONS};

pub const FILE: &str = "history.sqlite";
pub const LOG: &str = "history.sqlite-wal";
pub const LOG_INDEX: &str = "history.sqlite-shm";
pub const LOCK: &str = "lock";
/// The log comes first: one that stayed behind would be applied to the next database.
pub const FILES: [&str; 3] = [LOG, LOG_INDEX, FILE];
const BUSY_TIME: Duration = Duration::from_secs(2);

/// Creates the folder if need be, and keeps other agents out of it while the file lives.
pub fn lock(folder: &Path) -> Result<File> {
    let create = || {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        OpenOptions::new().create(true).append(true).mode(0o600).open(folder.join(LOCK))
    };
    let lock = create().map_err(|error| {
        let cause = format!("cannot keep history in {}: {}", folder.display(), in_words(&error));
        problem(cause, "run with sudo, or give --data-dir a folder that you can write")
    })?;
    lock.try_lock().map_err(|_| {
        let cause = format!("another agent is using {}", folder.display());
        problem(cause, "stop that agent, or give this one its own --data-dir")
    })?;
    Ok(lock)
}

/// Closing a second descriptor of the file would drop the locks that this process holds on it.
fn check_access(path: &Path, access: Access) -> rustix::io::Result<()> {
    rustix::fs::accessat(CWD, path, access, AtFlags::EACCESS)
}

pub fn open_or_create(path: &Path) -> Result<Connection> {
    // SQLite gives its other files the mode of this one.
    if !path.exists() {
        OpenOptions::new().create(true).append(true).mode(0o600).open(path)?;
    }
    let connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_TIME)?;
    Ok(connection)
}

/// Whether closing the connection writes the log into the database, which damage may not survive.
pub fn checkpoint_on_close(connection: &Connection, is_wanted: bool) -> rusqlite::Result<()> {
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, !is_wanted).map(drop)
}

pub fn open_for_writing(folder: &Path, max_bytes: u64) -> Result<Connection> {
    let path = folder.join(FILE);
    let mut connection = open_or_create(&path)?;
    checkpoint_on_close(&connection, false)?;
    let version = schema::version(&connection, &path)?;
    if connection.is_readonly(MAIN_DB)? && check_access(&path, Access::WRITE_OK).is_ok() {
        return Err(damage("its header forbids writing"));
    }
    if version < CURRENT {
        check_pages(&connection)?;
    }
    let log_pages = (max_bytes / 32 / PAGE_BYTES as u64).clamp(1, 1000);
    connection.execute_batch(&format!(
        "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON;
         PRAGMA cache_size = -512; PRAGMA temp_store = MEMORY; PRAGMA wal_autocheckpoint = {log_pages}; PRAGMA journal_size_limit = {};",
        log_pages * PAGE_BYTES as u64
    ))?;
    migrate(&mut connection, version)?;
    Ok(connection)
}

/// Reads the whole file, to check its b-trees, indexes and free pages.
pub fn check_pages(connection: &Connection) -> Result<()> {
    let verdict: String =
        connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
    if verdict == "ok" { Ok(()) } else { Err(damage(verdict.lines().last().unwrap_or_default())) }
}

/// With the version of its format.
pub fn open_for_reading(folder: &Path) -> Result<(Connection, usize)> {
    let path = folder.join(FILE);
    let no_history = |cause: &str, advice| {
        problem(format!("cannot read history in {}: {cause}", folder.display()), advice)
    };
    check_access(&path, Access::READ_OK).map_err(|error| match error {
        rustix::io::Errno::ACCESS => {
            no_history("permission denied", "run with sudo, or ask the agent with --agent URL")
        }
        _ => {
            no_history(&in_words(&error.into()), "give --data-dir the folder that the agent writes")
        }
    })?;
    let open = |name: &Path, flags| -> Result<_> {
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX | flags;
        let connection = Connection::open_with_flags(name, flags)?;
        connection.busy_timeout(BUSY_TIME)?;
        let version = schema::version(&connection, &path)?;
        Ok((connection, version))
    };
    // In a folder that we cannot write, SQLite cannot make the log's index; with no log, none is needed.
    let as_immutable = |error| {
        if folder.join(LOG).exists() {
            return Err(error);
        }
        let name =
            path.to_string_lossy().replace('%', "%25").replace('?', "%3f").replace('#', "%23");
        open(format!("file:{name}?immutable=1").as_ref(), OpenFlags::SQLITE_OPEN_URI)
    };
    match open(&path, OpenFlags::empty()).or_else(as_immutable)? {
        (_, 0) => {
            Err(no_history("the store is empty", "start the agent, and wait for its first window"))
        }
        opened => Ok(opened),
    }
}

pub fn remove_if_present(path: &Path) -> std::io::Result<()> {
    match std::fs::remove_file(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// Moves the database to a folder of its own, and returns that folder.
pub fn set_aside(folder: &Path) -> Result<PathBuf> {
    let aside =
        folder.join(format!("damaged-{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ")));
    let created = DirBuilder::new().mode(0o700).create(&aside);
    created.with_context(|| format!("cannot create {}", aside.display()))?;
    for name in FILES.into_iter().filter(|name| folder.join(name).exists()) {
        std::fs::rename(folder.join(name), aside.join(name))?;
    }
    Ok(aside)
}

pub fn size_on_disk(folder: &Path) -> u64 {
    FILES.iter().filter_map(|name| folder.join(name).metadata().ok()).map(|file| file.len()).sum()
}

pub fn migrate(connection: &mut Connection, from: usize) -> Result<()> {
    if from == CURRENT {
        return Ok(());
    }
    let transaction = connection.transaction()?;
    transaction.execute_batch(&format!(
        "{} PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {CURRENT};",
        MIGRATIONS[from..].concat()
    ))?;
    if from < FIRST_WITH_SEALS {
        catalogue::seal_all(&transaction)?;
    }
    Ok(transaction.commit()?)
}
