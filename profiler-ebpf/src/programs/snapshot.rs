//! Copies the rest of a user stack into the ring, page by page, for user space to unwind.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_NO_WAKEUP};

use pilotlight_ebpf::arch::RED_ZONE;
use pilotlight_ebpf::record::{MAX_SNAPSHOT_PAGES, PAGE_BYTES, StackPage, flag, kind};

use pilotlight_ebpf::table::{opaque, turns};

use crate::goroutine;
use crate::maps::SAMPLES;
use crate::scratch::{Scratch, barrier};
use crate::task::Task;
use crate::user_memory::{PAGE, read_user};

/// How much unused budget a CPU may save up.
const BURST_NS: u64 = 1_000_000_000;
/// A top further above the stack pointer than this belongs to another stack.
const MAX_STACK_BYTES: u64 = 8 << 20;
/// What to copy of a stack whose top is unknown: a coroutine's, or a signal handler's own.
const UNKNOWN_STACK_BYTES: u64 = 32 << 10;

/// A running goroutine's note of its stack pointer is stale, and a signal leaves none.
const GOROUTINE_MARGIN_BYTES: u64 = 16 << 10;
/// Go points the thread pointer into its `runtime.m`, unless a C library made the thread.
const GO_THREAD_BYTES: u64 = 256;

const LEAF_END_BYTES: u64 = 176 << 10;
const ROOT_END_BYTES: u64 = 64 << 10;

#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn copy_stack(area: u32) -> i32 {
    opaque(Scratch::held(area).map(copy_within_budget).is_some().into()) as i32
}

#[inline(always)]
fn copy_within_budget(scratch: &mut Scratch) {
    let now = scratch.header.time_ns;
    if scratch.budget_spent_until_ns > now {
        scratch.header.flags |= flag::SNAPSHOT_REFUSED;
        return;
    }
    scratch.budget_spent_until_ns = scratch.budget_spent_until_ns.max(now.saturating_sub(BURST_NS));

    let area = scratch.area();
    if copy_go_stacks(area) != 0 {
        return;
    }
    barrier();
    // C code that has called back into Go is on the thread's own stack.
    let (go, sp) = (&scratch.go, scratch.cursor.sp);
    let sp = if go.address != 0 && go.goroutine_stack.contains(sp) { go.system_sp } else { sp };
    let is_main_thread = scratch.header.tid == scratch.header.process.pid;
    let main_top = scratch.header.process.start_stack;
    let top = if is_main_thread || main_top.wrapping_sub(sp) <= MAX_STACK_BYTES {
        main_top
    } else {
        Task::current().thread_pointer()
    };
    // An epilogue's rules still point at the registers that it has just popped.
    let bottom = sp.wrapping_sub(RED_ZONE);
    if top.wrapping_sub(bottom) < (MAX_SNAPSHOT_PAGES as u64 - 1) * PAGE {
        copy_range(area, bottom, top);
    } else if top.wrapping_sub(sp) <= MAX_STACK_BYTES {
        // What makes a stack this long is mostly one vast frame, whose inside nothing needs.
        copy_range(area, bottom, sp.wrapping_add(LEAF_END_BYTES));
        copy_range(area, top.wrapping_sub(ROOT_END_BYTES), top);
    } else {
        copy_range(area, bottom, sp.wrapping_add(UNKNOWN_STACK_BYTES));
        // A handler on its own stack returns to the thread's.
        copy_range(area, top.wrapping_sub(UNKNOWN_STACK_BYTES), top);
    }
}

/// Returns whether the thread has no others.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn copy_go_stacks(area: u32) -> i32 {
    let Some(scratch) = Scratch::held(area) else { return 0 };
    let sp = scratch.cursor.sp;
    if !scratch.go.is_at(sp) && !goroutine::find_thread(scratch) {
        return 0;
    }
    let (go, bottom) = (&scratch.go, sp.wrapping_sub(RED_ZONE));
    let (stack, system) = (go.goroutine_stack, go.system_stack);
    if stack.high != 0 {
        let noted = if stack.contains(go.note.sp) { go.note.sp } else { stack.high };
        let start = match go.outer_sp {
            _ if stack.contains(sp) => bottom,
            0 => noted.wrapping_sub(GOROUTINE_MARGIN_BYTES),
            outer_sp => outer_sp.wrapping_sub(RED_ZONE),
        };
        copy_range(area, start.max(stack.low), stack.high - 1);
    }
    let thread_pointer = Task::current().thread_pointer();
    if thread_pointer != 0 && thread_pointer.wrapping_sub(go.address) > GO_THREAD_BYTES {
        return 0;
    }
    if system.contains(sp) {
        copy_range(area, bottom, system.high - 1);
    } else if !stack.contains(sp) {
        copy_range(area, bottom, sp.wrapping_add(UNKNOWN_STACK_BYTES));
        let start = system.high.wrapping_sub(UNKNOWN_STACK_BYTES).max(system.low);
        copy_range(area, start, system.high.wrapping_sub(1));
    }
    1
}

#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn copy_range(area: u32, bottom: u64, top: u64) -> i32 {
    let mut address = bottom & !(PAGE - 1);
    for _ in turns(MAX_SNAPSHOT_PAGES as u64) {
        if address > top || copy_page(area, address) == 0 {
            break;
        }
        address = address.wrapping_add(PAGE);
    }
    opaque(0) as i32
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn copy_page(area: u32, address: u64) -> i32 {
    Scratch::held(area).is_some_and(|scratch| send_page(scratch, address)).into()
}

/// Returns false when the ring has no room. A page that was never touched is skipped.
#[inline(always)]
fn send_page(scratch: &mut Scratch, address: u64) -> bool {
    let mut probe = 0u8;
    // SAFETY: one byte is read into one byte.
    if !unsafe { read_user(&raw mut probe, 1, address) } {
        return true;
    }
    // The last quarter of the ring is for samples, which are worth more than their pages.
    let has_room =
        SAMPLES.query(BPF_RB_AVAIL_DATA.into()) < u64::from(setting!(ring_bytes) / 4 * 3);
    let Some(mut entry) = has_room.then(|| SAMPLES.reserve::<StackPage>(0)).flatten() else {
        scratch.header.flags |= flag::SNAPSHOT_REFUSED;
        return false;
    };
    let page = entry.as_mut_ptr();
    // SAFETY: the ring reserved a whole `StackPage`, and every field is written before it is sent.
    let is_read = unsafe {
        (*page).kind = kind::STACK_PAGE;
        (*page).writer = scratch.header.writer;
        (*page).time_ns = scratch.header.time_ns;
        (*page).address = address;
        read_user((&raw mut (*page).bytes).cast(), PAGE_BYTES, address)
    };
    if is_read {
        entry.submit(BPF_RB_NO_WAKEUP.into());
    } else {
        entry.discard(BPF_RB_NO_WAKEUP.into());
    }
    scratch.budget_spent_until_ns += u64::from(setting!(page_cost_ns));
    true
}
