//! Every metric of the agent, declared once. Values are read when Prometheus asks.

use std::fmt::Debug;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use host::clock::process_cpu_ns;
use model::{Count, Counts, Loss, Profile, Truncation, label};
use prometheus::process_collector::ProcessCollector;
use prometheus::proto::{self, MetricFamily};
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};

use super::cpu_totals::{CpuTotals, service_of, subject_of};
use super::push::{Dropped, PushCounts};
use crate::store::Incidents;

pub struct Metrics {
    counts: Arc<Counts>,
    cpu: Mutex<CpuTotals>,
    last_window_unix_ns: Count,
    url: String,
    pushes: Vec<Arc<PushCounts>>,
    incidents: Arc<Incidents>,
}

/// Whether a client gets the series of functions and watches, which show what others run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Functions {
    Shown,
    Withheld,
}

/// The metrics of one scrape.
struct Scrape(Registry);

impl Scrape {
    /// The library counts whole seconds of CPU, and an agent takes minutes to use one.
    fn finish(self) -> Vec<MetricFamily> {
        let (mut families, mut seconds) = (self.0.gather(), proto::Counter::default());
        seconds.set_value(process_cpu_ns() as f64 / 1e9);
        let cpu = families.iter_mut().filter(|family| family.name() == "process_cpu_seconds_total");
        cpu.flat_map(MetricFamily::mut_metric).for_each(|cpu| cpu.set_counter(seconds.clone()));
        families
    }

    fn by_service<'a>(
        &self,
        name: &str,
        help: &str,
        label: &str,
        totals: impl Iterator<Item = (&'a (String, String), f64)>,
    ) -> Result<()> {
        let names = [label::SERVICE_NAME, label, "service_namespace", "file"];
        let rows = Vec::from_iter(totals.map(|(key, seconds)| {
            let ((service, namespace), (subject, file)) = (service_of(key), subject_of(key));
            ([service, subject, namespace, file], seconds)
        }));
        // Labels that no series has are left out.
        let is_used =
            |&column: &usize| column < 2 || rows.iter().any(|(row, _)| !row[column].is_empty());
        let columns = Vec::from_iter((0..names.len()).filter(is_used));
        let used = |row: [_; 4]| Vec::from_iter(columns.iter().map(|&column| row[column]));
        self.register(
            name,
            help,
            &used(names),
            rows.iter().map(|&(row, seconds)| (used(row), seconds)),
        )
    }

    fn family<const N: usize>(
        &self,
        name: &str,
        help: &str,
        labels: [&str; N],
        series: impl IntoIterator<Item = ([impl AsRef<str> + Debug; N], f64)>,
    ) -> Result<()> {
        let series = series.into_iter().map(|(values, value)| (Vec::from(values), value));
        self.register(name, help, &labels, series)
    }

    /// A name that ends in `_total` is a counter, and any other a gauge.
    fn register(
        &self,
        name: &str,
        help: &str,
        labels: &[&str],
        series: impl IntoIterator<Item = (Vec<impl AsRef<str> + Debug>, f64)>,
    ) -> Result<()> {
        let options = Opts::new(format!("pilotlight_{name}"), help);
        if name.ends_with("_total") {
            let family = CounterVec::new(options, labels)?;
            series
                .into_iter()
                .for_each(|(values, value)| family.with_label_values(&values).inc_by(value));
            return Ok(self.0.register(Box::new(family))?);
        }
        let family = GaugeVec::new(options, labels)?;
        series.into_iter().for_each(|(values, value)| family.with_label_values(&values).set(value));
        Ok(self.0.register(Box::new(family))?)
    }
}

impl Metrics {
    /// `url` is where people reach this agent.
    pub fn new(counts: Arc<Counts>, cpu: CpuTotals, url: String) -> Self {
        Self {
            counts,
            cpu: cpu.into(),
            last_window_unix_ns: Count::default(),
            url,
            pushes: Vec::new(),
            incidents: Arc::default(),
        }
    }

    pub fn with_pushes(self, pushes: Vec<Arc<PushCounts>>) -> Self {
        Self { pushes, ..self }
    }

    pub fn with_incidents(self, incidents: Arc<Incidents>) -> Self {
        Self { incidents, ..self }
    }

    pub fn add_window(&self, window: &Profile) {
        self.cpu.lock().unwrap_or_else(PoisonError::into_inner).add(window);
        self.last_window_unix_ns.set(window.span.map_or(0, |span| span.end_ns as u64));
    }

    pub fn render(&self, functions: Functions) -> Result<String> {
        let (scrape, counts) = (Scrape(Registry::new()), &*self.counts);
        scrape.0.register(Box::new(ProcessCollector::for_self()))?;
        scrape.family(
            "build_info",
            "Always 1.",
            ["version", "url"],
            [([env!("CARGO_PKG_VERSION"), &self.url], 1.0)],
        )?;

        let number = |count: &Count| count.get() as f64;
        let unwound = [
            (["kernel"], number(&counts.unwound_in_kernel)),
            (["user"], number(&counts.unwound_in_user)),
        ];
        scrape.family(
            "samples_total",
            "Samples taken, by where unwinding finished.",
            ["unwound"],
            unwound,
        )?;
        let lost = Loss::ALL.iter().map(|&reason| ([reason.label()], number(counts.lost(reason))));
        scrape.family("samples_lost_total", "Samples dropped anywhere.", ["reason"], lost)?;
        let truncated = Truncation::ALL
            .iter()
            .map(|&reason| ([reason.label()], number(counts.truncated(reason))));
        scrape.family(
            "stacks_truncated_total",
            "Stacks that do not reach their root.",
            ["reason"],
            truncated,
        )?;

        self.render_cpu(&scrape, functions)?;

        let (seconds, storage) = (|count: &Count| number(count) / 1e9, &counts.storage);
        let time = |count: &Count| Some(seconds(count)).filter(|&time| time > 0.0);
        let budget = &counts.budget;
        let shortages = [
            (["cpu"], number(&budget.is_short_of_cpu)),
            (["memory"], number(&budget.is_short_of_memory)),
        ];
        scrape.family(
            "over_budget",
            "1 while the agent is holding back.",
            ["resource"],
            shortages,
        )?;
        let plain = [
            (
                "bpf_seconds_total",
                "Time that the BPF programs spent on samples.",
                Some(seconds(&counts.bpf_ns)),
            ),
            (
                "last_window_timestamp_seconds",
                "When the last window closed.",
                time(&self.last_window_unix_ns),
            ),
            (
                "open_files",
                "Executable files that are held open.",
                Some(number(&counts.open_files)),
            ),
            ("bpf_map_bytes", "Kernel memory in BPF maps.", Some(number(&counts.map_bytes))),
            (
                "budget_cpu_cores",
                "What --max-cpu allows.",
                Some(seconds(&budget.cpu_ns_per_second)),
            ),
            (
                "budget_memory_bytes",
                "What --max-memory allows.",
                Some(number(&budget.memory_bytes)),
            ),
            (
                "cache_sheddings_total",
                "Times that caches were dropped for --max-memory.",
                Some(number(&budget.sheddings)),
            ),
            ("pods", "This node's pods, with --kubernetes.", Some(number(&counts.pods))),
            (
                "pod_watch_failures_total",
                "Failed requests to the API server.",
                Some(number(&counts.pod_watch_failures)),
            ),
            ("processes", "Processes whose mappings are known.", Some(number(&counts.processes))),
            (
                "profile_prunings_total",
                "Times that rare stacks were folded into their callers to bound memory.",
                Some(number(&counts.prunings)),
            ),
            (
                "sampling_frequency_hertz",
                "Samples per second of CPU time.",
                Some(number(&counts.frequency) / 1000.0),
            ),
            (
                "side_band_gaps_total",
                "Times that records about processes were lost.",
                Some(number(&counts.side_band_gaps)),
            ),
            (
                "snapshot_bytes_total",
                "Stack bytes copied for unwinding in user space.",
                Some(number(&counts.snapshot_bytes)),
            ),
            (
                "storage_blocks_lost_total",
                "Blocks of history that were lost to damage.",
                Some(number(&self.incidents.blocks_lost)),
            ),
            (
                "storage_damaged_total",
                "Times that the store was damaged, and was rebuilt or set aside.",
                Some(number(&self.incidents.damaged)),
            ),
            (
                "storage_removed_total",
                "Times that the store was removed or replaced under the agent.",
                Some(number(&self.incidents.removed)),
            ),
            ("storage_limit_bytes", "What --max-disk allows.", Some(number(&storage.limit_bytes))),
            (
                "storage_oldest_timestamp_seconds",
                "Where history begins.",
                time(&storage.oldest_unix_ns),
            ),
            (
                "storage_size_bytes",
                "Size of the history, with its write-ahead log.",
                Some(number(&storage.bytes)),
            ),
            (
                "storage_windows_dropped_total",
                "Windows that never reached the store.",
                Some(number(&storage.windows_dropped)),
            ),
            (
                "storage_write_failures_total",
                "Attempts to write history that failed.",
                Some(number(&storage.write_failures)),
            ),
            (
                "unwind_pieces_evicted_total",
                "Pieces of code that the kernel's tables forgot to make room.",
                Some(number(&counts.pieces_evicted)),
            ),
            (
                "unwind_pieces_loaded_total",
                "Pieces of code that the kernel was taught.",
                Some(number(&counts.pieces_loaded)),
            ),
            (
                "unwind_table_bytes",
                "Use of the kernel's unwind tables.",
                Some(number(&counts.table_bytes_used)),
            ),
            (
                "unwind_table_capacity_bytes",
                "Size of the kernel's unwind tables.",
                Some(number(&counts.table_bytes_total)),
            ),
        ];
        for (name, help, value) in plain {
            scrape.family(name, help, [], value.map(|value| ([""; 0], value)))?;
        }
        self.render_pushes(&scrape)?;
        Ok(TextEncoder::new().encode_to_string(&scrape.finish())?)
    }

    fn render_cpu(&self, scrape: &Scrape, functions: Functions) -> Result<()> {
        let cpu = self.cpu.lock().unwrap_or_else(PoisonError::into_inner);
        scrape.by_service("cpu_seconds_total", "CPU time.", "mode", cpu.by_mode())?;
        let help = "1 if this client does not get the series of functions and watches. \
            Give it the token of --metrics-token-file, or the agent --metrics-open-functions.";
        let is_withheld = functions == Functions::Withheld;
        scrape.family("functions_withheld", help, [], [([""; 0], f64::from(is_withheld))])?;
        if is_withheld {
            return Ok(());
        }
        let help = "Self time of the hottest functions.";
        scrape.by_service("function_cpu_seconds_total", help, "function", cpu.by_function())?;
        let help = "Total time under each --watch.";
        scrape.by_service("watched_cpu_seconds_total", help, "watch", cpu.by_watch())
    }

    fn render_pushes(&self, scrape: &Scrape) -> Result<()> {
        let by_backend = |name, help, value: fn(&PushCounts) -> f64| {
            let series = self.pushes.iter().map(|push| ([push.backend], value(push)));
            scrape.family(name, help, ["backend"], series)
        };
        by_backend("push_windows_total", "Windows delivered.", |push| push.windows.get() as f64)?;
        by_backend("push_bytes_total", "Bytes delivered.", |push| push.bytes.get() as f64)?;
        by_backend("push_failures_total", "Failed pushes.", |push| push.failures.get() as f64)?;
        by_backend("push_lag_seconds", "Age of the window that waits.", PushCounts::lag_seconds)?;
        let dropped = self.pushes.iter().flat_map(|push| {
            Dropped::ALL.map(|why| ([push.backend, why.label()], push.dropped(why).get() as f64))
        });
        let help = "Windows that a back end will never get whole.";
        scrape.family("push_windows_dropped_total", help, ["backend", "reason"], dropped)
    }
}
