//! The options that say what is sampled, and what is kept of each sample.

use std::time::Duration;

use anyhow::Result;
use capture::{Tracefs, unknown_event};
use engine::{Asked, EventSpec, MemoryTuning, Rate, gather_memory, parse_event, share_clocks};
use model::text::{nearest, parse_duration, parse_size};
use model::{Event, Extras, usage};
use pilotlight_ebpf::config::MAX_EVENTS;

/// What fits in a perf.data record.
const MAX_STACK_BYTES: u64 = 65_528;
const REGISTER_SETS: [&str; 2] = ["intr", "user"];

#[derive(clap::Args)]
pub struct EventOptions {
    /// What to sample: cpu-clock (default; the agent adds wall, heap and alloc), wall, off-cpu, heap, alloc, page-faults, cycles, sched:sched_switch, uprobe:PATH:SYMBOL. Repeatable
    #[arg(short, long, value_name = "NAME", value_delimiter = ',', help_heading = "Sampling")]
    event: Vec<String>,
    /// Samples per second of CPU time [default: 997 for record, 199 for top, 19 for agent]
    #[arg(short = 'F', long, alias = "freq", value_name = "HZ", value_parser = clap::value_parser!(u64).range(1..), help_heading = "Sampling")]
    frequency: Option<u64>,
    /// One sample every N events [default: 1 for tracepoints and probes]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), help_heading = "Sampling")]
    count: Option<u32>,
    /// perf's precise_ip, for hardware events
    #[arg(long, value_name = "0..3", default_value = "0", value_parser = clap::value_parser!(u8).range(0..=3), help_heading = "Sampling")]
    precise: u8,
    /// Leave out waits shorter than this
    #[arg(long, value_name = "TIME", default_value = "100us", value_parser = parse_duration, help_heading = "Sampling")]
    pub off_cpu_min: Duration,
    /// With -e off-cpu: add the stack of the thread that ended each wait
    #[arg(long, help_heading = "Sampling")]
    pub wakers: bool,
    /// With -e heap or -e alloc: stop probing a process that loses more than this of a thread's time
    #[arg(long, value_name = "PERCENT", default_value = "20%", value_parser = parse_share, help_heading = "Sampling")]
    max_slowdown: f64,
    /// Keep registers with each sample: intr (at the interrupt), user (last in user mode), or both
    #[arg(long, value_name = "SETS", value_delimiter = ',', help_heading = "Sampling")]
    regs: Vec<String>,
    /// perf's spelling of --regs intr; all registers are kept, whichever are named
    #[arg(short = 'I', long, num_args = 0..=1, require_equals = true, default_missing_value = "all", hide = true)]
    intr_regs: Option<String>,
    /// perf's spelling of --regs user
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "all", hide = true)]
    user_regs: Option<String>,
    /// Keep this much user stack with each sample, up to 65528
    #[arg(long, value_name = "BYTES", default_value = "0", value_parser = parse_stack_bytes, help_heading = "Sampling")]
    stack_snapshot: u32,
}

fn parse_stack_bytes(text: &str) -> Result<u32, String> {
    Some(parse_size(text)?)
        .filter(|&bytes| bytes <= MAX_STACK_BYTES)
        .map(|bytes| bytes as u32)
        .ok_or_else(|| format!("the limit is {MAX_STACK_BYTES} bytes"))
}

fn parse_share(text: &str) -> Result<f64, String> {
    let percent = text.trim().trim_end_matches('%').parse::<f64>().ok().filter(|&it| it > 0.0);
    percent
        .map(|percent| percent / 100.0)
        .ok_or_else(|| "write a percentage above 0, such as 20%".into())
}

impl EventOptions {
    pub fn names(&self, event: &str) -> bool {
        self.event.iter().any(|name| name.trim() == event)
    }

    /// Whether `-e` itself asks for stacks of memory, and so for what they cost.
    pub fn names_stacks_of_memory(&self) -> bool {
        self.names(Event::HEAP) || self.names(Event::ALLOC)
    }

    /// `is_close` is for a look at a few processes, with no budget.
    pub fn memory(&self, events: &mut [EventSpec], is_close: bool) -> MemoryTuning {
        MemoryTuning {
            events: gather_memory(events),
            probes_collectors: self.names(Event::ALLOC),
            probes_calls: is_close && self.names_stacks_of_memory(),
            max_slowdown: self.max_slowdown,
            keeps_ended: is_close,
        }
    }

    pub fn events(&self, usual: &[&str], default_frequency: u64) -> Result<Vec<EventSpec>> {
        let mut events: Vec<EventSpec> = Vec::new();
        let names = self.event.iter().map(|name| name.trim());
        for name in names.chain(if self.event.is_empty() { usual } else { &[] }.iter().copied()) {
            let frequency = self.frequency.unwrap_or(default_frequency);
            let parse =
                |count| parse_event(name, Asked { frequency, count, precise: self.precise });
            let tracepoints = || Tracefs::open().map(|it| it.tracepoints()).unwrap_or_default();
            let unknown = || unknown_event(name, tracepoints());
            let mut event = parse(self.count.map(Into::into)).ok_or_else(unknown)?;
            // Beside other events, `-c 1` is meant for those, not for a clock of nanoseconds.
            if event.is_clock() && (self.event.len() > 1 || self.frequency.is_some()) {
                event = parse(None).ok_or_else(unknown)?;
            }
            const MIN_CLOCK_PERIOD_NS: u64 = 10_000;
            if event.is_clock() && matches!(event.rate, Rate::Every(..MIN_CLOCK_PERIOD_NS)) {
                return Err(usage(
                    format!("{name} counts nanoseconds, and its timer cannot fire within 10,000"),
                    "-F HZ, or -c with another event",
                ));
            }
            if events.iter().all(|known| known.name != event.name) {
                events.push(event);
            }
        }
        if events.len() > MAX_EVENTS {
            let cause = format!("{} events are more than the limit of {MAX_EVENTS}", events.len());
            return Err(usage(cause, "split them over several runs"));
        }
        // They say how much the heap explains, and keep it when its process is killed.
        if events.iter().any(|event| event.name == Event::HEAP) {
            for name in [Event::RESIDENT, Event::OOM_KILL] {
                if events.len() < MAX_EVENTS && events.iter().all(|event| event.name != name) {
                    events
                        .extend(parse_event(name, Asked { frequency: 0, count: None, precise: 0 }));
                }
            }
        }
        if self.wakers && events.iter().all(|event| event.name != Event::OFF_CPU) {
            return Err(usage(
                "--wakers needs the event that sees each wait end",
                "add -e off-cpu",
            ));
        }
        share_clocks(&mut events);
        Ok(events)
    }

    pub fn extras(&self) -> Result<Extras> {
        let is_known = |name: &str| REGISTER_SETS.contains(&name.to_lowercase().as_str());
        if let Some(unknown) = self.regs.iter().find(|name| !is_known(name)) {
            let near = nearest(unknown, REGISTER_SETS);
            let advice = near.first().map(|near| format!("--regs {near}; ")).unwrap_or_default();
            let cause = format!("there is no register set `{unknown}`");
            return Err(usage(cause, advice + "the sets are intr and user"));
        }
        let has = |set| self.regs.iter().any(|name| name.eq_ignore_ascii_case(set));
        Ok(Extras {
            interrupted_registers: has("intr") || self.intr_regs.is_some(),
            user_registers: has("user") || self.user_regs.is_some(),
            stack_bytes: self.stack_snapshot,
        })
    }
}
