//! Parses a sample, as `linux/perf_event.h` lays it out.

use engine::Processor;
use model::side_band::Fields;
use model::{ChainEntry, Ending, ForeignFrame, KernelAddress, Sample};
use perf_event_open_sys::bindings as perf;

use super::attribute::{Attribute, flag};
use super::registers::Set;

/// Entries of a call chain from here up say whose the next ones are.
const FIRST_MARKER: u64 = -4095i64 as u64;
pub const KERNEL_MARKER: u64 = -128i64 as u64;
pub const USER_MARKER: u64 = -512i64 as u64;

#[derive(Clone, Copy, PartialEq)]
enum Context {
    Kernel,
    User,
    Foreign(&'static str),
    /// What follows need not be addresses at all.
    Unknown,
}

impl Context {
    fn of_marker(marker: u64) -> Self {
        match marker as i64 {
            _ if marker == KERNEL_MARKER => Self::Kernel,
            _ if marker == USER_MARKER => Self::User,
            -32 => Self::Foreign("hypervisor"),
            -2048 => Self::Foreign("guest"),
            -2176 => Self::Foreign("guest_kernel"),
            -2560 => Self::Foreign("guest_user"),
            _ => Self::Unknown,
        }
    }

    fn of_mode(misc: u32) -> Self {
        match misc & perf::PERF_RECORD_MISC_CPUMODE_MASK {
            perf::PERF_RECORD_MISC_KERNEL => Self::Kernel,
            perf::PERF_RECORD_MISC_HYPERVISOR => Self::Foreign("hypervisor"),
            perf::PERF_RECORD_MISC_GUEST_KERNEL => Self::Foreign("guest_kernel"),
            perf::PERF_RECORD_MISC_GUEST_USER => Self::Foreign("guest_user"),
            _ => Self::User,
        }
    }

    fn add(self, address: u64, sample: &mut Sample) {
        match self {
            Self::Kernel => sample.kernel.push(KernelAddress(address)),
            Self::User => sample.user.push(ChainEntry(address)),
            Self::Foreign(context) => sample.foreign.push(ForeignFrame { context, address }),
            Self::Unknown => {}
        }
    }
}

/// Gives the sample and its time.
pub fn parse(
    attribute: &Attribute,
    misc: u32,
    mut fields: Fields,
    processor: Option<&dyn Processor>,
) -> Option<(u64, Sample)> {
    let mut word =
        |field: u32| if attribute.has(field) { fields.u64().map(Some) } else { Some(None) };
    word(perf::PERF_SAMPLE_IDENTIFIER)?;
    let (ip, task) = (word(perf::PERF_SAMPLE_IP)?, word(perf::PERF_SAMPLE_TID)?.unwrap_or(0));
    let time_ns = word(perf::PERF_SAMPLE_TIME)?.unwrap_or(0);
    for unused in [perf::PERF_SAMPLE_ADDR, perf::PERF_SAMPLE_ID, perf::PERF_SAMPLE_STREAM_ID] {
        word(unused)?;
    }
    let mut sample = Sample { is_unwound: attribute.is_ours(), ..Sample::default() };
    let (subject, mode) = (&mut sample.subject, Context::of_mode(misc));
    (subject.pid, subject.tid) = (task as u32, (task >> 32) as u32);
    subject.cpu = word(perf::PERF_SAMPLE_CPU)?.unwrap_or(0) as u16;
    subject.period = word(perf::PERF_SAMPLE_PERIOD)?.unwrap_or_else(|| attribute.fixed_period());
    subject.in_kernel = mode == Context::Kernel;

    skip_counts(attribute, &mut fields)?;
    // Whether a chain with no user part proves that the task has none.
    let mut is_complete = false;
    if attribute.has(perf::PERF_SAMPLE_CALLCHAIN) {
        is_complete = !attribute.is_set(flag::EXCLUDE_USER_CHAIN);
        let (length, mut context) = (fields.u64()?, mode);
        for &entry in words(&mut fields, length)?.as_chunks().0 {
            match u64::from_le_bytes(entry) {
                marker @ FIRST_MARKER.. => context = Context::of_marker(marker),
                address => context.add(address, &mut sample),
            }
            is_complete &= context != Context::Unknown;
        }
    }
    let lacks_leaf = match mode {
        Context::Kernel => sample.kernel.is_empty(),
        Context::User => sample.user.is_empty(),
        _ => sample.foreign.is_empty(),
    };
    // A sample that perf made up for a wait has no instruction.
    if let (true, Some(ip @ 1..)) = (lacks_leaf, ip) {
        mode.add(ip, &mut sample);
    }
    skip_payloads(attribute, &mut fields)?;

    if attribute.has(perf::PERF_SAMPLE_REGS_USER) {
        let set = Set::parse(&mut fields, attribute.user_registers, processor)?;
        is_complete |= matches!(set, Set::Absent);
        sample.user_registers = set.usable();
    }
    let stack = if attribute.has(perf::PERF_SAMPLE_STACK_USER) { stack(&mut fields)? } else { &[] };
    if attribute.has(perf::PERF_SAMPLE_REGS_INTR) {
        let weight = attribute.has(perf::PERF_SAMPLE_WEIGHT | perf::PERF_SAMPLE_WEIGHT_STRUCT);
        let others = attribute.count(perf::PERF_SAMPLE_DATA_SRC | perf::PERF_SAMPLE_TRANSACTION);
        fields.bytes(8 * (usize::from(weight) + others))?;
        let set = Set::parse(&mut fields, attribute.interrupted_registers, processor)?;
        sample.interrupted_registers = set.usable();
    }

    ChainEntry::mark_unchecked(&mut sample.user);
    let start =
        processor.zip(sample.user_registers.as_deref()).and_then(|(processor, registers)| {
            let needed = processor.abi().perf_to_unwind;
            let is_enough = attribute.has(perf::PERF_SAMPLE_STACK_USER)
                && attribute.user_registers & needed == needed;
            is_enough.then(|| processor.cursor(registers))
        });
    if let Some(start) = start {
        sample.stack.push(start.sp, stack.to_vec());
    }
    sample.ending = match start {
        Some(start) if sample.user.len() <= 1 => {
            sample.user = vec![ChainEntry(start.ip)];
            Ending::Resume { sp: start.sp, bp: start.bp, snapshot_refused: false }
        }
        _ if sample.user.is_empty() && is_complete => Ending::NoUserStack,
        _ => Ending::FramePointers,
    };
    Some((time_ns, sample))
}

fn words<'a>(fields: &mut Fields<'a>, count: u64) -> Option<&'a [u8]> {
    fields.bytes(usize::try_from(count).ok()?.checked_mul(8)?)
}

/// The part of the snapshot that the kernel could read.
fn stack<'a>(fields: &mut Fields<'a>) -> Option<&'a [u8]> {
    let room = fields.u64()?;
    let bytes = fields.bytes(room.try_into().ok()?)?;
    if room == 0 { Some(bytes) } else { bytes.get(..fields.u64()?.min(room) as usize) }
}

fn skip_counts(attribute: &Attribute, fields: &mut Fields) -> Option<()> {
    if attribute.has(perf::PERF_SAMPLE_READ) {
        let count = |bits: u32| u64::from((attribute.read_format as u32 & bits).count_ones());
        let times =
            count(perf::PERF_FORMAT_TOTAL_TIME_ENABLED | perf::PERF_FORMAT_TOTAL_TIME_RUNNING);
        let each = 1 + count(perf::PERF_FORMAT_ID | perf::PERF_FORMAT_LOST);
        let members = if count(perf::PERF_FORMAT_GROUP) == 0 { 1 } else { fields.u64()? };
        words(fields, members.checked_mul(each)?.checked_add(times)?)?;
    }
    Some(())
}

/// A tracepoint's fields, and the hardware's list of branches.
fn skip_payloads(attribute: &Attribute, fields: &mut Fields) -> Option<()> {
    const HAS_INDEX: u32 = 17;
    const HAS_COUNTERS: u32 = 19;
    if attribute.has(perf::PERF_SAMPLE_RAW) {
        let length = fields.u32()?;
        fields.bytes(length as usize)?;
    }
    if attribute.has(perf::PERF_SAMPLE_BRANCH_STACK) {
        let (branches, bit) = (fields.u64()?, |bit| attribute.branch_sample_type >> bit & 1);
        words(fields, branches.checked_mul(3 + bit(HAS_COUNTERS))?.checked_add(bit(HAS_INDEX))?)?;
    }
    Some(())
}
