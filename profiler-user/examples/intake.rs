//! `intake RECORDING.data`: how many samples one core takes in, for `cargo xtask bench intake`.
//!
//! The recording's samples are replayed, as the kernel sends those that it has walked, through the
//! unwinding and naming stages on this thread. For a tenth of a 256-core host at 997 Hz and for all
//! of it, this prints the CPU nanoseconds of a sample.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use engine::{Batch, Engine, Outlets};
use formats::replay::{self, Input};
use host::clock::process_cpu_ns;
use model::{Body, Counts, Ending, Record, SECOND_NS, Sample};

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
    let mut engine =
        Engine::new(recording.config(&Default::default()), Outlets::default(), counts.clone());
    let mut take_in =
        |records, complete_until_ns| engine.take(Batch { records, complete_until_ns });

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
