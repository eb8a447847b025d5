//! The parts of a program that passes over all threads. User space runs it by reading a file, and
//! has its turn after each sighting, to copy the thread's stack while that holds still.

use core::ffi::c_void;

use aya_ebpf::bindings::{seq_file, task_struct};
use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use pilotlight_ebpf::config::verdict;
use pilotlight_ebpf::survey::{Glance, Sighting, digest, kind, resighting};

use crate::task::{self, Task};
use crate::{gate, target};

/// Each program has a place of its own, and runs on one thread at a time.
#[map]
static SIGHTINGS: Array<Sighting> = Array::with_max_entries(3, 0);

/// `struct bpf_iter_meta`.
#[repr(C)]
struct Pass {
    file: *mut seq_file,
    number: u64,
}

/// `struct bpf_iter__task`.
#[repr(C)]
pub struct Context {
    pass: *const Pass,
    task: *mut task_struct,
}

/// A thread of a target.
pub struct Visit {
    pass: *const Pass,
    pointer: *mut task_struct,
    pub task: Task,
    pub pid: u32,
    pub tid: u32,
}

impl Visit {
    #[inline(always)]
    pub fn of(context: *const Context) -> Option<Self> {
        // SAFETY: the kernel passes this structure to an iterator of tasks.
        let Context { pass, task: pointer } = unsafe { context.read_volatile() };
        if pointer.is_null() {
            return None;
        }
        let task = Task::at(task::address_of(pointer));
        if !task.has_waits_worth_counting() {
            return None;
        }
        let (pid, tid) = task.visible_ids();
        target::includes(task, pid).then_some(Self { pass, pointer, task, pid, tid })
    }

    #[inline(always)]
    pub fn pass_number(&self) -> u32 {
        // SAFETY: the kernel keeps it for the whole run of the program.
        unsafe { (*self.pass).number as u32 }
    }

    #[inline(always)]
    fn write<T>(&self, record: &T) {
        // SAFETY: as above, and the size is the record's.
        unsafe {
            let record: *const T = record;
            helpers::bpf_seq_write((*self.pass).file, record.cast(), size_of::<T>() as u32);
        }
    }

    #[inline(always)]
    pub fn glance(&self, kind: u32) {
        self.write(&Glance { kind, pid: self.pid, tid: self.tid });
    }

    /// The program's own place, with who the thread is. Absent for one that is excluded, or has no
    /// user stack.
    #[inline(always)]
    pub fn identify<'a>(&self, place: u32) -> Option<&'a mut Sighting> {
        // SAFETY: no other program uses this place.
        let (sighting, task) = (unsafe { &mut *SIGHTINGS.get_ptr_mut(place)? }, self.task);
        sighting.process.pid = self.pid;
        sighting.process.exec_id = task.exec_id();
        sighting.process.start_stack = task.start_stack();
        sighting.cgroup_id = task.cgroup().id();
        let verdict = gate::verdict_on_process(&sighting.cgroup_id, &sighting.process);
        sighting.is_withheld = (verdict != verdict::INCLUDED).into();
        (sighting.process.start_stack != 0 && verdict != verdict::EXCLUDED).then_some(sighting)
    }

    /// Adds its process's name and size, and writes it all.
    #[inline(always)]
    pub fn report_size(&self, sighting: &mut Sighting) {
        sighting.glance = Glance { kind: kind::SIGHTING, pid: self.pid, tid: self.tid };
        self.task.leader().name_into(&mut sighting.process_name);
        if sighting.is_withheld == 0 {
            sighting.pages = self.task.resident_pages();
        }
        self.write(sighting);
    }

    /// Adds the thread's names, registers and kernel frames, and writes it all.
    #[inline(always)]
    pub fn report(&self, sighting: &mut Sighting) {
        let task = self.task;
        sighting.glance = Glance { kind: kind::SIGHTING, pid: self.pid, tid: self.tid };
        (sighting.task, sighting.thread_pointer) = (task.address(), task.thread_pointer());
        task.name_into(&mut sighting.thread_name);
        task.leader().name_into(&mut sighting.process_name);
        sighting.kernel_frames = 0;
        if sighting.is_withheld == 0 {
            task::user_registers_into(self.pointer, &mut sighting.registers);
            let (into, size) = (sighting.kernel.as_mut_ptr(), size_of_val(&sighting.kernel));
            // SAFETY: the size is that of the destination.
            let bytes =
                unsafe { helpers::bpf_get_task_stack(self.pointer, into.cast(), size as u32, 0) };
            sighting.kernel_frames = bytes.max(0) as u32 / 8;
        }
        let is_whole = !task.is_on_cpu() && task.switches() == sighting.switches;
        sighting.registers_address =
            if is_whole { task::user_registers_address(self.pointer) } else { 0 };
        self.write(sighting);
    }
}

/// What user space gives the programs that confirm a sighting.
#[repr(C)]
pub struct Claim {
    task: u64,
    switches: u64,
    pub tid: u64,
    registers_address: u64,
    registers_digest: u64,
}

impl Claim {
    #[inline(always)]
    pub fn of(context: *const c_void) -> Self {
        // SAFETY: user space passes these words.
        unsafe { context.cast::<Self>().read_volatile() }
    }

    /// Whether the thread has not run since. One that has ended has left its CPU once more.
    #[inline(always)]
    pub fn holds(&self) -> bool {
        let task = Task::at(self.task);
        !task.is_on_cpu()
            && task.switches() == self.switches
            && u64::from(task.visible_id()) == self.tid
    }
}

/// It is never attached: user space runs it.
#[unsafe(link_section = "raw_tp/confirm")]
#[unsafe(no_mangle)]
fn is_still(context: *const c_void) -> u32 {
    Claim::of(context).holds().into()
}

/// Whether a thread that has run since is off the CPU again, with the same registers.
#[unsafe(link_section = "raw_tp/confirm")]
#[unsafe(no_mangle)]
fn resight(context: *const c_void) -> u32 {
    let claim = Claim::of(context);
    let (task, registers) = (Task::at(claim.task), claim.registers_address);
    let switches = task.switches();
    if task.is_on_cpu() {
        resighting::ON_CPU
    } else if digest(&task::registers_at(registers)) == claim.registers_digest {
        resighting::AT_SAME_CALL + switches.wrapping_sub(claim.switches) as u16 as u32
    } else {
        resighting::ELSEWHERE
    }
}
