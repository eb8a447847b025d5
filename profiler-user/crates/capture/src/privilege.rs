//! The capabilities and limits that sampling needs.

use anyhow::Result;
use model::problem;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use crate::target::Target;

pub struct Need {
    pub name: &'static str,
    /// What it is for.
    pub purpose: &'static str,
    pub is_essential: bool,
    capability: CapabilitySet,
}

impl Need {
    /// Whether we have the capability, or one that the kernel accepts in its place.
    pub fn is_met(&self) -> bool {
        let stand_in = match self.capability {
            CapabilitySet::BPF | CapabilitySet::PERFMON | CapabilitySet::CHECKPOINT_RESTORE => {
                CapabilitySet::SYS_ADMIN
            }
            CapabilitySet::DAC_READ_SEARCH => CapabilitySet::DAC_OVERRIDE,
            other => other,
        };
        capabilities(None).is_ok_and(|sets| sets.effective.intersects(self.capability | stand_in))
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
    let unmet = NEEDS.iter().filter(|need| need.is_essential && !need.is_met());
    let names = unmet.map(|need| need.name).collect::<Vec<_>>().join(" and ");
    if !names.is_empty() {
        let cause = format!("cannot sample {target}: permission denied without root or {names}");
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
