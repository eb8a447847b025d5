//! A function's source: from where it comes, and when it is withheld.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::support::agent::Agent;
use crate::support::cart::{build, marked_line};
use crate::support::host::pilotlight;
use crate::support::process::{Process, run};
use crate::support::runtime::record_promptly;
use crate::support::scratch::Scratch;
use crate::support::workload::{ENDLESS, build_in, source};

/// The function's first file.
fn annotate(arguments: &[&str]) -> Value {
    let output = run(pilotlight()
        .env_remove("DEBUGINFOD_URLS")
        .args(["annotate", "price_cart", "--json"])
        .args(arguments));
    serde_json::from_str::<Value>(&output.assert_status(0).stdout).unwrap()["functions"][0]["files"]
        [0]
    .take()
}

/// Of the lines that have a number.
fn hottest(file: &Value) -> (u64, Option<&str>) {
    let lines = file["lines"].as_array().unwrap().iter().filter(|line| line["line"] != 0);
    let line = lines.max_by_key(|line| line["total"].as_u64()).unwrap();
    (line["line"].as_u64().unwrap(), line["text"].as_str())
}

fn recorded(files: &Scratch, file: &str, command: &str) -> String {
    build(files, file);
    let (profile, command) = (files.path("cart.pb.gz"), command.replace('@', &files.path("")));
    record_promptly(&["-o", &profile], &Vec::from_iter(command.split(' ')));
    profile
}

#[test]
fn hot_line_has_its_text_in_every_language() {
    for (file, command) in [
        ("cart.c", "@cart 300"),
        ("cart.go", "@cart 0.3"),
        ("cart.py", "/usr/bin/python3 @cart.py 0.7"),
        ("cart.js", "node --no-opt @cart.js 0.7"),
        ("Cart.java", "java -Xint -jar @cart-1.4.jar 0.7"),
    ] {
        let (files, checkout) = (Scratch::new(), Scratch::new());
        let (profile, (line, text)) = (recorded(&files, file, command), marked_line(file, "hot"));
        // A class file does not say where its source was.
        let as_recorded = annotate(&[&profile]);
        let expected = (file != "Cart.java").then_some(&*text);
        assert_eq!(
            (hottest(&as_recorded), as_recorded["warning"].is_null()),
            ((line, expected), expected.is_some()),
            "{as_recorded}"
        );

        fs::create_dir_all(checkout.path("src/com/shop")).unwrap();
        checkout.write(
            &format!("src/com/shop/{file}"),
            format!("\u{feff}{}", source(file).replace('\n', "\r\n")),
        );
        let from_checkout = annotate(&[&profile, "--source-root", checkout.folder()]);
        assert_eq!(hottest(&from_checkout), (line, Some(&*text)), "{from_checkout}");
        assert!(from_checkout["warning"].as_str().unwrap().contains("may be another version"));
    }
}

#[test]
fn changed_or_missing_source_gives_lines_and_shares_without_text() {
    let files = Scratch::new();
    let (profile, (line, text)) =
        (recorded(&files, "cart.c", "@cart 300"), marked_line("cart.c", "hot"));
    let printed = run(pilotlight().args(["annotate", "price", &profile])).stdout;
    assert!(
        printed.lines().any(|row| row.contains('%') && row.ends_with(&format!(" {line}  {text}"))),
        "{printed}"
    );
    for (script, options, warning) in [
        ("sed -i 's/31/37/' cart.c", &[][..], "it has been written since"),
        (
            "sed -i '1i int added;' cart.c",
            &["--source-root", files.folder()],
            "is not the version that ran",
        ),
        ("rm cart.c; mkfifo cart.c", &[], "is not at hand"),
    ] {
        // A file's time comes from a coarser clock than the profile's.
        build_in(files.folder(), &format!("{script}; touch -d '2 seconds' cart.c"));
        let file = annotate(&[&[&*profile], options].concat());
        assert_eq!(hottest(&file), (line, None), "{script}");
        assert!(file["warning"].as_str().unwrap().contains(warning), "{file}");
    }
}

#[test]
fn agent_serves_source_only_from_the_roots_that_it_was_given() {
    let (files, elsewhere) = (Scratch::new(), Scratch::new());
    build(&files, "cart.c");
    std::os::unix::fs::symlink(files.path("cart.c"), elsewhere.path("cart.c")).unwrap();
    let process = Process::spawn(Command::new(files.path("cart")).arg(ENDLESS));
    let (line, text) = marked_line("cart.c", "hot");
    for (options, expected) in [
        (&[][..], None),
        (&["--source-root", elsewhere.folder()], None),
        (&["--source-root", files.folder()], Some(&*text)),
    ] {
        let agent = Agent::start(&[&["-F", "997", "-p", &process.pid()], options].concat());
        agent.await_profile(|profile| profile.count(|stack| stack.has("price_cart")) >= 100);
        assert_eq!(
            hottest(&agent.get("/api/v1/source?function=price_cart").json()["files"][0]),
            (line, expected)
        );
        // The reader's own command may open what the profile names.
        assert_eq!(hottest(&annotate(&["--agent", &agent.url()])), (line, Some(&*text)));
    }
}

#[test]
fn debuginfod_gives_the_source_that_was_built() {
    let (files, served) = (Scratch::new(), Scratch::new());
    let (profile, (line, text)) =
        (recorded(&files, "cart.c", "@cart 300"), marked_line("cart.c", "hot"));
    let id = build_in(files.folder(), "readelf --notes cart | sed -n 's/.*Build ID: //p'");
    let folder = served.path(&format!("buildid/{}/source{}", id.trim(), files.folder()));
    build_in(files.folder(), &format!("mkdir -p {folder}; mv cart.c {folder}"));
    let mut python = Command::new("/usr/bin/python3");
    let server = Process::spawn(python.current_dir(served.folder()).args([
        "-um",
        "http.server",
        "-b",
        "127.0.0.1",
        "0",
    ]));
    let url = format!(
        "http://127.0.0.1:{}",
        server.await_output("stdout", " port ").split(' ').next().unwrap()
    );
    let mut command = pilotlight();
    command.env("DEBUGINFOD_URLS", url).env("NO_PROXY", "127.0.0.1").args([
        "annotate",
        "price_cart",
        "--json",
        &profile,
    ]);
    let answer: Value = serde_json::from_str(&run(&mut command).assert_status(0).stdout).unwrap();
    let file = &answer["functions"][0]["files"][0];
    assert_eq!(
        (hottest(file), file["source"].as_str(), file["warning"].as_str()),
        ((line, Some(&*text)), Some("debuginfod"), None)
    );
}
