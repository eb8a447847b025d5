//! Adds the labels of the thread's current request, for the processes that publish any.

use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use pilotlight_ebpf::arch::{GO_REGISTER, Registers};
use pilotlight_ebpf::go::{G_MACHINE, Stack, Words};
use pilotlight_ebpf::record::flag;
use pilotlight_ebpf::request::{
    self, Copier, Entry, GoLabels, LOADED_WORDS, MAX_ATTRIBUTE_BYTES, MAX_PROCESSES, MAX_WORDS,
    Sources, storage,
};
use pilotlight_ebpf::table::opaque;

use crate::goroutine;
use crate::scratch::{self, Scratch, barrier};
use crate::task::Task;
use crate::user_memory::{Current, read_user, read_words};

/// By PID. An entry outlasts an `exec` by a moment, and user space ignores what it then yields.
#[map]
static REQUESTS: HashMap<u32, Sources> = HashMap::with_max_entries(MAX_PROCESSES, 0);

#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn read_request(area: u32, pid: u32) -> i32 {
    // SAFETY: an entry that is replaced under us only leads to reads that fail their checks.
    let Some(sources) = (unsafe { REQUESTS.get(pid) }) else { return 0 };
    if sources.open_telemetry.storage | sources.custom_labels.storage != storage::NONE {
        let thread_pointer = Task::current().thread_pointer();
        if let record @ 1.. = sources.open_telemetry.read(thread_pointer, &Current) {
            read_open_telemetry(area, record);
        }
        if let set @ 1.. = sources.custom_labels.read(thread_pointer, &Current) {
            read_custom_labels(area, set);
        }
    }
    if sources.go.in_goroutine != 0
        && let Some(scratch) = Scratch::held(area)
        && let labels @ 1.. = go_labels(scratch, &sources.go)
    {
        let [start, end] = sources.go.constants;
        read_go_labels(area, labels, sources.go.is_map, start, end);
    }
    opaque(0) as i32
}

/// C and assembly use the register that otherwise has the goroutine, so it must own the stack.
#[inline(always)]
fn go_labels(scratch: &mut Scratch, go: &GoLabels) -> u64 {
    let [g, sp] = [GO_REGISTER, Registers::SP].map(|index| scratch.user_registers.0[index]);
    let (own, mut out) = (u64::from(go.in_goroutine) / 8, Out(scratch));
    let owns_stack = out.load(g, own + 1)
        && (Stack { low: out.loaded(0), high: out.loaded(1) }).contains(sp)
        && out.loaded(G_MACHINE / 8) != 0;
    let machine = match owns_stack {
        // The system stack's and the signal handler's have none.
        true if out.loaded(own) != 0 => return out.loaded(own),
        true => out.loaded(G_MACHINE / 8),
        false if goroutine::find_thread(out.0) && out.0.go.is_at(sp) => out.0.go.address,
        false => return 0,
    };
    go.of_thread(machine, &Current)
}

/// The steps that the verifier checks on their own.
macro_rules! steps {
    ($($name:ident($($argument:ident: $type:ty),+) = $step:ident($($given:expr),+);)+) => {$(
        #[inline(never)]
        #[unsafe(no_mangle)]
        extern "C" fn $name(area: u32, $($argument: $type),+) -> i32 {
            let Some(scratch) = Scratch::held(area) else { return 0 };
            request::$step(&mut Out(scratch), $($given),+);
            opaque(0) as i32
        }
    )+};
}

steps! {
    read_open_telemetry(record: u64) = copy_open_telemetry(record);
    read_custom_labels(set: u64) = copy_custom_labels(set);
    read_custom_label(index: u64) = copy_custom_label(index);
    read_go_labels(labels: u64, is_map: u32, start: u64, end: u64) = copy_go_labels(labels, is_map != 0, [start, end]);
    read_go_label(name: u64, value: u64, start: u64, end: u64) = copy_go_label(name, value, [start, end]);
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn read_go_bucket(area: u32, start: u64, end: u64) -> i32 {
    let Some(scratch) = Scratch::held(area) else { return 0 };
    opaque(request::copy_go_bucket(&mut Out(scratch), [start, end])) as i32
}

/// The runtime's walk is over, so its state holds what is loaded.
struct Out<'a>(&'a mut Scratch);

const LONGEST_ENTRY: usize = 1 + MAX_ATTRIBUTE_BYTES as usize / 8;

impl Out<'_> {
    /// Nothing follows a cut, or a name could get another's value.
    #[inline(always)]
    fn room_for(&mut self, head: Entry) -> Option<&mut [u64; LONGEST_ENTRY]> {
        let Scratch { header, length, .. } = self.0;
        if usize::from(header.request_words) + head.words() >= MAX_WORDS
            || *length as usize + LONGEST_ENTRY > scratch::MAX_WORDS
        {
            header.flags |= flag::REQUEST_CUT;
        }
        if header.flags & flag::REQUEST_CUT == 0 { self.0.room() } else { None }
    }

    #[inline(always)]
    fn count(&mut self, head: Entry) {
        self.0.length += 1 + head.words() as u64;
        self.0.header.request_words += 1 + head.words() as u8;
    }
}

impl Words for Out<'_> {
    #[inline(always)]
    fn words<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        read_words(address)
    }
}

impl Copier for Out<'_> {
    #[inline(always)]
    fn copy(&mut self, kind: u8, address: u64, length: u64) -> Option<u64> {
        let head = Entry::of(kind, length);
        let (room, bytes) = (self.room_for(head)?, opaque(head.bytes.into()));
        // SAFETY: `room` holds that many after its first word.
        let read = |room: &mut [u64]| unsafe {
            read_user(room.as_mut_ptr().add(1).cast(), bytes as usize, address)
        };
        if head.bytes != 0 && (bytes > MAX_ATTRIBUTE_BYTES || !read(room)) {
            self.refer(kind, address, length);
            return None;
        }
        room[0] = head.word();
        let last = room.get(opaque(head.words() as u64) as usize).copied();
        self.count(head);
        last
    }

    #[inline(always)]
    fn refer(&mut self, kind: u8, address: u64, length: u64) {
        let head = Entry { is_absent: 1, ..Entry::of(kind, length) };
        if let Some(room) = self.room_for(head) {
            (room[0], room[1]) = (head.word(), address);
            self.count(head);
        }
    }

    #[inline(always)]
    fn load(&mut self, address: u64, words: u64) -> bool {
        let (into, bytes) =
            (self.0.runtime.of::<[u64; LOADED_WORDS]>(), opaque(8 * words) as usize);
        // SAFETY: no more is read than it holds.
        bytes <= size_of_val(into) && unsafe { read_user(into.as_mut_ptr().cast(), bytes, address) }
    }

    #[inline(always)]
    fn loaded(&mut self, index: u64) -> u64 {
        self.0.runtime.of::<[u64; LOADED_WORDS]>()[opaque(index) as usize % LOADED_WORDS]
    }

    #[inline(always)]
    fn go_label(&mut self, name: u64, value: u64, [start, end]: [u64; 2]) {
        read_go_label(self.0.area(), name, value, start, end);
        barrier();
    }

    #[inline(always)]
    fn go_bucket(&mut self, [start, end]: [u64; 2]) -> u64 {
        let count = read_go_bucket(self.0.area(), start, end);
        barrier();
        count as u64
    }

    #[inline(always)]
    fn custom_label(&mut self, index: u64) {
        read_custom_label(self.0.area(), index);
        barrier();
    }
}
