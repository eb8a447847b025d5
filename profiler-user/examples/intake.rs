//! `intake RECORDING.data`: how many samples one core takes in, for `cargo xtask bench intake`.
//!
//! The recording's samples are replayed, as the kernel sends those that it has walked, through the
//! unwinding and naming stages on this thread. For a tenth of a 256-core host at 997 Hz and for all
//! of it, this prints the CPU nanoseconds of a sample.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use pilotlight::binary::RecordedFiles;
use pilotlight::clock::{SECOND_NS, process_cpu_ns};
use pilotlight::counts::Counts;
use pilotlight::pipeline::naming::Namer;
use pilotlight::pipeline::unwinding::{Item, Unwinding};
use pilotlight::pipeline::{Batch, Detail, Shape};
use pilotlight::process::Processes;
use pilotlight::profile::Event;
use pilotlight::raw::{Body, Ending, Record, Sample};
use pilotlight::replay::{self, Input};
use pilotlight::symbolize::{self, KernelSymbols, Symbolizer};

const FULL_RATE: u64 = 256 * 997;
const ROUNDS_A_SECOND: u64 = 10;
const SECONDS: u64 = 4;

fn copy_if_sample(body: &Body) -> Option<Body> {
    let Body::Sample(sample) = body else { return None };
    let (kernel, user) = (sample.kernel.clone(), sample.user.clone());
    Some(Body::Sample(Box::new(Sample {
        subject: sample.subject,
        kernel,
        user,
        ending: Ending::Root,
        ..Sample::default()
    })))
}

fn main() -> Result<()> {
    let path = PathBuf::from(std::env::args_os().nth(1).context("usage: intake RECORDING.data")?);
    let Input::Recording(mut recording) = replay::open(&path)? else {
        bail!("it is not perf.data")
    };
    let counts = Arc::new(Counts::default());
    let processes = Processes::of_recording(RecordedFiles::new(Default::default()));
    let mut unwinding = Unwinding::new(processes, None, None, counts.clone());
    let options = symbolize::Options { inlined_frames: true, max_debug_bytes: 1 << 30 };
    let (events, fixed_labels) = (vec![Event::cpu(997)], Vec::new());
    let shape =
        Shape { events, fixed_labels, scope: None, detail: Detail::Addresses, max_bytes: 1 << 30 };
    let mut namer =
        Namer::new(Symbolizer::new(options, KernelSymbols::live()), shape, counts.clone());
    let mut take_in = |records, complete_until_ns| {
        let batch = unwinding.take(Batch { records, complete_until_ns }, true);
        for item in &batch.items {
            if let Item::Sample(sample) = item {
                namer.add(sample, &batch.binaries);
            }
        }
    };

    let (mut samples, mut now_ns) = (Vec::new(), 0);
    while let Some(records) = recording.reader.next_batch()? {
        samples.extend(records.iter().map(|record| &record.body).filter_map(copy_if_sample));
        now_ns = records.last().map_or(now_ns, |record| record.time_ns);
        take_in(records, now_ns);
    }
    ensure!(!samples.is_empty(), "the recording has no samples");
    let mut samples = samples.iter().cycle().filter_map(copy_if_sample);
    for rate in [FULL_RATE / 10, FULL_RATE] {
        let (cpu_before, samples_before) = (process_cpu_ns(), counts.samples());
        for _ in 0..SECONDS * ROUNDS_A_SECOND {
            let records = samples.by_ref().take((rate / ROUNDS_A_SECOND) as usize).map(|body| {
                now_ns += SECOND_NS / rate;
                Record { time_ns: now_ns, body }
            });
            take_in(records.collect(), now_ns);
        }
        println!("{}", (process_cpu_ns() - cpu_before) / (counts.samples() - samples_before));
    }
    Ok(())
}
