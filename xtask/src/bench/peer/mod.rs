//! Any other profiler of whole hosts beside the agent, on the mixed host in a guest.
//!
//! `--peer` is its command. It must sample CPU time at 19 Hz, and send OTLP in the clear to
//! 127.0.0.1: by gRPC to port 4317, or by HTTP to 4318. Both are judged by what arrives there.

mod stacks;
mod turns;

use std::path::Path;

use anyhow::{Context, Result};

pub use self::turns::take_turns;
use super::mixed_host;
use super::report::Figure;
use super::setup::Bench;
use crate::command::quote;
use crate::vm::{self, Initramfs};
use crate::{cargo, collector};

const RUNTIMES: &str = "busybox-static nodejs openjdk-21-jre-headless python3";

/// Services run under a root of their own, as in a container.
const JOB: &str = "set -e
    mount -t tracefs tracefs /sys/kernel/tracing
    echo +memory >/sys/fs/cgroup/cgroup.subtree_control
    cd /srv
    mkdir -p dev proc sys tmp tools
    for part in dev proc sys; do mount --bind /$part $part; done
    for part in bin lib lib64; do [ -e $part ] || ln -s usr/$part $part; done
    chroot . /usr/bin/busybox --install -s /tools
    ln -s /usr/lib/jvm/java-21-openjdk-amd64/bin/java tools/java
    cd /tmp";

/// The guest prints the figures.
pub fn measure(bench: &Bench) -> Result<Vec<Figure>> {
    let peer = bench.peer.as_deref().context("name the peer\n  try: --peer 'PROGRAM OPTIONS'")?;
    let (program, options) = peer.split_once(' ').unwrap_or((peer, ""));
    let services = bench.folder.join("services");
    mixed_host::build(&services)?;
    collector::build()?;

    let mut image = Initramfs::default();
    image.add_file("/usr/bin/pilotlight", &bench.pilotlight)?;
    image.add_file("/opt/peer", Path::new(program))?;
    image.add_file("/opt/collector", &cargo::cache("collector")?.join("collector"))?;
    image.add_file("/opt/xtask", &std::env::current_exe()?)?;
    image.add_tree(Path::new("/srv"), &vm::unpack("amd64", "trixie", RUNTIMES)?, |name| {
        !["doc", "gconv", "locale", "man"].contains(&name)
    })?;
    image.add_tree(Path::new("/srv/shop"), &services, |_| true)?;
    let command = quote(&format!("/opt/peer {options}"));
    vm::run_job(image, &format!("{JOB}\nxtask bench --in-guest {command}"))?;
    Ok(Vec::new())
}
