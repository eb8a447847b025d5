//! Gives a command the sampler of `malloc`.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use engine::SAMPLER_NAME;
use model::problem;
use rustix::fs::{StatVfsMountFlags, statvfs};

use crate::config::Environment;

const PRELOAD: &str = "LD_PRELOAD";
const SANITIZER: &str = "ASAN_OPTIONS";

/// A copy that only this run's processes map, so that probing the file touches no others.
pub struct Preload(tempfile::TempDir);

impl Preload {
    pub fn write() -> Result<Self> {
        let write_in = |parent: &Path| {
            let may_run = !statvfs(parent).ok()?.f_flag.contains(StatVfsMountFlags::NOEXEC);
            // The loader splits its list at these, and the command may be another user's.
            let is_usable = !parent.as_os_str().as_bytes().iter().any(|byte| b" :".contains(byte))
                && parent.is_absolute()
                && parent
                    .ancestors()
                    .all(|it| it.metadata().is_ok_and(|it| it.permissions().mode() & 1 != 0));
            let preload = Self(
                (may_run && is_usable)
                    .then(|| tempfile::TempDir::with_prefix_in("pilotlight-", parent).ok())??,
            );
            fs::write(preload.path(), &sampler::LIBRARY[..]).ok()?;
            [preload.0.path(), &preload.path()]
                .iter()
                .try_for_each(|it| fs::set_permissions(it, Permissions::from_mode(0o755)))
                .ok()?;
            Some(preload)
        };
        let folders = [std::env::temp_dir(), "/var/tmp".into(), "/dev/shm".into()];
        folders.iter().find_map(|folder| write_in(folder)).ok_or_else(|| {
            problem(
                "there is no place for the sampler of malloc",
                "set TMPDIR to a folder that all may read, and that is not mounted noexec",
            )
        })
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().join(SAMPLER_NAME)
    }

    /// To add to `environment`, or else to ours. Ours comes first, and takes the place of another copy.
    pub fn variables(&self, environment: Option<&Environment>) -> Environment {
        let given = |name: &str| match environment {
            Some(all) => all
                .iter()
                .find(|(known, _)| known == name)
                .map(|(_, value)| value.clone())
                .unwrap_or_default(),
            None => std::env::var_os(name).unwrap_or_default(),
        };
        let (mut libraries, others) = (self.path().into_os_string(), given(PRELOAD));
        let others = others.as_bytes().split(|byte| b" :".contains(byte));
        for other in others.filter(|it| !it.is_empty() && !it.ends_with(SAMPLER_NAME.as_bytes())) {
            libraries.extend([OsStr::new(":"), OsStr::from_bytes(other)]);
        }
        // AddressSanitizer refuses to run behind another library.
        let sanitizer =
            OsString::from_iter([OsStr::new("verify_asan_link_order=0:"), &given(SANITIZER)]);
        let recording = OsStr::from_bytes(sampler::RECORDING_VARIABLE.to_bytes());
        vec![
            (PRELOAD.into(), libraries),
            (SANITIZER.into(), sanitizer),
            (recording.into(), "1".into()),
        ]
    }
}
