//! Plants the probes of memory: in single processes as a watch asks, and in the sampler that a command gets.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError, mpsc};

use anyhow::{Context, Result};
use aya::maps::{HashMap, MapData, MapError};
use engine::{Binary, Handler, Planted, ProbePoint, Prober, sampler_probes};
use model::Pid;
use pilotlight_ebpf::events::memory::{MAX_SITES, Site, SiteKey};

use crate::object::Object;
use crate::perf_event::{self, Scope, explained};
use crate::probe_cost::Costs;
use crate::table_maps::Plain;

const NO_EXIST: u64 = 1;

type Sites = Arc<Mutex<HashMap<MapData, Plain<SiteKey>, Plain<Site>>>>;

pub struct MemoryProbes {
    object: Object,
    sites: Sites,
    costs: Costs,
    /// The kernel takes tens of milliseconds to close each.
    closer: mpsc::SyncSender<OwnedFd>,
    sampler: Option<(File, Vec<OwnedFd>)>,
}

pub const PROGRAMS: [&str; 6] =
    ["on_allocation", "on_release", "on_entry", "on_exit", "on_own_allocation", "on_own_release"];

fn program_of(handler: Handler) -> &'static str {
    match handler {
        Handler::Allocation => "on_allocation",
        Handler::Release => "on_release",
        Handler::Entry => "on_entry",
        Handler::Exit => "on_exit",
    }
}

impl MemoryProbes {
    pub fn new(object: Object, sampler: Option<&Path>) -> Result<Self> {
        let (closer, closing) = mpsc::sync_channel(MAX_SITES as usize);
        std::thread::Builder::new()
            .name("close".into())
            .spawn(move || closing.into_iter().for_each(drop::<OwnedFd>))?;
        let sites = Arc::new(Mutex::new(object.map("SITES")?.try_into()?));
        let mut probes = Self { object, sites, costs: Costs::default(), closer, sampler: None };
        if let Some(path) = sampler {
            let any_cpu = Scope::Cpu(crate::cpus::online_cpus()?.first().copied().unwrap_or(0));
            let open = |point: &ProbePoint| {
                let program = if point.handler == Handler::Release {
                    "on_own_release"
                } else {
                    "on_own_allocation"
                };
                probes.open(program, path, point, any_cpu)
            };
            let events =
                sampler_probes(&Binary::open(path)?).iter().map(open).collect::<io::Result<_>>();
            probes.sampler = Some((
                File::open(path)?,
                events.map_err(explained).context("cannot probe the sampler")?,
            ));
        }
        Ok(probes)
    }

    fn open(
        &self,
        program: &str,
        file: &Path,
        point: &ProbePoint,
        scope: Scope,
    ) -> io::Result<OwnedFd> {
        let program = self
            .object
            .probe_program(program)
            .map_err(|error| io::Error::other(model::causes(&error)))?;
        let event = perf_event::open_uprobe(file, point, scope)?;
        perf_event::attach(&event, program.as_fd()).map(|()| event)
    }
}

/// On x86-64, Linux 6.11 returns from a probed function by a system call, for which a seccomp filter may
/// kill. Any thread may get one at any time. 6.12.14 and 6.13.3 let the call pass.
fn can_return_probes_kill(release: &str) -> bool {
    let numbers = Vec::from_iter(
        release.split(|c: char| !c.is_ascii_digit()).map_while(|it| it.parse::<u32>().ok()),
    );
    cfg!(target_arch = "x86_64")
        && matches!(numbers[..], [6, 11, ..] | [6, 12, 0..14, ..] | [6, 13, 0..3, ..])
}

impl Prober for MemoryProbes {
    fn plant(
        &self,
        pid: Pid,
        file: &Path,
        bias: u64,
        points: &[ProbePoint],
    ) -> io::Result<Box<dyn Planted>> {
        if points.iter().any(|point| point.handler == Handler::Exit)
            && can_return_probes_kill(&rustix::system::uname().release().to_string_lossy())
        {
            return Err(io::Error::other(
                "on this kernel that can kill a process with a seccomp filter; preload the sampler, or use Linux 6.12.14 or 6.13.3",
            ));
        }
        let (keys, events) = Default::default();
        let mut planting =
            Planting { sites: self.sites.clone(), keys, events, closer: self.closer.clone() };
        for point in points {
            let key = SiteKey { pid: pid.into(), address: point.address.0.wrapping_add(bias) };
            if !planting.keys.contains(&key) {
                let inserted = self.sites.lock().unwrap_or_else(PoisonError::into_inner).insert(
                    Plain(key),
                    Plain(point.site),
                    NO_EXIST,
                );
                inserted.map_err(|error| match error {
                    MapError::SyscallError(it)
                        if it.io_error.kind() == io::ErrorKind::AlreadyExists =>
                    {
                        it.io_error
                    }
                    _ => io::Error::other(format!("there are {MAX_SITES} probes already")),
                })?;
            }
            planting.keys.push(key);
            planting.events.push(self.open(
                program_of(point.handler),
                file,
                point,
                Scope::Task(pid),
            )?);
        }
        Ok(Box::new(planting))
    }

    fn cost_ns(&self, point: &ProbePoint) -> io::Result<u64> {
        let open =
            |file: &Path, own: &ProbePoint| self.open("on_release", file, own, Scope::OwnThread);
        self.costs.of(point, open, |event| drop(self.closer.try_send(event)))
    }

    fn is_probed_everywhere(&self, file: &Binary) -> bool {
        self.sampler.as_ref().is_some_and(|(sampler, _)| file.is_same_file(sampler))
    }
}

struct Planting {
    sites: Sites,
    /// Of each point.
    keys: Vec<SiteKey>,
    events: Vec<OwnedFd>,
    closer: mpsc::SyncSender<OwnedFd>,
}

impl Planted for Planting {
    fn hits(&self) -> Vec<u64> {
        let sites = self.sites.lock().unwrap_or_else(PoisonError::into_inner);
        self.keys
            .iter()
            .map(|&key| sites.get(&Plain(key), 0).map_or(0, |site| site.0.hits))
            .collect()
    }
}

impl Drop for Planting {
    /// Without their sites, the programs do nothing from now on. The busiest probes were the last to come.
    fn drop(&mut self) {
        let mut sites = self.sites.lock().unwrap_or_else(PoisonError::into_inner);
        self.keys.iter().rev().for_each(|&key| drop(sites.remove(&Plain(key))));
        drop(sites);
        self.events.drain(..).rev().for_each(|event| drop(self.closer.try_send(event)));
    }
}
