//! Copies what BPF would have of a request, while its thread or its goroutine holds still.

use host::Memory;
use pilotlight_ebpf::go::{GoThread, Words};
use pilotlight_ebpf::request::{self, Copier, Entry, GoLabels, MAX_WORDS, Sources, entry};

use super::outside::Pages;

struct Copied {
    pages: Pages,
    words: Vec<u64>,
    loaded: Vec<u64>,
    is_cut: bool,
}

impl Copied {
    fn of(memory: Memory) -> Self {
        Self { pages: Pages::new(memory), words: Vec::new(), loaded: Vec::new(), is_cut: false }
    }

    fn push(&mut self, head: Entry, words: &[u64]) {
        if !self.is_cut && self.words.len() + words.len() < MAX_WORDS {
            self.words.extend([head.word()].iter().chain(words));
        } else if !std::mem::replace(&mut self.is_cut, true) {
            self.words.push(Entry::of(entry::TOO_MANY, 0).word());
        }
    }

    fn with_go_labels(mut self, labels: u64, go: GoLabels) -> Vec<u64> {
        if labels != 0 {
            request::copy_go_labels(&mut self, labels, go.is_map != 0, go.constants);
        }
        self.words
    }
}

impl Words for Copied {
    fn words<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        self.pages.words(address)
    }
}

impl Copier for Copied {
    fn copy(&mut self, kind: u8, address: u64, length: u64) -> Option<u64> {
        let head = Entry::of(kind, length);
        let Some(bytes) = self.pages.short_bytes(address, head.bytes.into()) else {
            self.refer(kind, address, length);
            return None;
        };
        let words = bytemuck::pod_collect_to_vec(&bytes);
        self.push(head, &words);
        words.last().copied()
    }

    fn refer(&mut self, kind: u8, address: u64, length: u64) {
        self.push(Entry { is_absent: 1, ..Entry::of(kind, length) }, &[address]);
    }

    fn load(&mut self, address: u64, words: u64) -> bool {
        let all = (0..words).map(|index| self.pages.value(address.wrapping_add(8 * index)));
        all.collect::<Option<_>>().map(|words| self.loaded = words).is_some()
    }

    fn loaded(&mut self, index: u64) -> u64 {
        self.loaded.get(index as usize).copied().unwrap_or(0)
    }
}

pub fn request_of_thread(
    sources: &Sources,
    thread_pointer: u64,
    go: Option<&GoThread>,
    memory: Memory,
) -> Vec<u64> {
    let mut copied = Copied::of(memory);
    if let record @ 1.. = sources.open_telemetry.read(thread_pointer, &copied) {
        request::copy_open_telemetry(&mut copied, record);
    }
    if let set @ 1.. = sources.custom_labels.read(thread_pointer, &copied) {
        request::copy_custom_labels(&mut copied, set);
    }
    let labels = match (go, sources.go.in_goroutine) {
        (Some(thread), 1..) => sources.go.of_thread(thread.address, &copied),
        _ => 0,
    };
    copied.with_go_labels(labels, sources.go)
}

pub fn request_of_goroutine(go: GoLabels, g: u64, memory: Memory) -> Vec<u64> {
    let labels =
        (go.in_goroutine != 0).then(|| memory.value(g.wrapping_add(go.in_goroutine.into())));
    Copied::of(memory).with_go_labels(labels.flatten().unwrap_or(0), go)
}
