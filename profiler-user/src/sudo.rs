//! `--sudo`: runs pilotlight again as root, and carries the caller's environment past sudo.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use agent::{Environment, Running, StopSignals};
use anyhow::{Context, Result, ensure};
use host::{Account, descriptor_path};
use model::{in_words, problem};
use rustix::fs::{Mode, OFlags};

/// Returns the exit status of the privileged run.
pub fn run_again() -> Result<u8> {
    // The environment may hold secrets, so it goes through memory, not arguments or the disk.
    let mut environment =
        File::from(rustix::fs::memfd_create("environment", rustix::fs::MemfdFlags::CLOEXEC)?);
    for (name, value) in std::env::vars_os() {
        environment.write_all(&[name.as_bytes(), b"=", value.as_bytes(), b"\0"].concat())?;
    }
    let mut arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    let own_options_end =
        arguments.iter().position(|argument| argument == "--").unwrap_or(arguments.len());
    let path = format!("/proc/{}/fd/{}", std::process::id(), environment.as_raw_fd());
    arguments.insert(own_options_end, format!("--caller-environment={path}").into());

    agent::block_on(async {
        let mut signals = StopSignals::catch()?;
        let spawned =
            Running::spawn(Command::new("sudo").arg(std::env::current_exe()?).args(arguments));
        let mut sudo = spawned.map_err(|error| {
            let cause = format!("cannot run sudo: {}", in_words(&error));
            problem(cause, "run pilotlight as root, without --sudo")
        })?;
        loop {
            tokio::select! {
                status = sudo.status() => return Ok(status),
                signal = signals.next() => sudo.pass_on(signal),
            }
        }
    })
}

/// Reads what [`run_again`] wrote. We are root by now, so only the caller's own nameless file is accepted.
pub fn read_environment(path: &Path) -> Result<Environment> {
    let mut bytes = Vec::new();
    let mut read = || {
        let handle =
            File::from(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
        let (status, caller) =
            (handle.metadata()?, Account::behind_sudo().map(|account| account.uid));
        ensure!(
            status.is_file() && status.nlink() == 0 && caller.is_none_or(|uid| uid == status.uid()),
            "it is not the caller's"
        );
        Ok(File::open(descriptor_path(&handle))?.read_to_end(&mut bytes)?)
    };
    read().context("cannot read the caller's environment")?;
    let variables = bytes.split(|&byte| byte == 0).filter_map(|variable| {
        let (name, value) = variable.split_at(variable.iter().position(|&byte| byte == b'=')?);
        Some((OsStr::from_bytes(name).into(), OsStr::from_bytes(&value[1..]).into()))
    });
    Ok(variables.collect())
}
