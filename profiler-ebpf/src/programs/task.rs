//! Reads the kernel's `task_struct`, at offsets that user space took from BTF.

use aya_ebpf::bindings::task_struct;
use aya_ebpf::helpers::generated as helpers;
use pilotlight_ebpf::arch::Registers;
use pilotlight_ebpf::events::memory::Pages;
use pilotlight_ebpf::table::turns;

const MAX_PID_NAMESPACE_DEPTH: u64 = 32;
const UPID_BYTES: u32 = 16;
const UPID_NAMESPACE: u32 = 8;
const PF_EXITING: u32 = 0x4;
const PF_IO_WORKER: u32 = 0x10;
/// Set by `fork`, and cleared by `exec` once the old program is gone.
const PF_FORKNOEXEC: u32 = 0x40;
/// Since Linux 6.4, the workers of vhost are threads of the process that they serve.
const PF_USER_WORKER: u32 = 0x4000;
const PF_KTHREAD: u32 = 0x20_0000;
/// Such a task runs only the kernel's code, whatever memory and registers it was given.
const KERNEL_THREAD: u32 = PF_KTHREAD | PF_IO_WORKER | PF_USER_WORKER;

/// Fills `value` from kernel memory, or with zeros.
#[inline(always)]
fn read_into<T>(value: &mut T, base: u64, offset: u32) {
    let address = base.wrapping_add(offset.into());
    // SAFETY: the helper checks the source, and only plain integers are read.
    unsafe {
        helpers::bpf_probe_read_kernel(
            (value as *mut T).cast(),
            size_of::<T>() as u32,
            address as _,
        )
    };
}

#[inline(always)]
fn read<T: Default>(base: u64, offset: u32) -> T {
    let mut value = T::default();
    read_into(&mut value, base, offset);
    value
}

/// The number in a pointer, which the verifier then lets go anywhere.
#[inline(always)]
pub fn address_of<T>(pointer: *const T) -> u64 {
    read((&raw const pointer) as u64, 0)
}

#[derive(Clone, Copy)]
pub struct Cgroup(pub u64);

impl Cgroup {
    #[inline(always)]
    pub fn id(self) -> u64 {
        read(read(self.0, setting!(offsets.cgroup_node)), setting!(offsets.node_id))
    }

    /// The root's is at address 0.
    #[inline(always)]
    pub fn parent(self) -> Self {
        Self(read(self.0, setting!(offsets.cgroup_parent)))
    }
}

#[derive(Clone, Copy)]
pub struct Task(u64);

impl Task {
    #[inline(always)]
    pub fn at(address: u64) -> Self {
        Self(address)
    }

    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper takes no arguments.
        Self(unsafe { helpers::bpf_get_current_task() })
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0
    }

    /// Of version 2.
    #[inline(always)]
    pub fn cgroup(self) -> Cgroup {
        Cgroup(read(self.cgroups(), setting!(offsets.cgroups_unified)))
    }

    /// Changes with any of its cgroups.
    #[inline(always)]
    pub fn cgroups(self) -> u64 {
        read(self.0, setting!(offsets.task_cgroups))
    }

    /// How often it has left a CPU. That is counted before [`Self::is_on_cpu`] ends.
    #[inline(always)]
    pub fn switches(self) -> u64 {
        let [by_choice, others] = read::<[u64; 2]>(self.0, setting!(offsets.task_switches));
        by_choice.wrapping_add(others)
    }

    #[inline(always)]
    pub fn is_on_cpu(self) -> bool {
        match setting!(offsets.task_on_cpu) {
            0 => self.0 == Self::current().0,
            // It is a byte in newer kernels.
            offset => read::<u8>(self.0, offset) != 0,
        }
    }

    /// Whether it left its CPU at the moment when the current task got its own.
    #[inline(always)]
    pub fn is_displaced_by_current(self) -> bool {
        const SAME_MOMENT_NS: u64 = 5000;
        let (current, counted_at) = (Self::current().0, setting!(offsets.task_counted_at));
        let turn_ns = read::<u64>(current, setting!(offsets.task_runtime))
            .wrapping_sub(read(current, setting!(offsets.task_earlier_runtime)));
        let start_ns = read::<u64>(current, counted_at).wrapping_sub(turn_ns);
        start_ns.abs_diff(read(self.0, counted_at)) < SAME_MOMENT_NS
    }

    /// Its process's ID and its own, in the profiler's PID namespace.
    #[inline(always)]
    pub fn visible_ids(self) -> (u32, u32) {
        if setting!(pid_namespace) == 0 {
            return (read(self.0, setting!(offsets.task_tgid)), self.visible_id());
        }
        (self.leader().visible_id(), self.visible_id())
    }

    #[inline(always)]
    fn kernel_stack(self) -> u64 {
        read(self.0, setting!(offsets.task_stack))
    }

    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(read(self.0, setting!(offsets.task_leader)))
    }

    #[inline(always)]
    pub fn is_leader(self) -> bool {
        read::<u32>(self.0, setting!(offsets.task_pid)) == read(self.0, setting!(offsets.task_tgid))
    }

    #[inline(always)]
    pub fn name_into(self, name: &mut [u8; 16]) {
        read_into(name, self.0, setting!(offsets.task_comm));
    }

    #[inline(always)]
    pub fn exec_id(self) -> u32 {
        read(self.0, setting!(offsets.task_exec_id))
    }

    #[inline(always)]
    pub fn is_runnable(self) -> bool {
        read::<u32>(self.0, setting!(offsets.task_state)) == 0
    }

    /// Kernel threads wait for work nearly all the time, and an exiting task never wakes.
    #[inline(always)]
    pub fn has_waits_worth_counting(self) -> bool {
        read::<u32>(self.0, setting!(offsets.task_flags)) & (PF_EXITING | KERNEL_THREAD) == 0
    }

    /// Where thread libraries keep a thread's own data: just above its stack.
    #[inline(always)]
    pub fn thread_pointer(self) -> u64 {
        read(self.0, setting!(offsets.task_thread_pointer))
    }

    /// The top of the main thread's stack, or 0 when the task has no user stack to walk.
    #[inline(always)]
    pub fn start_stack(self) -> u64 {
        let memory: u64 = read(self.0, setting!(offsets.task_mm));
        let flags: u32 = read(self.0, setting!(offsets.task_flags));
        if memory == 0 || flags & KERNEL_THREAD != 0 {
            return 0;
        }
        // `exec` replaces the memory long before the registers. New memory has no code at first,
        // and by the time that it has, the flag is gone.
        let has_code = read::<u64>(memory, setting!(offsets.mm_start_code)) != 0;
        if !has_code || (flags & PF_FORKNOEXEC == 0 && self.is_in_exec()) {
            return 0;
        }
        read(memory, setting!(offsets.mm_start_stack))
    }

    /// As the kernel itself judges them: CPUs may hold back a few each.
    #[inline(always)]
    pub fn resident_pages(self) -> Pages {
        let memory: u64 = read(self.0, setting!(offsets.task_mm));
        let count = |index: u32| {
            let offset = setting!(offsets.mm_pages) + index * setting!(offsets.mm_pages_step);
            read::<i64>(memory, offset).max(0) as u64
        };
        Pages { file: count(0), anonymous: count(1), shared: count(3) }
    }

    /// In the root namespace.
    #[inline(always)]
    pub fn global_id(self) -> u32 {
        read(self.0, setting!(offsets.task_pid))
    }

    #[inline(always)]
    fn is_in_exec(self) -> bool {
        let bit = setting!(offsets.task_in_execve_bit);
        read::<u8>(self.0, bit / 8) >> (bit % 8) & 1 != 0
    }

    /// This thread's ID in the profiler's PID namespace, or 0 when it has none there.
    #[inline(always)]
    pub fn visible_id(self) -> u32 {
        if setting!(pid_namespace) == 0 {
            return self.global_id();
        }
        id_in_namespace(self.0)
    }
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn id_in_namespace(task: u64) -> u32 {
    let pid: u64 = read(task, setting!(offsets.task_thread_pid));
    let deepest: u32 = read(pid, setting!(offsets.pid_level));
    // Level 0 is the root namespace, which is not ours here.
    for level in turns(MAX_PID_NAMESPACE_DEPTH).map(|turn| turn as u32 + 1) {
        if level > deepest {
            break;
        }
        let entry = setting!(offsets.pid_numbers).wrapping_add(level * UPID_BYTES);
        let namespace: u64 = read(pid, entry.wrapping_add(UPID_NAMESPACE));
        if read::<u32>(namespace, setting!(offsets.namespace_inode)) == setting!(pid_namespace) {
            return read(pid, entry);
        }
    }
    0
}

/// The current task's process and thread IDs in the profiler's PID namespace.
#[inline(always)]
pub fn current_ids() -> (u32, u32) {
    if setting!(pid_namespace) == 0 {
        let both = aya_ebpf::helpers::bpf_get_current_pid_tgid();
        return ((both >> 32) as u32, both as u32);
    }
    Task::current().visible_ids()
}

/// At the top of the task's kernel stack. The verifier must know `task` for one.
#[inline(always)]
pub fn user_registers_address(task: *mut task_struct) -> u64 {
    #[cfg(feature = "walk")]
    // SAFETY: the verifier checks the pointer.
    return unsafe { helpers::bpf_task_pt_regs(task) } as u64;
    #[cfg(not(feature = "walk"))]
    Task(task as u64).kernel_stack().wrapping_add(setting!(offsets.stack_registers).into())
}

#[inline(always)]
pub fn current_pointer() -> *mut task_struct {
    #[cfg(feature = "walk")]
    // SAFETY: the helper takes no arguments.
    return unsafe { helpers::bpf_get_current_task_btf() };
    #[cfg(not(feature = "walk"))]
    (Task::current().0 as _)
}

/// Whether a stack pointer is in the current task's kernel stack.
#[inline(always)]
pub fn is_on_own_stack(sp: u64) -> bool {
    (Task::current().kernel_stack()..=user_registers_address(current_pointer())).contains(&sp)
}

/// Whether the code at this stack pointer works for the current task, and not for an interrupt.
#[inline(always)]
pub fn is_own_work(sp: u64) -> bool {
    let call =
        || read::<i32>(user_registers_address(current_pointer()), setting!(offsets.registers_call));
    is_on_own_stack(sp) && (!Task::current().has_waits_worth_counting() || call() >= 0)
}

#[inline(always)]
pub fn register_at(address: u64, index: usize) -> u64 {
    read(address, 8 * index as u32)
}

#[inline(always)]
pub fn registers_at(address: u64) -> Registers {
    let mut registers = core::mem::MaybeUninit::uninit();
    read_into(&mut registers, address, 0);
    // SAFETY: the helper has filled it, with zeros if it failed.
    unsafe { registers.assume_init() }
}

/// The registers that a task had when it last entered the kernel.
#[inline(always)]
pub fn user_registers_into(task: *mut task_struct, registers: &mut Registers) {
    read_into(registers, user_registers_address(task), 0);
}
