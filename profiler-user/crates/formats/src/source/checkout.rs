//! Finds a recorded path in a checkout, and reads source files. Profiled programs choose those
//! paths, so nothing is read that is not source code.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub const MAX_FILE_BYTES: u64 = 8 << 20;
const MAX_ENTRIES: usize = 200_000;
const ENDINGS: &str = "asm c c++ cc cjs clj cpp cs cts cu cxx d erl ex exs f f90 go groovy h h++ hh hpp hs hxx inc \
    inl ipp java jl js jsx kt kts l lua m mjs ml mm mts nim php pl pm pxd pxi py pyx rb rs s scala swift tcc ts tsx y zig";
const OTHERS_FOLDERS: [&str; 4] = ["node_modules", "site-packages", "target", "__pycache__"];

pub struct Text {
    pub text: String,
    pub modified: SystemTime,
}

/// Only a regular file that has the ending of source code, or starts as a script does.
pub fn read(path: &Path) -> Option<Text> {
    let path = path.canonicalize().ok().filter(|path| path.is_file())?;
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW)
        .open(&path)
        .ok()?;
    let status = file
        .metadata()
        .ok()
        .filter(|it| it.is_file() && (1..=MAX_FILE_BYTES).contains(&it.len()))?;
    let mut bytes = Vec::new();
    file.take(status.len()).read_to_end(&mut bytes).ok()?;
    let is_source = match path.extension() {
        Some(ending) => ENDINGS.split(' ').any(|known| ending.eq_ignore_ascii_case(known)),
        None => bytes.starts_with(b"#!"),
    };
    let modified = status.modified().ok()?;
    is_source.then(|| Text { text: model::text::decode(&bytes).into(), modified })
}

/// The files under `root` whose paths end most like `recorded`. No link leads out of it.
pub fn find(root: &Path, recorded: &str) -> Vec<PathBuf> {
    let Ok(root) = root.canonicalize() else { return Vec::new() };
    let parts: Vec<_> = recorded
        .rsplit('/')
        .take_while(|part| *part != "..")
        .filter(|part| !["", "."].contains(part))
        .collect();
    let Some(&name) = parts.first() else { return Vec::new() };
    let is_inside = |path: &PathBuf| {
        path.canonicalize().is_ok_and(|path| path.starts_with(&root) && path.is_file())
    };
    let endings = (1..=parts.len())
        .map(|length| root.join(parts[..length].iter().rev().collect::<PathBuf>()));
    let mut found: Vec<_> = endings.chain(files_named(&root, name)).filter(is_inside).collect();
    let likeness = |path: &PathBuf| {
        let own = path.strip_prefix(&root).unwrap_or(path).iter().rev();
        let shared = own.clone().zip(&parts).take_while(|(own, part)| own == *part).count();
        (shared, shared == own.count())
    };
    let best = found.iter().map(likeness).max();
    found.retain(|path| Some(likeness(path)) == best);
    found.sort();
    found.dedup();
    found
}

fn files_named(root: &Path, name: &str) -> Vec<PathBuf> {
    let (mut folders, mut found, mut room) = (vec![root.to_owned()], Vec::new(), MAX_ENTRIES);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten().take(room) {
            room -= 1;
            let own = entry.file_name();
            let is_hidden = own.as_encoded_bytes().starts_with(b".")
                || OTHERS_FOLDERS.iter().any(|it| own == *it);
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.extend((!is_hidden).then(|| entry.path()));
            } else if own == name {
                found.push(entry.path());
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn longest_ending_wins_and_nothing_leads_out_or_to_what_is_not_source() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap().join("root");
        for file in [
            "app.py",
            "shop/app.py",
            "src/com/a/Cart.java",
            "src/com/b/Cart.java",
            "key.pem",
            "../outside.py",
        ] {
            fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
            fs::write(root.join(file), "text").unwrap();
        }
        std::os::unix::fs::symlink("../outside.py", root.join("link.py")).unwrap();
        std::os::unix::fs::symlink("key.pem", root.join("key.py")).unwrap();
        for (recorded, expected) in [
            ("/srv/shop/app.py", &["shop/app.py"][..]),
            ("/srv/v2/app.py", &["app.py"]),
            ("com/b/Cart.java", &["src/com/b/Cart.java"]),
            ("Cart.java", &["src/com/a/Cart.java", "src/com/b/Cart.java"]),
            ("../outside.py", &[]),
            ("link.py", &[]),
        ] {
            assert_eq!(
                find(&root, recorded),
                Vec::from_iter(expected.iter().map(|it| root.join(it))),
                "{recorded}"
            );
        }
        assert_eq!(
            ["app.py", "key.pem", "key.py", "shop"].map(|file| read(&root.join(file)).is_some()),
            [true, false, false, false]
        );
    }
}
