//! The Debian package under systemd, from the released one to its purge.

use crate::support::folded::Profile;
use crate::support::machine::{Machine, prepared};
use crate::support::workload::workload;

const READY: &str = "curl -sf localhost:7411/readyz";
/// The emulator makes all work a hundred times as dear.
const SETTINGS: &str = r#"printf 'max-cpu = "100%%"\nwindow = "2s"\nlabel = ["region=north"]\n' >>/etc/pilotlight/pilotlight.toml"#;

/// Each with frames that its workload must show.
const USUAL_EVENTS: [(&str, &str); 5] = [
    ("cpu-clock", "main;outer;middle;inner"),
    ("wall", "nanosleep"),
    ("alloc", "main;churn"),
    ("heap", "main;leak"),
    ("resident", "seep;[anonymous"),
];
const OTHER_EVENTS: [(&str, &str); 5] = [
    ("off-cpu", "nanosleep"),
    ("page-faults", "main;churn"),
    ("syscalls:sys_enter_getppid", "often;knock"),
    ("uprobe:/opt/calls:knock", "often;knock"),
    ("kprobe:__x64_sys_getppid", "often;knock"),
];
const START_SEEP: &str = "systemd-run --quiet --collect --unit seep sh -c \
    'echo | LD_PRELOAD=/usr/lib/pilotlight/libpilotlight_heap.so /opt/seep 9999999 20'";

#[test]
#[ignore = "needs the machine"]
fn package_upgrades_from_the_release_survives_a_reboot_takes_every_event_and_purges() {
    let programs = ["chain", "calls", "seep"].map(workload).join(" ");
    let [old, new] = ["../released", "../dist"].map(prepared);
    let machine = Machine::boot(
        &format!("cp {programs} .; cp {old}/*_amd64.deb old.deb; cp {new}/*_amd64.deb new.deb"),
        // An emulated CPU can run stale code that another has just patched, as for a new tracepoint.
        1,
        None,
    );
    let start_chain = "systemd-run --quiet --unit chain --nice 19 /opt/chain 0 99999999";
    let true_stacks = |range: &str| {
        let query = format!(
            "pilotlight query {range} --match 'region=north,unit=chain.service' -o - 2>/dev/null"
        );
        machine.until_ok(&query, || {
            let folded = machine.attempt(&query)?;
            let count = Profile::parse(&folded)
                .count(|stack| stack.ends_with(&["outer", "middle", "inner"]));
            if count >= 20 { Ok(count) } else { Err(folded) }
        })
    };
    let now = || machine.run("date +%s").trim().to_owned();

    assert!(machine.run("dpkg -i /opt/old.deb").contains("CAP_SYS_ADMIN"));
    machine.run(&format!("{SETTINGS}; systemctl restart pilotlight; {start_chain}"));
    true_stacks("");
    machine.run("systemctl stop chain; sleep 5");
    let released = format!("--since 1h --until {}", now());
    let stored = true_stacks(&released);

    // As unattended upgrades do: the edits stay.
    machine.run("dpkg -i --force-confold /opt/new.deb");
    machine.until(READY);
    assert!(machine.run("cmp /usr/bin/pilotlight /proc/$(systemctl show -P MainPID pilotlight)/exe; curl -s localhost:7411/api/v1/labels").contains("region"));
    assert_eq!(true_stacks(&released), stored);

    machine.reboot();
    machine.until(READY);
    assert_eq!(true_stacks(&released), stored);
    let since = format!("--since {}", now());
    machine.run(start_chain);
    true_stacks(&since);

    let await_event = |(event, frames): (&str, &str)| {
        machine.until(&format!("pilotlight query {since} -e {event} -o - | grep -F '{frames}'"));
    };
    machine.run(START_SEEP);
    USUAL_EVENTS.into_iter().for_each(await_event);
    machine.run("systemctl set-property --runtime seep MemoryMax=1M");
    await_event(("oom-kill", "main;leak"));

    let events = OTHER_EVENTS.map(|(event, _)| event);
    machine.run(&format!(
        "echo 'event = {events:?}' >>/etc/pilotlight/pilotlight.toml; systemctl restart pilotlight"
    ));
    machine.until(READY);
    machine.run("systemd-run --quiet sh -c 'while true; do /opt/calls once; /opt/seep 100000; sleep 2; done'");
    OTHER_EVENTS.into_iter().for_each(await_event);
    let log = machine.run("journalctl -b -u pilotlight");
    assert!(!log.contains("error") && !log.contains("CAP_"), "{log}");

    machine.run("dpkg --purge pilotlight; ! pgrep pilotlight; ! id pilotlight");
    assert_eq!(
        machine.run("find /etc /usr /var/lib /run -name '*pilotlight*' ! -path '/run/systemd/*'"),
        ""
    );

    machine.run("dpkg -i /opt/new.deb");
    machine.until("pilotlight query -o - | grep 'outer;middle;inner'");
}
