//! How far a back end has got. It has a file of its own, so that no pushing thread ever holds the
//! store's write lock.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub store: i64,
    /// The number of the last window that is done with.
    pub window: i64,
    /// How many requests of the next window are done with.
    pub requests: usize,
}

impl Cursor {
    pub fn after(store: i64, window: i64) -> Self {
        Self { store, window, requests: 0 }
    }

    pub fn load(path: &Path) -> io::Result<Self> {
        Ok(serde_json::from_slice(&fs::read(path)?)?)
    }

    /// Overwrites in place with one write of a fixed length, which `kill -9` cannot tear and a full
    /// disk has room for.
    pub fn save(self, path: &Path) -> io::Result<()> {
        let line = format!("{:<127}\n", serde_json::to_string(&self)?);
        let mut options = OpenOptions::new();
        let mut file = options.create(true).write(true).truncate(false).mode(0o600).open(path)?;
        file.write_all(line.as_bytes())?;
        file.set_len(line.len() as u64)
    }
}
