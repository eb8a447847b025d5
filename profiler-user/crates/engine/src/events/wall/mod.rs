//! Every thread's and task's time: the clock's samples while it runs, and looks from outside while it does not.

mod census;
mod habits;
mod held;
mod rounds;
mod states;
mod task_rounds;

use std::time::Duration;

use host::Host;
use model::{Event, Measure, Unit};
use perf_event_open_sys::bindings as perf;
use pilotlight_ebpf::events::wall::Settings;

use super::kind::{Asked, EventSpec, Kind, Pairing, State};
use super::source::{Counter, Program, Rate, Source, Survey, Tuning};
use crate::survey::{Post, Watch};

const PROGRAM: Program = Program {
    hooks: &[],
    probes: false,
    survey: Survey { name: "survey_threads", claim: "is_still", notes: Some("NOTES"), watch },
    maps: &["NOTES", "LOTTERIES"],
    global: "WALL",
    settings: |_, tuning| {
        bytemuck::bytes_of(&Settings { exact_per_process: 4 * tuning.exact_per_thread }).into()
    },
};

fn watch(post: Post, tuning: Tuning) -> Box<dyn Watch> {
    if tuning.is_census {
        Box::new(census::Census::new(post))
    } else {
        Box::new(rounds::Rounds::new(post))
    }
}

/// Beside CPU time, wall time needs no clock of its own.
pub fn share_clocks(events: &mut [EventSpec]) {
    let Some(cpu) = events.iter().position(|event| event.name == Event::CPU) else { return };
    for wall in events.iter_mut().filter(|event| event.name == Event::WALL) {
        wall.source = Source::Echo(cpu as u8);
    }
}

#[derive(Debug)]
pub struct Wall;

impl Kind for Wall {
    fn parse(&self, text: &str, asked: Asked) -> Option<EventSpec> {
        let config = perf::PERF_COUNT_SW_CPU_CLOCK.into();
        let source = Source::Counter(Counter {
            kind: perf::PERF_TYPE_SOFTWARE,
            config,
            ..Counter::default()
        });
        let rate = Rate::Frequency(asked.frequency);
        [Event::WALL, "wall-clock"].contains(&text).then(|| EventSpec {
            name: Event::WALL.into(),
            kind: &Self,
            source,
            rate,
        })
    }

    fn event(&self, _: &EventSpec) -> Event {
        Event::flow(Event::WALL, Unit::Nanoseconds, Measure::Microseconds, 0)
    }

    fn program(&self) -> Option<&'static Program> {
        Some(&PROGRAM)
    }

    fn offers(&self) -> &'static [[&'static str; 2]] {
        &[[Event::WALL, "the time of every thread and task, running or not"]]
    }

    fn states(&self) -> &'static [State] {
        states::ALL
    }

    fn pairing(
        &self,
        _: &'static dyn Host,
        tuning: Tuning,
        _: Option<Duration>,
    ) -> Option<Box<dyn Pairing>> {
        Some(if tuning.is_census {
            Box::new(census::Running::default())
        } else {
            Box::new(held::Held::default())
        })
    }
}
