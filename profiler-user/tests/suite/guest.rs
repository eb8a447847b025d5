//! Tests that profile or change the whole host, and so run only under `cargo xtask vm`.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::doctor::{check, examine};
use crate::support::agent::{Agent, ROOM};
use crate::support::cgroup::Cgroup;
use crate::support::colour::{assert_whole, copy};
use crate::support::folded::{MOSTLY, Profile, Stack};
use crate::support::host::{CAPABILITIES, binary, is_guest, pilotlight, sysctl, without};
use crate::support::process::{Finished, Process, run};
use crate::support::record::{RING, Recording, record};
use crate::support::scratch::Scratch;
use crate::support::workload::{CHAIN, ENDLESS, start, start_chain, workload};

/// Keeps `--include-ignored` from running these on a developer's machine.
#[track_caller]
pub fn require_guest() {
    assert!(is_guest(), "this test runs only in the guest\n  try: cargo xtask vm");
}

#[track_caller]
fn shell(script: &str) {
    run(Command::new("sh").args(["-ec", script])).assert_status(0);
}

/// Another test may have loaded it.
fn load_file_system(name: &str) {
    shell(&format!("grep -qw {name} /proc/filesystems || insmod /lib/modules/{name}.ko"));
}

/// Records a command that becomes `chain`, and keeps that alive until the profiler has its file.
fn record_chain(command: &[&str]) -> Profile {
    let recording = Recording::start(&[&["--"], command, &["1000", ENDLESS]].concat());
    recording.process.await_output("stdout", "ready");
    recording.process.await_open("chain");
    recording.process.signal(libc::SIGTERM);
    recording.finish(128 + libc::SIGTERM).profile
}

/// A kernel setting, changed until this is dropped.
pub struct Setting {
    path: &'static str,
    before: String,
}

impl Setting {
    pub fn change(path: &'static str, value: &str) -> Self {
        require_guest();
        let before = fs::read_to_string(path).unwrap();
        fs::write(path, value).unwrap();
        Self { path, before }
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        fs::write(self.path, &self.before).unwrap();
    }
}

#[test]
#[ignore = "runs in the guest"]
fn all_takes_in_processes_old_and_new_and_no_idle_cpu() {
    require_guest();
    let old = start_chain("chain");
    // An emulated CPU is far too slow for the default rate.
    let recording = Recording::start(&["-a", "-F", "199"]);
    recording.await_sampling();
    old.await_cpu_time(std::time::Duration::from_secs(1));
    // The profiler needs the CPU more.
    old.signal(libc::SIGSTOP);
    run(Command::new(workload("chain-static")).arg("1000")).assert_status(0);
    recording.process.signal(libc::SIGINT);

    let profile = recording.finish(0).profile;
    for name in ["chain", "chain-static"] {
        profile.only(|stack| stack.process == name).assert_true_stack(CHAIN);
    }
    let works = |stack: &Stack| stack.kernel.iter().any(|frame| frame.contains("softirq"));
    let idling = profile.count(|stack| stack.process.starts_with("swapper") && !works(stack));
    assert_eq!(idling, 0, "{profile}");
}

#[test]
#[ignore = "runs in the guest"]
fn agent_profiles_the_whole_host_by_default() {
    require_guest();
    let agent = Agent::start(&ROOM);
    let _chain = start_chain("chain");
    let profile = agent.await_profile(|profile| profile.count(|stack| stack.has("inner")) >= 30);
    profile.only(|stack| stack.has("inner")).assert_true_stack(CHAIN);
}

#[test]
#[ignore = "runs in the guest"]
fn frames_in_a_module_loaded_later_are_named() {
    require_guest();
    // The first burn has the kernel's symbols read before the modules are there.
    let script = format!(
        "{} 500; for module in af_alg algif_hash wp512; do insmod /lib/modules/$module.ko; done
         {} 1500",
        workload("reads"),
        workload("hasher")
    );
    let profile = record(&["--", "sh", "-ec", &script]).profile;
    profile.only(|stack| stack.process == "hasher").assert_share(MOSTLY / 2.0, |stack| {
        let in_module = stack.kernel.iter().any(|frame| frame.starts_with("wp512_"));
        in_module && stack.reaches_libc_entry() && stack.has("hash")
    });
}

#[test]
#[ignore = "runs in the guest"]
fn program_on_overlayfs_in_another_mount_namespace_is_named() {
    require_guest();
    let layers = Scratch::new();
    load_file_system("overlay");
    let script = format!(
        "cd {}; mkdir upper work root
         mount -t overlay -o lowerdir=/opt/workloads,upperdir=upper,workdir=work overlay root
         exec root/chain $1 $2",
        layers.folder()
    );
    let profile = record_chain(&["unshare", "-m", "sh", "-ec", &script, "sh"]);
    profile.only(|stack| stack.process == "chain").assert_true_stack(CHAIN);
}

/// The layers are on two file systems. `chmod` has the overlay copy a file up.
#[test]
#[ignore = "runs in the guest"]
fn program_on_an_overlay_that_renumbers_inodes_is_named() {
    require_guest();
    load_file_system("overlay");
    for (xino, change) in
        [("on", "true"), ("on", "chmod 700 root/chain"), ("off", "chmod 700 root/chain")]
    {
        let layers = Scratch::new();
        shell(&format!(
            "cd {}; mkdir upper work root
             mount -t overlay -o lowerdir=/opt/workloads,upperdir=upper,workdir=work,xino={xino} overlay root
             {change}",
            layers.folder()
        ));
        let profile = record_chain(&[&layers.path("root/chain")]);
        shell(&format!("umount -l {}", layers.path("root")));
        println!(
            "xino={xino}, {change}: {} of {} exact",
            profile.count(|stack| stack.is(CHAIN)),
            profile.total()
        );
        profile.assert_true_stack(CHAIN);
    }
}

/// They became threads of the process that they serve in Linux 6.4 and 5.12.
#[test]
#[ignore = "runs in the guest"]
fn workers_of_vhost_and_io_uring_are_kernel_threads() {
    require_guest();
    shell(
        "cd /lib/modules; for module in tun tap vhost_iotlb vhost vhost_net; do insmod $module.ko; done",
    );
    for (kind, entries) in [
        ("vhost", ["vhost_task_fn", "vhost_worker"]),
        ("io_uring", ["io_wq_worker", "io_wqe_worker"]),
    ] {
        let owner = start("workers", &[kind]);
        let agent = Agent::start(&["-F", "199", "--window", "500ms"]);
        let is_worker =
            |stack: &Stack| stack.kernel.iter().any(|frame| entries.contains(&frame.as_str()));
        let workers = agent.await_profile(|profile| profile.count(is_worker) >= 50).only(is_worker);
        drop((owner, agent));
        let is_exact = |stack: &Stack| !stack.truncated && stack.user.is_empty();
        println!("{kind}: {} of {} exact", workers.count(is_exact), workers.total());
        workers.assert_share(100.0, is_exact);
    }
}

#[test]
#[ignore = "runs in the guest"]
fn lowered_sample_rate_is_named_as_the_limit() {
    let _limit = Setting::change("/proc/sys/kernel/perf_event_max_sample_rate", "500");
    let output = run(pilotlight().args(["record", "-F", "997", "-o", "-", "--", "true"]));
    output.assert_status(125).assert_explains("500");
    record(&["-F", "199", "--", &workload("chain"), "1000"]).profile.assert_true_stack(CHAIN);
}

#[test]
#[ignore = "runs in the guest"]
fn hidden_kernel_symbols_cost_only_the_names_of_kernel_frames() {
    let _hidden = Setting::change("/proc/sys/kernel/kptr_restrict", "2");
    let recorded = record(&["--", &workload("reads"), "1000"]);
    recorded.profile.assert_share(MOSTLY, |stack| stack.reaches_libc_entry() && stack.has("pump"));
    let said = &recorded.output.stderr;
    assert_eq!(said.matches("kernel frames are unnamed").count(), 1, "{said}");
    let names: BTreeSet<_> =
        recorded.profile.stacks.iter().flat_map(|stack| &stack.kernel).collect();
    assert!(names.len() == 1 && names.iter().all(|name| name.starts_with('[')), "{names:?}");
    assert!(
        !recorded.folded.contains("ffffffff"),
        "kernel addresses got out:\n{}",
        recorded.profile
    );
}

#[test]
#[ignore = "runs in the guest"]
fn offline_cpu_is_passed_over() {
    let _offline = Setting::change("/sys/devices/system/cpu/cpu1/online", "0");
    record(&["--", &workload("chain"), "1000"]).profile.assert_true_stack(CHAIN);
}

#[test]
#[ignore = "runs in the guest"]
fn cpu_that_comes_online_in_a_gap_is_sampled_like_the_others() {
    let _offline = Setting::change("/sys/devices/system/cpu/cpu1/online", "0");
    let _third = Setting::change("/sys/devices/system/cpu/cpu2/online", "1");
    let _fourth = Setting::change("/sys/devices/system/cpu/cpu3/online", "1");
    // An emulated agent that also samples itself and this test falls behind, and cuts stacks short.
    let cgroup = Cgroup::new();
    let options = ["-F", "199", "--window", "500ms", "--cgroup", &cgroup.path];
    let agent = Agent::start(&[&ROOM[..], &options].concat());
    let files = Scratch::new();
    let assert_sampled = |cpu: u32| {
        let name = format!("on-{cpu}");
        copy("chain", &files.path(&name));
        let pinned = ["-c", &cpu.to_string(), &files.path(&name), "0", ENDLESS];
        let chain = Process::spawn(Command::new("taskset").args(pinned));
        chain.await_output("stdout", "ready");
        cgroup.add(&chain);
        let burns = |stack: &Stack| stack.process == name && stack.has("inner");
        let profile = agent.await_profile(|profile| profile.count(burns) >= 30);
        profile.only(burns).assert_true_stack(CHAIN);
    };
    [0, 2, 3].into_iter().for_each(assert_sampled);
    let _online = Setting::change("/sys/devices/system/cpu/cpu1/online", "1");
    assert_sampled(1);
}

#[test]
#[ignore = "runs in the guest"]
fn host_without_tracefs_modules_or_counters_gives_cpu_profiles() {
    require_guest();
    assert!(!fs::read_to_string("/proc/mounts").unwrap().contains("tracefs"));
    assert!(!fs::exists("/sys/bus/event_source/devices/cpu").unwrap());
    // The second is what systemd's `ProcSubset=pid` does, which hides /proc/sys and kallsyms too.
    for hide in ["mount --bind /dev/null /proc/modules", "mount -t proc -o subset=pid proc /proc"] {
        let script = format!(
            "{hide}; exec {} record {RING} -o - -- {} 700",
            binary(),
            workload("red-program")
        );
        let output = run(Command::new("unshare").args(["-m", "sh", "-ec", &script]));
        assert_whole(&Profile::parse(&output.assert_status(0).stdout), &["red"], 100.0);
    }
}

#[test]
#[ignore = "runs in the guest"]
fn bpf_programs_loaded_later_have_their_own_names() {
    require_guest();
    let profile = record(&["--", &workload("filters"), "700", "earlier", "later"]).profile;
    for (name, other) in [("earlier", "later"), ("later", "earlier")] {
        let is_in = |stack: &Stack, name| {
            stack.kernel.iter().any(|frame| frame.starts_with("bpf_prog_") && frame.ends_with(name))
        };
        let running = profile.only(|stack| stack.process == name);
        running.assert_share(50.0, |stack| is_in(stack, name));
        running.assert_share(100.0, |stack| !is_in(stack, other));
    }
}

#[test]
#[ignore = "runs in the guest"]
fn file_system_that_hangs_costs_only_its_own_programs() {
    require_guest();
    load_file_system("fuse");
    load_file_system("overlay");
    // SIGUSR1 hangs reads, and SIGSTOP every request.
    for (signal, is_layer) in
        [(libc::SIGUSR1, false), (libc::SIGSTOP, false), (libc::SIGUSR1, true)]
    {
        let (folder, other_layer) = (Scratch::new(), Scratch::new());
        let daemon = start("hanging", &[folder.folder(), &workload("chain")]);
        if is_layer {
            let (top, bottom) = (other_layer.folder(), folder.folder());
            shell(&format!("mkdir {top}/empty {top}/root"));
            shell(&format!("mount -t overlay -o lowerdir={top}/empty:{bottom} overlay {top}/root"));
        }
        let path = if is_layer { other_layer.path("root/victim") } else { folder.path("victim") };
        let victim = Process::spawn(Command::new(path).args(["0", ENDLESS]));
        victim.await_output("stdout", "ready");
        daemon.signal(signal);
        let other = start_chain("chain");

        let pids = format!("{},{}", victim.pid(), other.pid());
        let options = ["-F", "99", "--window", "500ms", "-p", &pids];
        let agent = Agent::start(&[&ROOM[..], &options].concat());
        let profile = agent.await_profile(|profile| {
            ["victim", "chain"]
                .iter()
                .all(|name| profile.count(|stack| stack.process == *name) >= 50)
        });
        profile.only(|stack| stack.process == "chain").assert_true_stack(CHAIN);
        agent.process.await_output("stderr", "does not answer");
        agent.stop();
        drop((daemon, victim));
        if is_layer {
            shell(&format!("umount -l {}", other_layer.path("root")));
        }
        shell(&format!("umount -l {}", folder.folder()));
    }
}

/// Maps count as locked memory before Linux 5.11.
#[test]
#[ignore = "runs in the guest"]
fn small_limit_on_locked_memory_is_raised_or_named() {
    require_guest();
    const CAP_SYS_RESOURCE: u64 = 24;
    let limited = |mut pilotlight: Command| {
        let limit = libc::rlimit { rlim_cur: 64 << 10, rlim_max: 64 << 10 };
        // SAFETY: the hook makes one system call, which is allowed between fork and exec.
        unsafe {
            pilotlight.pre_exec(move || {
                libc::setrlimit(libc::RLIMIT_MEMLOCK, &limit);
                Ok(())
            })
        };
        record_red(pilotlight)
    };
    assert_red_is_whole(&limited(pilotlight()));
    let cannot_raise = limited(without(&[CAP_SYS_RESOURCE]));
    if sysctl("kernel/osrelease").starts_with("5.10.") {
        cannot_raise.assert_status(125);
        assert!(cannot_raise.stderr.contains("RLIMIT_MEMLOCK"), "{}", cannot_raise.stderr);
    } else {
        assert_red_is_whole(&cannot_raise);
    }
}

fn record_red(mut pilotlight: Command) -> Finished {
    run(pilotlight.args(["record", RING, "-o", "-", "--", &workload("red-program"), "400"]))
}

#[track_caller]
fn assert_red_is_whole(output: &Finished) {
    assert_whole(&Profile::parse(&output.assert_status(0).stdout), &["red"], 100.0);
}

#[test]
#[ignore = "runs in the guest"]
fn each_missing_capability_is_named_and_no_profile_is_empty_in_silence() {
    let _upstream = Setting::change("/proc/sys/kernel/perf_event_paranoid", "2");
    for (name, numbers) in CAPABILITIES {
        let output = record_red(without(numbers));
        if ["CAP_BPF", "CAP_PERFMON"].contains(&name) {
            output.assert_status(125).assert_explains(name);
        } else {
            assert!(output.stderr.contains(name), "{name}: {}", output.stderr);
            assert_red_is_whole(&output);
        }
    }
}

/// At 3, Debian's kernels open perf events only for CAP_SYS_ADMIN.
#[test]
#[ignore = "runs in the guest"]
fn paranoid_kernel_is_named_as_the_cause() {
    const CAP_SYS_ADMIN: u64 = 21;
    let _debian = Setting::change("/proc/sys/kernel/perf_event_paranoid", "3");
    let output = record_red(without(&[CAP_SYS_ADMIN]));
    assert!(output.assert_status(125).stderr.contains("perf_event_paranoid"), "{}", output.stderr);
    let checks = examine(without(&[CAP_SYS_ADMIN]));
    for name in ["perf_event_paranoid", "self_test"] {
        assert_ne!(check(&checks, name)["status"], "ok", "{checks:#?}");
    }
}

#[test]
#[ignore = "runs in the guest"]
fn doctor_warns_of_what_this_host_hides_and_lacks() {
    let _hidden = Setting::change("/proc/sys/kernel/kptr_restrict", "2");
    let checks = examine(pilotlight());
    for (name, status) in [("kptr_restrict", "warn"), ("counters", "warn")] {
        assert_eq!(check(&checks, name)["status"], status, "{checks:#?}");
    }
}
