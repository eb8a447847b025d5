//! Says whether this host can be profiled: the host's state comes in, findings with their fixes go out.

mod process;
mod self_test;

use capture::{BTF_PATH, NEEDS, Tracefs, can_sample, kernel_can_walk, kernel_offsets};
use engine::named_counters;
use host::mounts;
use host::procfs::sysctl;
use model::causes;
use serde::Serialize;

pub use process::examine_process;
pub use self_test::{WORKLOAD_COMMAND, check_profile, workload};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Profiles can be taken, but something is missing from them.
    Warn,
    Fail,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Status,
    pub found: String,
    pub fix: Option<String>,
}

impl Check {
    pub fn ok(name: &'static str, found: impl Into<String>) -> Self {
        Self { name, status: Status::Ok, found: found.into(), fix: None }
    }

    fn with(self, status: Status, fix: impl Into<String>) -> Self {
        Self { status, fix: Some(fix.into()), ..self }
    }

    pub fn of_error(name: &'static str, status: Status, error: &anyhow::Error) -> Self {
        let advice = model::find_problem(error).map(|problem| &*problem.advice);
        Self::ok(name, causes(error))
            .with(status, advice.unwrap_or("run again with -vv for the details"))
    }
}

/// Every check but the self-test.
pub fn examine() -> Vec<Check> {
    vec![
        kernel(),
        btf(),
        capabilities(),
        paranoia(),
        kernel_symbols(),
        lockdown(),
        limits(),
        counters(),
        tracefs(),
        cgroups(),
    ]
}

fn is_privileged() -> bool {
    NEEDS.iter().all(|need| !need.is_essential || need.is_met())
}

fn kernel() -> Check {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let found = |what| Check::ok("kernel", format!("Linux {release}: {what}"));
    capture::raise_limits();
    match () {
        () if !is_privileged() => found("its features cannot be probed without privilege")
            .with(Status::Warn, "sudo pilotlight doctor"),
        () if kernel_can_walk() => found("stacks are walked in the kernel"),
        () if aya::sys::is_map_supported(aya::maps::MapType::RingBuf).unwrap_or(false) => {
            found("stacks are whole, but unwound from copies, which costs more")
                .with(Status::Warn, "Linux 5.17 or later walks them in the kernel")
        }
        () => found("BPF ring buffers are missing or refused")
            .with(Status::Fail, "use Linux 5.10 or later, outside any sandbox that filters bpf(2)"),
    }
}

fn btf() -> Check {
    kernel_offsets().map_or_else(
        |error| Check::of_error("btf", Status::Fail, &error),
        |_| Check::ok("btf", BTF_PATH),
    )
}

fn capabilities() -> Check {
    let unmet = NEEDS.iter().filter(|need| !need.is_met());
    let missing: Vec<_> =
        unmet.map(|need| format!("{} (to {})", need.name, need.purpose)).collect();
    if missing.is_empty() {
        return Check::ok("capabilities", "all that are needed");
    }
    let status = if is_privileged() { Status::Warn } else { Status::Fail };
    Check::ok("capabilities", format!("missing {}", missing.join(", ")))
        .with(status, "run with sudo, or grant them as the systemd unit does")
}

fn paranoia() -> Check {
    let Some(level) = sysctl("kernel.perf_event_paranoid") else {
        return Check::ok("perf_event_paranoid", "this kernel has no perf events")
            .with(Status::Fail, "use a kernel built with CONFIG_PERF_EVENTS");
    };
    let can_open = named_counters().take(1).all(|(name, _, clock)| can_sample(&name, clock));
    let check = Check::ok("perf_event_paranoid", level.to_string());
    let fix = "run as root, or `sysctl kernel.perf_event_paranoid=2`";
    if can_open { check } else { check.with(Status::Fail, fix) }
}

fn kernel_symbols() -> Check {
    let level = sysctl("kernel.kptr_restrict").unwrap_or(0);
    if host::procfs::shows_kernel_symbols() {
        return Check::ok("kptr_restrict", format!("{level}: kernel frames get names"));
    }
    let fix = if level >= 2 {
        "`sysctl kernel.kptr_restrict=1`"
    } else {
        "run as root, or grant CAP_SYSLOG"
    };
    Check::ok("kptr_restrict", format!("{level}: kernel frames go unnamed")).with(Status::Warn, fix)
}

fn lockdown() -> Check {
    let modes = mounts::find("securityfs")
        .and_then(|folder| std::fs::read_to_string(folder.join("lockdown")).ok())
        .unwrap_or_default();
    match modes.split(['[', ']']).nth(1) {
        Some(mode @ "confidentiality") => Check::ok("lockdown", mode).with(
            Status::Fail,
            "boot with lockdown=integrity; this mode forbids reading kernel memory",
        ),
        mode => Check::ok("lockdown", mode.unwrap_or("none reported")),
    }
}

fn limits() -> Check {
    use rustix::process::{Resource, getrlimit};
    const SPARE_DESCRIPTORS: u64 = 128;
    const LOCKED_BYTES: u64 = 64 << 20;
    let needed = SPARE_DESCRIPTORS + 2 * capture::online_cpus().map_or(1, |cpus| cpus.len() as u64);
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let locked = getrlimit(Resource::Memlock).current;
    let locks_little = locked.is_some_and(|locked| locked < LOCKED_BYTES);
    let locked = locked.map_or("unlimited".into(), model::text::size);
    let rate = sysctl("kernel.perf_event_max_sample_rate").unwrap_or(0);
    let found = format!("{files} open files, {locked} locked memory, sampling up to {rate} Hz");
    let check = Check::ok("limits", found);
    let fix = if files < needed {
        &format!("`ulimit -n {needed}` or more")
    } else if locks_little && is_privileged() && !kernel_can_walk() {
        "`ulimit -l unlimited`: before Linux 5.11, BPF maps count as locked memory"
    } else if rate < 997 {
        "give `record` a lower -F, or `sysctl kernel.perf_event_max_sample_rate=100000`"
    } else {
        return check;
    };
    check.with(Status::Warn, fix)
}

fn counters() -> Check {
    let hardware = named_counters().filter(|(.., counter)| !counter.is_software());
    match hardware.filter(|(name, _, counter)| can_sample(name, *counter)).count() {
        0 => Check::ok("counters", "no hardware counters").with(
            Status::Warn,
            "cpu-clock needs none; for -e cycles, use a host or instance type that exposes its PMU",
        ),
        count => Check::ok("counters", format!("{count} hardware events")),
    }
}

fn tracefs() -> Check {
    match Tracefs::open().map(|tracefs| tracefs.tracepoints().len()) {
        Ok(0) => Check::ok("tracefs", "no tracepoints can be read").with(
            Status::Warn,
            "run as root for tracepoints and probes; CPU profiles need neither",
        ),
        Ok(count) => Check::ok("tracefs", format!("{count} tracepoints")),
        Err(error) => Check::of_error("tracefs", Status::Warn, &error),
    }
}

fn cgroups() -> Check {
    match (mounts::find("cgroup2"), mounts::find("cgroup")) {
        (Some(root), version_1) => {
            let beside = if version_1.is_some() { ", beside v1" } else { "" };
            Check::ok("cgroups", format!("v2 at {}{beside}", root.display()))
        }
        (None, _) => Check::ok("cgroups", "no v2 hierarchy, so --cgroup is not available")
            .with(Status::Warn, "mount cgroup2, or use -p"),
    }
}
