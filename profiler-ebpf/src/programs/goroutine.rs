//! Reads what Go's runtime holds about the current thread: its `runtime.m`, and the `runtime.g` of
//! its system stack and of its goroutine.

use pilotlight_ebpf::arch::{GO_REGISTER, GO_TLS_SLOT};
use pilotlight_ebpf::go::{Note, Stack};
use pilotlight_ebpf::table::{opaque, turns};

use crate::scratch::{Scratch, barrier};
use crate::task::Task;
use crate::user_memory::{read_word, read_words};

/// `runtime.g` starts with the bounds of its stack.
const G_MACHINE: u64 = 48;
const G_NOTE: u64 = 56;
/// In `runtime.m`, which starts with the system stack's `g`. These and `NOTE_LINK` are as of
/// Go 1.25; each was one word higher before.
const M_SIGNAL_G: u64 = 72;
const M_CURRENT_G: u64 = 184;
const NOTE_LINK: u64 = 32;

/// Other thread-local variables, of the program or of libraries, move Go's away from its usual slot.
const THREAD_LOCAL_WORDS: u64 = 64;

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

/// `any_g` may be any number: it counts only if what it leads to points back as Go's structures do.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn read_go_thread(area: u32, any_g: u64) -> i32 {
    let is_read = Scratch::held(area).and_then(|scratch| read_thread(scratch, any_g)).is_some();
    opaque(is_read.into()) as i32
}

#[inline(always)]
fn read_thread(scratch: &mut Scratch, any_g: u64) -> Option<()> {
    let machine_of = |g: u64| read_word(g.wrapping_add(G_MACHINE));
    let machine = machine_of(any_g);
    let field = |offset| read_word(machine.wrapping_add(offset));
    let [system_g] = read_words(machine)?;
    if machine_of(system_g) != machine {
        return None;
    }
    let shift = if machine_of(field(M_SIGNAL_G + 8)) == machine {
        8
    } else if machine_of(field(M_SIGNAL_G)) == machine {
        0
    } else {
        return None;
    };
    let (thread, current_g) = (&mut scratch.go, field(M_CURRENT_G + shift));
    thread.address = 0;
    let [low, high] = read_words(system_g)?;
    thread.system_stack = Stack { low, high };
    thread.system_sp = read_word(system_g.wrapping_add(G_NOTE));
    thread.goroutine_stack.high = 0;
    if current_g != 0 {
        // A thread and a goroutine take hold of each other in two steps, and let go in two.
        let [owner, sp, ip, itself] = read_words(current_g.wrapping_add(G_MACHINE))?;
        if itself != current_g || (owner != machine && owner != 0) {
            return None;
        }
        let [link, bp] = read_words(current_g.wrapping_add(G_NOTE + NOTE_LINK + shift))?;
        thread.note = Note { sp, ip, link, bp };
        let [low, high] = read_words(current_g)?;
        thread.goroutine_stack = Stack { low, high };
    }
    thread.address = machine;
    Some(())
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
    let (address_mask, read) = ((1 << setting!(address_bits)) - 1, read_words::<1>);
    let step = go::step::<Native>(crossing, frame_bytes, cursor, thread, address_mask, |address| {
        read(address).map(|[word]| word)
    });
    opaque(step as u64) as i32
}
