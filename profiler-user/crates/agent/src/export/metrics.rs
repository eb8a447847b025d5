//! Every metric of the agent, declared once. Values are read when Prometheus asks.

use std::fmt::Debug;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use host::clock::process_cpu_ns;
use model::{Count, Counts, Loss, Miss, Profile, Truncation, Unlabelled, label};
use prometheus::process_collector::ProcessCollector;
use prometheus::proto::{self, MetricFamily};
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};

use super::cpu_totals::{CpuTotals, service_of, subject_of};
use super::memory_totals::MemoryTotals;
use super::push::{Dropped, PushCounts};
use super::wait_totals::WaitTotals;
use crate::store::Incidents;

pub struct Metrics {
    counts: Arc<Counts>,
    cpu: Mutex<CpuTotals>,
    waits: Mutex<WaitTotals>,
    memory: Mutex<MemoryTotals>,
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
        let rows =
            totals.map(|(key, seconds)| (key, <[_; 2]>::from(subject_of(key)).into(), seconds));
        self.by_service_and(name, help, &[label, "file"], rows)
    }

    /// Labels that no series has are left out.
    fn by_service_and<'a>(
        &self,
        name: &str,
        help: &str,
        labels: &[&'a str],
        totals: impl Iterator<Item = (&'a (String, String), Vec<&'a str>, f64)>,
    ) -> Result<()> {
        let names = [&[label::SERVICE_NAME, "service_namespace"], labels].concat();
        let rows = Vec::from_iter(totals.map(|(key, values, seconds)| {
            ([&<[_; 2]>::from(service_of(key))[..], &values].concat(), seconds)
        }));
        let is_used =
            |&column: &usize| column == 0 || rows.iter().any(|(row, _)| !row[column].is_empty());
        let columns = Vec::from_iter((0..names.len()).filter(is_used));
        let used = |row: &[&'a str]| Vec::from_iter(columns.iter().map(|&column| row[column]));
        let series = rows.iter().map(|(row, seconds)| (used(row), *seconds));
        self.register(name, help, &used(&names), series)
    }

    /// A metric with no labels. It is left out while it has no value.
    fn single(&self, name: &str, help: &str, value: Option<f64>) -> Result<()> {
        self.family(name, help, [], value.map(|value| ([""; 0], value)))
    }

    fn count(&self, name: &str, help: &str, count: &Count) -> Result<()> {
        self.single(name, help, Some(count.get() as f64))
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
        let (last_window_unix_ns, pushes, incidents) = Default::default();
        let waits = WaitTotals::new(cpu.max_services()).into();
        let memory = MemoryTotals::new(cpu.max_services()).into();
        Self { counts, cpu: cpu.into(), waits, memory, last_window_unix_ns, url, pushes, incidents }
    }

    pub fn with_pushes(self, pushes: Vec<Arc<PushCounts>>) -> Self {
        Self { pushes, ..self }
    }

    pub fn with_incidents(self, incidents: Arc<Incidents>) -> Self {
        Self { incidents, ..self }
    }

    pub fn add_window(&self, window: &Profile) {
        self.cpu.lock().unwrap_or_else(PoisonError::into_inner).add(window);
        self.waits.lock().unwrap_or_else(PoisonError::into_inner).add(window);
        self.memory.lock().unwrap_or_else(PoisonError::into_inner).add(window);
        self.last_window_unix_ns.set(window.span.map_or(0, |span| span.end_ns as u64));
    }

    pub fn render(&self, functions: Functions) -> Result<String> {
        let (scrape, counts) = (Scrape(Registry::new()), &*self.counts);
        scrape.0.register(Box::new(ProcessCollector::for_self()))?;
        let build = [([env!("CARGO_PKG_VERSION"), &self.url], 1.0)];
        scrape.family("build_info", "Always 1.", ["version", "url"], build)?;

        let number = |count: &Count| count.get() as f64;
        let unwound = [
            (["kernel"], number(&counts.unwound_in_kernel)),
            (["user"], number(&counts.unwound_in_user)),
            (["outside"], number(&counts.unwound_outside)),
        ];
        let help = "Samples taken, by where unwinding finished.";
        scrape.family("samples_total", help, ["unwound"], unwound)?;
        let lost = Loss::ALL.iter().map(|&reason| ([reason.label()], number(counts.lost(reason))));
        scrape.family("samples_lost_total", "Samples dropped anywhere.", ["reason"], lost)?;
        let truncated = Truncation::ALL
            .iter()
            .map(|&reason| ([reason.label()], number(counts.truncated(reason))));
        let help = "Stacks that do not reach their root.";
        scrape.family("stacks_truncated_total", help, ["reason"], truncated)?;

        let missed =
            Miss::ALL.iter().map(|&reason| ([reason.label()], number(counts.missed(reason))));
        let help = "Looks at a waiting thread or task that gave no sample.";
        scrape.family("waits_missed_total", help, ["reason"], missed)?;

        let unlabelled = Unlabelled::ALL
            .iter()
            .map(|&reason| ([reason.label()], number(counts.unlabelled(reason))));
        let help = "Samples that lack some of what their program published of the request.";
        scrape.family("request_labels_dropped_total", help, ["reason"], unlabelled)?;

        self.render_cpu(&scrape, functions)?;
        let (waits, help) = (
            self.waits.lock().unwrap_or_else(PoisonError::into_inner),
            "Time that threads and tasks did not run.",
        );
        scrape.by_service("wait_seconds_total", help, label::REASON, waits.by_reason())?;
        self.render_memory(&scrape)?;

        let (seconds, storage) = (|count: &Count| number(count) / 1e9, &counts.storage);
        let time = |count: &Count| Some(seconds(count)).filter(|&time| time > 0.0);
        let budget = &counts.budget;
        let shortages = [
            (["cpu"], number(&budget.is_short_of_cpu)),
            (["memory"], number(&budget.is_short_of_memory)),
        ];
        let help = "1 while the agent is holding back.";
        scrape.family("over_budget", help, ["resource"], shortages)?;
        let lengths =
            std::iter::zip([["cpu"], ["memory"]], budget.short_ns.each_ref().map(seconds));
        let help = "For how long the agent has held back.";
        scrape.family("over_budget_seconds_total", help, ["resource"], lengths)?;
        let help = "Memory that the agent cannot give back, which --max-memory limits.";
        scrape.single("memory_bytes", help, Some(number(&budget.held_bytes)))?;

        let help = "Time that the BPF programs spent on samples.";
        scrape.single("bpf_seconds_total", help, Some(seconds(&counts.bpf_ns)))?;
        let help = "When the last window closed.";
        scrape.single("last_window_timestamp_seconds", help, time(&self.last_window_unix_ns))?;
        scrape.count("open_files", "Executable files that are held open.", &counts.open_files)?;
        scrape.count("bpf_map_bytes", "Kernel memory in BPF maps.", &counts.map_bytes)?;
        let help = "What --max-cpu allows.";
        scrape.single("budget_cpu_cores", help, Some(seconds(&budget.cpu_ns_per_second)))?;
        scrape.count("budget_memory_bytes", "What --max-memory allows.", &budget.memory_bytes)?;
        let help = "Times that caches were dropped for --max-memory.";
        scrape.count("cache_sheddings_total", help, &budget.sheddings)?;
        scrape.count("pods", "This node's pods, with --kubernetes.", &counts.pods)?;
        let help = "Failed requests to the API server.";
        scrape.count("pod_watch_failures_total", help, &counts.pod_watch_failures)?;
        scrape.count("processes", "Processes whose mappings are known.", &counts.processes)?;
        let help = "Times that rare stacks were folded into their callers to bound memory.";
        scrape.count("profile_prunings_total", help, &counts.prunings)?;
        let help = "Samples per second of CPU time.";
        scrape.single(
            "sampling_frequency_hertz",
            help,
            Some(number(&counts.frequency) / 1000.0),
        )?;
        let help = "Times that records about processes were lost.";
        scrape.count("side_band_gaps_total", help, &counts.side_band_gaps)?;
        let help = "Stack bytes copied for unwinding in user space.";
        scrape.count("snapshot_bytes_total", help, &counts.snapshot_bytes)?;
        let help = "Blocks of history that were lost to damage.";
        scrape.count("storage_blocks_lost_total", help, &self.incidents.blocks_lost)?;
        let help = "Times that the store was damaged, and was rebuilt or set aside.";
        scrape.count("storage_damaged_total", help, &self.incidents.damaged)?;
        let help = "Times that the store was removed or replaced under the agent.";
        scrape.count("storage_removed_total", help, &self.incidents.removed)?;
        scrape.count("storage_limit_bytes", "What --max-disk allows.", &storage.limit_bytes)?;
        let help = "Where history begins.";
        scrape.single("storage_oldest_timestamp_seconds", help, time(&storage.oldest_unix_ns))?;
        let help = "Size of the history, with its write-ahead log.";
        scrape.count("storage_size_bytes", help, &storage.bytes)?;
        let help = "Windows that never reached the store.";
        scrape.count("storage_windows_dropped_total", help, &storage.windows_dropped)?;
        let help = "Attempts to write history that failed.";
        scrape.count("storage_write_failures_total", help, &storage.write_failures)?;
        let help = "Pieces of code that the kernel's tables forgot to make room.";
        scrape.count("unwind_pieces_evicted_total", help, &counts.pieces_evicted)?;
        let help = "Pieces of code that the kernel was taught.";
        scrape.count("unwind_pieces_loaded_total", help, &counts.pieces_loaded)?;
        let help = "Use of the kernel's unwind tables.";
        scrape.count("unwind_table_bytes", help, &counts.table_bytes_used)?;
        let help = "Size of the kernel's unwind tables.";
        scrape.count("unwind_table_capacity_bytes", help, &counts.table_bytes_total)?;
        self.render_pushes(&scrape)?;
        Ok(TextEncoder::new().encode_to_string(&scrape.finish())?)
    }

    fn render_cpu(&self, scrape: &Scrape, functions: Functions) -> Result<()> {
        let cpu = self.cpu.lock().unwrap_or_else(PoisonError::into_inner);
        let labels = Vec::from_iter(
            ["mode"].into_iter().chain(cpu.request_labels().iter().map(String::as_str)),
        );
        scrape.by_service_and("cpu_seconds_total", "CPU time.", &labels, cpu.by_mode())?;
        let help = "1 if this client does not get the series of functions and watches. \
            Give it the token of --metrics-token-file, or the agent --metrics-open-functions.";
        let is_withheld = functions == Functions::Withheld;
        scrape.single("functions_withheld", help, Some(f64::from(is_withheld)))?;
        if is_withheld {
            return Ok(());
        }
        let help = "Self time of the hottest functions.";
        scrape.by_service("function_cpu_seconds_total", help, "function", cpu.by_function())?;
        let help = "Total time under each --watch.";
        scrape.by_service("watched_cpu_seconds_total", help, "watch", cpu.by_watch())
    }

    fn render_memory(&self, scrape: &Scrape) -> Result<()> {
        let (memory, counts) =
            (self.memory.lock().unwrap_or_else(PoisonError::into_inner), &self.counts.memory);
        scrape.by_service(
            "resident_bytes",
            "Memory in RAM, as last read.",
            label::MEMORY,
            memory.resident(),
        )?;
        scrape.by_service(
            "oom_kills_total",
            "Processes killed for lack of memory.",
            "",
            memory.kills(),
        )?;
        scrape.count(
            "oom_kills_lost_total",
            "Kills that found the kernel's ring full.",
            &counts.kills_lost,
        )?;
        scrape.count(
            "heap_frees_lost_total",
            "Frees of sampled blocks that were not seen.",
            &counts.frees_lost,
        )?;
        let help = "Sampled blocks that heap profiles leave out, for lost frees or lack of room.";
        scrape.count("heap_blocks_dropped_total", help, &counts.blocks_dropped)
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
