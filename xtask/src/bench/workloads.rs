//! The work that profilers are compared on. Each is a shell script that does a fixed amount.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::setup::{Bench, FramePointers, database_folder};
use crate::command::Checked;
use crate::{cargo, install};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Workload {
    Steady,
    Build,
    Storm,
    Threads,
    Postgres,
}

impl Workload {
    pub const ALL: [Self; 5] =
        [Self::Steady, Self::Build, Self::Storm, Self::Threads, Self::Postgres];

    pub fn name(self) -> &'static str {
        match self {
            Self::Steady => "steady service",
            Self::Build => "cargo build",
            Self::Storm => "short processes",
            Self::Threads => "1,000 threads",
            Self::Postgres => "PostgreSQL",
        }
    }

    /// Only our own programs can be built with frame pointers; the others run as they are shipped.
    pub fn script(self, bench: &Bench, frame_pointers: FramePointers) -> Result<String> {
        let program =
            |name| bench.compile(name, frame_pointers).map(|path| path.display().to_string());
        Ok(match self {
            Self::Steady => format!("{} 33 5000", program("deep")?),
            Self::Build => {
                let (manifest, target) =
                    (cargo::workspace().join("Cargo.toml"), bench.folder.join("build"));
                format!(
                    "rm -rf {1}; cargo build --quiet --offline --locked --package anyhow \
                     --package memchr --package libc --manifest-path {0} --target-dir {1}",
                    manifest.display(),
                    target.display()
                )
            }
            Self::Storm => format!("for _ in $(seq 1000); do {}; done", program("churn")?),
            Self::Threads => format!("{} 1000 4", program("crowd")?),
            Self::Postgres => with_postgres(&database()?, "pgbench -n -S -c 4 -t 10000"),
        })
    }
}

/// Runs `client` beside a server that listens only on a socket in `folder`. Neither may be root.
fn with_postgres(folder: &std::path::Path, client: &str) -> String {
    format!(
        "cd {0}; export PATH=$(ls -d /usr/lib/postgresql/*/bin | tail -n 1):$PATH PGHOST={0} PGDATABASE=postgres
        setpriv --reuid=65534 --regid=65534 --clear-groups sh -ec '[ -d data ] || initdb --no-sync data
        pg_ctl -D data -l log -o \"-c listen_addresses= -c fsync=off -k {0}\" start
        trap \"pg_ctl -D data -m fast stop\" EXIT; {client}'",
        folder.display()
    )
}

fn database() -> Result<PathBuf> {
    let folder = database_folder();
    if fs::create_dir(&folder).is_ok() {
        install::packages(&["postgresql"])?;
        std::os::unix::fs::chown(&folder, Some(65534), Some(65534))?;
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o700))?;
        let script = with_postgres(&folder, "pgbench -i -q -s 4 2>&1");
        Command::new("sh").args(["-ec", &script]).read()?;
    }
    Ok(folder)
}
