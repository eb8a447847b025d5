//! Measures what a uprobe costs on this host, on functions of our own. It differs tenfold between
//! machines, and between an instruction that the kernel emulates and one that it has to step through.

use std::arch::naked_asm;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::OnceLock;

use engine::{Handler, ProbePoint};
use host::clock::thread_cpu_ns;
use model::FileOffset;

#[unsafe(naked)]
extern "C" fn emulated() {
    naked_asm!("nop", "ret")
}

#[unsafe(naked)]
extern "C" fn stepped() {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("mov rax, rdi", "ret");
    #[cfg(target_arch = "aarch64")]
    naked_asm!("mov x0, x1", "ret");
}

#[derive(Default)]
pub struct Costs([OnceLock<u64>; 2]);

/// On x86-64, those are pushes, jumps and calls. A return needs only the trap.
fn is_emulated(point: &ProbePoint) -> bool {
    let is_simple = matches!(
        point.first_bytes,
        [0x50..=0x57 | 0x90 | 0xe8 | 0xe9 | 0xeb, _] | [0x41, 0x50..=0x57]
    );
    point.handler == Handler::Exit || (cfg!(target_arch = "x86_64") && is_simple)
}

impl Costs {
    pub fn of(
        &self,
        point: &ProbePoint,
        open: impl Fn(&Path, &ProbePoint) -> io::Result<OwnedFd>,
        close: impl Fn(OwnedFd),
    ) -> io::Result<u64> {
        const CALLS: u64 = 50;
        const ROUNDS: usize = 5;
        let (known, function): (_, extern "C" fn()) =
            if is_emulated(point) { (&self.0[0], emulated) } else { (&self.0[1], stepped) };
        if let Some(&cost_ns) = known.get() {
            return Ok(cost_ns);
        }
        let (address, maps) = (function as usize as u64, std::fs::read("/proc/self/maps")?);
        let region = host::procfs::parse_maps(&maps)
            .find(|region| (region.start.0..region.end.0).contains(&address));
        let offset = region
            .map(|region| FileOffset(region.offset.0 + address - region.start.0))
            .ok_or(io::ErrorKind::NotFound)?;
        let event = open(
            "/proc/self/exe".as_ref(),
            &ProbePoint { handler: Handler::Release, offset, semaphore: None, ..*point },
        )?;
        let mut rounds_ns = [(); ROUNDS].map(|()| {
            let start_ns = thread_cpu_ns();
            (0..CALLS).for_each(|_| function());
            thread_cpu_ns() - start_ns
        });
        close(event);
        rounds_ns.sort_unstable();
        Ok(*known.get_or_init(|| rounds_ns[ROUNDS / 2] / CALLS))
    }
}
