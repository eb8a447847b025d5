//! What the watch does for one process: it probes what its files offer, and reads Go's buckets.

use std::sync::Arc;

use host::clock::thread_cpu_ns;
use model::{Body, Event, MemoryNote, Pid, ProcessKey, SECOND_NS, Subject, in_words};

use super::go;
use super::offer::Offer;
use super::probing::Probing;
use crate::binary::BinaryId;
use crate::events::source::MemoryTuning;
use crate::survey::{LoadedFile, Post, ProbePoint, Prober};

/// What it costs to place and hold a bucket's stack, on another thread.
const STACK_NS: u64 = 2000;
const LOADING_NS: u64 = SECOND_NS / 20;
const MAX_OFFERS: usize = 16;

/// What all processes share.
pub struct Context<'a> {
    pub post: &'a Post,
    pub tuning: MemoryTuning,
    pub prober: &'a dyn Prober,
    pub notices: &'a mut Notices,
}

/// Says each thing once, and not too many.
#[derive(Default)]
pub struct Notices(foldhash::HashSet<String>);

impl Notices {
    pub fn give(&mut self, text: String) {
        const MAX_NOTICES: usize = 32;
        if self.0.len() < MAX_NOTICES && !self.0.contains(&text) {
            log::warn!("{text}");
            self.0.insert(text);
        }
    }
}

#[derive(Default)]
pub struct Process {
    /// From the last pass that saw it.
    pub known: Option<(Subject, ProcessKey)>,
    pub pass: u32,
    /// A pass that need not see it.
    pub grace: u32,
    /// Its program began after we did, and it is no copy of another.
    pub is_young: bool,
    offers: Vec<(LoadedFile, Arc<Offer>)>,
    /// What has been probed, or could not be.
    tried: Vec<(BinaryId, &'static str)>,
    probings: Vec<Probing>,
    go: Option<go::Reader>,
    /// When the buckets may be read again, and since when they have been off.
    pub go_due_ns: u64,
    off_since_ns: Option<u64>,
    /// When to try again what had to wait.
    pub probe_due_ns: Option<u64>,
    was_probed: bool,
    has_read_buckets: bool,
    /// How many samples had been lost at the last reading.
    lost: u64,
}

const SAMPLER: &str = "the sampler";
const COLLECTOR: &str = "the collector";
const MALLOC: &str = "malloc";

impl Process {
    pub fn add(&mut self, file: LoadedFile, offer: Arc<Offer>) {
        let is_known = self.offers.iter().any(|(known, _)| known.binary.id == file.binary.id);
        if offer.is_empty() || is_known || self.offers.len() >= MAX_OFFERS {
            return;
        }
        if let (Some(variables), None) = (&offer.go, &self.go) {
            self.go = go::Reader::new(file.clone(), variables.clone(), !self.is_young);
        }
        self.offers.push((file, offer));
    }

    pub fn has_buckets(&self) -> bool {
        self.go.is_some()
    }

    pub fn has_offers(&self) -> bool {
        !self.offers.is_empty()
    }

    pub fn has_dear_probes(&self) -> bool {
        self.probings.iter().any(|probing| probing.is_dear)
    }

    /// Plants what is to be had and has not been tried.
    pub fn probe(&mut self, pid: Pid, context: &mut Context) {
        let (offers, wants_heap) =
            (self.offers.clone(), context.tuning.event(Event::HEAP).is_some());
        for (file, offer) in &offers {
            if !context.prober.is_probed_everywhere(&file.binary) {
                self.plant(SAMPLER, pid, file, &offer.sampler, context);
            }
            let Some(name) = offer.collector.filter(|_| offer.go.is_none()) else { continue };
            self.plant(COLLECTOR, pid, file, &offer.slow_paths, context);
            let path = file.binary.path.display();
            if name == go::NAME {
                context.notices.give(format!(
                    "{path} has no heap profile: Go's own samples cannot be found in it"
                ));
            } else if wants_heap && context.post.window.is_none() {
                context.notices.give(format!("{name}'s live objects cannot be seen from outside, so `heap` has only native memory; -e alloc shows where they are made"));
            } else if context.tuning.probes_collectors
                && offer.slow_paths.is_empty()
                && !offer.is_program
            {
                context.notices.give(format!(
                    "{name}'s objects are not in `alloc`: {path} lacks the symbols of its collector"
                ));
            }
        }
        // The program's own comes before any library's, the sampler's included.
        let has_sampler = offers.iter().any(|(_, offer)| !offer.sampler.is_empty());
        let allocators =
            offers.iter().filter(|(_, offer)| !offer.malloc.is_empty() && offer.sampler.is_empty());
        let first = allocators.min_by_key(|(_, offer)| (!offer.is_program, offer.is_c_library));
        let has_collector = offers.iter().any(|(_, offer)| offer.collector.is_some());
        if let Some((file, offer)) = first
            && (offer.is_program || !has_sampler)
            && (wants_heap || !has_collector)
            && self.tried.iter().all(|&(_, what)| what != MALLOC)
        {
            // musl's loader is its C library, and so comes before the sampler.
            let now_ns = context.post.host.monotonic_ns();
            if self.is_young
                && offer.is_c_library
                && now_ns < *self.probe_due_ns.get_or_insert(now_ns + LOADING_NS)
            {
                return;
            }
            self.plant(MALLOC, pid, file, &offer.malloc, context);
        }
        self.probe_due_ns = self.was_probed.then(|| context.post.host.monotonic_ns() + SECOND_NS);
    }

    fn plant(
        &mut self,
        what: &'static str,
        pid: Pid,
        file: &LoadedFile,
        points: &[ProbePoint],
        context: &mut Context,
    ) {
        if points.is_empty() || self.tried.contains(&(file.binary.id, what)) {
            return;
        }
        self.tried.push((file.binary.id, what));
        let path = file.binary.path.display();
        match Probing::start(what, pid, file, points, context.prober) {
            Ok(probing) => {
                if what == MALLOC {
                    let last_two = points
                        .iter()
                        .rev()
                        .take(2)
                        .filter_map(|point| context.prober.cost_ns(point).ok());
                    let (cost_us, limit) =
                        (last_two.sum::<u64>() as f64 / 1e3, 100.0 * context.tuning.max_slowdown);
                    context.notices.give(format!(
                        "probing each call of malloc in {path}, as the process has no sampler: about {cost_us:.1} µs a call, until that passes {limit:.0}% of its time"
                    ));
                }
                log::info!("process {pid}: {what} is probed in {path}");
                self.probings.push(probing);
                if std::mem::take(&mut self.was_probed) {
                    context.post.tell(Body::Memory(MemoryNote::Reprobed { pid }));
                }
            }
            // A watch that was held up has left them there, until it wakes.
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {
                self.tried.pop();
                self.was_probed = true;
            }
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => context.notices.give(format!(
                "cannot probe {what} in {path}: this kernel keeps uprobes for CAP_SYS_ADMIN\n  try: run as root, or give the unit the drop-in perf-event-paranoid.conf"
            )),
            Err(_) if context.post.host.has_ended(pid) => {}
            Err(error) => {
                context.notices.give(format!("cannot probe {what} in {path}: {}", in_words(&error)))
            }
        }
    }

    /// Takes out the probes that cost too much.
    pub fn check_cost(&mut self, pid: Pid, context: &mut Context) {
        let (now_ns, limit) = (context.post.host.monotonic_ns(), context.tuning.max_slowdown);
        for probing in self.probings.extract_if(.., |probing| probing.is_over(limit, now_ns)) {
            let Probing { what, .. } = probing;
            let account = probing.account();
            take_out(probing, pid, context.post);
            let advice = if what == MALLOC {
                "start it with `record -- COMMAND`, which preloads the sampler, or "
            } else {
                ""
            };
            context.notices.give(format!(
                "stopped probing {what} in process {pid}, which took {account} of its time; its profile ends there\n  try: {advice}raise --max-slowdown"
            ));
        }
    }

    /// The kernel knows a probe's process by its first thread.
    pub fn lose_leader(&mut self, pid: Pid, post: &Post, notices: &mut Notices) {
        for probing in self.probings.drain(..) {
            take_out(probing, pid, post);
            notices.give(format!(
                "process {pid} can no longer be probed, as its first thread has ended"
            ));
        }
    }

    pub fn bucket_count(&self) -> usize {
        self.go.as_ref().map_or(0, go::Reader::count)
    }

    /// Takes out all probes, and says what they have cost.
    pub fn end(self, pid: Pid, notices: &mut Notices) {
        for probing in self.probings.iter().filter(|probing| probing.has_cost()) {
            notices.give(format!(
                "probing {} took {} of process {pid}'s time",
                probing.what,
                probing.account()
            ));
        }
    }

    /// Returns what that has cost.
    pub fn read_buckets(&mut self, limits: go::Limits, context: &mut Context) -> u64 {
        let (Some(reader), Some((subject, run))) = (&mut self.go, self.known) else { return 0 };
        let (post, start_ns) = (context.post, thread_cpu_ns());
        let may_be_lost = std::mem::replace(&mut self.lost, post.counts.total_lost()) != self.lost;
        let (rate, samples) = post.reading(&subject, |memory| {
            (reader.rate(memory), reader.read(subject, limits, may_be_lost, memory))
        });
        let (now_ns, count) = (post.host.monotonic_ns(), samples.as_ref().map_or(0, Vec::len));
        if let Some(samples) = samples {
            post.tell(Body::Memory(MemoryNote::BucketsFollow { pid: subject.pid }));
            let time_ns = post.host.monotonic_ns();
            samples.into_iter().for_each(|sample| {
                _ = post.send(model::Sample { run: Some(run), ..sample }, time_ns, || true)
            });
        }
        if !std::mem::replace(&mut self.has_read_buckets, true) {
            log::info!("process {}: Go's own samples are read", subject.pid);
        }
        let cost_ns = thread_cpu_ns() - start_ns + count as u64 * STACK_NS;
        // A program may set the rate in its first moments.
        self.off_since_ns = (rate == Some(0)).then(|| self.off_since_ns.unwrap_or(now_ns));
        if self
            .off_since_ns
            .is_some_and(|since_ns| !self.is_young || now_ns > since_ns + SECOND_NS / 50)
        {
            self.do_without_buckets(subject.pid, context);
        }
        cost_ns
    }

    fn do_without_buckets(&mut self, pid: Pid, context: &mut Context) {
        self.go = None;
        context.post.tell(Body::Memory(MemoryNote::BucketsFollow { pid }));
        let Some((file, offer)) = self.offers.iter().find(|(_, offer)| offer.go.is_some()).cloned()
        else {
            return;
        };
        self.plant(COLLECTOR, pid, &file, &offer.slow_paths, context);
        let instead = if offer.slow_paths.is_empty() {
            "-e alloc probes its collector"
        } else {
            "`alloc` comes from a probe of its collector"
        };
        context.notices.give(format!(
            "{} has Go's heap sampling off, so it has no `heap`; {instead}\n  try: import _ \"net/http/pprof\", or set runtime.MemProfileRate in main",
            file.binary.path.display()
        ));
    }
}

fn take_out(probing: Probing, pid: Pid, post: &Post) {
    let has_frees = probing.what != COLLECTOR;
    drop(probing);
    if has_frees {
        post.tell(Body::Memory(MemoryNote::Unprobed { pid }));
    }
}
