//! What a cgroup's path says about the service or container in it.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use crate::files::descriptor_path;
use crate::mounts;

const CONTAINER_ID_DIGITS: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cgroup {
    pub path: String,
    /// The innermost systemd service or scope.
    pub unit: Option<String>,
    pub container_id: Option<String>,
}

impl Cgroup {
    pub fn at(path: &str) -> Self {
        let unit =
            path.rsplit('/').find(|part| part.ends_with(".service") || part.ends_with(".scope"));
        let container_id = path.rsplit('/').find_map(container_id).map(Into::into);
        Self { path: path.into(), unit: unit.map(|unit| unit.replace("\\x2d", "-")), container_id }
    }

    /// From the text of `/proc/PID/cgroup`. Where version 1 is in use, its hierarchies can
    /// disagree, and the one that says most is taken.
    pub fn parse(text: &str) -> Option<Self> {
        const RANKED: [&str; 4] = ["cpu,cpuacct", "cpu", "name=systemd", ""];
        let hierarchies = text.lines().filter_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let rank = RANKED.iter().position(|known| *known == controllers);
            Some((Self::at(path.trim_end_matches(" (deleted)")), rank))
        });
        let best = hierarchies.max_by_key(|(cgroup, rank)| {
            (cgroup.container_id.is_some(), rank.is_some() && cgroup.path != "/", *rank)
        });
        best.map(|(cgroup, _)| cgroup)
    }

    /// From `podUID` or `kubepods-burstable-podUID.slice`, where systemd has `_` for `-`.
    pub fn pod_uid(&self) -> Option<String> {
        self.path.split(['/', ':']).find_map(|part| {
            let (before, uid) = part.trim_end_matches(".slice").rsplit_once("pod")?;
            let digits = uid.replace(['-', '_'], "");
            let is_uid = digits.len() == 32 && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
            (is_uid && (before.is_empty() || before.contains("kubepods")))
                .then(|| uid.replace('_', "-"))
        })
    }

    /// Of a version 2 cgroup: whether only version 1 can tell its processes apart.
    pub fn may_hide_containers(&self) -> bool {
        const ENGINES: [&str; 6] = ["containerd", "cri-docker", "crio", "docker", "k3s", "kubelet"];
        let is_engine = |name: &str| ENGINES.iter().any(|engine| name.starts_with(engine));
        has_version_1() && (self.path == "/" || self.systemd_service().is_some_and(is_engine))
    }

    /// Absent in a container, as the service around that is its engine's.
    pub fn systemd_service(&self) -> Option<&str> {
        if self.container_id.is_some() {
            None
        } else {
            self.unit.as_deref()?.strip_suffix(".service")
        }
    }

    /// The container's short ID, else the systemd service.
    pub fn short_name(&self) -> Option<&str> {
        const SHORT_ID_DIGITS: usize = 12;
        self.container_id.as_deref().map(|id| &id[..SHORT_ID_DIGITS]).or(self.systemd_service())
    }
}

/// The ID in `ID`, `docker-ID.scope`, `cri-containerd-ID.scope`, `crio-ID`, `libpod-ID.scope` or
/// `slice:cri-containerd:ID`. `conmon` watches a container from outside it.
fn container_id(part: &str) -> Option<&str> {
    let id = part.strip_suffix(".scope").unwrap_or(part).rsplit(['-', ':']).next()?;
    let is_id = id.len() == CONTAINER_ID_DIGITS && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    (is_id && !part.contains("conmon")).then_some(id)
}

pub fn has_version_1() -> bool {
    static HAS: std::sync::OnceLock<bool> = std::sync::OnceLock::new();
    match HAS.get() {
        Some(&has) => has,
        // While the table cannot be read, processes are judged one by one, which is never wrong.
        None => mounts::search("cgroup").map_or(true, |it| *HAS.get_or_init(|| it.is_some())),
    }
}

/// A version 2 cgroup's ID is its file handle.
pub fn path_of_id(id: u64) -> Option<String> {
    #[repr(C)]
    struct Handle {
        bytes: u32,
        kind: i32,
        id: u64,
    }
    const FILEID_KERNFS: i32 = 0xfe;
    let root = mounts::find("cgroup2")?;
    let mount = std::fs::File::open(&root).ok()?;
    let handle = Handle { bytes: 8, kind: FILEID_KERNFS, id };
    let flags = libc::O_PATH | libc::O_CLOEXEC;
    // SAFETY: `handle` is a whole `struct file_handle`, and a new descriptor is ours to own.
    let folder = unsafe {
        let descriptor =
            libc::syscall(libc::SYS_open_by_handle_at, mount.as_raw_fd(), &raw const handle, flags);
        (descriptor >= 0).then(|| OwnedFd::from_raw_fd(descriptor as i32))?
    };
    let path = std::fs::read_link(descriptor_path(&folder)).ok()?;
    let below_root = path.strip_prefix(root).ok()?.to_string_lossy();
    Some(format!("/{}", below_root.trim_end_matches(" (deleted)")))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

    #[test]
    fn every_runtime_and_driver_gives_the_same_container_id() {
        for text in [
            "0::/system.slice/docker-ID.scope",
            "0::/docker/ID",
            "4:cpu,cpuacct:/docker/ID\n1:name=systemd:/docker/ID\n0::/system.slice/containerd.service",
            "0::/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod1_2.slice/cri-containerd-ID.scope",
            "0::/kubepods.slice/kubepods-pod1_2.slice/crio-ID.scope/container",
            "3:memory:/kubepods/besteffort/pod1-2/ID\n2:cpu:/",
            "3:cpu:/kubepods/pod1-2/crio-ID",
            "0::/system.slice/containerd.service/kubepods-pod1_2.slice:cri-containerd:ID",
            "0::/user.slice/user-1000.slice/user@1000.service/user.slice/libpod-ID.scope/container",
        ] {
            let cgroup = Cgroup::parse(&text.replace("ID", ID)).unwrap();
            assert_eq!(
                (cgroup.container_id.as_deref(), cgroup.short_name(), cgroup.systemd_service()),
                (Some(ID), Some(&ID[..12]), None),
                "{text}"
            );
        }
    }

    #[test]
    fn every_driver_gives_the_same_pod() {
        const UID: &str = "0a1b2c3d-0000-4000-8000-123456789abc";
        for path in [
            "/kubepods/podDASHED/ID",
            "/kubepods/burstable/podDASHED",
            "/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-podLINED.slice/crio-ID.scope",
            "/system.slice/containerd.service/kubepods-podLINED.slice:cri-containerd:ID",
        ] {
            let path = path.replace("DASHED", UID).replace("LINED", &UID.replace('-', "_"));
            assert_eq!(Cgroup::at(&path).pod_uid().as_deref(), Some(UID), "{path}");
        }
        assert_eq!(Cgroup::at(&format!("/machine.slice/libpod-{UID}")).pod_uid(), None);
    }

    #[test]
    fn only_a_service_names_the_service() {
        for (text, unit, service) in [
            ("0::/system.slice/api.service/worker", Some("api.service"), Some("api")),
            (
                "2:cpu:/\n1:name=systemd:/system.slice/my\\x2dapp.service\n0::/",
                Some("my-app.service"),
                Some("my-app"),
            ),
            ("0::/user.slice/user@0.service/app.slice/run-1.scope", Some("run-1.scope"), None),
            ("0::/machine.slice/libpod-conmon-ID", None, None),
            ("0::/", None, None),
        ] {
            let cgroup = Cgroup::parse(&text.replace("ID", ID)).unwrap();
            assert_eq!(
                (cgroup.unit.as_deref(), cgroup.systemd_service()),
                (unit, service),
                "{text}"
            );
        }
    }
}
