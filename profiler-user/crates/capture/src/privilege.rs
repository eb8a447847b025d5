//! The capabilities and limits that sampling needs.

use anyhow::Result;
use model::problem;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::CapabilitySet;

use crate::target::Target;

/// Whether we have a capability, or one that the kernel accepts in its place.
fn has(capability: CapabilitySet) -> bool {
    let effective =
        rustix::thread::capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
    let stand_in = match capability {
        CapabilitySet::BPF | CapabilitySet::PERFMON | CapabilitySet::CHECKPOINT_RESTORE => {
            CapabilitySet::SYS_ADMIN
        }
        CapabilitySet::DAC_READ_SEARCH => CapabilitySet::DAC_OVERRIDE,
        _ => capability,
    };
    effective.intersects(capability | stand_in)
}

pub struct Need {
    pub name: &'static str,
    /// What it is for.
    pub purpose: &'static str,
    pub is_essential: bool,
    capability: CapabilitySet,
}

impl Need {
    pub fn is_met(&self) -> bool {
        has(self.capability)
    }
}

pub const NEEDS: [Need; 6] = {
    const fn need(
        name: &'static str,
        capability: CapabilitySet,
        is_essential: bool,
        purpose: &'static str,
    ) -> Need {
        Need { name, purpose, is_essential, capability }
    }
    [
        need("CAP_BPF", CapabilitySet::BPF, true, "load BPF programs"),
        need("CAP_PERFMON", CapabilitySet::PERFMON, true, "open perf events"),
        need("CAP_SYS_PTRACE", CapabilitySet::SYS_PTRACE, false, "read other users' mappings"),
        need(
            "CAP_DAC_READ_SEARCH",
            CapabilitySet::DAC_READ_SEARCH,
            false,
            "read other users' programs",
        ),
        need(
            "CAP_CHECKPOINT_RESTORE",
            CapabilitySet::CHECKPOINT_RESTORE,
            false,
            "read libraries that were deleted or replaced",
        ),
        need("CAP_SYSLOG", CapabilitySet::SYSLOG, false, "name kernel functions"),
    ]
};

pub fn check(target: &Target) -> Result<()> {
    let essential: Vec<_> = NEEDS
        .iter()
        .filter(|need| need.is_essential && !need.is_met())
        .map(|need| need.name)
        .collect();
    if !essential.is_empty() {
        let cause = format!(
            "cannot sample {target}: permission denied without root or {}",
            essential.join(" and ")
        );
        return Err(problem(cause, "add --sudo, or run pilotlight with sudo"));
    }
    Ok(())
}

pub fn warn_of_missing() {
    for need in NEEDS.iter().filter(|need| !need.is_met()) {
        log::warn!("without {}, pilotlight cannot {}", need.name, need.purpose);
    }
}

/// Each CPU takes descriptors, and before Linux 5.11 maps count as locked memory.
pub fn raise_limits() {
    for resource in [Resource::Nofile, Resource::Memlock] {
        let maximum = getrlimit(resource).maximum;
        let _ = setrlimit(resource, Rlimit { current: maximum, maximum });
    }
    let _ = setrlimit(Resource::Memlock, Rlimit { current: None, maximum: None });
}
