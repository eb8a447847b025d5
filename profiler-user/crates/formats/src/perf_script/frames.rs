//! From the frames that `perf script` prints to ours.

use model::{Frame, FrameId, FrameKind, Module, Profile, UNKNOWN};

use super::line::Place;

const KERNEL_START: u64 = 0xff00 << 48;
/// Any other name in square brackets is the kernel's or a module's.
const USER_MEMORY: [&str; 10] = [
    "[anon",
    "[heap",
    "[JIT",
    "[sigpage",
    "[stack",
    "[unknown",
    "[uprobes",
    "[vdso",
    "[vectors",
    "[vsyscall",
];

/// `chain` is leaf first, and what comes out is root first.
pub fn intern(chain: &[Place], profile: &mut Profile) -> Vec<FrameId> {
    // A failed unwind can leave a high address at the root too.
    let is_high = |place: &&Place| place.address >= KERNEL_START || is_kernel(place.binary);
    let kernel_frames = chain.iter().take_while(is_high).count();
    let mut function: Option<&Place> = None;
    let frame = |(depth, place): (usize, &'_ Place)| {
        // perf also says `inlined` of a whole function whose symbol and DWARF names differ.
        let host = function.filter(|function| {
            place.is_inlined && function.address == place.address && function.symbol != place.symbol
        });
        function = host.or(Some(&chain[depth]));
        let binary = host.unwrap_or(place).binary;
        let kind = match host {
            _ if depth < kernel_frames || is_kernel(binary) => FrameKind::Kernel,
            Some(_) => FrameKind::Inlined,
            None if is_generated(binary) => FrameKind::Jit,
            None => FrameKind::Native,
        };
        intern_one(place, binary, kind, profile)
    };
    chain.iter().enumerate().rev().map(frame).collect()
}

fn intern_one(place: &Place, binary: &str, kind: FrameKind, profile: &mut Profile) -> FrameId {
    let is_named = !place.symbol.is_empty() && place.symbol != UNKNOWN;
    // perf prints an offset in the file or an address in the process, and does not say which.
    let (name, kind) = match kind {
        _ if is_named => (
            profile.intern(engine::demangled(place.symbol).as_deref().unwrap_or(place.symbol)),
            kind,
        ),
        FrameKind::Kernel
            if is_kernel(binary) && binary.starts_with('[') && !binary.starts_with("[kernel") =>
        {
            (profile.intern(binary), kind)
        }
        FrameKind::Kernel => (profile.intern("[kernel]"), kind),
        FrameKind::Jit => (profile.intern("[anonymous code]"), FrameKind::Unnamed),
        _ if binary.is_empty() => (profile.intern(UNKNOWN), FrameKind::Unnamed),
        _ if binary.starts_with('[') => (profile.intern(binary), FrameKind::Unnamed),
        _ => (profile.intern(&format!("[{}]", base_name(binary))), FrameKind::Unnamed),
    };
    let is_in_file = !matches!(kind, FrameKind::Kernel | FrameKind::Jit) && binary != UNKNOWN;
    let path = profile.intern(if is_in_file { binary } else { "" });
    let module = profile.intern_module(Module { path, ..Module::default() });
    let (file, line) = (profile.intern(place.file), place.line);
    profile.intern_frame(Frame { name, kind, file, line, module, ..Frame::default() })
}

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn is_kernel(binary: &str) -> bool {
    if binary.starts_with('[') {
        return !USER_MEMORY.iter().any(|start| binary.starts_with(start));
    }
    let name = base_name(binary);
    name.starts_with("vmlinux") || name.ends_with(".ko") || name.contains(".ko.")
}

fn is_generated(binary: &str) -> bool {
    let name = base_name(binary);
    (name.starts_with("perf-") && name.ends_with(".map"))
        || (name.starts_with("jitted-") && name.ends_with(".so"))
        || name.starts_with("[JIT]")
}
