//! Output files. Each is checked before any work is done, and replaced only by a complete one.

use std::fs::{File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::Result;
use formats::{Format, View};
use host::{Account, acting_as};
use model::{Hiding, Profile, in_words, problem, usage};
use tempfile::NamedTempFile;

use super::logging::say;

const STANDARD_OUTPUT: &str = "-";

#[derive(clap::Args)]
pub struct Outputs {
    /// Write this file; its ending picks the format, and `-` is standard output. Repeatable
    #[arg(short, long, value_name = "FILE", help_heading = "Output")]
    output: Vec<PathBuf>,
    /// Use this format, whatever the files are called
    #[arg(long, help_heading = "Output")]
    format: Option<Format>,
}

impl Outputs {
    /// The checked files, or `default` if none was named, for a command that has only sums.
    pub fn check(&self, default: Option<&str>, account: Option<&Account>) -> Result<Vec<Output>> {
        let outputs = self.check_with_streams(default, account)?;
        if outputs.iter().any(|output| output.format.is_streamed()) {
            let cause = "only `record` writes single samples";
            return Err(usage(cause, "write .folded, .svg, .html, .pb.gz or .speedscope.json"));
        }
        Ok(outputs)
    }

    pub fn check_with_streams(
        &self,
        default: Option<&str>,
        account: Option<&Account>,
    ) -> Result<Vec<Output>> {
        let default = default.map(|name| match self.format {
            Some(format) if Format::of_path(name.as_ref()) != Some(format) => {
                format!("profile{}", format.ending()).into()
            }
            _ => PathBuf::from(name),
        });
        let default = if self.output.is_empty() {
            default.or(self.format.map(|_| STANDARD_OUTPUT.into()))
        } else {
            None
        };
        let check = |path: &PathBuf| {
            let of_output = (path == STANDARD_OUTPUT).then_some(Format::Folded);
            let Some(format) = self.format.or(Format::of_path(path)).or(of_output) else {
                let endings = Format::ENDINGS.map(|(ending, _)| ending).join(", ");
                let cause = format!("cannot tell the format of {} from its name", path.display());
                let advice = format!("end it with one of {endings}, or give --format");
                return Err(usage(cause, advice));
            };
            Ok(Output { format, destination: Destination::check(path, account)? })
        };
        self.output.iter().chain(&default).map(check).collect()
    }
}

pub struct Output {
    pub format: Format,
    pub destination: Destination,
}

/// Writes every output, even when one fails.
pub fn write_all(
    outputs: &[Output],
    write: impl Fn(Format, &mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let write_one = |output: &Output| output.destination.write(|out| write(output.format, out));
    let results: Vec<_> = outputs.iter().map(write_one).collect();
    results.into_iter().collect()
}

pub fn write_profile(outputs: &[Output], profile: &Profile, view: &View) -> Result<()> {
    let write_one = |output: &Output| {
        output.format.check(profile)?;
        output.destination.write(|out| output.format.write(profile, view, out))
    };
    Vec::from_iter(outputs.iter().map(write_one)).into_iter().collect()
}

/// Those that take single samples, and the others.
pub fn streamed_apart(outputs: Vec<Output>, hiding: Hiding) -> Result<(Vec<Output>, Vec<Output>)> {
    let (streamed, others): (Vec<_>, Vec<_>) =
        outputs.into_iter().partition(|output| output.format.is_streamed());
    if !streamed.is_empty() && hiding != Hiding::default() {
        let cause = ".data and .jsonl files hold each sample as it was taken, with every frame";
        return Err(usage(cause, "write them without --hide-runtime and --hide-kernel"));
    }
    Ok((streamed, others))
}

/// Prints a line or more of results. A reader that has gone away is no error.
pub fn print(text: &str) -> Result<()> {
    Destination { path: STANDARD_OUTPUT.into(), account: None }
        .write(|out| writeln!(out, "{}", text.trim_end()))
}

pub struct Destination {
    path: PathBuf,
    account: Option<Account>,
}

/// A file that is being written.
pub enum Draft {
    StandardOutput,
    /// A pipe or device, which cannot be replaced.
    Stream(File),
    /// Takes the place of this path when it is complete.
    Beside(NamedTempFile, PathBuf),
}

impl Destination {
    pub fn check(path: &Path, account: Option<&Account>) -> Result<Self> {
        let destination = Self { path: path.into(), account: account.cloned() };
        // Opening a pipe only to close it would end its reader.
        let is_stream = path.metadata().is_ok_and(|status| !status.is_file() && !status.is_dir());
        if !is_stream {
            destination.as_owner(|| destination.draft(0o666).map(drop))?;
        }
        Ok(destination)
    }

    /// Absent for standard output.
    pub fn file(&self) -> Option<&Path> {
        Some(&*self.path).filter(|path| *path != STANDARD_OUTPUT)
    }

    pub fn is_standard_output(&self) -> bool {
        [STANDARD_OUTPUT, "/dev/stdout"].iter().any(|name| self.path == Path::new(name))
    }

    fn as_owner<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> Result<T> {
        acting_as(self.account.as_ref(), work).map_err(|error| self.refusal(&error))
    }

    fn refusal(&self, error: &io::Error) -> anyhow::Error {
        let advice = match error.kind() {
            io::ErrorKind::NotFound => "create its folder first, or choose another path",
            io::ErrorKind::PermissionDenied if self.account.is_some() => {
                "choose a path that you can write without sudo, or add --as-root"
            }
            io::ErrorKind::StorageFull => "free some space, or choose a path on another disk",
            _ => "choose another path",
        };
        problem(format!("cannot write {}: {}", self.path.display(), in_words(error)), advice)
    }

    fn draft(&self, max_mode: u32) -> io::Result<Draft> {
        if self.path == Path::new(STANDARD_OUTPUT) {
            return Ok(Draft::StandardOutput);
        }
        let (path, mode) = match OpenOptions::new().write(true).open(&self.path) {
            Ok(file) if file.metadata()?.is_file() => {
                (self.path.canonicalize()?, file.metadata()?.permissions().mode() & max_mode)
            }
            Ok(stream) => return Ok(Draft::Stream(stream)),
            Err(error)
                if error.kind() == io::ErrorKind::NotFound
                    && !self.path.to_string_lossy().ends_with('/') =>
            {
                (std::path::absolute(&self.path)?, max_mode)
            }
            Err(error) => return Err(error),
        };
        let create =
            |path: &Path| File::options().write(true).create_new(true).mode(mode).open(path);
        let draft = tempfile::Builder::new()
            .prefix(".pilotlight-")
            .make_in(path.parent().unwrap_or(&path), create)?;
        Ok(Draft::Beside(draft, path))
    }

    pub fn write(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let draft = self.as_owner(|| self.draft(0o666))?;
        let mut out: BufWriter<Box<dyn Write>> = BufWriter::new(match &draft {
            Draft::StandardOutput => Box::new(io::stdout().lock()),
            Draft::Stream(file) => Box::new(file),
            Draft::Beside(draft, _) => Box::new(draft.as_file()),
        });
        let written = write(&mut out).and_then(|()| out.flush());
        drop(out);
        self.complete(draft, written)
    }

    /// Begins a file that only its owner may read, as it holds addresses and memory.
    pub fn begin_private(&self) -> Result<(Draft, File)> {
        self.as_owner(|| {
            let draft = self.draft(0o600)?;
            let file = match &draft {
                Draft::StandardOutput => io::stdout().as_fd().try_clone_to_owned()?.into(),
                Draft::Stream(file) => file.try_clone()?,
                Draft::Beside(draft, _) => draft.as_file().try_clone()?,
            };
            Ok((draft, file))
        })
    }

    pub fn complete(&self, draft: Draft, written: io::Result<()>) -> Result<()> {
        self.as_owner(|| match (written, draft) {
            // The reader, such as `head`, has seen enough.
            (Err(error), _) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            (Ok(()), Draft::Beside(draft, path)) => {
                let size = model::text::size(draft.as_file().metadata()?.len());
                draft.persist(path)?;
                let name = self.path.to_string_lossy();
                say(&format!("wrote {} ({size})", model::text::printable(&name)));
                Ok(())
            }
            (written, _) => written,
        })
    }
}
