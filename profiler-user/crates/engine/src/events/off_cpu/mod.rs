//! Time off the CPU: a sample as a thread leaves, weighed when it is back.

mod long_waits;
mod waits;
mod wakers;

use std::time::Duration;

use host::Host;
use model::{Event, Measure, Role, Stance, Subject, Unit};
use pilotlight_ebpf::events::off_cpu::Settings;
use pilotlight_ebpf::record::area;

use super::kind::{Asked, EventSpec, Kind, Pairing, State};
use super::source::{Hook, Need, Program, Rate, Source, Survey, Tuning};
use long_waits::LongWaits;

const NAME: &str = Event::OFF_CPU;

const PROGRAM: Program = Program {
    hooks: &[
        Hook {
            name: "on_return",
            tracepoint: "sched_exit_tp",
            scratch_area: area::SCHEDULER,
            need: Need::WherePossible,
        },
        Hook {
            name: "on_waking",
            tracepoint: "sched_waking",
            scratch_area: area::WAKER,
            need: Need::ForWakers,
        },
        Hook {
            name: "on_call",
            tracepoint: "sys_enter",
            scratch_area: area::WAKER,
            need: Need::ForWakers,
        },
        Hook {
            name: "on_switch",
            tracepoint: "sched_switch",
            scratch_area: area::SCHEDULER,
            need: Need::Always,
        },
    ],
    probes: false,
    survey: Survey {
        name: "survey_waits",
        claim: "adopt_wait",
        notes: None,
        watch: |post, _| Box::new(LongWaits::new(post)),
    },
    maps: &["THREADS", "WAITING"],
    global: "OFF_CPU",
    settings,
};

fn settings(event: u8, Tuning { shortest, exact_per_thread, has_wakers, .. }: Tuning) -> Vec<u8> {
    let exact_per_cpu = 8 * exact_per_thread;
    let min_ns = shortest.as_nanos().try_into().unwrap_or(u32::MAX);
    bytemuck::bytes_of(&Settings {
        event: event.into(),
        exact_per_thread,
        exact_per_cpu,
        min_ns,
        has_wakers: has_wakers.into(),
    })
    .into()
}

#[derive(Debug)]
pub struct OffCpu;

impl Kind for OffCpu {
    fn parse(&self, text: &str, _: Asked) -> Option<EventSpec> {
        let (source, rate) = (Source::Own, Rate::Every(1));
        [NAME, "offcpu", "offcpu-time"]
            .contains(&text.strip_suffix(':').unwrap_or(text))
            .then(|| EventSpec { name: NAME.into(), kind: &Self, source, rate })
    }

    fn event(&self, _: &EventSpec) -> Event {
        Event::flow(NAME, Unit::Nanoseconds, Measure::Microseconds, 0)
    }

    fn program(&self) -> Option<&'static Program> {
        Some(&PROGRAM)
    }

    fn offers(&self) -> &'static [[&'static str; 2]] {
        &[[NAME, "time blocked or preempted"]]
    }

    fn states(&self) -> &'static [State] {
        &[
            State { name: "blocked", leaf: None, stance: Stance::Blocked },
            State { name: "preempted", leaf: Some("[preempted]"), stance: Stance::Preempted },
        ]
    }

    fn kernel_leaf(&self, subject: &Subject) -> Option<&'static str> {
        Some(if matches!(subject.role, Role::WakerOf(_)) { "try_to_wake_up" } else { "__schedule" })
    }

    fn pairing(
        &self,
        _: &'static dyn Host,
        tuning: Tuning,
        interval: Option<Duration>,
    ) -> Option<Box<dyn Pairing>> {
        Some(Box::new(waits::Waits::new(tuning, interval)))
    }
}
