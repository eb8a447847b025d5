//! Walks a user stack with the tables that user space has taught.
//!
//! A frame in known code costs one line of the rule cache and, every 512 bytes of stack, one helper
//! call. A cache miss adds two map lookups and three searches.

use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap};
use pilotlight_ebpf::Native;
use pilotlight_ebpf::arch::Registers;
use pilotlight_ebpf::record::{MAX_USER_FRAMES, ProcessKey, ending};
use pilotlight_ebpf::rule::{PackedRule, Rule, Step};
use pilotlight_ebpf::runtime::interpreter::lua::INTERPRETER_RULE;
use pilotlight_ebpf::stepping::Stepping;
use pilotlight_ebpf::table::{
    ANONYMOUS, Block, MAX_PROCESSES, PIECE_SHIFT, Piece, PieceKey, ProcessRanges, last_at_most,
    opaque,
};

use crate::goroutine::cross_go_stacks;
use crate::scratch::{Scratch, barrier};
use crate::walk_state::{CACHED_RULES, CachedRule, Window};

/// User space may need registers that the walk does not track, so it starts over from the leaf
/// when that adds no more than this to the snapshot.
const REWIND_BYTES: u64 = 2 << 10;
/// The same, when the next rule is known to be of that kind.
const REWIND_BYTES_FOR_RARE_RULE: u64 = 32 << 10;
const CONTINUE: u64 = 0;
const STOP: u64 = 1;

#[map]
static PROCESSES: HashMap<ProcessKey, ProcessRanges> = HashMap::with_max_entries(MAX_PROCESSES, 0);
#[map]
static PIECES: HashMap<PieceKey, Piece> = HashMap::with_max_entries(1, 0);
#[map]
static BLOCKS: Array<Block> = Array::with_max_entries(1, 0);

/// State lives in the scratch map, so that the verifier sees every turn of the loop as the same.
#[repr(C)]
struct Walk<'a> {
    scratch: &'a mut Scratch,
    ranges: &'a ProcessRanges,
}

/// Leaves `header.ending` at `RESUME` where the tables do not know the way.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn walk_stack(area: u32) -> i32 {
    opaque(Scratch::held(area).map(walk).is_some().into()) as i32
}

#[inline(always)]
fn walk(scratch: &mut Scratch) {
    // SAFETY: an entry that is replaced under us changes its generation, which `find_rule` checks.
    let Some(ranges) = (unsafe { PROCESSES.get(scratch.header.process) }) else { return };
    scratch.header.generation = ranges.generation as u32;
    scratch.walk.window.start = Window::EMPTY;
    scratch.walk.rewind_bytes = REWIND_BYTES;
    let mut walk = Walk { scratch, ranges };
    // SAFETY: `one_frame` has the callback's signature, and gets `walk` as its context.
    unsafe {
        helpers::bpf_loop(MAX_USER_FRAMES as u32, one_frame as *mut _, (&raw mut walk).cast(), 0)
    };

    let walked_bytes = scratch.cursor.sp.wrapping_sub(scratch.user_registers.0[Registers::SP]);
    if scratch.header.ending == ending::RESUME && walked_bytes <= scratch.walk.rewind_bytes {
        scratch.length -= u64::from(scratch.header.user_frames) - 1;
        scratch.header.user_frames = 1;
        scratch.cursor = scratch.user_registers.cursor();
        scratch.go.forget();
    }
}

#[inline(never)]
extern "C" fn one_frame(_index: u64, walk: &mut Walk) -> u64 {
    let scratch = &mut *walk.scratch;
    let Some(rule) = cached_rule(scratch, walk.ranges) else { return STOP };
    let is_leaf_by_bp =
        scratch.header.user_frames == 1 && rule == PackedRule::new(Rule::FramePointer);
    let mut rule = if is_leaf_by_bp { scratch.header.leaf_rule } else { rule };
    if rule == PackedRule::new(INTERPRETER_RULE) && scratch.like_luajit[0] == 0 {
        scratch.like_luajit = [scratch.cursor.ip, scratch.cursor.bp];
    }
    let may_be_in_luajit = rule == PackedRule::new(INTERPRETER_RULE) && scratch.cursor.sp % 16 == 8;
    if cfg!(bpf_target_arch = "x86_64")
        && (rule == PackedRule::new(Rule::OfRuntime) || may_be_in_luajit)
    {
        rule = PackedRule(crate::runtime::rule_of_runtime(scratch.area(), rule.0) as u32);
        barrier();
    }
    let step = match rule.unpack() {
        Rule::Go { crossing, frame_bytes } => {
            let step = cross_go_stacks(scratch.area(), crossing as u32, frame_bytes);
            barrier();
            Step::of_number(step)
        }
        rule => {
            let (window, address_mask) =
                (&mut scratch.walk.window, (1 << setting!(address_bits)) - 1);
            Native::step(rule, &mut scratch.cursor, address_mask, |address| window.read(address))
        }
    };
    scratch.header.ending = match step {
        Step::Moved if usize::from(scratch.header.user_frames) < MAX_USER_FRAMES => {
            scratch.push_user_frame(scratch.cursor.ip);
            return CONTINUE;
        }
        Step::Moved => ending::TOO_DEEP,
        Step::Root => ending::ROOT,
        Step::Unsupported => {
            scratch.walk.rewind_bytes = REWIND_BYTES_FOR_RARE_RULE;
            ending::RESUME
        }
        Step::Unreadable | Step::Implausible => ending::BROKEN,
    };
    STOP
}

#[inline(always)]
fn cached_rule(scratch: &mut Scratch, ranges: &ProcessRanges) -> Option<PackedRule> {
    let (address, generation) = (scratch.cursor.instruction(), scratch.header.generation);
    // Nearby calls share a cache line.
    let slot = (address >> 3 ^ address >> 13).wrapping_add(u64::from(generation) << 6);
    let cached = &mut scratch.walk.cache[opaque(slot) as usize % CACHED_RULES];
    if cached.address != address || cached.generation != generation {
        let rule = find_rule(ranges, generation, address)?;
        *cached = CachedRule { address, generation, rule };
    }
    Some(cached.rule)
}

#[inline(always)]
fn find_rule(list: &ProcessRanges, generation: u32, address: u64) -> Option<PackedRule> {
    let index = last_at_most(&list.starts, address);
    let (offset, range) = (address.wrapping_sub(list.starts[index]), list.ranges[index]);
    if offset >= range.length.into() || read_again(&list.generation) as u32 != generation {
        return None;
    }
    if range.file == ANONYMOUS {
        return Some(PackedRule(range.elf_start as u32));
    }
    let elf_address = range.elf_start.wrapping_add(offset);
    let key = PieceKey { file: range.file, number: (elf_address >> PIECE_SHIFT) as u32 };
    let within_piece = u64::from(elf_address as u16);
    // SAFETY: a piece that is replaced under us leads to a block with another owner.
    let piece = unsafe { PIECES.get(key) }?;
    let block = BLOCKS.get(piece.blocks[last_at_most(&piece.starts, within_piece)].into())?;
    let rule = block.rules[last_at_most(&block.starts, within_piece)];
    (read_again(&block.owner.file) == key.file && read_again(&block.owner.number) == key.number)
        .then_some(rule)
}

/// Reads a value after everything that was read before, as user space may be changing it.
#[inline(always)]
fn read_again<T: Copy>(value: &T) -> T {
    barrier();
    // SAFETY: a reference is valid to read.
    unsafe { core::ptr::read_volatile(value) }
}
