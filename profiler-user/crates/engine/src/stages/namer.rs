//! Names the frames of unwound samples, and adds them up in a profile.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use model::{
    Counts, EventId, Frame, FrameId, FrameKind, KernelAddress, KernelChange, LabelsId, Module,
    ModuleId, Profile, Reason, SampleKey, Subject, TRUNCATED, TaskName, Value, WOKEN_BY, label,
};

use super::batches::{Item, Unwound};
use super::config::{Config, Detail, Feed};
use super::reasons::Reasons;
use super::stream::{SampleWriter, StreamedSample};
use super::trimming::Trimmer;
use crate::binary::BinaryId;
use crate::events::{EventSpec, Source, State};
use crate::process::{DECLARED, Labels};
use crate::runtime::RuntimeFrame;
use crate::symbolize::{KernelNamer, KernelSymbols, Symbol, Symbolizer};
use crate::unwind::{BinarySet, Place};

const DOWNLOAD_PATIENCE: Duration = Duration::from_secs(60);

/// A process's labels, a thread, and its state and reason.
type LabelsKey = (usize, TaskName, [&'static str; 2]);

/// What has been interned in the open profile.
#[derive(Default)]
struct Interned {
    /// Into `frames`, outermost first.
    places: HashMap<Place, Range<u32>>,
    frames: Vec<FrameId>,
    kernel: HashMap<KernelAddress, FrameId>,
    modules: HashMap<BinaryId, ModuleId>,
    trimmer: Trimmer,
    /// By the frame's address, which the entry keeps alive.
    of_runtimes: HashMap<usize, (FrameId, Arc<RuntimeFrame>)>,
    /// By the address of the process's labels, which the entry keeps alive.
    labels: HashMap<LabelsKey, (LabelsId, Arc<Labels>)>,
}

pub struct Namer {
    symbolizer: Symbolizer,
    config: Config,
    profile: Profile,
    interned: Interned,
    stack: Vec<FrameId>,
    reasons: Reasons,
    sheddings: u64,
    streams: Vec<Box<dyn SampleWriter>>,
    counts: Arc<Counts>,
}

impl Namer {
    pub fn new(
        config: Config,
        streams: Vec<Box<dyn SampleWriter>>,
        kernel_namer: Option<KernelNamer>,
        counts: Arc<Counts>,
    ) -> Self {
        let symbolizer = match &config.feed {
            Feed::Recording { kernel, .. } => {
                Symbolizer::new(config.symbols, KernelSymbols::recorded((**kernel).clone()))
            }
            Feed::Live(_) => {
                // One profile has only one chance to name a frame. With windows, a later one does.
                let patience =
                    if config.window.is_some() { Duration::ZERO } else { DOWNLOAD_PATIENCE };
                let mut symbolizer =
                    Symbolizer::new(config.symbols, KernelSymbols::live(kernel_namer));
                symbolizer.use_debuginfod(patience);
                symbolizer
            }
        };
        let mut namer = Self {
            symbolizer,
            config,
            profile: Profile::default(),
            interned: Interned::default(),
            stack: Vec::new(),
            reasons: Reasons::default(),
            sheddings: 0,
            streams,
            counts,
        };
        namer.take_profile();
        namer
    }

    pub fn finish_streams(&mut self) {
        self.streams.drain(..).for_each(|mut stream| drop(stream.finish(self.counts.total_lost())));
    }

    fn stream(&mut self, sample: &Unwound, kernel: &[KernelAddress], binaries: &BinarySet) {
        let Some(raw) = sample.raw.as_deref() else { return };
        let (mut kernel_names, mut user_names) = (Vec::new(), Vec::new());
        if self.streams.iter().any(|stream| stream.wants_names()) {
            kernel_names.extend(call_sites(kernel).map(|it| self.symbolizer.kernel(it).to_owned()));
            for &place in &sample.user.places {
                let jit_file = sample.jit_file.as_ref();
                let name = self.symbolizer.generated(place, jit_file, sample.time_ns);
                let generated = name.map(|name| [Symbol::bare(name, FrameKind::Jit)].into());
                user_names.push(generated.unwrap_or_else(|| self.symbolizer.user(place, binaries)));
            }
        }
        let streamed = StreamedSample {
            time_ns: sample.time_ns,
            subject: &sample.subject,
            request: &sample.request,
            processor: self.config.processor(),
            kernel,
            is_truncated: sample.user.truncation.is_some(),
            raw,
            foreign: &sample.foreign,
            kernel_names: &kernel_names,
            user_names: &user_names,
            overlays: &sample.overlays,
        };
        self.streams.retain_mut(|stream| stream.write(&streamed).is_ok());
    }

    /// A chain that starts inside our own program, from where `leaf` has called that.
    fn without_own_frames<'a>(
        &mut self,
        kernel: &'a [KernelAddress],
        leaf: &str,
    ) -> &'a [KernelAddress] {
        const MAX_OWN_FRAMES: usize = 10;
        let is_leaf = |address| self.symbolizer.kernel(address).starts_with(leaf);
        &kernel[call_sites(kernel).take(MAX_OWN_FRAMES).position(is_leaf).unwrap_or(0)..]
    }

    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// Adds the labels that can be known only after a sample.
    pub fn labelled(&self, profile: Profile) -> Profile {
        match &self.config.scope {
            Some(scope) => scope.label(profile, &self.config.fixed_labels),
            None => profile,
        }
    }

    /// Returns the profile so far, and starts an empty one.
    pub fn take_profile(&mut self) -> Profile {
        let mut empty = Profile::default();
        for event in &self.config.events {
            empty.intern_event(&event.event());
        }
        self.interned = Interned::default();
        let profile = std::mem::replace(&mut self.profile, empty);
        self.labelled(profile)
    }

    /// Call it before the first of these items is added.
    pub fn foresee(&mut self, items: &[Item]) {
        self.symbolizer.foresee_in_kernel(items.iter().filter_map(|item| match item {
            Item::Kernel(change) => Some(change),
            _ => None,
        }));
    }

    pub fn kernel_changed(&mut self, change: KernelChange) {
        self.symbolizer.kernel_changed(change);
        self.interned.kernel.clear();
    }

    /// Gives later samples the next number as their label `run`, if the fixed labels have one.
    pub fn count_run(&mut self) {
        if let Some((_, run)) = self.config.fixed_labels.iter_mut().find(|it| it.0 == label::RUN) {
            *run = (run.parse().unwrap_or(0u32) + 1).to_string();
            self.interned.labels.clear();
        }
    }

    fn room(&self) -> usize {
        self.config.max_profile_bytes
            / if self.counts.budget.is_short_of_memory.get() != 0 { 4 } else { 1 }
    }

    /// Whether [`Self::tidy`] would prune the profile.
    pub fn is_full(&self) -> bool {
        self.profile.heap_bytes() > self.room()
    }

    /// Frees what is no longer needed, and holds the profile to its size.
    pub fn tidy(&mut self) {
        const PLACE_BYTES: usize = 40;
        if self.symbolizer.sweep() {
            self.interned = Interned::default();
        }
        // A module may have been replaced at the same address.
        self.interned.kernel.clear();
        let is_short_of_memory = self.counts.budget.is_short_of_memory.get() != 0;
        if self.counts.budget.memory_bytes.get() != 0 {
            self.keep_to_budget(is_short_of_memory);
        }
        let is_pruned = self.profile.shrink_to(self.room());
        self.counts.prunings.add(is_pruned.into());
        let Interned { places, labels, of_runtimes, .. } = &self.interned;
        let entries = places.len() + labels.len() + 3 * of_runtimes.len();
        if is_pruned || entries * PLACE_BYTES > self.config.max_profile_bytes / 2 {
            self.interned = Interned::default();
        }
    }

    fn keep_to_budget(&mut self, is_short_of_memory: bool) {
        self.symbolizer.spare_memory(is_short_of_memory);
        self.symbolizer.drop_idle_files();
        if self.counts.budget.sheddings.has_changed(&mut self.sheddings) {
            self.symbolizer.drop_caches();
            self.interned = Interned::default();
            host::memory::release_free_pages();
        }
    }

    pub fn forget_reading(&mut self) {
        self.profile.take_reading();
    }

    /// Returns where the sample went, if it adds to a flow.
    pub fn add(&mut self, sample: &Unwound, binaries: &BinarySet) -> Option<(SampleKey, Value)> {
        if let budget @ 1.. = self.counts.budget.memory_bytes.get() {
            self.symbolizer.limit_memory(budget, self.counts.map_bytes.get());
        }
        let Subject { event, period, .. } = sample.subject;
        let state =
            self.config.events.get(usize::from(event)).and_then(|it| it.state(&sample.subject));
        self.stack.clear();
        let kernel = self.push_frames(sample, binaries);
        if let Some(judge) =
            self.config.events.get(usize::from(event)).and_then(|it| it.kind.frame_judge())
        {
            self.interned.trimmer.trim(&mut self.stack, sample, &self.profile, judge)?;
        }
        self.stream(sample, kernel, binaries);
        if let Some(leaf) = state.and_then(|state| state.leaf) {
            self.stack.push(self.profile.named_frame(leaf, FrameKind::Kernel));
        }
        let labels = self.labels_of(sample, state);
        for waker in std::iter::successors(sample.waker.as_ref(), |waker| waker.waker.as_ref()) {
            self.stack.push(self.profile.named_frame(WOKEN_BY, FrameKind::Marker));
            if waker.subject.pid != sample.subject.pid {
                self.stack.push(
                    self.profile.named_frame(&waker.subject.process_name.text(), FrameKind::Marker),
                );
            }
            self.push_frames(waker, binaries);
        }
        let key = SampleKey {
            event: EventId(event.into()),
            labels,
            stack: self.profile.intern_stack(&self.stack),
        };
        let value = Value { samples: sample.samples, weight: period };
        self.profile.add(key, value);
        let is_echo = |it: &EventSpec| matches!(it.source, Source::Echo(of) if of == event);
        if let Some(echo) = self.config.events.iter().position(is_echo) {
            let labels = self.labels_of(sample, self.config.events[echo].kind.states().first());
            self.profile.add(SampleKey { event: EventId(echo as u32), labels, ..key }, value);
        }
        (!self.profile.event(key.event).is_level()).then_some((key, value))
    }

    /// Returns the part of the kernel's chain that was taken.
    fn push_frames<'a>(
        &mut self,
        sample: &'a Unwound,
        binaries: &BinarySet,
    ) -> &'a [KernelAddress] {
        self.symbolizer.work_for(sample.subject.pid);
        if sample.user.truncation.is_some() {
            self.stack.push(self.profile.named_frame(TRUNCATED, FrameKind::Marker));
        }
        let mut overlays = sample.overlays.iter().rev().peekable();
        if let Some(beyond) = overlays.next_if(|overlay| overlay.at == sample.user.places.len()) {
            beyond.frames.iter().rev().for_each(|frame| self.push_runtime_frame(frame));
        }
        for (index, &place) in sample.user.places.iter().enumerate().rev() {
            if let Some(overlay) = overlays.next_if(|overlay| overlay.at == index) {
                overlay.frames.iter().rev().for_each(|frame| self.push_runtime_frame(frame));
                continue;
            }
            let jit_file = sample.jit_file.as_ref();
            if let Some(name) = self.symbolizer.generated(place, jit_file, sample.time_ns) {
                self.stack.push(self.profile.named_frame(name, FrameKind::Jit));
                continue;
            }
            match self.interned.places.get(&place) {
                Some(frames) => self.stack.extend_from_slice(
                    &self.interned.frames[frames.start as usize..frames.end as usize],
                ),
                None => self.push_new_place(place, binaries),
            }
        }
        if let Some(awaited) = &sample.awaited {
            self.stack.push(self.profile.named_frame(awaited, FrameKind::Marker));
        }
        let event = self.config.events.get(usize::from(sample.subject.event));
        let kernel = match event.and_then(|event| event.kind.kernel_leaf(&sample.subject)) {
            Some(leaf) => self.without_own_frames(&sample.kernel, leaf),
            None => &sample.kernel,
        };
        for address in call_sites(kernel).rev() {
            let name =
                || self.profile.named_frame(self.symbolizer.kernel(address), FrameKind::Kernel);
            self.stack.push(*self.interned.kernel.entry(address).or_insert_with(name));
        }
        for frame in sample.foreign.iter().rev() {
            self.stack.push(self.profile.named_frame(&frame.name(), FrameKind::Kernel));
        }
        kernel
    }

    /// Of the stack that is being built.
    fn labels_of(&mut self, sample: &Unwound, state: Option<&'static State>) -> LabelsId {
        let thread = sample.subject.thread_name;
        let (state, reason) = state.map_or(("", ""), |state| {
            let reason = self.reasons.of(&self.profile, &self.stack, state.stance);
            sample.idleness.iter().for_each(|it| it.note(reason == Reason::Idle));
            (state.name, reason.label())
        });
        let mut intern = || {
            let fixed = self.config.fixed_labels.iter().map(|(name, value)| (&**name, &**value));
            let of_process = sample.labels.all.iter().map(|(name, value)| (&**name, &**value));
            let thread = thread.text();
            let has_pods = self.config.scope.as_ref().is_some_and(|scope| scope.pods.is_some());
            let declared = if has_pods { &*sample.labels.declared } else { "" };
            let own = [
                (label::THREAD, &*thread),
                (label::STATE, state),
                (label::REASON, reason),
                (DECLARED, declared),
            ];
            let all = fixed.chain(of_process).chain(own).chain(sample.request.labels());
            (self.profile.intern_labels(all), sample.labels.clone())
        };
        if !sample.request.is_empty() {
            return intern().0;
        }
        let key = (Arc::as_ptr(&sample.labels).addr(), thread, [state, reason]);
        self.interned.labels.entry(key).or_insert_with(intern).0
    }

    fn push_runtime_frame(&mut self, frame: &Arc<RuntimeFrame>) {
        let intern = || {
            let (name, file) = (self.profile.intern(&frame.name), self.profile.intern(&frame.file));
            let RuntimeFrame { line, start_line, kind, is_stub: is_of_runtime, .. } = **frame;
            let named =
                Frame { name, file, line, start_line, kind, is_of_runtime, ..Frame::default() };
            (self.profile.intern_frame(named), frame.clone())
        };
        let key = Arc::as_ptr(frame).addr();
        self.stack.push(self.interned.of_runtimes.entry(key).or_insert_with(intern).0);
    }

    fn push_new_place(&mut self, place: Place, binaries: &BinarySet) {
        let Self { profile, interned, .. } = self;
        let (binary, address) = match place {
            Place::InElf(id, address) => (Some(&binaries[&id]), address.0),
            Place::InFile(id, _) => (Some(&binaries[&id]), 0),
            Place::Anonymous(_) => (None, 0),
        };
        let module = binary.map_or_else(ModuleId::default, |binary| {
            *interned.modules.entry(binary.id).or_insert_with(|| {
                let build_id = binary.layout().map(|layout| model::text::hex(&layout.build_id));
                let path = profile.intern(&binary.path.to_string_lossy());
                let build_id = profile.intern(&build_id.unwrap_or_default());
                profile.intern_module(Module { path, build_id })
            })
        });
        let address = if self.config.detail == Detail::Addresses { address } else { 0 };
        let symbols = self.symbolizer.user(place, binaries);
        let owns = binary.and_then(|binary| binary.runtime_owns.get());
        let is_of_runtime = owns.zip(symbols.first()).is_some_and(|(owns, it)| owns(&it.name));
        let start = interned.frames.len() as u32;
        for symbol in symbols.iter() {
            let name = profile.intern(&symbol.name);
            let file = profile.intern(symbol.file.as_deref().unwrap_or_default());
            let linkage_name = profile.intern(symbol.linkage_name.as_deref().unwrap_or_default());
            let Symbol { kind, line, start_line, discriminator, .. } = *symbol;
            let named = Frame { name, kind, is_of_runtime, module, address, ..Frame::default() };
            let frame = Frame { file, line, start_line, discriminator, linkage_name, ..named };
            interned.frames.push(profile.intern_frame(frame));
        }
        self.stack.extend_from_slice(&interned.frames[start as usize..]);
        if self.symbolizer.is_settled(place) {
            interned.places.insert(place, start..interned.frames.len() as u32);
        } else {
            interned.frames.truncate(start as usize);
        }
    }
}

/// All entries of a kernel chain but the leaf are return addresses, which lie just past their calls.
fn call_sites(chain: &[KernelAddress]) -> impl DoubleEndedIterator<Item = KernelAddress> {
    let entries = chain.iter().enumerate();
    entries.map(|(index, address)| KernelAddress(address.0.wrapping_sub((index > 0).into())))
}
