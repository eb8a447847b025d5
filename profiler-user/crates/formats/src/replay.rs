//! Runs a perf.data file through the engine, with no privilege.
//! A path comes in, of a recording or of a finished profile; a [`Profile`] goes out.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use engine::{Batch, Config, Engine, Feed, NATIVE, Outlets, RecordedKernel, SampleWriter, Search};
use model::text::grouped;
use model::{Counts, Owner, Profile, Span, Truncation};

use crate::bare::{Naming, Parsed};
use crate::{input, perf};

/// Where the names of a recording come from.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub search: Search,
    pub kallsyms: Option<PathBuf>,
    pub no_inline: bool,
}

pub enum Input {
    /// With the time at which its file was last written.
    Profile(Box<Parsed>, Option<i64>),
    Recording(Box<Recording>),
}

pub struct Recording {
    path: PathBuf,
    pub reader: perf::Reader,
    /// When the file was last written, which is about when its last sample fell.
    modified_ns: Option<i64>,
}

/// Any format that we read. `-` is standard input.
pub fn read_file(path: &Path, options: &Options) -> Result<Profile> {
    read(path, options, |parsed, written_ns| {
        let (search, inlined_frames) = (&options.search, !options.no_inline);
        parsed.named(&Naming { search, inlined_frames, written_ns })
    })
}

/// For a file that was sent to a server. A finished profile's bare addresses stay bare, so that
/// the paths in it are never opened.
pub fn read_upload(path: &Path, options: &Options) -> Result<Profile> {
    read(path, options, |parsed, _| Ok(parsed.profile))
}

fn read(
    path: &Path,
    options: &Options,
    finish: impl FnOnce(Parsed, Option<i64>) -> Result<Profile>,
) -> Result<Profile> {
    let mut profile = match open(path)? {
        Input::Profile(parsed, written_ns) => {
            let profile = finish(*parsed, written_ns);
            let profile = profile.with_context(|| format!("cannot read {}", path.display()))?;
            profile.warnings.iter().for_each(|it| log::warn!("{}: {it}", path.display()));
            profile
        }
        Input::Recording(recording) => recording.replay(options, Vec::new())?,
    };
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    profile.warnings.iter_mut().for_each(|warning| *warning = format!("{name}: {warning}"));
    Ok(profile)
}

pub fn open(path: &Path) -> Result<Input> {
    let open = || -> Result<Input> {
        let (mut file, mut start) = (input::open(path)?, Vec::new());
        let magic = (&mut file).take(perf::MAGIC.len() as u64).read_to_end(&mut start);
        magic.map_err(input::unreadable)?;
        let modified_ns = modified_ns(&file);
        if start != perf::MAGIC && start != perf::SWAPPED_MAGIC {
            return Ok(Input::Profile(input::read(&start, file)?.into(), modified_ns));
        }
        let reader = perf::Reader::open(&start, file)?;
        Ok(Input::Recording(Recording { path: path.into(), reader, modified_ns }.into()))
    };
    open().with_context(|| format!("cannot read {}", path.display()))
}

fn modified_ns(file: &File) -> Option<i64> {
    let modified = file.metadata().ok().filter(std::fs::Metadata::is_file)?.modified().ok()?;
    modified.duration_since(std::time::UNIX_EPOCH).ok()?.as_nanos().try_into().ok()
}

impl Recording {
    /// Each sample also goes to `streams`.
    pub fn replay(
        mut self,
        options: &Options,
        streams: Vec<Box<dyn SampleWriter>>,
    ) -> Result<Profile> {
        let counts = Arc::new(Counts::default());
        let outlets = Outlets { streams, on_close: None };
        let mut engine = Engine::new(self.config(options), outlets, counts.clone());
        let unreadable = || format!("cannot read {}", self.path.display());
        while let Some(records) = self.reader.next_batch().with_context(unreadable)? {
            let complete_until_ns = records.last().map_or(0, |record| record.time_ns);
            engine.take(Batch { records, complete_until_ns });
        }
        let mut profile = engine.finish();
        let own = self.warn(&counts).into_iter().chain(unnamed_kernel(&profile));
        profile.warnings.splice(..0, own);
        profile.has_uncounted_loss = self.reader.has_uncounted_loss();
        profile.lost = self.reader.lost();
        profile.span = self.span(counts.first_sample_ns.get(), counts.last_sample_ns.get());
        Ok(profile)
    }

    pub fn config(&self, options: &Options) -> Config {
        let (description, search) = (self.reader.description(), options.search.clone());
        let image = description.kernel.clone();
        let cached = search.cached(&image.build_id, "kallsyms");
        let kernel = RecordedKernel { image, given: options.kallsyms.clone(), cached }.into();
        let processor = description.processor().unwrap_or(NATIVE);
        let feed = Feed::Recording { search, kernel, processor };
        let mut config = Config::new(feed, self.reader.events().into());
        config.symbols.inlined_frames = !options.no_inline;
        config
    }

    fn span(&self, first_ns: u64, last_ns: u64) -> Option<Span> {
        let (first_ns, last_ns) = (first_ns as i64, last_ns as i64);
        let by_file = || self.modified_ns.unwrap_or_else(host::clock::unix_ns) - last_ns;
        let offset_ns = self.reader.description().clock_offset_ns.unwrap_or_else(by_file);
        let (start_ns, end_ns) =
            (first_ns.checked_add(offset_ns)?, last_ns.checked_add(offset_ns)?);
        (first_ns != 0 && start_ns < end_ns).then_some(Span { start_ns, end_ns })
    }

    /// Logs what the file lacks, and returns it.
    fn warn(&self, counts: &Counts) -> Vec<String> {
        let mut warnings = self.reader.warnings();
        let outgrown = "outgrow their snapshot; record with --call-graph dwarf,65528";
        let broken = "lack their root or a caller; record with --call-graph dwarf";
        let remedies = [(Truncation::SnapshotEnd, outgrown), (Truncation::FramePointers, broken)];
        for (reason, remedy) in remedies {
            let (count, total) = (counts.truncated(reason).get(), counts.samples());
            // A few always do, as a process starts.
            if count > total / 20 {
                warnings.push(format!("{} of {} stacks {remedy}", grouped(count), grouped(total)));
            }
        }
        warnings.iter().for_each(|warning| log::warn!("{}: {warning}", self.path.display()));
        warnings
    }
}

fn unnamed_kernel(profile: &Profile) -> Option<String> {
    let frames = profile.frames().filter(|frame| frame.owner() == Owner::Kernel);
    let mut names = frames.map(|frame| profile.string(frame.name)).peekable();
    (names.peek().is_some() && names.all(|name| name == "[kernel]")).then(|| {
        "kernel frames are unnamed; give the recorded machine's /proc/kallsyms as --kallsyms".into()
    })
}
