//! Stripped programs get their names from wherever their symbols went, and never another's.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use crate::support::agent::{Agent, ROOM};
use crate::support::folded::{Profile, Stack};
use crate::support::host::pilotlight;
use crate::support::http;
use crate::support::process::{Process, run};
use crate::support::record::record;
use crate::support::scratch::Scratch;
use crate::support::wait;
use crate::support::workload::{ENDLESS, build_in, workload};

/// Where the names of `inlined.c` came from, as its stacks show.
#[derive(Clone, Copy, Debug)]
enum Named {
    ByDwarf,
    BySymbols,
    Not,
}
use Named::{ByDwarf, BySymbols, Not};

impl Named {
    fn fits(self, stack: &Stack) -> bool {
        let is_offset = |frame: &String| frame.starts_with(&format!("{}+0x", stack.process));
        match self {
            ByDwarf => stack.ends_with(&["main", "caller", "outer_inline_[i]", "inner_inline_[i]"]),
            BySymbols => stack.ends_with(&["main", "caller"]),
            Not => stack.user.len() > 2 && stack.user.iter().rev().take(2).all(is_offset),
        }
    }
}

/// What the cases' scripts may use. `$P` is the case's program, and `$ID` its build ID.
const TOOLS: &str = r#"
    compile() { $CC -g $SOURCES/inlined.c -Wl,--build-id=0x$ID -o $P "$@"; }
    part() { objcopy --only-keep-debug $P $P.debug; strip $P; }
    link() { objcopy --add-gnu-debuglink=$P.debug $P; }
    impostor() { $CC -g $SOURCES/inlined.c -Dcaller=impostor "$@" -o $P.debug; }
    by_id() {
        folder=$1/usr/lib/debug/.build-id/${ID%${ID#??}}
        mkdir -p $folder; echo $folder/${ID#??}.debug
    }
"#;

/// A program's name, the script that makes it, and how it must be named.
type Case = (&'static str, &'static str, Named);

fn build(files: &Scratch, cases: &[Case]) {
    for (name, script, _) in cases {
        let id: String = format!("{name:_<20}").bytes().map(|byte| format!("{byte:02x}")).collect();
        build_in(files.folder(), &format!("P={name} ID={id} {TOOLS} {script}"));
    }
}

/// A script that runs each case's program, with `prefix` before its name.
fn each(prefix: &str, cases: &[Case]) -> String {
    cases.iter().map(|(name, ..)| format!("{prefix}{name} 150\n")).collect()
}

#[track_caller]
fn assert_named(profile: &Profile, cases: &[Case]) {
    let faults = cases.iter().filter_map(|(name, _, named)| {
        let own = profile.only(|stack| stack.process == *name);
        let is_right = own.count(|stack| named.fits(stack)) >= 100
            && own.count(|stack| stack.has("impostor")) == 0;
        (!is_right).then(|| format!("{name} should be named {named:?}:\n{own}"))
    });
    let faults: String = faults.collect();
    assert!(faults.is_empty(), "{faults}");
}

#[track_caller]
fn assert_cases(options: &[&str], cases: &[Case]) {
    let files = Scratch::new();
    build(&files, cases);
    let script = each(&files.path(""), cases);
    assert_named(&record(&[options, &["--", "sh", "-ec", &script]].concat()).profile, cases);
}

#[test]
fn debug_link_leads_to_the_right_file_or_to_none() {
    let cases = [
        ("beside", "compile; part; link", ByDwarf),
        ("in-dot-debug", "compile; part; link; mkdir .debug; mv $P.debug .debug", ByDwarf),
        ("by-checksum", "compile -Wl,--build-id=none; part; link", ByDwarf),
        ("wrong-id", "compile; part; link; impostor", Not),
        (
            "wrong-checksum",
            "compile -Wl,--build-id=none; objcopy --only-keep-debug $P $P.debug; strip -g $P; link
             impostor -Wl,--build-id=none",
            BySymbols,
        ),
        ("itself", "compile; strip -g $P; objcopy --add-gnu-debuglink=$P $P", BySymbols),
        ("fifo", "compile; part; link; rm $P.debug; mkfifo $P.debug", Not),
        ("loop", "compile; part; link; ln -sf $P.debug.2 $P.debug; ln -s $P.debug $P.debug.2", Not),
        ("cut-short", "compile; part; link; truncate -s 2000 $P.debug", Not),
    ];
    assert_cases(&[], &cases);
}

#[test]
fn packed_and_split_debug_information_is_read() {
    let cases = [
        ("zlib", "compile; objcopy --compress-debug-sections=zlib $P", ByDwarf),
        ("zstd", "compile; objcopy --compress-debug-sections=zstd $P", ByDwarf),
        (
            "dwz",
            "compile; cp $P twin; dwz -m $PWD/common $P twin; readelf -SW $P | grep -q altlink",
            ByDwarf,
        ),
        (
            "dwz-relative",
            "compile; part; cp $P.debug twin; mkdir .dwz
             dwz -m .dwz/common -M .dwz/common $P.debug twin; link",
            ByDwarf,
        ),
        ("dwz-lost", "compile; cp $P twin; dwz -m $PWD/lost $P twin; rm lost", BySymbols),
        ("packaged", "compile -gdwarf-4 -gsplit-dwarf; dwp -e $P; rm $P*.dwo", ByDwarf),
        ("loose-dwo", "compile -gsplit-dwarf", BySymbols),
        (
            "mini",
            "compile; part; strip -g $P.debug; xz $P.debug
             objcopy --add-section .gnu_debugdata=$P.debug.xz $P; rm $P.debug.xz",
            BySymbols,
        ),
    ];
    assert_cases(&[], &cases);
}

#[test]
fn inlined_method_keeps_its_whole_name_in_a_shared_file() {
    let files = Scratch::new();
    let build = "g++ -O2 -g $SOURCES/methods.cpp -o app; cp app twin; dwz -m $PWD/common app twin";
    build_in(files.folder(), build);
    let profile = record(&["--", &files.path("app"), "200"]).profile;
    let in_caller = profile.only(|stack| stack.has("caller"));
    in_caller
        .assert_share(98.0, |stack| stack.ends_with(&["caller", "shop::Till::ring(long)_[i]"]));
}

#[test]
fn file_over_max_debug_info_is_named_from_its_symbol_table() {
    // Packed, the padding is a few hundred bytes. Its size in memory is what counts.
    let cases = [
        ("small", "compile", ByDwarf),
        (
            "large",
            "compile; objcopy --dump-section .debug_str=text $P; truncate -s 200K text
             objcopy --update-section .debug_str=text $P",
            BySymbols,
        ),
        (
            "large-packed",
            "compile; objcopy --update-section .debug_str=text $P
             objcopy --compress-debug-sections=zlib $P; part; link",
            BySymbols,
        ),
    ];
    assert_cases(&["--max-debug-info", "100KiB"], &cases);
}

#[test]
fn debug_files_are_found_inside_a_container_and_links_stay_inside() {
    let cases = [
        ("by-build-id", "compile -static; part; mv $P.debug $(by_id image); mv $P image", ByDwarf),
        ("by-link", "compile -static; part; link; mv $P $P.debug image", ByDwarf),
        (
            "link-inside",
            "compile -static; part; ln -s /$P.debug $(by_id image); mv $P $P.debug image",
            ByDwarf,
        ),
        (
            "link-out",
            "compile -static; part; link; ln -s $PWD/$P.debug $(by_id image)
             ln -s ../../../../../..$PWD/$P.debug image/$P.debug; mv $P image",
            Not,
        ),
        ("fifo-by-id", "compile -static; part; mkfifo $(by_id image); mv $P image", Not),
    ];
    let files = Scratch::new();
    build(&files, &cases);
    // Each sees the files on a tmpfs that only its own namespace has, and runs until it is named.
    fs::create_dir(files.path("root")).unwrap();
    let programs = cases.map(|(name, ..)| {
        let script = format!(
            "mount -t tmpfs none root; cp -a image/. root; exec unshare --root=root /{name} {ENDLESS}"
        );
        let mut unshare = Command::new("unshare");
        Process::spawn(unshare.current_dir(files.folder()).args(["--mount", "sh", "-ec", &script]))
    });
    let pids = programs.each_ref().map(Process::pid).join(",");
    let agent =
        Agent::start(&[&ROOM[..], &["-F", "997", "--window", "200ms", "-p", &pids]].concat());
    let profile = agent.await_profile(|profile| {
        cases.iter().all(|(name, ..)| profile.count(|stack| stack.process == *name) >= 150)
    });
    assert_named(&profile, &cases);
}

#[test]
fn files_with_no_symbols_are_reported_with_their_share() {
    let script = format!("{} 300; {} 300", workload("chain-stripped"), workload("chain"));
    let recorded = record(&["--", "sh", "-c", &script]);
    let said = &recorded.output.stderr;
    let report = &said[said.find("no symbols").unwrap_or_else(|| panic!("{said}"))..];
    let line = report.lines().find(|line| line.contains("chain-stripped")).expect(said);
    let share = line.split([' ', '(']).find_map(|word| word.split_once('%')?.0.parse::<f64>().ok());

    let profile = &recorded.profile;
    let in_stripped = profile.count(|stack| stack.process == "chain-stripped");
    let expected = 100.0 * in_stripped as f64 / profile.total() as f64;
    assert!((share.expect(said) - expected).abs() < 8.0, "about {expected}% expected:\n{said}");
    assert_eq!(report.matches("chain").count(), 1, "{said}");
}

/// The server of elfutils and its URL, once it has found the debug file of `program` in `folder`.
fn debuginfod(files: &Scratch, folder: &str, program: &str) -> (Process, String) {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut command = Command::new("debuginfod");
    command.env_remove("DEBUGINFOD_URLS").env("XDG_CACHE_HOME", files.path("server-cache"));
    command.args(["-d", ":memory:", "-p", &address.port().to_string(), "-F", &files.path(folder)]);
    let (server, address) = (Process::spawn(&mut command), address.to_string());
    let notes = run(Command::new("readelf").args(["--notes", &files.path(program)])).stdout;
    let id = notes.lines().find_map(|line| line.trim().strip_prefix("Build ID: ")).unwrap();
    wait::until("debuginfod to index the file", || {
        assert!(!server.has_ended(), "debuginfod ended");
        std::net::TcpStream::connect(&address).is_ok()
            && http::get(&address, &format!("/buildid/{id}/debuginfo")).status == 200
    });
    (server, format!("http://{address}"))
}

/// Moves this thread, and what it starts, to a network that has only loopback. debuginfod listens
/// on every address, and here no other test can take its port.
fn isolate_network() {
    // SAFETY: `unshare` takes no pointers.
    assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNET) }, 0);
    run(Command::new("ip").args(["link", "set", "lo", "up"])).assert_status(0);
}

#[test]
fn debuginfod_gives_names_that_the_cache_then_keeps() {
    let cases = [
        ("served", "compile; part; mkdir served.d; mv $P.debug served.d", ByDwarf),
        ("not-served", "compile; part; rm $P.debug", Not),
    ];
    let files = Scratch::new();
    build(&files, &cases);
    let profile_with = |urls: &str| {
        let mut command = pilotlight();
        command.env("DEBUGINFOD_URLS", urls).env("XDG_CACHE_HOME", files.path("cache"));
        command.args(["record", "-o", "-", "--", "sh", "-ec", &each(&files.path(""), &cases)]);
        Profile::parse(&run(&mut command).assert_status(0).stdout)
    };
    let in_private_network = || {
        isolate_network();
        let (server, url) = debuginfod(&files, "served.d", "served");
        assert_named(&profile_with(""), &[("served", "", Not)]);
        assert!(!fs::exists(files.path("cache")).unwrap());

        // Nothing listens at the first.
        assert_named(&profile_with(&format!("http://127.0.0.1:1 {url}/")), &cases);
        drop(server);
        assert_named(&profile_with(&url), &cases);
    };
    std::thread::scope(|scope| scope.spawn(in_private_network).join().unwrap());
}

/// Serves the folder `served` over HTTPS, with a certificate for 127.0.0.1 from the CA in `ca.pem`.
fn https_server(files: &Scratch) -> (Process, String) {
    const SERVER: &str = "
import functools, http.server as web, ssl
handler = functools.partial(web.SimpleHTTPRequestHandler, directory='served')
server, tls = web.HTTPServer(('127.0.0.1', 0), handler), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain('server.pem', 'server.key')
server.socket = tls.wrap_socket(server.socket, server_side=True)
print('port', server.server_port, flush=True)
server.serve_forever()";
    build_in(
        files.folder(),
        "new() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \"$@\"; }
         new -subj /CN=ca -out ca.pem -keyout ca.key
         new -subj /CN=server -out server.pem -keyout server.key -CA ca.pem -CAkey ca.key \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    );
    let mut python = Command::new("python3");
    let server = Process::spawn(python.current_dir(files.folder()).args(["-c", SERVER]));
    let url = format!("https://127.0.0.1:{}", server.await_output("stdout", "port "));
    (server, url)
}

#[test]
fn debuginfod_is_trusted_if_the_host_trusts_its_ca() {
    let script =
        "compile; part; mkdir -p served/buildid/$ID; mv $P.debug served/buildid/$ID/debuginfo";
    let files = Scratch::new();
    build(&files, &[("private", script, ByDwarf)]);
    let (_server, url) = https_server(&files);
    for (is_trusted, named) in [(false, Not), (true, ByDwarf)] {
        let (mut command, cases) = (pilotlight(), [("private", "", named)]);
        command.env("DEBUGINFOD_URLS", &url).env("XDG_CACHE_HOME", files.path("cache"));
        command.env("NO_PROXY", "127.0.0.1");
        if is_trusted {
            command.env("SSL_CERT_FILE", files.path("ca.pem"));
        }
        command.args(["record", "-o", "-", "--", "sh", "-ec", &each(&files.path(""), &cases)]);
        assert_named(&Profile::parse(&run(&mut command).assert_status(0).stdout), &cases);
    }
}
