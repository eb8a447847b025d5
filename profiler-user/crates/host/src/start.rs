//! How a process was started, and what it has published of itself. These hold secrets, so whoever
//! reads them keeps only a service's name and version.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use model::Pid;
use model::text::until_nul;

use crate::procfs;

const MAX_TEXT_BYTES: u64 = 1 << 20;
const PAGE_BYTES: u64 = 4096;
const POINTER_BYTES: u64 = 8;

#[derive(Clone, Debug, Default)]
pub struct Start {
    pub parent: Pid,
    /// Tells one `exec` from the next.
    pub start_stack: u64,
    /// As `exec` was given it. A program that changes its title leaves this alone.
    pub path: Vec<u8>,
    /// Each ends with a NUL, unless the program has written over them.
    pub arguments: Vec<u8>,
    pub environment: Vec<u8>,
    pub program: PathBuf,
    pub folder: PathBuf,
}

/// Unlike `process_vm_readv`, this file never waits for a process's own handler of page faults.
struct Memory(File);

impl Memory {
    fn of(tid: Pid) -> Option<Self> {
        File::open(format!("/proc/{tid}/mem")).ok().map(Self)
    }

    /// Fewer where the mapping ends first.
    fn bytes(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length.min(MAX_TEXT_BYTES) as usize];
        let read = self.0.read_at(&mut bytes, address).ok()?;
        bytes.truncate(read);
        Some(bytes)
    }

    fn pointers(&self, address: u64, count: u64) -> Option<Vec<u64>> {
        let bytes = self.bytes(address, count * POINTER_BYTES)?;
        Some(bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect())
    }
}

pub fn read(tid: Pid) -> Option<Start> {
    // Opened first, it reads nothing after an `exec` that the status does not show yet.
    let (memory, status) = (Memory::of(tid)?, procfs::status(tid)?);
    let [arguments, arguments_end, environment, end] = status.texts;
    let mut path = until_nul(&memory.bytes(end, PAGE_BYTES)?).to_vec();
    // The kernel puts it after the environment, one pointer below the top of the stack.
    if !end.wrapping_add(path.len() as u64 + 1 + POINTER_BYTES).is_multiple_of(PAGE_BYTES) {
        path.clear();
    }
    let (program, folder) =
        (procfs::program_of(tid)?, std::fs::read_link(format!("/proc/{tid}/cwd")));
    Some(Start {
        parent: status.parent,
        start_stack: status.start_stack,
        path,
        environment: memory.bytes(environment, end.checked_sub(environment)?)?,
        arguments: memory
            .bytes(arguments, arguments_end.checked_sub(arguments)?)
            .filter(|it| !it.is_empty())?,
        program,
        folder: folder.unwrap_or_default(),
    })
}

/// Those of `names` that the C library's `environ`, at `address`, has now, as [`Start`] has them.
pub fn read_variables(tid: Pid, address: u64, names: &[&str]) -> Option<Vec<u8>> {
    const MAX_VARIABLES: u64 = 4096;
    const NAME_BYTES: u64 = 32;
    let memory = Memory::of(tid)?;
    let entries = memory.pointers(*memory.pointers(address, 1)?.first()?, MAX_VARIABLES)?;
    let mut found = Vec::new();
    for &entry in entries.iter().take_while(|&&entry| entry != 0) {
        let start = memory.bytes(entry, NAME_BYTES)?;
        let name = start.split(|&byte| byte == b'=').next()?;
        if names.iter().any(|wanted| wanted.as_bytes() == name)
            && found.len() < MAX_TEXT_BYTES as usize
        {
            found.extend(until_nul(&memory.bytes(entry, PAGE_BYTES)?).iter().chain(&[0]));
        }
    }
    Some(found)
}

pub fn read_words(tid: Pid, address: u64, count: u64) -> Option<Vec<u64>> {
    Memory::of(tid)?.pointers(address, count)
}

/// The payload of OpenTelemetry's process context, as its proposal 4719 lays it out.
pub fn read_context(tid: Pid) -> Option<Vec<u8>> {
    const MAPPING_NAMES: [&str; 3] =
        ["/memfd:OTEL_CTX", "[anon_shmem:OTEL_CTX]", "[anon:OTEL_CTX]"];
    const MAX_MAPS_BYTES: u64 = 1 << 20;
    const MAX_PAYLOAD_BYTES: u64 = 64 << 10;
    const VERSION: u32 = 2;
    let maps = BufReader::new(File::open(format!("/proc/{tid}/maps")).ok()?.take(MAX_MAPS_BYTES));
    let address = maps.split(b'\n').map_while(Result::ok).find_map(|line| {
        let line = str::from_utf8(&line).ok()?;
        let name = line.split_ascii_whitespace().nth(5)?;
        MAPPING_NAMES
            .contains(&name)
            .then(|| u64::from_str_radix(line.split('-').next()?, 16).ok())?
    })?;
    let memory = Memory::of(tid)?;
    let header = memory.pointers(address, 4)?;
    let [signature, version_and_size, stamp, payload] = header[..] else { return None };
    let (version, size) = (version_and_size as u32, version_and_size >> 32);
    // The stamp is 0 during a change, and another after it.
    if signature.to_ne_bytes() != *b"OTEL_CTX"
        || version != VERSION
        || stamp == 0
        || size > MAX_PAYLOAD_BYTES
    {
        return None;
    }
    let payload = memory.bytes(payload, size)?;
    (memory.pointers(address, 4)? == header).then_some(payload)
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::CommandExt;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn start_is_read_as_exec_was_given_it() {
        let mut command = Command::new("/bin/sh");
        command
            .arg0("other")
            .args(["-c", "echo; read _"])
            .env_clear()
            .env("A", "b")
            .current_dir("/");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let start = read(child.id()).unwrap();
        child.wait().unwrap();
        assert_eq!(start.path, b"/bin/sh");
        assert_eq!(start.arguments, b"other\0-c\0echo; read _\0");
        assert_eq!(start.environment, b"A=b\0");
        assert_eq!((start.parent, start.folder), (std::process::id(), "/".into()));
    }
}
