//! A folder for one test's files.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, chown};
use std::process::Command;

use tempfile::TempDir;

use super::host;
use super::process::run;

pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::with_prefix("pilotlight-test-").unwrap())
    }

    pub fn owned_by(user: u32) -> Self {
        let scratch = Self::new();
        chown(scratch.folder(), Some(user), Some(user)).unwrap();
        scratch
    }

    pub fn folder(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.folder())
    }

    pub fn read(&self, name: &str) -> String {
        let bytes = fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"));
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    pub fn write_executable(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        let mut file = File::create(&path).unwrap();
        file.write_all(content.as_ref()).unwrap();
        file.set_permissions(Permissions::from_mode(0o755)).unwrap();
        // It cannot run while another test's fork holds it open, and the lock lasts just as long.
        file.lock().unwrap();
        drop(file);
        File::open(&path).unwrap().lock().unwrap();
        path
    }

    /// A copy of pilotlight for another user, who may not be able to reach the checkout.
    pub fn copy_of_pilotlight(&self) -> String {
        let copy = self.path("pilotlight");
        // Written by a process of its own: a file that another test's fork holds open cannot run.
        run(Command::new("install").args(["-m", "755", host::binary(), &copy])).assert_status(0);
        copy
    }

    /// The names of the files in it, sorted.
    pub fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.folder()).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}
