//! Time off the CPU: a sample as a thread leaves, weighed when it is back.

mod sleepers;
mod waits;

use std::time::Duration;

use model::{Event, Measure, Unit};
use pilotlight_ebpf::events::off_cpu::Settings;
use pilotlight_ebpf::record::area;

use super::kind::{Asked, EventSpec, Kind, Pairing, State};
use super::source::{Program, Rate, Source, Tuning};

const NAME: &str = "off-cpu";

const PROGRAM: Program = Program {
    name: "on_switch",
    tracepoint: "sched_switch",
    scratch_area: area::SCHEDULER,
    maps: &["THREADS", "WAITING"],
    global: "OFF_CPU",
    settings,
    marks: "WAITING",
    under_way: sleepers::samples,
};

fn settings(event: u8, Tuning { shortest, exact_per_thread }: Tuning) -> Vec<u8> {
    let exact_per_cpu = 8 * exact_per_thread;
    let min_ns = shortest.as_nanos().try_into().unwrap_or(u32::MAX);
    bytemuck::bytes_of(&Settings { event: event.into(), exact_per_thread, exact_per_cpu, min_ns })
        .into()
}

#[derive(Debug)]
pub struct OffCpu;

impl Kind for OffCpu {
    fn parse(&self, text: &str, _: Asked) -> Option<EventSpec> {
        let (source, rate) = (Source::Program(&PROGRAM), Rate::Every(1));
        [NAME, "offcpu", "offcpu-time"]
            .contains(&text.strip_suffix(':').unwrap_or(text))
            .then(|| EventSpec { name: NAME.into(), kind: &Self, source, rate })
    }

    fn event(&self, _: &EventSpec) -> Event {
        Event::flow(NAME, Unit::Nanoseconds, Measure::Microseconds, 0)
    }

    fn program(&self) -> Option<(&'static Program, [&'static str; 2])> {
        Some((&PROGRAM, [NAME, "time blocked or preempted"]))
    }

    fn states(&self) -> &'static [State] {
        &[
            State { name: "blocked", leaf: None },
            State { name: "preempted", leaf: Some("[preempted]") },
        ]
    }

    fn kernel_leaf(&self) -> Option<&'static str> {
        Some("__schedule")
    }

    fn pairing(&self, tuning: Tuning, interval: Option<Duration>) -> Option<Box<dyn Pairing>> {
        Some(Box::new(waits::Waits::new(tuning.shortest, interval)))
    }
}
