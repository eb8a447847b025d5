//! Options of the commands that read perf.data, or profiles with bare addresses.

use std::path::PathBuf;

use anyhow::Result;
use engine::Search;
use formats::replay;
use model::{in_words, usage};

#[derive(clap::Args)]
pub struct Recordings {
    /// Look for recorded programs and libraries under this folder, as if it were /
    #[arg(long, value_name = "DIR", help_heading = "perf.data")]
    symfs: Option<PathBuf>,
    /// A copy of the recorded machine's /proc/kallsyms
    #[arg(long, value_name = "FILE", help_heading = "perf.data")]
    kallsyms: Option<PathBuf>,
    /// perf's build-ID cache [default: ~/.debug]
    #[arg(long, value_name = "DIR", help_heading = "perf.data")]
    buildid_dir: Option<PathBuf>,
    /// Leave inlined functions out
    #[arg(long, help_heading = "perf.data")]
    no_inline: bool,
}

impl Recordings {
    pub fn options(&self) -> Result<replay::Options> {
        for (option, path, is_folder) in [
            ("--symfs", &self.symfs, true),
            ("--buildid-dir", &self.buildid_dir, true),
            ("--kallsyms", &self.kallsyms, false),
        ] {
            let Some(path) = path else { continue };
            let kind = if is_folder { "folder" } else { "file" };
            let cause = match path.metadata() {
                Ok(status) if status.is_dir() == is_folder => continue,
                Ok(_) => format!("it is not a {kind}"),
                Err(error) => in_words(&error),
            };
            let cause = format!("cannot use {option} {}: {cause}", path.display());
            return Err(usage(cause, format!("give a {kind} that you may read")));
        }
        let cache = self.buildid_dir.clone().or_else(|| Some(std::env::home_dir()?.join(".debug")));
        Ok(replay::Options {
            search: Search { symfs: self.symfs.clone(), cache },
            kallsyms: self.kallsyms.clone(),
            no_inline: self.no_inline,
        })
    }
}
