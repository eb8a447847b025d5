//! The loaded BPF object, which a watch shares so that it can load a program when it first needs it.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail};
use aya::Ebpf;
use aya::maps::{Map, MapData};
use aya::programs::{KProbe, ProgramError};
use model::{causes, problem};

#[derive(Clone)]
pub struct Object(Arc<Mutex<Ebpf>>);

impl Object {
    pub fn new(object: Ebpf) -> Self {
        Self(Arc::new(object.into()))
    }

    pub fn lock(&self) -> MutexGuard<'_, Ebpf> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// With a descriptor of its own. The object's must stay open for the programs that are yet to be loaded.
    pub fn map(&self, name: &str) -> Result<Map> {
        let object = self.lock();
        let Some(Map::Array(map) | Map::HashMap(map) | Map::PerCpuArray(map) | Map::RingBuf(map)) =
            object.map(name)
        else {
            bail!("the BPF object has no map {name}")
        };
        Ok(Map::from_map_data(MapData::from_fd(map.fd().as_fd().try_clone_to_owned()?)?)?)
    }

    pub fn probe_program(&self, name: &str) -> Result<OwnedFd> {
        let mut object = self.lock();
        let program = program::<KProbe>(&mut object, name)?;
        if program.fd().is_err() {
            program.load().map_err(refusal)?;
        }
        Ok(program.fd()?.as_fd().try_clone_to_owned()?)
    }
}

pub fn program<'a, Kind>(object: &'a mut Ebpf, name: &str) -> Result<&'a mut Kind>
where
    &'a mut Kind: TryFrom<&'a mut aya::programs::Program, Error = ProgramError>,
{
    let missing = || format!("the BPF object has no program {name}");
    Ok(object.program_mut(name).with_context(missing)?.try_into()?)
}

/// One line for the user; the verifier's own account goes to `-v`.
pub fn refusal(error: impl Into<anyhow::Error>) -> anyhow::Error {
    let error = error.into();
    causes(&error).lines().for_each(|line| log::info!("{line}"));
    let system_error = error.chain().find_map(|cause| cause.downcast_ref::<std::io::Error>());
    let locked_limit = rustix::process::getrlimit(rustix::process::Resource::Memlock).current;
    let advice = match (system_error.and_then(std::io::Error::raw_os_error), locked_limit) {
        (Some(libc::EPERM), Some(_)) => {
            "raise the limit on locked memory (RLIMIT_MEMLOCK: `ulimit -l unlimited`), and run `pilotlight doctor`"
        }
        (Some(libc::ENOMEM), _) => {
            "lower --table-size or --ring-size, or raise the cgroup's memory limit"
        }
        _ => {
            "run `pilotlight doctor`; pilotlight needs Linux 5.10 or later, and -vv shows the kernel's reasons"
        }
    };
    let cause = system_error.map_or_else(|| "it was not understood".to_owned(), model::in_words);
    problem(format!("the kernel refused pilotlight's BPF program: {cause}"), advice)
}
