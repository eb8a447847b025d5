//! Code that a process made at run time is named from its perf map or jitdump file.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::Command;

use crate::support::agent::Agent;
use crate::support::folded::{Profile, Stack};
use crate::support::process::Process;
use crate::support::scratch::Scratch;
use crate::support::workload::{ENDLESS, start, workload};

const UNNAMED: &str = "[anonymous code]";

fn agent_on(pids: &str) -> Agent {
    Agent::start(&["-F", "997", "--window", "200ms", "-p", pids])
}

/// The frame that the workload called, if its stack is whole.
fn piece(stack: &Stack) -> Option<&str> {
    match stack.above_libc()? {
        [main, enter, piece] if main == "main" && enter == "enter" => Some(piece),
        _ => None,
    }
}

/// Whether the four pieces have these names and no others, each with a fair part of its quarter.
fn has_pieces(profile: &Profile, names: [&str; 4]) -> bool {
    let count = |name| profile.count(|stack| piece(stack) == Some(name));
    let is_other = |stack: &Stack| piece(stack).is_some_and(|name| !names.contains(&name));
    names.iter().all(|name| count(name) >= 10) && profile.count(is_other) == 0
}

#[test]
fn perf_maps_give_their_whole_lines_if_they_are_the_process_s_own() {
    const ONE: &str = r"printf '10000000 b one\n' > $MAP";
    const AS_NOBODY: &str = "AS='setpriv --reuid=65534'";
    let (named, unnamed) = (["one_[j]", UNNAMED, UNNAMED, UNNAMED], [UNNAMED; 4]);
    // A name, options for `unshare`, a script that makes $MAP, and the names of the pieces.
    let cases = [
        (
            "untidy",
            "",
            r"printf '0x10000000 0xb with prefix\nnonsense\n\n10000100 b JS:*f app.js:1\r\n' > $MAP
              printf 'ffffffffffffffff ff wraps\n10000200 b a;b\n10000300 b half writ' >> $MAP"
                .to_owned(),
            ["with prefix_[j]", "JS:*f app.js:1_[j]", "a:b_[j]", UNNAMED],
        ),
        (
            "reused",
            "",
            r"printf '10000000 300 old\n10000000 b new\n10000100 b newer\n' > $MAP
              printf '10000204 1 small\n10000200 b wide\n' >> $MAP"
                .to_owned(),
            ["new_[j]", "newer_[j]", "wide_[j]", UNNAMED],
        ),
        ("stale", "", format!("{ONE}; touch -d '1 hour ago' $MAP"), unnamed),
        ("foreign", "", format!("{ONE}; chown nobody $MAP"), unnamed),
        (
            "link",
            "",
            format!("{ONE}; mv $MAP /tmp/secret; ln -s secret $MAP; {AS_NOBODY}"),
            unnamed,
        ),
        ("hard-link", "", format!("{ONE}; ln $MAP /tmp/secret; {AS_NOBODY}"), unnamed),
        ("fifo", "", "mkfifo $MAP".to_owned(), unnamed),
        ("contained", "--pid --kill-child", format!("test $$ = 1; {ONE}"), named),
        ("own-user", "", format!("{ONE}; chown nobody $MAP; {AS_NOBODY}"), named),
    ];
    let programs = cases.each_ref().map(|(name, options, prepare, _)| {
        // A /tmp of its own may hide the workload, so that is opened first.
        let script = format!(
            "exec 3< {}; mount -t tmpfs none /tmp; cat <&3 > /tmp/{name}; chmod 755 /tmp/{name}
            MAP=/tmp/perf-$$.map; {prepare}; exec $AS /tmp/{name} {ENDLESS}",
            workload("jit")
        );
        let mut unshare = Command::new("unshare");
        unshare.arg("--mount").args(options.split_whitespace()).args(["sh", "-ec", &script]);
        let program = Process::spawn(&mut unshare);
        program.await_output("stdout", "ready");
        program
    });
    let agent = agent_on(&programs.each_ref().map(Process::pid).join(","));
    let profile = agent.await_profile(|profile| {
        cases.iter().all(|(name, ..)| profile.count(|stack| stack.process == *name) >= 150)
    });
    let faults = cases.iter().filter_map(|(name, _, _, pieces)| {
        let own = profile.only(|stack| stack.process == *name);
        (!has_pieces(&own, *pieces)).then(|| format!("{name} should have {pieces:?}:\n{own}"))
    });
    let faults: String = faults.collect();
    assert!(faults.is_empty(), "{faults}");
}

/// A file in the host's /tmp, which goes when the test ends.
struct PerfMap(String);

impl Drop for PerfMap {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

#[test]
fn growing_perf_map_is_read_on_from_where_it_ended() {
    let jit = start("jit", &[ENDLESS]);
    let agent = agent_on(&jit.pid());
    let await_piece = |name: &str, samples: u64| {
        let count = |profile: &Profile| profile.count(|stack| piece(stack) == Some(name));
        agent.await_profile(|profile| count(profile) >= samples)
    };
    await_piece(UNNAMED, 1);

    let path = PerfMap(format!("/tmp/perf-{}.map", jit.pid()));
    let map = File::create(&path.0).unwrap();
    let first = b"10000000 b kept\n20000000 b far from the others\n10000100 b old\n10000200 b ha";
    map.write_all_at(first, 0).unwrap();
    await_piece("old_[j]", 1);

    // Only a reader that started over would see the first change.
    map.write_all_at(b"lost", 11).unwrap();
    map.write_all_at(b"lves\n10000100 b new\n", first.len() as u64).unwrap();
    await_piece("halves_[j]", 1);
    let before = await_piece("new_[j]", 1);
    let count = |profile: &Profile, name| profile.count(|stack| piece(stack) == Some(name));
    let after = await_piece("kept_[j]", count(&before, "kept_[j]") + 40);
    assert_eq!(count(&after, "old_[j]"), count(&before, "old_[j]"), "{after}");
    assert_eq!(count(&after, "lost_[j]") + count(&after, "ha_[j]"), 0, "{after}");

    // As a JVM writes it: all of it anew, and longer than before.
    map.set_len(0).unwrap();
    let anew = format!("10000000 b afresh\n{}", "20000000 b other\n".repeat(10));
    map.write_all_at(anew.as_bytes(), 0).unwrap();
    await_piece("afresh_[j]", 1);

    fs::remove_file(&path.0).unwrap();
    fs::write(&path.0, "10000000 b from a new file\n").unwrap();
    await_piece("from a new file_[j]", 1);
}

#[test]
fn jitdump_gives_names_to_loaded_replaced_and_moved_code() {
    let files = Scratch::new();
    let jit = start("jit", &[ENDLESS, files.folder()]);
    let profile = agent_on(&jit.pid()).await_profile(|profile| profile.total() >= 300);
    let pieces = ["first method_[j]", "second_[j]", "moved_[j]", UNNAMED];
    assert!(has_pieces(&profile, pieces), "{profile}");
    profile
        .only(|stack| stack.user.iter().any(|frame| frame.ends_with("_[j]")))
        .assert_share(98.0, |stack| piece(stack).is_some());
}
