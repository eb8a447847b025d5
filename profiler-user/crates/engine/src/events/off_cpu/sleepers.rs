//! Threads that were asleep before sampling began. No switch shows their stacks, but a sleeping
//! thread's stack holds still, so it can be read from here.

use std::os::unix::fs::FileExt;

use host::{Obstacle, procfs, within_deadline};
use model::{Body, ChainEntry, Ending, Pid, Record, Sample, Subject, TaskName};
use pilotlight_ebpf::events::off_cpu::UNIT_WEIGHT;
use pilotlight_ebpf::record::PAGE_BYTES;

use crate::events::source::Marker;

const MAX_THREADS: usize = 2048;
const MAX_PAGES: u64 = 16;

/// A sample for each sleeping thread of `pids`. `mark` makes BPF report when each one wakes.
pub fn samples(pids: &[Pid], event: u8, mark: Marker) -> Vec<Record> {
    let mut records = Vec::new();
    for &pid in pids {
        let (mark, room) = (mark.clone(), MAX_THREADS - records.len());
        let sample = move |tid| {
            let time_ns = host::clock::monotonic_ns();
            mark(tid);
            Some(Record { time_ns, body: Body::Sample(Box::new(read(pid, tid, event)?)) })
        };
        // A process can hold up a read of its stack.
        let of_process = within_deadline(Obstacle::Process(pid), move || {
            let threads = procfs::numbered_entries(format!("/proc/{pid}/task"));
            Some(Vec::from_iter(threads.filter_map(sample).take(room)))
        });
        records.extend(of_process.into_iter().flatten());
    }
    records
}

fn read(pid: Pid, tid: Pid, event: u8) -> Option<Sample> {
    let file = |task: Pid, name: &str| std::fs::read(format!("/proc/{task}/{name}")).ok();
    // The system call, its arguments, the stack pointer and the instruction pointer; or "running".
    let state = file(tid, "syscall")?;
    let words = str::from_utf8(&state).ok()?.split_ascii_whitespace().rev();
    let mut words = words.map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    let (ip, sp) = (words.next()??, words.next()?.filter(|&sp| sp != 0)?);
    let [process_name, thread_name] = [pid, tid]
        .map(|task| TaskName::new(file(task, "comm").unwrap_or_default().trim_ascii_end()));
    let mut sample = Sample {
        subject: Subject {
            pid,
            tid,
            process_name,
            thread_name,
            event,
            period: UNIT_WEIGHT,
            in_kernel: true,
            ..Subject::default()
        },
        user: vec![ChainEntry::interrupted(ip)],
        // The frame pointer is not to be had; most frames do without it.
        ending: Ending::Resume { sp, bp: 0, snapshot_refused: false },
        ..Sample::default()
    };
    let memory = std::fs::File::open(format!("/proc/{tid}/mem")).ok()?;
    for index in 0..MAX_PAGES {
        let address = (sp / PAGE_BYTES as u64 + index).wrapping_mul(PAGE_BYTES as u64);
        let mut page = vec![0; PAGE_BYTES];
        if memory.read_exact_at(&mut page, address).is_err() {
            break;
        }
        sample.stack.push(address, page);
    }
    (file(tid, "syscall")? == state).then_some(sample)
}
