//! How many samples one core takes in: recordings, replayed by the example `intake`.

use std::process::Command;

use anyhow::{Context, Result};

use super::process::Process;
use super::report::Figure;
use super::setup::{Bench, FramePointers};
use super::workloads::Workload;
use crate::command::Checked;

const REPEATS: usize = 3;

pub fn measure(bench: &Bench) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for workload in [Workload::Steady, Workload::Build] {
        let recording = bench.folder.join("intake.data");
        let script = workload.script(bench, FramePointers::Omitted)?;
        let mut record = Command::new(&bench.pilotlight);
        record.args(["record", "--as-root", "-o"]).arg(&recording);
        Process::run(record.args(["--", "sh", "-ec", &script]))?;

        let replay = |_| -> Result<(f64, f64)> {
            let intake = bench.pilotlight.with_file_name("examples/intake");
            let costs = Command::new(intake).arg(&recording).read()?;
            let (at_tenth, at_full) = costs.split_once('\n').context("intake printed no costs")?;
            Ok((at_tenth.parse()?, at_full.parse()?))
        };
        let costs = (0..REPEATS).map(replay).collect::<Result<Vec<_>>>()?;
        let name = workload.name();
        let rates = costs.iter().map(|(_, nanoseconds)| 1e6 / nanoseconds);
        figures.push(Figure::new(&format!("{name}: samples a second"), "k", rates).at_least(255.0));
        let growth = costs.iter().map(|(at_tenth, at_full)| at_full / at_tenth);
        let growth = Figure::new(&format!("{name}: cost, full / tenth"), "times", growth);
        figures.push(growth.at_most(1.25));
    }
    Ok(figures)
}
