//! Tells the files whose reads may hang, and which therefore must not be mapped.

use std::fs::File;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use model::SECOND_NS;

use crate::clock::monotonic_ns;

/// FUSE, NFS, 9P, Ceph, AFS and three kinds of SMB, by `statfs` type.
const REMOTE_TYPES: [u32; 8] =
    [0x6573_5546, 0x6969, 0x0102_1997, 0x00c3_6400, 0x6b41_4653, 0x517b, 0xff53_4d42, 0xfe53_4d42];
/// The same, by how their names in the mount table start.
const REMOTE_NAMES: [&str; 8] = ["fuse", "virtiofs", "nfs", "9p", "ceph", "afs", "cifs", "smb"];
const OVERLAY_TYPE: u32 = 0x794c_7630;

pub fn is_remote(file: &File) -> Option<bool> {
    let kind = rustix::fs::fstatfs(file).ok()?.f_type as u32;
    Some(REMOTE_TYPES.contains(&kind) || (kind == OVERLAY_TYPE && host_has_remote_layers()?))
}

/// Images that are pulled lazily have such layers. A file does not say which layer holds it.
fn host_has_remote_layers() -> Option<bool> {
    static KNOWN: Mutex<(u64, bool)> = Mutex::new((0, false));
    let (until_ns, answer) = &mut *KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    if monotonic_ns() >= *until_ns {
        // In a container that shares the host's PIDs, the first process has the host's mounts.
        let table = std::fs::read("/proc/1/mounts").or_else(|_| std::fs::read("/proc/self/mounts"));
        *answer = has_remote_layers(&String::from_utf8_lossy(&table.ok()?));
        *until_ns = monotonic_ns() + SECOND_NS;
    }
    Some(*answer)
}

fn has_remote_layers(table: &str) -> bool {
    let (mut remote, mut layers) = (Vec::new(), Vec::new());
    for line in table.lines() {
        let [_, folder, kind, options, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
            continue;
        };
        if kind == "overlay" {
            let lists =
                options.split(',').filter_map(|it| it.strip_prefix("lowerdir")?.split_once('='));
            layers.extend(lists.flat_map(|(_, list)| list.split(':')));
        } else if folder != "/" && REMOTE_NAMES.iter().any(|name| kind.starts_with(name)) {
            remote.push(folder);
        }
    }
    layers.iter().any(|layer| remote.iter().any(|folder| Path::new(layer).starts_with(folder)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_overlay_with_a_layer_under_a_remote_mount_counts() {
        for (options, expected) in [
            ("rw,lowerdir=/a:/lazy/7/fs,upperdir=/u", true),
            ("rw,lowerdir+=/a,lowerdir+=/lazy/7", true),
            ("rw,lowerdir=/a:/lazy/70/fs,upperdir=/u", false),
        ] {
            let table =
                format!("x /lazy/7 fuse.stargz rw 0 0\noverlay /root overlay {options} 0 0");
            assert_eq!(has_remote_layers(&table), expected, "{options}");
        }
    }
}
