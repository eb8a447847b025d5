//! Runs the profiler. A [`Config`] comes in, and a [`Run`] drives capture and the engine on their
//! threads until a profile goes out. A [`Service`] is a run that goes on: its windows go to the
//! store, the metrics and the back ends, and it answers over HTTP.

mod budget;
mod config;
mod export;
mod handover;
mod history;
mod kubernetes;
mod pipeline;
mod remote;
mod run;
mod server;
mod service;
mod store;

pub use budget::Budget;
pub use config::{Config, Environment, cpus};
pub use export::{
    Backend, CpuTotals, Credentials, Password, Protocol, Url, Watch, header_given_by, parse_pairs,
};
pub use history::{
    Answer, Chart, Deploy, Files, History, Moment, Past, Selection, Timeline, Traces, parse_range,
};
pub use kubernetes::pod_label_name;
pub use remote::{Finder, Fleet, Manner, Prometheus, parse_url};
pub use run::{Launch, LaunchFailure, Run, Running, StopSignals, block_on, status};
pub use server::{Access, Viewed, Viewing, bind, read_token, serve};
pub use service::{DEFAULT_ADDRESS, Node, Service};
pub use store::{Backlog, Limits, MIN_DISK_BYTES, Part, Reader, Resolution, Store, is_damage};
