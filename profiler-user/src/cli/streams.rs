//! Outputs that take samples one by one, while sampling goes on.

use std::io;
use std::sync::mpsc;

use anyhow::Result;
use engine::{EventSpec, SampleWriter, StreamedSample};
use formats::{Format, jsonl};
use model::Extras;

use super::output::{Draft, Output};

/// The files that are being written.
pub struct Streams(Vec<(Output, Draft, mpsc::Receiver<io::Result<()>>)>);

/// Tells how a writer on another thread ended.
struct Reporting(Box<dyn SampleWriter>, mpsc::Sender<io::Result<()>>);

impl SampleWriter for Reporting {
    fn wants_names(&self) -> bool {
        self.0.wants_names()
    }

    fn write(&mut self, sample: &StreamedSample) -> io::Result<()> {
        self.0.write(sample).map_err(|error| {
            let kind = error.kind();
            let _ = self.1.send(Err(error));
            kind.into()
        })
    }

    fn finish(&mut self, lost: u64) -> io::Result<()> {
        self.1.send(self.0.finish(lost)).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl Streams {
    pub fn open(
        outputs: Vec<Output>,
        events: &[EventSpec],
        extras: Extras,
    ) -> Result<(Self, Vec<Box<dyn SampleWriter>>)> {
        if outputs.is_empty() && extras != Extras::default() {
            log::warn!(
                "registers and stack snapshots go only to .jsonl and .data files, and none is named"
            );
        } else if extras != Extras::default() {
            log::warn!(
                "registers and stack snapshots are process memory, and may hold secrets; share these files with care"
            );
        }
        let (mut streams, mut writers) = (Vec::new(), Vec::<Box<dyn SampleWriter>>::new());
        for output in outputs {
            let (draft, file) = output.destination.begin_private()?;
            let writer: Box<dyn SampleWriter> = match output.format {
                Format::Perf => Box::new(formats::perf::Writer::new(file, events, extras)?),
                _ => Box::new(jsonl::Writer::new(file, events, extras)),
            };
            let (report, outcome) = mpsc::channel();
            writers.push(Box::new(Reporting(writer, report)));
            streams.push((output, draft, outcome));
        }
        Ok((Self(streams), writers))
    }

    /// Puts each complete file in its place.
    pub fn finish(self) -> Result<()> {
        let complete = |(output, draft, outcome): (Output, Draft, mpsc::Receiver<_>)| {
            let unfinished = |_| Err(io::Error::other("sampling did not finish"));
            output.destination.complete(draft, outcome.try_recv().unwrap_or_else(unfinished))
        };
        self.0.into_iter().map(complete).collect::<Vec<_>>().into_iter().collect()
    }
}
