//! Working memory, one area for each CPU and kind of program: a BPF stack holds only 512 bytes.

use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use pilotlight_ebpf::arch::{REGISTER_COUNT, Registers};
use pilotlight_ebpf::go::GoThread;
use pilotlight_ebpf::record::{MAX_KERNEL_FRAMES, MAX_USER_FRAMES, SampleHeader, area, counter};
use pilotlight_ebpf::rule::Cursor;
use pilotlight_ebpf::table::opaque;

use crate::maps::{atomic_add, count};

pub const MAX_WORDS: usize =
    2 * REGISTER_COUNT + MAX_KERNEL_FRAMES + MAX_USER_FRAMES + pilotlight_ebpf::runtime::MAX_WORDS;

/// User space makes only the areas that are used.
#[map]
static SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(1, 0);

#[repr(C)]
pub struct Scratch {
    /// Global functions reach the area through [`Self::held`] while their caller has it borrowed.
    /// This keeps the compiler from taking a `&mut` to be the only way to it.
    _shared: core::marker::PhantomPinned,
    users: u64,
    /// The time up to which this area's snapshot budget is spent.
    pub budget_spent_until_ns: u64,
    /// How many of `words` are in use.
    pub length: u64,
    pub cursor: Cursor,
    /// As the interpreters' `Thread` has it.
    pub like_luajit: [u64; 2],
    pub go: GoThread,
    pub user_registers: Registers,
    pub header: SampleHeader,
    pub words: [u64; MAX_WORDS],
    pub runtime: RuntimeState,
    #[cfg(feature = "walk")]
    pub walk: crate::walk_state::WalkState,
}

const _: () = assert!(size_of::<Scratch>() <= 32 << 10, "the limit of a per-CPU value");

/// What the walker of a runtime keeps between its steps. The last walker's bytes are still in it.
#[repr(C)]
pub struct RuntimeState([u64; 178]);

impl RuntimeState {
    /// `State` holds only integers.
    #[inline(always)]
    pub fn of<State>(&mut self) -> &mut State {
        const { assert!(size_of::<State>() <= size_of::<Self>() && align_of::<State>() <= 8) };
        // SAFETY: it fits, it is aligned, and any bytes are valid integers.
        unsafe { &mut *self.0.as_mut_ptr().cast() }
    }
}

impl Scratch {
    /// Runs `work` on this CPU's area, unless a preempted program holds it.
    #[inline(always)]
    pub fn with(area: u32, work: impl FnOnce(&mut Self)) {
        let Some(scratch) = SCRATCH.get_ptr_mut(area) else { return };
        // SAFETY: the map value outlives the program, and `users` makes the borrow exclusive.
        unsafe {
            let users = &raw mut (*scratch).users;
            atomic_add(users, 1);
            if users.read_volatile() == 1 {
                work(&mut *scratch);
            } else {
                count(counter::SCRATCH_BUSY, 1);
            }
            atomic_add(users, u64::MAX);
        }
    }

    /// The area that the caller holds through [`Self::with`].
    ///
    /// The verifier checks a global function once, however many paths lead to it, but before
    /// Linux 5.12 such a function can take only numbers. So it finds the area again with this.
    #[inline(always)]
    pub fn held<'a>(area: u32) -> Option<&'a mut Self> {
        // SAFETY: the holder does not touch the area during the call.
        SCRATCH.get_ptr_mut(area).map(|scratch| unsafe { &mut *scratch })
    }

    #[inline(always)]
    pub fn area(&mut self) -> u32 {
        self.header.writer % area::COUNT
    }

    /// The next `N` free words, if there are that many.
    #[inline(always)]
    pub fn room<const N: usize>(&mut self) -> Option<&mut [u64; N]> {
        let length = opaque(self.length) as usize;
        // SAFETY: `length + N` lies within `words`.
        (length <= MAX_WORDS - N)
            .then(|| unsafe { &mut *self.words.as_mut_ptr().add(length).cast() })
    }

    #[inline(always)]
    pub fn push_user_frame(&mut self, frame: u64) {
        if let Some([word]) = self.room() {
            *word = frame;
            self.length += 1;
            self.header.user_frames += 1;
        }
    }
}

/// Makes the compiler read memory again, as someone else may have changed it.
#[inline(always)]
pub fn barrier() {
    // SAFETY: the assembly changes nothing.
    unsafe { core::arch::asm!("{0} = {0}", inout(reg) 0u64 => _) }
}
