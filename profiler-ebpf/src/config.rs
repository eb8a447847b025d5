//! Settings that user space fixes before the programs are verified.
//! The verifier removes every branch that they rule out.

use bytemuck::{Pod, Zeroable};

/// The kernel's limit on process IDs (`PID_MAX_LIMIT`).
pub const MAX_PIDS: u32 = 1 << 22;

/// Events in one run. Each has entry programs of its own.
pub const MAX_EVENTS: usize = 8;

/// Values of [`Config::target`].
pub mod target {
    pub const ALL: u32 = 0;
    /// The processes whose bits are set in the `TARGETS` map.
    pub const PROCESSES: u32 = 1;
    /// Tasks under the one entry of the `CGROUP` map.
    pub const CGROUP: u32 = 2;
}

pub const THINNING_SCALE: u64 = 1 << 16;

pub const MAX_VERDICTS: u32 = 1 << 13;

/// What user space has decided about a cgroup, by its ID, or about a process.
pub mod verdict {
    pub const OPEN: u32 = 0;
    pub const INCLUDED: u32 = 1;
    pub const EXCLUDED: u32 = 2;
    /// Each process of the cgroup has a verdict of its own.
    pub const BY_PROCESS: u32 = 3;

    /// No cgroup's ID has the top bit.
    #[inline(always)]
    pub fn key_of(run: crate::record::ProcessKey) -> u64 {
        1 << 63 | (run.start_stack ^ run.exec_id as u64) << 22 | run.pid as u64
    }
}

/// Values of [`Config::unwind`].
pub mod unwind {
    pub const TABLES: u32 = 0;
    pub const FRAME_POINTERS: u32 = 1;
    pub const SNAPSHOT: u32 = 2;
}

/// Byte offsets in kernel structures, read from BTF.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct KernelOffsets {
    pub task_comm: u32,
    pub task_exec_id: u32,
    pub task_flags: u32,
    /// In bits, as it is a bit field.
    pub task_in_execve_bit: u32,
    pub task_leader: u32,
    pub task_mm: u32,
    pub task_pid: u32,
    pub task_stack: u32,
    /// Of the user's registers, within that stack.
    pub stack_registers: u32,
    pub task_state: u32,
    pub task_tgid: u32,
    pub task_thread_pid: u32,
    pub task_thread_pointer: u32,
    /// Of the first count of resident pages, and from each to the next.
    pub mm_pages: u32,
    pub mm_pages_step: u32,
    pub mm_start_code: u32,
    pub mm_start_stack: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub namespace_inode: u32,
    pub task_cgroups: u32,
    /// 0 in a kernel for one CPU.
    pub task_on_cpu: u32,
    /// Those by choice, which the others follow.
    pub task_switches: u32,
    /// When the scheduler last counted the task's time; its total then; and that before its turn.
    pub task_counted_at: u32,
    pub task_runtime: u32,
    pub task_earlier_runtime: u32,
    /// Of the system call's number.
    pub registers_call: u32,
    pub cgroups_unified: u32,
    pub cgroup_parent: u32,
    pub cgroup_node: u32,
    pub node_id: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Config {
    pub offsets: KernelOffsets,
    pub target: u32,
    /// The ID of a cgroup that is the target, low half first.
    pub cgroup_id: [u32; 2],
    /// Nonzero when a cgroup must have a verdict before its stacks are read.
    pub has_gate: u32,
    /// Nonzero when user space may lower the rate.
    pub has_budget: u32,
    /// Nonzero when only a new process, and no new code, is to wake user space.
    pub is_leisurely: u32,
    /// Nonzero unless every label of requests is dropped.
    pub reads_requests: u32,
    pub unwind: u32,
    /// Inode of the profiler's PID namespace; 0 when that is the root one.
    pub pid_namespace: u32,
    /// What one snapshot page costs of a CPU's budget, which refills in real time.
    pub page_cost_ns: u32,
    /// How many bits of a return address are the address.
    pub address_bits: u32,
    pub ring_bytes: u32,
    /// How much of a frame-pointer chain the kernel will give.
    pub frame_pointer_bytes: u32,
    /// One bit for each event whose interrupted registers are wanted.
    pub interrupted_registers: u32,
    /// Nonzero to send the user registers with every sample.
    pub user_registers: u32,
    /// How much stack to send with every sample.
    pub stack_bytes: u32,
    /// For tracepoints and probes, which fire before perf applies a period.
    pub every: [u32; MAX_EVENTS],
}
