//! Adds the labels of the thread's current request, for the processes that publish any.

use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use pilotlight_ebpf::arch::{GO_REGISTER, Registers};
use pilotlight_ebpf::go::{Stack, Words};
use pilotlight_ebpf::record::flag;
use pilotlight_ebpf::request::{
    self, Copier, Entry, MAX_ATTRIBUTE_BYTES, MAX_PROCESSES, MAX_WORDS, Sources, storage,
};
use pilotlight_ebpf::table::opaque;

use crate::goroutine;
use crate::scratch::{Scratch, barrier};
use crate::task::Task;
use crate::user_memory::{Current, read_user, read_words};

/// By PID. An entry outlasts an `exec` by a moment, and user space ignores what it then yields.
#[map]
static REQUESTS: HashMap<u32, Sources> = HashMap::with_max_entries(MAX_PROCESSES, 0);

#[inline(always)]
fn sources<'a>(scratch: &Scratch) -> Option<&'a Sources> {
    // SAFETY: an entry that is replaced under us only leads to reads that fail their checks.
    unsafe { REQUESTS.get(&scratch.header.process.pid) }
}

#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn read_request(area: u32) -> i32 {
    let Some(scratch) = Scratch::held(area) else { return 0 };
    let Some(sources) = sources(scratch) else { return 0 };
    if sources.open_telemetry.storage | sources.custom_labels.storage != storage::NONE {
        let thread_pointer = Task::current().thread_pointer();
        read_open_telemetry(area, thread_pointer);
        read_custom_labels(area, thread_pointer);
    }
    if sources.go.in_goroutine != 0 {
        read_goroutine(area);
    }
    barrier();
    opaque(0) as i32
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn read_open_telemetry(area: u32, thread_pointer: u64) -> i32 {
    let Some(sources) = Scratch::held(area).and_then(|it| sources(it)) else { return 0 };
    if let record @ 1.. = sources.open_telemetry.read(thread_pointer, &Current) {
        request::copy_open_telemetry(&mut Area(area), record);
    }
    opaque(0) as i32
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn read_custom_labels(area: u32, thread_pointer: u64) -> i32 {
    let Some(sources) = Scratch::held(area).and_then(|it| sources(it)) else { return 0 };
    if let set @ 1.. = sources.custom_labels.read(thread_pointer, &Current) {
        read_custom_set(area, set);
    }
    opaque(0) as i32
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn read_goroutine(area: u32) -> i32 {
    let Some(scratch) = Scratch::held(area) else { return 0 };
    let Some(sources) = sources(scratch) else { return 0 };
    let Some((machine, g)) = running(scratch) else { return 0 };
    if let labels @ 1.. = sources.go.of_thread(machine, g, &Current) {
        read_go_labels(area, labels, sources.go.is_map);
    }
    opaque(0) as i32
}

/// The thread's `runtime.m`, and its `runtime.g` if the register has that. C and assembly use the register.
#[inline(always)]
fn running(scratch: &mut Scratch) -> Option<(u64, u64)> {
    let [g, sp] = [GO_REGISTER, Registers::SP].map(|index| scratch.user_registers.0[index]);
    if let Some([low, high, _, _, _, _, machine]) = read_words(g)
        && (Stack { low, high }).contains(sp)
        && machine != 0
    {
        return Some((machine, g));
    }
    (goroutine::find_thread(scratch) && scratch.go.is_at(sp)).then_some((scratch.go.address, 0))
}

/// The steps that the verifier checks on their own.
macro_rules! steps {
    ($($name:ident($($argument:ident: $type:ty),+) = $step:ident($($given:expr),+);)+) => {$(
        #[inline(never)]
        #[unsafe(no_mangle)]
        extern "C" fn $name(area: u32, $($argument: $type),+) -> i32 {
            request::$step(&mut Area(area), $($given),+);
            opaque(0) as i32
        }
    )+};
}

steps! {
    read_custom_set(set: u64) = copy_custom_labels(set);
    read_custom_label(label: u64) = copy_custom_label(label);
    read_go_labels(labels: u64, is_map: u32) = copy_go_labels(labels, is_map != 0);
    read_go_label(name: u64, value: u64) = copy_go_label(name, value);
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn read_go_bucket(area: u32, bucket: u64) -> i32 {
    opaque(request::copy_go_bucket(&mut Area(area), bucket)) as i32
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn copy_entry(area: u32, kind: u32, address: u64, length: u64) -> i32 {
    const LONGEST: usize = 1 + MAX_ATTRIBUTE_BYTES as usize / 8;
    let Some(scratch) = Scratch::held(area) else { return 0 };
    let (used, mut found) =
        (usize::from(scratch.header.request_words), Entry::of(kind as u8, length));
    // Nothing follows a cut, or a name could get another's value.
    let fits = used + found.words() < MAX_WORDS && scratch.header.flags & flag::REQUEST_CUT == 0;
    let (true, Some(room)) = (fits, scratch.room::<LONGEST>()) else {
        scratch.header.flags |= flag::REQUEST_CUT;
        return 0;
    };
    let bytes = opaque(found.bytes.into());
    if bytes <= MAX_ATTRIBUTE_BYTES && found.bytes != 0
        // SAFETY: `room` holds that many after its first word.
        && !unsafe { read_user(room.as_mut_ptr().add(1).cast(), bytes as usize, address) }
    {
        (found.is_absent, room[1]) = (1, address);
    }
    room[0] = found.word();
    scratch.length += 1 + found.words() as u64;
    scratch.header.request_words += 1 + found.words() as u8;
    opaque(0) as i32
}

struct Area(u32);

impl Words for Area {
    #[inline(always)]
    fn words<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        read_words(address)
    }
}

impl Copier for Area {
    #[inline(always)]
    fn copy(&mut self, kind: u8, address: u64, length: u64) {
        copy_entry(self.0, kind.into(), address, length);
    }

    #[inline(always)]
    fn go_label(&mut self, name: u64, value: u64) {
        read_go_label(self.0, name, value);
    }

    #[inline(always)]
    fn go_bucket(&mut self, bucket: u64) -> u64 {
        read_go_bucket(self.0, bucket) as u64
    }

    #[inline(always)]
    fn custom_label(&mut self, label: u64) {
        read_custom_label(self.0, label);
    }
}
