//! Builds one sample and sends it.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{
    BPF_F_USER_STACK, BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP,
};
use aya_ebpf::helpers::generated as helpers;
use aya_log_ebpf::debug;
use pilotlight_ebpf::Native;
use pilotlight_ebpf::arch::{REGISTER_COUNT, Registers};
use pilotlight_ebpf::config::unwind;
use pilotlight_ebpf::go::GoThread;
use pilotlight_ebpf::record::{
    MAX_KERNEL_FRAMES, MAX_USER_FRAMES, SampleHeader, area, counter, ending, flag, kind,
};
use pilotlight_ebpf::rule::{PackedRule, Rule};
use pilotlight_ebpf::stepping::Stepping;
use pilotlight_ebpf::table::opaque;

use crate::maps::{SAMPLES, count};
use crate::scratch::{MAX_WORDS, Scratch, barrier};
use crate::snapshot;
use crate::task::{self, Task};
use crate::user_memory::read_word;

/// Counts a sample, and tells whether the ring can take it. A flood of events then costs little.
#[inline(always)]
pub fn is_admitted() -> bool {
    const HEADROOM_BYTES: u64 = 1 << 10;
    count(counter::TAKEN, 1);
    let has_room =
        SAMPLES.query(BPF_RB_AVAIL_DATA.into()) + HEADROOM_BYTES < setting!(ring_bytes).into();
    if !has_room {
        count(counter::RING_FULL, 1);
    }
    has_room
}

/// What differs by the kind of event.
#[derive(Clone, Copy)]
pub struct Cause {
    pub area: u32,
    pub event: u8,
    pub flags: u8,
    pub state: u8,
    pub period: u64,
}

/// Sets every field of the header, so that nothing is left of the last sample.
#[inline(always)]
pub fn begin(scratch: &mut Scratch, cause: Cause, task: Task, (pid, tid): (u32, u32)) {
    let header = &mut scratch.header;
    // SAFETY: these helpers take no arguments.
    let (cpu, time_ns, cgroup_id) = unsafe {
        (
            helpers::bpf_get_smp_processor_id(),
            helpers::bpf_ktime_get_ns(),
            helpers::bpf_get_current_cgroup_id(),
        )
    };
    header.kind = kind::SAMPLE;
    header.writer = cpu * area::COUNT + cause.area;
    header.cpu = cpu as u16;
    header.event = cause.event;
    header.flags = cause.flags;
    header.state = cause.state;
    header.period = cause.period;
    header.time_ns = time_ns;
    header.cgroup_id = cgroup_id;
    header.tid = tid;
    header.process.pid = pid;
    header.process.exec_id = task.exec_id();
    header.process.start_stack = task.start_stack();
    header.address = 0;
    header.resume_sp = 0;
    header.resume_bp = 0;
    header.generation = 0;
    header.user_frames = 0;
    header.kernel_frames = 0;
    header.runtime_words = 0;
    header.request_words = 0;
    header.ending = ending::NO_USER_STACK;
    task.name_into(&mut header.thread_name);
    task.leader().name_into(&mut header.process_name);
    scratch.length = 0;
}

/// Appends the current task's chains, and whatever else was asked for.
#[inline(always)]
pub fn take_stacks(context: &impl EbpfContext, scratch: &mut Scratch) {
    if !crate::gate::may_read(&scratch.header.cgroup_id, &scratch.header.process) {
        scratch.header.ending = ending::WITHHELD;
        return;
    }
    if scratch.header.flags & flag::IN_KERNEL != 0 {
        let frames = chain::<MAX_KERNEL_FRAMES>(context, scratch, 0, 8 * MAX_KERNEL_FRAMES as u32);
        scratch.header.kernel_frames = frames as u8;
    }
    if scratch.header.process.start_stack != 0 {
        task::user_registers_into(task::current_pointer(), &mut scratch.user_registers);
        if scratch.user_registers.in_user_mode() {
            user_chain(context, scratch);
            crate::runtime::walk_runtime(scratch.area());
            barrier();
            push_extras(scratch);
            if setting!(reads_requests) != 0 {
                crate::request::read_request(scratch.area(), scratch.header.process.pid);
                barrier();
            }
        }
    }
}

#[inline(always)]
fn push_extras(scratch: &mut Scratch) {
    if setting!(stack_bytes) != 0 {
        let sp = scratch.user_registers.0[Registers::SP];
        snapshot::copy_range(
            scratch.area(),
            sp,
            sp.wrapping_add(u64::from(setting!(stack_bytes)) - 1),
        );
        barrier();
    }
    // A chain of frame pointers lacks a caller that is only in the link register.
    let needs_link =
        cfg!(bpf_target_arch = "aarch64") && scratch.header.ending == ending::FRAME_POINTERS;
    if scratch.header.ending == ending::RESUME || needs_link || setting!(user_registers) != 0 {
        push_user_registers(scratch);
    }
    if scratch.header.ending == ending::RESUME {
        push_go_thread(scratch);
    }
}

/// Sends the record, or counts it as lost.
#[inline(always)]
pub fn finish(context: &impl EbpfContext, scratch: &Scratch) -> bool {
    let is_sent = send(scratch);
    if !is_sent {
        count(counter::RING_FULL, 1);
        debug!(
            context,
            "the ring is full: lost a sample of process {}", scratch.header.process.pid
        );
    }
    // SAFETY: the helper takes no arguments.
    let now = unsafe { helpers::bpf_ktime_get_ns() };
    count(counter::RUN_NS, now.wrapping_sub(scratch.header.time_ns));
    is_sent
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
    scratch.go.forget();
    scratch.like_luajit[0] = 0;
    look_at_leaf(scratch.area());
    barrier();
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
    }
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn look_at_leaf(area: u32) -> i32 {
    let Some(scratch) = Scratch::held(area) else { return 0 };
    let bytes = read_word(scratch.user_registers.0[Registers::IP]);
    let (rule, usual) =
        (PackedRule::new(Native::rule_at_instruction(bytes)), PackedRule::new(Rule::FramePointer));
    let is_mended = rule != usual && crate::runtime::mends_leaf(scratch);
    scratch.header.leaf_rule = if is_mended { usual } else { rule };
    opaque(0) as i32
}

#[inline(always)]
fn push_user_registers(scratch: &mut Scratch) {
    if let Some(room) = scratch.room::<REGISTER_COUNT>() {
        task::user_registers_into(task::current_pointer(), bytemuck::must_cast_mut(room));
        scratch.length += REGISTER_COUNT as u64;
        scratch.header.flags |= flag::USER_REGISTERS;
    }
}

#[inline(always)]
fn push_go_thread(scratch: &mut Scratch) {
    let thread = &raw const scratch.go;
    if scratch.go.is_blank() {
        return;
    }
    if let Some(room) = scratch.room::<{ GoThread::WORDS }>() {
        // SAFETY: `room` has the thread's size. The helper copies with no loop and no stack.
        unsafe {
            helpers::bpf_probe_read_kernel(
                room.as_mut_ptr().cast(),
                size_of::<GoThread>() as u32,
                thread.cast(),
            )
        };
        scratch.length += GoThread::WORDS as u64;
        scratch.header.flags |= flag::GO_THREAD;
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
    // User space polls on a timer. It is woken when the ring fills faster than that, or when there
    // is code to learn: every sample until then is a snapshot.
    let has_lesson = cfg!(feature = "walk")
        && setting!(unwind) == unwind::TABLES
        && scratch.header.ending == ending::RESUME
        && (setting!(is_leisurely) == 0 || scratch.header.generation == 0);
    let needs_verdict = scratch.header.ending == ending::WITHHELD;
    let is_urgent = scratch.header.flags & flag::URGENT != 0;
    let is_filling = SAMPLES.query(BPF_RB_AVAIL_DATA.into()) > u64::from(setting!(ring_bytes) / 4);
    let wakeup = if is_filling || has_lesson || needs_verdict || is_urgent {
        BPF_RB_FORCE_WAKEUP
    } else {
        BPF_RB_NO_WAKEUP
    };
    SAMPLES.output::<[u8]>(record, wakeup.into()).is_ok()
}
