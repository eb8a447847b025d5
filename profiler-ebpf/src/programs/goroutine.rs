//! Reads what Go's runtime holds about the current thread: its `runtime.m`, and the `runtime.g` of
//! its system stack and of its goroutine.

use pilotlight_ebpf::arch::{GO_REGISTER, GO_TLS_SLOT};
use pilotlight_ebpf::go::THREAD_LOCAL_WORDS;
use pilotlight_ebpf::table::{opaque, turns};

use crate::scratch::{Scratch, barrier};
use crate::task::Task;
use crate::user_memory::{Current, read_word};

/// Fills `scratch.go` from the places that hold the running `g`, and returns whether one did.
#[inline(always)]
pub fn find_thread(scratch: &mut Scratch) -> bool {
    let is_found = find_go_thread(scratch.area(), scratch.user_registers.0[GO_REGISTER]) != 0;
    barrier();
    is_found
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn find_go_thread(area: u32, register: u64) -> i32 {
    let mut slot = Task::current().thread_pointer().wrapping_add_signed(GO_TLS_SLOT);
    if try_go_slot(area, slot) != 0 || read_go_thread(area, register) != 0 {
        return 1;
    }
    for _ in turns(THREAD_LOCAL_WORDS) {
        slot = slot.wrapping_add_signed(8 * GO_TLS_SLOT.signum());
        if try_go_slot(area, slot) != 0 {
            return 1;
        }
    }
    0
}

/// Within the loop, older verifiers would follow each branch of this in each turn.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn try_go_slot(area: u32, slot: u64) -> i32 {
    let word = read_word(slot);
    (word != 0 && word.is_multiple_of(8) && read_go_thread(area, word) != 0).into()
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn read_go_thread(area: u32, any_g: u64) -> i32 {
    let is_read =
        Scratch::held(area).and_then(|scratch| scratch.go.read(any_g, &Current)).is_some();
    opaque(is_read.into()) as i32
}

/// Steps out of a frame whose rule is [`Rule::Go`](pilotlight_ebpf::rule::Rule::Go), and returns
/// the [`Step`](pilotlight_ebpf::rule::Step) as a number.
#[cfg(feature = "walk")]
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn cross_go_stacks(area: u32, crossing: u32, frame_bytes: u32) -> i32 {
    use pilotlight_ebpf::arch::GO_FRAME_SLOTS;
    use pilotlight_ebpf::rule::{Crossing, Step};
    use pilotlight_ebpf::{Native, go};

    let Some(scratch) = Scratch::held(area) else { return Step::Unreadable as i32 };
    let (crossing, sp) = (Crossing::of_number(crossing as u8), scratch.cursor.sp);
    if scratch.go.is_needed_for(crossing) {
        if !scratch.go.is_at(sp) {
            find_thread(scratch);
        }
        // C code may have taken the register, and have more thread-local variables than are searched.
        for slot in GO_FRAME_SLOTS {
            if !scratch.go.is_at(sp) {
                read_go_thread(area, read_word(sp.wrapping_add(slot)));
                barrier();
            }
        }
    }
    let (cursor, thread) = (&mut scratch.cursor, &mut scratch.go);
    let (address_mask, read) =
        ((1 << setting!(address_bits)) - 1, crate::user_memory::read_words::<1>);
    let step = go::step::<Native>(crossing, frame_bytes, cursor, thread, address_mask, |address| {
        read(address).map(|[word]| word)
    });
    opaque(step as u64) as i32
}
