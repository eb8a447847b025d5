//! A service's name and version, and how a script gives one.

use model::text::{printable, shortened};

const MAX_BYTES: usize = 128;

/// What half of all programs call their first file.
const USUAL_FILES: [&str; 19] = [
    "__main__",
    "app",
    "application",
    "artisan",
    "asgi",
    "cli",
    "entrypoint",
    "index",
    "main",
    "manage",
    "rackup",
    "rails",
    "run",
    "serve",
    "server",
    "service",
    "start",
    "wsgi",
    "www",
];
const USUAL_FOLDERS: [&str; 18] = [
    "app", "bin", "build", "code", "current", "dist", "home", "lib", "libs", "opt", "out",
    "releases", "root", "src", "srv", "target", "tmp", "usr",
];

/// Either may be empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Service {
    pub name: String,
    pub version: String,
}

impl Service {
    pub fn new(name: &str, version: &str) -> Self {
        let bounded = |text: &str| shortened(&printable(text.trim()), MAX_BYTES).into();
        Self { name: bounded(name), version: bounded(version) }
    }

    /// With what it lacks taken from `other`.
    pub fn or(self, other: &Self) -> Self {
        let either = |own: String, other: &String| if own.is_empty() { other.clone() } else { own };
        Self { name: either(self.name, &other.name), version: either(self.version, &other.version) }
    }
}

pub fn base_name(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or_default()
}

pub fn is_usual(name: &str) -> bool {
    USUAL_FILES.contains(&name)
}

/// Such as `20261231`, `v2` or a commit's hash: the next deploy has another.
fn is_release(folder: &str) -> bool {
    const SHORT_HASH_DIGITS: usize = 7;
    folder.strip_prefix('v').unwrap_or(folder).starts_with(|c: char| c.is_ascii_digit())
        || (folder.len() >= SHORT_HASH_DIGITS
            && folder.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// A process's working folder, which it may have changed since it started.
#[derive(Clone, Copy)]
pub struct Folder<'a> {
    pub path: &'a str,
    /// Whether a relative path leads to a script or a module there.
    pub holds: &'a dyn Fn(&str) -> bool,
}

impl Folder<'_> {
    /// `name`, and before one that many programs have, the innermost folder of the file's `path`
    /// that says whose it is.
    pub fn before(self, name: &str, path: &str) -> String {
        let is_absolute = path.starts_with('/');
        if !is_usual(name) || !(is_absolute || (self.holds)(path)) {
            return name.into();
        }
        let start = if is_absolute { "" } else { self.path };
        let mut folders = Vec::new();
        for part in start.split('/').chain(path.trim_end_matches('/').split('/')) {
            match part {
                "" | "." => {}
                ".." => drop(folders.pop()),
                _ => folders.push(part),
            }
        }
        folders.pop();
        let says_whose = |folder: &&str| {
            !USUAL_FOLDERS.contains(folder) && !is_release(folder) && !folder.starts_with('.')
        };
        folders
            .into_iter()
            .rfind(says_whose)
            .map_or(name.into(), |folder| format!("{folder}/{name}"))
    }
}
