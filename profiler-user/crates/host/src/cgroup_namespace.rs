//! In a cgroup namespace, the kernel spells version 2 paths from that namespace's root, so another
//! container's reads `/../../pod/ID`. This gives them back as the host has them.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

const MAX_SEARCHED: usize = 100_000;

/// The steps from the host's root to ours.
static OWN_ROOT: LazyLock<Vec<String>> = LazyLock::new(|| find_own_root().unwrap_or_default());

/// The text of `/proc/PID/cgroup`.
pub fn as_on_host(text: &str) -> String {
    let line = |line: &str| match line.strip_prefix("0::") {
        Some(path) => format!("0::{}\n", resolved(&OWN_ROOT, path)),
        None => format!("{line}\n"),
    };
    text.lines().map(line).collect()
}

/// Whether the paths of the processes that we see stay unknown.
pub fn hides_paths() -> bool {
    let text = std::fs::read("/proc/1/cgroup").unwrap_or_default();
    as_on_host(&String::from_utf8_lossy(&text)).contains(":/..")
}

fn resolved(root: &[String], path: &str) -> String {
    let steps = Vec::from_iter(path.split('/').filter(|step| !step.is_empty()));
    let ups = steps.iter().take_while(|step| **step == "..").count();
    let Some(kept) = root.len().checked_sub(ups) else { return path.into() };
    let all = root[..kept].iter().map(String::as_str).chain(steps[ups..].iter().copied());
    format!("/{}", Vec::from_iter(all).join("/"))
}

/// A mount of the host's root says how far above ours it is. Of the cgroups at that depth, one has us.
fn find_own_root() -> Option<Vec<String>> {
    let (mount, depth) = ["self", "1"].into_iter().find_map(mount_from_above)?;
    let text = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    let (own, pid) =
        (text.lines().find_map(|line| line.strip_prefix("0::"))?, std::process::id().to_string());
    let children = |folder: &PathBuf| {
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path())
    };
    let mut folders = vec![mount.clone()];
    for _ in 0..depth {
        folders = folders.iter().flat_map(children).take(MAX_SEARCHED).collect();
    }
    let root = folders.into_iter().find(|folder| {
        let members = std::fs::read_to_string(folder.join(format!(".{own}/cgroup.procs")));
        members.is_ok_and(|members| members.lines().any(|member| member == pid))
    })?;
    Some(root.strip_prefix(mount).ok()?.iter().map(|step| step.to_string_lossy().into()).collect())
}

fn mount_from_above(process: &str) -> Option<(PathBuf, usize)> {
    let table = std::fs::read(format!("/proc/{process}/mountinfo")).ok()?;
    String::from_utf8_lossy(&table).lines().filter(|line| line.contains(" - cgroup2 ")).find_map(
        |line| {
            let [_, _, _, root, folder, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
                return None;
            };
            let depth = root.matches("/..").count();
            let folder = Path::new(&format!("/proc/{process}/root{folder}")).to_owned();
            (root == "/..".repeat(depth)).then_some((folder, depth))
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_from_a_container_are_the_hosts() {
        let root = ["kubepods", "pod1", "agent"].map(String::from);
        for (seen, on_host) in [
            ("/", "/kubepods/pod1/agent"),
            ("/../../pod2/api", "/kubepods/pod2/api"),
            ("/../../../system.slice/a.service", "/system.slice/a.service"),
            ("/../../..", "/"),
        ] {
            assert_eq!(resolved(&root, seen), on_host);
        }
        assert_eq!(resolved(&[], "/../a"), "/../a");
        assert_eq!(resolved(&[], "/a/b"), "/a/b");
    }
}
