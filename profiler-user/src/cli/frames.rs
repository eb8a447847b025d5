//! The options that say whose frames are shown, and where their source is.

use std::path::PathBuf;

use formats::SourceFinder;
use model::{Hiding, Matchers, RuntimeFrames, in_words};

#[derive(clap::Args)]
pub struct Frames {
    /// Leave out interpreters' and virtual machines' own frames; their time goes to their callers
    #[arg(long, help_heading = "Frames")]
    hide_runtime: bool,
    /// Leave out the kernel's frames; their time goes to their callers
    #[arg(long, help_heading = "Frames")]
    hide_kernel: bool,
}

impl Frames {
    pub fn hiding(&self) -> Hiding {
        let runtime = if self.hide_runtime { RuntimeFrames::Hidden } else { RuntimeFrames::Shown };
        Hiding { runtime, kernel: self.hide_kernel, ..Hiding::default() }
    }
}

/// For a command that prints tables.
#[derive(clap::Args)]
pub struct TableFrames {
    #[command(flatten)]
    pub of_files: Frames,
    /// List a runtime's own functions, and all that is under a wait; tables otherwise charge them to the program's
    #[arg(long, conflicts_with = "hide_runtime", help_heading = "Frames")]
    show_runtime: bool,
    /// Count idle threads in tables of waits
    #[arg(long, help_heading = "Frames")]
    show_idle: bool,
}

impl TableFrames {
    pub fn hiding(&self) -> Hiding {
        let hiding = self.of_files.hiding();
        let least = if self.show_runtime { RuntimeFrames::Shown } else { RuntimeFrames::Charged };
        Hiding {
            runtime: hiding.runtime.max(least),
            under_waits: !self.show_runtime,
            idle: !self.show_idle,
            ..hiding
        }
    }

    /// Matchers that choose by reason get what they ask for.
    pub fn hiding_for(&self, matchers: Option<&Matchers>) -> Hiding {
        Hiding {
            idle: !self.show_idle && matchers.is_none_or(Matchers::ignore_reason),
            ..self.hiding()
        }
    }
}

#[derive(clap::Args)]
pub struct SourceRoots {
    /// Look for source files in this checkout. Repeatable
    #[arg(long, value_name = "DIR", value_parser = parse_folder, help_heading = "Frames")]
    pub source_root: Vec<PathBuf>,
}

fn parse_folder(text: &str) -> Result<PathBuf, String> {
    std::fs::read_dir(text)
        .map(|_| text.into())
        .map_err(|error| format!("give a folder that you may read: {}", in_words(&error)))
}

impl SourceRoots {
    /// For a reader who runs the command.
    pub fn finder(&self) -> SourceFinder {
        SourceFinder { roots: self.source_root.clone(), follows_profile: true }
    }
}
