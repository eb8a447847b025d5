//! Finds fields of kernel structures in the kernel's own type information.
//! Rust BPF has no relocations for that, and aya does not expose members.

use anyhow::{Context, Result};
use model::{in_words, problem};
use pilotlight_ebpf::config::KernelOffsets;

use crate::native;

pub const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";
const TASK_ITERATOR: &str = "bpf_iter_task";
const MAGIC: u16 = 0xeb9f;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const POINTER: u32 = 2;
const FUNCTION: u32 = 12;
/// A type starts with three words: name, kind with member count, and size or target.
const TYPE_WORDS: usize = 3;

/// Since Linux 6.16 it can be mapped, which spares copying megabytes.
fn contents() -> std::io::Result<Box<dyn AsRef<[u8]>>> {
    // SAFETY: the kernel's description of itself never changes.
    match unsafe { memmap2::MmapOptions::new().map_copy_read_only(&std::fs::File::open(BTF_PATH)?) }
    {
        Ok(map) if !map.is_empty() => Ok(Box::new(map)),
        _ => Ok(Box::new(std::fs::read(BTF_PATH)?)),
    }
}

/// What the programs need to know of the kernel.
pub struct Kernel {
    pub offsets: KernelOffsets,
    /// The ID of the function that iterators of tasks attach to.
    task_iterator: Option<usize>,
}

impl Kernel {
    /// aya looks that ID up in a description of the kernel, and the real one takes tens of megabytes
    /// to parse. This has only that function, after as many other types as give it its ID.
    pub fn description_for_iterators(&self) -> Result<aya::Btf> {
        const HEADER_BYTES: u32 = 24;
        let advice = "use Linux 5.10 or later, or choose events with -e cpu-clock";
        let id = self
            .task_iterator
            .ok_or_else(|| problem("this kernel cannot iterate over tasks in BPF", advice))?;
        let strings = format!("\0{TASK_ITERATOR}\0");
        let types_bytes = (4 * TYPE_WORDS * id) as u32;
        let header = [
            u32::from(MAGIC) | 1 << 16,
            HEADER_BYTES,
            0,
            types_bytes,
            types_bytes,
            strings.len() as u32,
        ];
        let words =
            [&header[..], &[0, POINTER << 24, 0].repeat(id - 1), &[1, FUNCTION << 24, 0]].concat();
        Ok(aya::Btf::parse(
            &[bytemuck::cast_slice(&words), strings.as_bytes()].concat(),
            Default::default(),
        )?)
    }
}

pub fn kernel_offsets() -> Result<KernelOffsets> {
    Ok(kernel()?.offsets)
}

pub fn kernel() -> Result<Kernel> {
    let advice = "use a kernel built with CONFIG_DEBUG_INFO_BTF, as distributions ship";
    let bytes = contents().map_err(|error| {
        problem(format!("cannot read {BTF_PATH}: {}", in_words(&error)), advice)
    })?;
    let types = Types::parse((*bytes).as_ref())
        .with_context(|| format!("{BTF_PATH} is in a format that this version does not know"))?;
    let [task, memory, pid, namespace] =
        ["task_struct", "mm_struct", "pid", "pid_namespace"].map(|name| types.structure(name));
    let bit = |structure: Option<usize>, path: &str| {
        let found = structure.and_then(|id| {
            path.split('.').try_fold((id, 0), |(id, base), name| types.member(id, name, base))
        });
        let missing = || format!("this kernel's structures have no field `{path}`");
        found.map(|(_, bits)| bits).with_context(missing)
    };
    let offset = |structure, path| bit(structure, path).map(|bits| bits / 8);
    // They are at the top of the kernel's stack, which is 16 KiB or else one page.
    let stack_bytes = rustix::param::page_size().max(16 << 10) as u32;
    let [registers, cgroups, cgroup, node] =
        ["pt_regs", "css_set", "cgroup", "kernfs_node"].map(|name| types.structure(name));
    let bytes_of = |id: Option<usize>| types.word(types.starts[id?] as usize + 2);
    // Since Linux 6.2 each count of pages is a structure of its own.
    let (mm_pages, mm_pages_step) = match offset(memory, "rss_stat.count") {
        Ok(first) => (first, 8),
        Err(_) => {
            let counter = types.structure("percpu_counter");
            (
                offset(memory, "rss_stat")? + offset(counter, "count")?,
                bytes_of(counter).unwrap_or(0),
            )
        }
    };
    let offsets = KernelOffsets {
        task_comm: offset(task, "comm")?,
        task_exec_id: offset(task, "self_exec_id")?,
        task_flags: offset(task, "flags")?,
        task_in_execve_bit: bit(task, "in_execve")?,
        task_leader: offset(task, "group_leader")?,
        task_mm: offset(task, "mm")?,
        task_pid: offset(task, "pid")?,
        task_stack: offset(task, "stack")?,
        stack_registers: stack_bytes.saturating_sub(bytes_of(registers).unwrap_or(0)),
        task_state: offset(task, "__state").or_else(|_| offset(task, "state"))?,
        task_tgid: offset(task, "tgid")?,
        task_thread_pid: offset(task, "thread_pid")?,
        task_thread_pointer: offset(task, native::THREAD_POINTER_FIELD)?,
        mm_pages,
        mm_pages_step,
        mm_start_code: offset(memory, "start_code")?,
        mm_start_stack: offset(memory, "start_stack")?,
        pid_level: offset(pid, "level")?,
        pid_numbers: offset(pid, "numbers")?,
        namespace_inode: offset(namespace, "ns.inum")?,
        task_cgroups: offset(task, "cgroups")?,
        task_on_cpu: offset(task, "on_cpu").unwrap_or(0),
        task_switches: offset(task, "nvcsw")?,
        task_counted_at: offset(task, "se.exec_start")?,
        task_runtime: offset(task, "se.sum_exec_runtime")?,
        task_earlier_runtime: offset(task, "se.prev_sum_exec_runtime")?,
        registers_call: offset(registers, native::CALL_FIELD)?,
        cgroups_unified: offset(cgroups, "dfl_cgrp")?,
        cgroup_parent: offset(cgroup, "self.parent")?,
        cgroup_node: offset(cgroup, "kn")?,
        node_id: offset(node, "id")?,
    };
    Ok(Kernel { offsets, task_iterator: types.function(TASK_ITERATOR) })
}

struct Types<'a> {
    words: &'a [[u8; 4]],
    strings: &'a [u8],
    /// Where each type starts in `words`. Type 0 is `void`.
    starts: Vec<u32>,
}

impl<'a> Types<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        if !bytes.starts_with(&MAGIC.to_ne_bytes()) {
            return None;
        }
        let header = bytes.as_chunks::<4>().0.get(..6)?;
        let [_, header_bytes, types_at, types_bytes, strings_at, strings_bytes] =
            std::array::from_fn(|index| u32::from_ne_bytes(header[index]) as usize);
        let section = |at, length| bytes.get(header_bytes + at..header_bytes + at + length);
        let mut types = Self {
            words: section(types_at, types_bytes)?.as_chunks().0,
            strings: section(strings_at, strings_bytes)?,
            starts: vec![u32::MAX],
        };
        let mut at = 0;
        while at < types.words.len() {
            types.starts.push(at as u32);
            let (kind, members) = types.kind_and_members(at)?;
            // What follows each kind, as in the kernel's Documentation/bpf/btf.rst.
            at += TYPE_WORDS
                + match kind {
                    1 | 14 | 17 => 1,
                    3 => 3,
                    STRUCT | UNION | 15 | 19 => 3 * members,
                    6 | 13 => 2 * members,
                    2 | 7..=12 | 16 | 18 => 0,
                    // A newer kind has an unknown size, but those come after the structures that we need.
                    _ => break,
                };
        }
        Some(types)
    }

    fn word(&self, at: usize) -> Option<u32> {
        self.words.get(at).copied().map(u32::from_ne_bytes)
    }

    fn kind_and_members(&self, at: usize) -> Option<(u32, usize)> {
        self.word(at + 1).map(|info| (info >> 24 & 0x7f, info as usize & 0xff_ffff))
    }

    fn is_named(&self, at: usize, name: &str) -> bool {
        let text = self.word(at).and_then(|offset| self.strings.get(offset as usize..));
        text.and_then(|text| text.strip_prefix(name.as_bytes()))
            .is_some_and(|rest| rest.first() == Some(&0))
    }

    fn structure(&self, name: &str) -> Option<usize> {
        self.starts.iter().map(|&at| at as usize).position(|at| {
            matches!(self.kind_and_members(at), Some((STRUCT, 1..))) && self.is_named(at, name)
        })
    }

    fn function(&self, name: &str) -> Option<usize> {
        self.starts.iter().map(|&at| at as usize).position(|at| {
            matches!(self.kind_and_members(at), Some((FUNCTION, _))) && self.is_named(at, name)
        })
    }

    /// A member's type and its offset in bits from `base`. Looks inside anonymous members too.
    fn member(&self, id: usize, name: &str, base: u32) -> Option<(usize, u32)> {
        let at = *self.starts.get(id)? as usize;
        let (STRUCT | UNION, members) = self.kind_and_members(at)? else { return None };
        (0..members).map(|index| at + TYPE_WORDS + 3 * index).find_map(|member| {
            let id = self.word(member + 1)? as usize;
            let bits = base + (self.word(member + 2)? & 0xff_ffff);
            if self.is_named(member, name) {
                return Some((id, bits));
            }
            self.is_named(member, "").then(|| self.member(id, name, bits))?
        })
    }
}
