//! Makes a sample of a thread that is off the CPU.

use host::Memory;
use model::{ChainEntry, Ending, KernelAddress, Miss, Pid, Role, Sample, Subject, TaskName};
use pilotlight_ebpf::Native;
use pilotlight_ebpf::arch::{RED_ZONE, Registers};
use pilotlight_ebpf::request::Sources;
use pilotlight_ebpf::stepping::Stepping;
use pilotlight_ebpf::survey::Sighting;

use super::post::{Post, Surveyor};
use crate::runtime::{Outside, Register, copy_range, request_of_thread};

/// A process's runtime, as far as the engine has found one.
#[derive(Default)]
pub struct Attached {
    /// Of the whole register, and of the process's entry.
    versions: (u64, u64),
    pub outside: Option<Box<dyn Outside>>,
    sources: Sources,
}

impl Attached {
    /// Returns whether it has changed.
    pub fn follow(&mut self, register: &Register, pid: Pid) -> bool {
        if std::mem::replace(&mut self.versions.0, register.version()) == self.versions.0 {
            return false;
        }
        let has_changed =
            std::mem::replace(&mut self.versions.1, register.version_of(pid)) != self.versions.1;
        if has_changed {
            (self.outside, self.sources) = (register.outside(pid), register.sources(pid));
            self.outside.iter_mut().for_each(|outside| outside.read_labels_at(self.sources.go));
        }
        has_changed
    }
}

pub fn subject_of(thread: &Sighting, event: u8) -> Subject {
    Subject {
        pid: thread.glance.pid,
        tid: thread.glance.tid,
        process_name: TaskName::new(&thread.process_name),
        thread_name: TaskName::new(&thread.thread_name),
        event,
        cgroup_id: thread.cgroup_id,
        in_kernel: true,
        ..Subject::default()
    }
}

/// Nothing of the process is read for it.
pub fn introduction(thread: &Sighting, event: u8) -> Sample {
    let subject = Subject { role: Role::Introduction, ..subject_of(thread, event) };
    let ending = if thread.is_withheld != 0 { Ending::Withheld } else { Ending::NoUserStack };
    Sample { subject, run: Some(thread.process), ending, is_urgent: true, ..Sample::default() }
}

/// Absent, and counted, if it cannot be read while it holds still.
///
/// One call, such as `fsync`, can be many short waits. A thread that waits again with all its
/// registers as they were is still in that call, and is read anew.
pub fn read_thread(
    post: &Post,
    kernel: &dyn Surveyor,
    thread: &Sighting,
    attached: &mut Attached,
) -> Option<Sample> {
    const TRIES: usize = 4;
    let again = |last: &Sighting| {
        let may_go_on =
            last.is_runnable == 0 && last.registers_address != 0 && !post.outbox.is_closed();
        Some(Sighting { switches: may_go_on.then(|| kernel.resight(last))??, ..*last })
    };
    let mut sighting = *thread;
    for _ in 0..TRIES {
        if let Some(sample) = read_once(post, kernel, &sighting, attached) {
            return Some(sample);
        }
        let Some(next) = again(&sighting) else { break };
        sighting = next;
    }
    post.counts.missed(Miss::Moved).add(1);
    None
}

fn read_once(
    post: &Post,
    kernel: &dyn Surveyor,
    thread: &Sighting,
    attached: &mut Attached,
) -> Option<Sample> {
    let (subject, registers) = (subject_of(thread, post.event), &thread.registers);
    // The first entry of a chain is not taken for a return address, as this one is.
    let frames = thread.kernel.iter().take(thread.kernel_frames as usize).enumerate();
    let chain =
        frames.map(|(index, address)| KernelAddress(address.wrapping_sub((index == 0).into())));
    let mut sample =
        Sample { subject, run: Some(thread.process), kernel: chain.collect(), ..Sample::default() };
    let is_still = || kernel.is_still(thread);
    let is_sound = if !registers.in_user_mode() {
        is_still()
    } else if registers.is_32_bit() {
        (sample.user, sample.ending) =
            (vec![ChainEntry(registers.cursor().ip)], Ending::FramePointers);
        is_still()
    } else {
        let cursor = registers.cursor();
        sample.user = vec![ChainEntry(cursor.ip)];
        sample.ending = Ending::Resume { sp: cursor.sp, bp: cursor.bp, snapshot_refused: false };
        sample.user_registers = Some(model::Registers::of(&registers.0).into());
        post.reading(&subject, |memory| {
            let outside = &mut attached.outside;
            if !outside.as_mut().is_some_and(|it| it.copy_stacks(thread, &mut sample, memory)) {
                copy_stack(thread, &mut sample, memory);
            }
            let go = sample.go_thread.as_deref();
            sample.request =
                request_of_thread(&attached.sources, thread.thread_pointer, go, memory);
            let is_sound = outside
                .as_mut()
                .map_or_else(is_still, |it| it.read_frames(thread, &mut sample, memory, &is_still));
            if is_sound && !outside.as_ref().is_some_and(|it| it.mends_leaf()) {
                sample.leaf_rule =
                    memory.value(registers.0[Registers::IP]).map(Native::rule_at_instruction);
            }
            is_sound
        })
    };
    is_sound.then_some(sample)
}

fn copy_stack(thread: &Sighting, sample: &mut Sample, memory: Memory) {
    /// A top further above the stack pointer than this belongs to another stack.
    const MAX_STACK_BYTES: u64 = 8 << 20;
    const LEAF_END_BYTES: u64 = 192 << 10;
    const ROOT_END_BYTES: u64 = 64 << 10;
    /// Of a coroutine's stack, or a signal handler's own.
    const UNKNOWN_STACK_BYTES: u64 = 32 << 10;
    let (sp, main_top) = (thread.registers.0[Registers::SP], thread.process.start_stack);
    let is_main =
        thread.glance.pid == thread.glance.tid || main_top.wrapping_sub(sp) <= MAX_STACK_BYTES;
    let top = if is_main { main_top } else { thread.thread_pointer }.saturating_add(8);
    let (leaf_end, root_end) = match top.wrapping_sub(sp) {
        bytes if bytes <= LEAF_END_BYTES => (bytes, 0),
        bytes if bytes <= MAX_STACK_BYTES => (LEAF_END_BYTES, ROOT_END_BYTES),
        _ => (UNKNOWN_STACK_BYTES, UNKNOWN_STACK_BYTES),
    };
    copy_range(sample, sp.saturating_sub(RED_ZONE)..sp.saturating_add(leaf_end), memory);
    if root_end > 0 {
        copy_range(sample, top.saturating_sub(root_end)..top, memory);
    }
}
