//! Builds one sample and sends it.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{
    BPF_F_USER_STACK, BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP,
};
use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::programs::PerfEventContext;
use aya_log_ebpf::debug;
use pilotlight_ebpf::arch::{REGISTER_COUNT, Registers};
use pilotlight_ebpf::config::unwind;
use pilotlight_ebpf::record::{
    MAX_KERNEL_FRAMES, MAX_USER_FRAMES, SampleHeader, counter, ending, flag, kind,
};
use pilotlight_ebpf::table::opaque;

use crate::maps::{SAMPLES, count};
use crate::scratch::{AREAS, MAX_WORDS, Scratch, barrier};
use crate::task::{self, Task};
use crate::{snapshot, target};

/// `struct bpf_perf_event_data`.
#[repr(C)]
struct Overflow {
    registers: Registers,
    period: u64,
}

/// A timer or counter overflowed.
#[inline(always)]
pub fn on_overflow(context: &PerfEventContext, event: u8) {
    let (pid, tid) = task::current_ids();
    if !target::includes_current(pid) {
        return;
    }
    count(counter::TAKEN, 1);
    let overflow = context.as_ptr().cast::<Overflow>();
    Scratch::with(0, |scratch| {
        // SAFETY: this is the context of a perf event program; volatile keeps each offset constant.
        let (segment, period) = unsafe {
            (
                (&raw const (*overflow).registers.0[Registers::CS]).read_volatile(),
                (&raw const (*overflow).period).read_volatile(),
            )
        };
        begin(scratch, 0, pid, tid);
        scratch.header.event = event;
        scratch.header.period = period;
        scratch.header.flags = if segment & 3 == 3 { 0 } else { flag::IN_KERNEL };
        finish(context, scratch);
    });
}

/// Sets every header field but the caller's three, so that nothing is left of the last sample.
#[inline(always)]
fn begin(scratch: &mut Scratch, area: u32, pid: u32, tid: u32) {
    let header = &mut scratch.header;
    // SAFETY: these helpers take no arguments.
    let (cpu, time_ns, cgroup_id) = unsafe {
        (
            helpers::bpf_get_smp_processor_id(),
            helpers::bpf_ktime_get_ns(),
            helpers::bpf_get_current_cgroup_id(),
        )
    };
    let task = Task::current();
    header.kind = kind::SAMPLE;
    header.writer = cpu * AREAS + area;
    header.cpu = cpu as u16;
    header.time_ns = time_ns;
    header.cgroup_id = cgroup_id;
    header.tid = tid;
    header.process.pid = pid;
    header.process.exec_id = task.exec_id();
    header.process.start_stack = task.start_stack();
    header.resume_sp = 0;
    header.resume_bp = 0;
    header.generation = 0;
    header.user_frames = 0;
    header.kernel_frames = 0;
    header.ending = ending::NO_USER_STACK;
    task.name_into(&mut header.thread_name);
    task.leader().name_into(&mut header.process_name);
    scratch.length = 0;
}

#[inline(always)]
fn finish(context: &impl EbpfContext, scratch: &mut Scratch) {
    if scratch.header.flags & flag::IN_KERNEL != 0 {
        let frames = chain::<MAX_KERNEL_FRAMES>(context, scratch, 0, 8 * MAX_KERNEL_FRAMES as u32);
        scratch.header.kernel_frames = frames as u8;
    }
    if scratch.header.process.start_stack != 0 {
        task::user_registers_into(&mut scratch.user_registers);
        if scratch.user_registers.in_user_mode() {
            user_chain(context, scratch);
        }
    }
    if !send(scratch) {
        count(counter::RING_FULL, 1);
        debug!(
            context,
            "the ring is full: lost a sample of process {}", scratch.header.process.pid
        );
    }
    // SAFETY: the helper takes no arguments.
    count(
        counter::RUN_NS,
        unsafe { helpers::bpf_ktime_get_ns() }.wrapping_sub(scratch.header.time_ns),
    );
}

/// Appends one of the kernel's own call chains, and returns its length.
#[inline(always)]
fn chain<const N: usize>(
    context: &impl EbpfContext,
    scratch: &mut Scratch,
    flags: u32,
    bytes: u32,
) -> u64 {
    let Some(room) = scratch.room::<N>() else { return 0 };
    let bytes = bytes.min(8 * N as u32);
    // SAFETY: `room` holds at least `bytes`.
    let written = unsafe {
        helpers::bpf_get_stack(context.as_ptr(), room.as_mut_ptr().cast(), bytes, flags.into())
    };
    let frames = written.max(0) as u64 / 8;
    scratch.length += frames;
    frames
}

#[inline(always)]
fn user_chain(context: &impl EbpfContext, scratch: &mut Scratch) {
    if setting!(unwind) == unwind::FRAME_POINTERS || scratch.user_registers.is_32_bit() {
        let frames = chain::<MAX_USER_FRAMES>(
            context,
            scratch,
            BPF_F_USER_STACK,
            setting!(frame_pointer_bytes),
        );
        scratch.header.user_frames = frames as u16;
        scratch.header.ending = ending::FRAME_POINTERS;
        return;
    }
    scratch.cursor = scratch.user_registers.cursor();
    scratch.header.ending = ending::RESUME;
    scratch.push_user_frame(scratch.cursor.ip);
    #[cfg(feature = "walk")]
    if setting!(unwind) == unwind::TABLES {
        crate::walk::walk_stack(scratch.area());
        barrier();
    }
    if scratch.header.ending == ending::RESUME {
        debug!(
            context,
            "process {}: no rule for {:x} at depth {}; copying the stack",
            scratch.header.process.pid,
            scratch.cursor.instruction(),
            scratch.header.user_frames
        );
        scratch.header.resume_sp = scratch.cursor.sp;
        scratch.header.resume_bp = scratch.cursor.bp;
        snapshot::copy_stack(scratch.area());
        barrier();
        push_user_registers(scratch);
    }
}

#[inline(always)]
fn push_user_registers(scratch: &mut Scratch) {
    if let Some(room) = scratch.room::<REGISTER_COUNT>() {
        task::user_registers_into(bytemuck::must_cast_mut(room));
        scratch.length += REGISTER_COUNT as u64;
        scratch.header.flags |= flag::USER_REGISTERS;
    }
}

#[inline(always)]
fn send(scratch: &Scratch) -> bool {
    let words = opaque(scratch.length) as usize;
    if words > MAX_WORDS {
        return false;
    }
    // SAFETY: `words` follows `header` with no gap, and the slice ends within it.
    let record = unsafe {
        let header =
            (scratch as *const Scratch).cast::<u8>().add(core::mem::offset_of!(Scratch, header));
        core::slice::from_raw_parts(header, size_of::<SampleHeader>() + 8 * words)
    };
    // User space polls on a timer; waking it is for when the ring fills faster than that.
    let is_filling = SAMPLES.query(BPF_RB_AVAIL_DATA.into()) > u64::from(setting!(ring_bytes) / 4);
    let wakeup = if is_filling { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    SAMPLES.output::<[u8]>(record, wakeup.into()).is_ok()
}
