//! The SQLite file: its schema, its version, and what to do when it is damaged.

use std::fs::{DirBuilder, File, OpenOptions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use rusqlite::{Connection, ErrorCode, OpenFlags};

use crate::problem::{in_words, problem};

const FILE: &str = "history.sqlite";
const SIDE_FILES: [&str; 3] = ["", "-wal", "-shm"];
/// "PLIT"
const APPLICATION_ID: i32 = 0x504c_4954;

/// Entry N takes a store from version N to N + 1. Released entries never change.
const MIGRATIONS: [&str; 2] = [BLOCKS, QUEUE];

const BLOCKS: &str = "
    CREATE TABLE blocks (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        tier INTEGER NOT NULL,
        start_ns INTEGER NOT NULL,
        end_ns INTEGER NOT NULL,
        sampled_ns INTEGER NOT NULL,
        clock_ns INTEGER NOT NULL,
        parent INTEGER REFERENCES blocks ON DELETE CASCADE,
        children INTEGER NOT NULL,
        bytes INTEGER NOT NULL
    );
    CREATE INDEX blocks_by_parent ON blocks (parent, end_ns);
    CREATE INDEX blocks_by_tier ON blocks (tier, id, bytes);
    CREATE INDEX blocks_by_clock ON blocks (clock_ns);
    CREATE TABLE contents (
        block INTEGER PRIMARY KEY REFERENCES blocks ON DELETE CASCADE,
        summary BLOB NOT NULL,
        stacks BLOB NOT NULL
    );
";

/// Windows are numbered with no gaps, so that whoever follows them knows how many it missed.
const QUEUE: &str = "
    CREATE TABLE windows (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        block INTEGER NOT NULL UNIQUE REFERENCES blocks ON DELETE CASCADE
    );
    CREATE TABLE identity AS SELECT random() AS id;
";

/// Creates the folder if need be, and keeps other agents out of it while the file lives.
pub fn lock(folder: &Path) -> Result<File> {
    let create = || {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        OpenOptions::new().create(true).append(true).mode(0o600).open(folder.join("lock"))
    };
    let lock = create().map_err(|error| {
        problem(
            format!("cannot keep history in {}: {}", folder.display(), in_words(&error)),
            "run with sudo, or give --data-dir a folder that you can write",
        )
    })?;
    lock.try_lock().map_err(|_| {
        problem(
            format!("another agent is using {}", folder.display()),
            "stop that agent, or give this one its own --data-dir",
        )
    })?;
    Ok(lock)
}

pub fn open_for_writing(folder: &Path, max_bytes: u64) -> Result<Connection> {
    // SQLite gives its other files the mode of this one.
    if !folder.join(FILE).exists() {
        OpenOptions::new().create(true).append(true).mode(0o600).open(folder.join(FILE))?;
    }
    let mut connection = Connection::open(folder.join(FILE))?;
    let version = checked_version(&connection, folder)?;
    let log_pages = (max_bytes / 32 / 4096).clamp(1, 1000);
    connection.execute_batch(&format!(
        "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON;
         PRAGMA cache_size = -512; PRAGMA temp_store = MEMORY; PRAGMA wal_autocheckpoint = {log_pages}; PRAGMA journal_size_limit = {};",
        log_pages * 4096
    ))?;
    for (from, migration) in MIGRATIONS.iter().enumerate().skip(version) {
        let transaction = connection.transaction()?;
        transaction.execute_batch(&format!(
            "{migration}; PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {};",
            from + 1
        ))?;
        transaction.commit()?;
    }
    Ok(connection)
}

pub fn open_for_reading(folder: &Path) -> Result<Connection> {
    let path = folder.join(FILE);
    let no_history = |cause: &str, advice| {
        problem(format!("cannot read history in {}: {cause}", folder.display()), advice)
    };
    // Closing a second descriptor of the file would drop the locks that this process holds on it.
    match rustix::fs::accessat(
        rustix::fs::CWD,
        &path,
        rustix::fs::Access::READ_OK,
        rustix::fs::AtFlags::EACCESS,
    ) {
        Err(rustix::io::Errno::ACCESS) => {
            return Err(no_history(
                "permission denied",
                "run with sudo, or ask the agent with --agent URL",
            ));
        }
        Err(error) => {
            return Err(no_history(
                &in_words(&error.into()),
                "give --data-dir the folder that the agent writes",
            ));
        }
        Ok(()) => {}
    }
    let open = |name: &Path, flags| -> Result<_> {
        let connection = Connection::open_with_flags(
            name,
            OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX | flags,
        )?;
        Ok((checked_version(&connection, folder)?, connection))
    };
    // In a folder that we cannot write, SQLite cannot make the log's index; with no log, none is needed.
    let as_immutable = |error| match folder.join(format!("{FILE}-wal")).exists() {
        true => Err(error),
        false => {
            let name =
                path.to_string_lossy().replace('%', "%25").replace('?', "%3f").replace('#', "%23");
            open(format!("file:{name}?immutable=1").as_ref(), OpenFlags::SQLITE_OPEN_URI)
        }
    };
    match open(&path, OpenFlags::empty()).or_else(as_immutable) {
        Ok((0, _)) => {
            Err(no_history("the store is empty", "start the agent, and wait for its first window"))
        }
        Ok((_, connection)) => Ok(connection),
        Err(error) if is_damage(&error) => Err(no_history(
            "the store is damaged",
            "start the agent, which sets it aside and begins a new one",
        )),
        Err(error) => Err(error),
    }
}

fn checked_version(connection: &Connection, folder: &Path) -> Result<usize> {
    connection.busy_timeout(Duration::from_secs(2))?;
    let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
    let (version, application) = (pragma("user_version")? as usize, pragma("application_id")?);
    if version > MIGRATIONS.len() {
        let cause = format!(
            "the history in {} has format {version}, which is newer than this version's {}",
            folder.display(),
            MIGRATIONS.len()
        );
        return Err(problem(cause, "upgrade pilotlight, or give --data-dir another folder"));
    }
    if application != APPLICATION_ID && version != 0 {
        return Err(problem(
            format!("{} is another program's database", folder.join(FILE).display()),
            "give --data-dir another folder",
        ));
    }
    Ok(version)
}

pub fn is_damage(error: &anyhow::Error) -> bool {
    let code = error
        .chain()
        .find_map(|cause| cause.downcast_ref::<rusqlite::Error>()?.sqlite_error_code());
    matches!(code, Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
}

/// Moves the database to a folder of its own, and returns that folder.
pub fn set_aside(folder: &Path) -> Result<PathBuf> {
    let aside =
        folder.join(format!("damaged-{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ")));
    DirBuilder::new()
        .mode(0o700)
        .create(&aside)
        .with_context(|| format!("cannot create {}", aside.display()))?;
    // The log goes first: one that stayed behind would be applied to the new database.
    for name in SIDE_FILES
        .iter()
        .rev()
        .map(|ending| format!("{FILE}{ending}"))
        .filter(|name| folder.join(name).exists())
    {
        std::fs::rename(folder.join(&name), aside.join(&name))?;
    }
    Ok(aside)
}

pub fn size_on_disk(folder: &Path) -> u64 {
    SIDE_FILES
        .iter()
        .filter_map(|ending| folder.join(format!("{FILE}{ending}")).metadata().ok())
        .map(|status| status.len())
        .sum()
}
