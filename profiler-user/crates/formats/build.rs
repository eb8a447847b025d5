//! Lists the page's modules, so that the binary embeds every one.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=web");
    let folder = Path::new("web").canonicalize()?;
    let mut entries = Vec::new();
    for file in fs::read_dir(folder)? {
        let (name, path) = file.map(|file| (file.file_name(), file.path()))?;
        if path.extension().is_some_and(|ending| ending == "js") {
            entries.push(format!("({name:?}, include_str!({path:?}))"));
        }
    }
    entries.sort();
    let list = Path::new(&env::var_os("OUT_DIR").unwrap_or_default()).join("web_modules.rs");
    fs::write(list, format!("&[{}]", entries.join(", ")))
}
