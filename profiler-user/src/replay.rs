//! Runs a perf.data file through the pipeline's stages, on one thread and with no privilege.
//! A path comes in, of a recording or of a finished profile; a [`Profile`] goes out.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::binary::{RecordedFiles, Search};
use crate::capture::event::EventSpec;
use crate::counts::{Counts, Truncation};
use crate::format::stream::SampleWriter;
use crate::format::{input, perf};
use crate::pipeline::naming::Namer;
use crate::pipeline::unwinding::{Item, Unwinding};
use crate::pipeline::{Batch, Detail, Shape};
use crate::process::Processes;
use crate::profile::{FrameKind, Profile, Span};
use crate::symbolize::{self, KernelSymbols, RecordedKernel, Symbolizer};
use crate::text::grouped;

const MAX_PROFILE_BYTES: usize = 1 << 30;
/// Of those about single binaries, how many a profile carries. All are logged.
const MAX_CAVEATS: usize = 6;
const MAX_DEBUG_BYTES: u64 = 1 << 30;
/// How many samples are named between two checks of the profile's size.
const TIDY_EVERY: u64 = 1 << 16;

/// Where the names of a recording come from.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub search: Search,
    pub kallsyms: Option<PathBuf>,
    pub no_inline: bool,
}

pub enum Input {
    Profile(Box<Profile>),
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
    let mut profile = match open(path)? {
        Input::Profile(profile) => *profile,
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
        if start != perf::MAGIC && start != perf::SWAPPED_MAGIC {
            return Ok(Input::Profile(input::read(&start, file)?.into()));
        }
        let (modified_ns, reader) = (modified_ns(&file), perf::Reader::open(&start, file)?);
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
        let processes = Processes::of_recording(RecordedFiles::new(options.search.clone()));
        let mut unwinding = Unwinding::new(processes, None, None, counts.clone());
        if !streams.is_empty() {
            unwinding.keep_raw_parts();
        }
        let mut namer = self.namer(options, counts.clone());
        namer.stream_to(streams);

        let (mut warned, mut last_ns, mut named) = (std::collections::BTreeSet::new(), 0, 0);
        let unreadable = || format!("cannot read {}", self.path.display());
        while let Some(records) = self.reader.next_batch().with_context(unreadable)? {
            let complete_until_ns = records.last().map_or(0, |record| record.time_ns);
            let batch = unwinding.take(Batch { records, complete_until_ns }, true);
            for caveat in batch.binaries.values().filter_map(|binary| binary.caveat.as_ref()) {
                if !warned.contains(caveat) {
                    log::warn!("{caveat}");
                    warned.insert(caveat.clone());
                }
            }
            for item in batch.items {
                match item {
                    Item::Kernel(change) => namer.kernel_changed(change),
                    Item::Sample(sample) => {
                        namer.add(&sample, &batch.binaries);
                        (last_ns, named) = (sample.time_ns, named + 1);
                        if named % TIDY_EVERY == 0 {
                            namer.tidy();
                        }
                    }
                }
            }
        }
        namer.finish_streams();
        let mut profile = namer.take_profile();
        profile.warnings = self.warn(&counts);
        profile.warnings.extend(unnamed_kernel(&profile));
        profile.warnings.extend(warned.into_iter().take(MAX_CAVEATS));
        profile.has_uncounted_loss = self.reader.has_uncounted_loss();
        (profile.lost, profile.span) =
            (self.reader.lost(), self.span(counts.first_sample_ns.get(), last_ns));
        Ok(profile)
    }

    fn namer(&self, options: &Options, counts: Arc<Counts>) -> Namer {
        let image = self.reader.description().kernel.clone();
        let cached = options.search.cached(&image.build_id, "kallsyms");
        let kernel = RecordedKernel { image, given: options.kallsyms.clone(), cached };
        let symbols = symbolize::Options {
            inlined_frames: !options.no_inline,
            max_debug_bytes: MAX_DEBUG_BYTES,
        };
        let shape = Shape {
            events: self.reader.events().iter().map(EventSpec::event).collect(),
            fixed_labels: Vec::new(),
            scope: None,
            detail: Detail::Addresses,
            max_bytes: MAX_PROFILE_BYTES,
        };
        Namer::new(Symbolizer::new(symbols, KernelSymbols::recorded(kernel)), shape, counts)
    }

    fn span(&self, first_ns: u64, last_ns: u64) -> Option<Span> {
        let (first_ns, last_ns) = (first_ns as i64, last_ns as i64);
        let by_file = || self.modified_ns.unwrap_or_else(crate::clock::unix_ns) - last_ns;
        let offset_ns = self.reader.description().clock_offset_ns.unwrap_or_else(by_file);
        let (start_ns, end_ns) =
            (first_ns.checked_add(offset_ns)?, last_ns.checked_add(offset_ns)?);
        (first_ns != 0 && start_ns < end_ns).then_some(Span { start_ns, end_ns })
    }

    /// Logs what the file lacks, and returns it.
    fn warn(&self, counts: &Counts) -> Vec<String> {
        let mut warnings = self.reader.warnings();
        let remedies = [
            (
                Truncation::SnapshotEnd,
                "outgrow their snapshot; record with --call-graph dwarf,65528",
            ),
            (
                Truncation::FramePointers,
                "lack their root or a caller; record with --call-graph dwarf",
            ),
        ];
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
    let frames = profile.frames().filter(|frame| frame.kind == FrameKind::Kernel);
    let mut names = frames.map(|frame| profile.string(frame.name)).peekable();
    (names.peek().is_some() && names.all(|name| name == "[kernel]")).then(|| {
        "kernel frames are unnamed; give the recorded machine's /proc/kallsyms as --kallsyms".into()
    })
}
