//! Takes samples. [`Settings`] come in; BPF is loaded, perf events are opened, and the rings of a
//! [`Capture`] give records of samples and of what processes did.

mod breakpoints;
mod btf;
mod cadence;
mod capture;
mod clocks;
mod cpus;
mod memory_probes;
mod native;
mod object;
mod overflow;
mod perf_event;
mod perf_ring;
mod privilege;
mod probe_cost;
mod probes;
mod programs;
mod sample_ring;
mod samplers;
mod settings;
mod survey;
mod syscall;
mod table_maps;
mod target;
mod tracefs;
mod trimmed;

pub use btf::{BTF_PATH, kernel_offsets};
pub use capture::Capture;
pub use cpus::online_cpus;
pub use perf_event::can_sample;
pub use privilege::{NEEDS, raise_limits};
pub use programs::kernel_can_walk;
pub use settings::{Settings, Unwind};
pub use survey::Passes;
pub use target::{Marks, Target};
pub use tracefs::{Tracefs, unknown_event};
