//! Reads `/proc`, for processes that were there before their records were.

use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use foldhash::{HashMap, HashSet};
use model::{Backing, FileOffset, Pid, ProcessAddress, Region, without_deletion_mark};

use crate::clock::{read_ns, unix_ns};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    pub is_zombie: bool,
    /// Of its terminal.
    pub is_in_foreground: bool,
    pub parent: Pid,
    pub threads: u64,
    pub started_ticks: i64,
    pub start_stack: u64,
    /// Where its arguments start and end, and then its environment.
    pub texts: [u64; 4],
}

pub struct Running {
    /// A thread through which the process can be seen.
    pub tid: Pid,
    pub status: Status,
    pub executable: Option<PathBuf>,
    /// In order, each with whether it is executable.
    pub regions: Vec<(Region, bool)>,
}

impl Running {
    pub fn code(&self) -> impl Iterator<Item = &Region> {
        self.regions.iter().filter(|(_, is_executable)| *is_executable).map(|(region, _)| region)
    }
}

pub fn status(pid: Pid) -> Option<Status> {
    parse_status(&std::fs::read(format!("/proc/{pid}/stat")).ok()?)
}

fn parse_status(stat: &[u8]) -> Option<Status> {
    // The name comes in brackets, and may hold anything.
    let after_name = &stat[stat.iter().rposition(|&byte| byte == b')')? + 1..];
    let fields: Vec<_> = str::from_utf8(after_name).ok()?.split_ascii_whitespace().collect();
    // Numbered as in proc_pid_stat(5).
    let field = |number: usize| fields.get(number - 3).copied();
    Some(Status {
        is_zombie: matches!(field(3)?, "Z" | "X"),
        is_in_foreground: field(5)? == field(8)?,
        parent: field(4)?.parse().ok()?,
        threads: field(20)?.parse().ok()?,
        started_ticks: field(22)?.parse().ok()?,
        start_stack: field(28)?.parse().ok()?,
        texts: [48, 49, 50, 51].map(|at| field(at).and_then(|it| it.parse().ok()).unwrap_or(0)),
    })
}

/// No later than when the process began, even by the coarse clock that stamps files.
pub fn started_unix_ns(pid: Pid) -> Option<i64> {
    const SLACK_NS: i64 = 50_000_000;
    let now_ns = read_ns(rustix::time::ClockId::Boottime);
    let tick_ns = 1_000_000_000 / rustix::param::clock_ticks_per_second() as i64;
    let age_ns = now_ns - status(pid)?.started_ticks * tick_ns;
    Some(unix_ns() - age_ns - SLACK_NS)
}

/// Also as a zombie.
pub fn exists(pid: Pid) -> bool {
    rustix::process::Pid::from_raw(pid as i32)
        .is_some_and(|pid| rustix::process::test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
}

/// A leader that ends before its other threads stays a zombie while they work.
pub fn has_ended(pid: Pid) -> bool {
    !exists(pid) || status(pid).is_some_and(|status| status.is_zombie && status.threads <= 1)
}

/// Through another thread, if this is a leader that has ended.
pub(crate) fn read_task(tid: Pid) -> Option<Running> {
    if status(tid)?.is_zombie {
        let threads = numbered_entries(format!("/proc/{tid}/task"));
        return threads.filter(|&other| other != tid).take(4).find_map(read_thread);
    }
    read_thread(tid)
}

fn read_thread(tid: Pid) -> Option<Running> {
    let before = status(tid)?;
    let regions = parse_regions(&std::fs::read(format!("/proc/{tid}/maps")).ok()?).collect();
    let running = Running { tid, status: before, executable: program_of(tid), regions };
    // An `exec` in between would have mixed two programs.
    (status(tid)?.start_stack == before.start_stack).then_some(running)
}

pub(crate) fn program_of(tid: Pid) -> Option<PathBuf> {
    let name = std::fs::read_link(format!("/proc/{tid}/exe")).ok()?;
    Some(without_deletion_mark(name.as_os_str().as_bytes()))
}

/// The executable regions in the text of `/proc/PID/maps`.
pub fn parse_maps(text: &[u8]) -> impl Iterator<Item = Region> {
    parse_regions(text).filter_map(|(region, is_executable)| is_executable.then_some(region))
}

/// Each with whether it is executable. Memory that neither is that nor has a file is left out.
fn parse_regions(text: &[u8]) -> impl Iterator<Item = (Region, bool)> {
    text.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let range = field()?;
        let is_executable = field()?.as_bytes().get(2) == Some(&b'x');
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let ((start, end), offset, (major, minor)) =
            (range.split_once('-')?, hex(field()?)?, field()?.split_once(':')?);
        let (device, inode) = ((hex(major)? as u32, hex(minor)? as u32), field()?.parse().ok()?);
        if !is_executable && inode == 0 {
            return None;
        }
        let backing =
            Backing::named(fields.next().unwrap_or_default().trim_ascii_start(), device, inode, 0);
        let (start, end) = (ProcessAddress(hex(start)?), ProcessAddress(hex(end)?));
        Some((Region { start, end, offset: FileOffset(offset), backing }, is_executable))
    })
}

/// All its pages in RAM, and those of them that are files' or shared.
pub fn resident_pages(tid: Pid) -> Option<[u64; 2]> {
    let text = std::fs::read_to_string(format!("/proc/{tid}/statm")).ok()?;
    let mut numbers = text.split(' ').skip(1).map(|number| number.parse().ok());
    Some([numbers.next()??, numbers.next()??])
}

pub fn numbered_entries(folder: impl Into<PathBuf>) -> impl Iterator<Item = Pid> {
    let entries = std::fs::read_dir(folder.into()).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// `roots` and all their descendants.
pub fn families(roots: &[Pid]) -> HashSet<Pid> {
    let mut children: HashMap<Pid, Vec<Pid>> = HashMap::default();
    for pid in numbered_entries("/proc") {
        children.entry(status(pid).map_or(0, |status| status.parent)).or_default().push(pid);
    }
    let (mut found, mut next) = (HashSet::default(), roots.to_vec());
    while let Some(pid) = next.pop() {
        found.insert(pid);
        next.extend(children.remove(&pid).unwrap_or_default());
    }
    found
}

/// The value of one line of `/proc/TASK/status`.
pub fn status_line(task: impl std::fmt::Display, name: &str) -> Option<String> {
    let status = std::fs::read(format!("/proc/{task}/status")).ok()?;
    let value = |line: &str| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned());
    String::from_utf8_lossy(&status).lines().find_map(value)
}

/// A number under `/proc/sys`, by its sysctl name.
pub fn sysctl(name: &str) -> Option<i64> {
    let path = format!("/proc/sys/{}", name.replace('.', "/"));
    std::fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// `kptr_restrict` and a lack of `CAP_SYSLOG` turn their addresses to 0.
pub fn shows_kernel_symbols() -> bool {
    let file = std::fs::File::open("/proc/kallsyms").into_iter();
    let lines = file.flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
    let mut functions = lines.filter(|line| line.contains(" T ")).take(4);
    functions.any(|line| !line.starts_with("0000000000000000"))
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use model::MappedFile;

    #[test]
    fn maps_give_executable_regions_with_their_files() {
        let text = b"1000-2000 r--p 00000000 fe:01 7     /a\n\
                     2000-3000 r-xp 00001000 103:0a 7     /my lib (deleted)\n\
                     3000-4000 rwxp 00000000 00:00 0 \n\
                     4000-5000 r-xp 00000000 00:00 0      [vdso]\n";
        let file = MappedFile {
            path: "/my lib".into(),
            device: (0x103, 10),
            inode: 7,
            generation: 0,
            build_id: Vec::new(),
        };
        let found: Vec<_> = parse_maps(text)
            .map(|region| (region.start.0, region.offset.0, region.backing))
            .collect();
        assert_eq!(
            found,
            [
                (0x2000, 0x1000, Backing::File(file)),
                (0x3000, 0, Backing::Anonymous),
                (0x4000, 0, Backing::Vdso)
            ]
        );
    }

    #[test]
    fn a_name_cannot_forge_status_fields() {
        let stat = format!("9 (a) Z 1 (b) S 42 {}3 {}4096 0", "0 ".repeat(15), "0 ".repeat(7));
        assert_eq!(
            parse_status(stat.as_bytes()),
            Some(Status {
                is_zombie: false,
                is_in_foreground: true,
                parent: 42,
                threads: 3,
                started_ticks: 0,
                start_stack: 4096,
                texts: [0; 4],
            })
        );
    }

    proptest! {
        #[test]
        fn any_text_gives_at_most_one_region_a_line(text in "([0-9a-f]{1,17}[- :]|r-xp |\n|/|\\PC){0,40}") {
            prop_assert!(parse_maps(text.as_bytes()).count() <= text.lines().count());
        }
    }
}
