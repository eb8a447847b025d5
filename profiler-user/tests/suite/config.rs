//! Running as a service: the config file, variables and shell completions.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use crate::support::agent::Agent;
use crate::support::host::pilotlight;
use crate::support::process::{Finished, run};
use crate::support::scratch::Scratch;
use crate::support::workload::start_chain;

fn check(config: &str, variables: &[(&str, &str)]) -> Finished {
    let files = Scratch::new();
    let file = files.write("agent.toml", config);
    let arguments = ["agent", "-p", &std::process::id().to_string(), "--check-config"];
    run(pilotlight().envs(variables.iter().copied()).args(arguments).args(["--config", &file]))
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let (chain, files) = (start_chain("chain"), Scratch::new());
    let config = format!(
        r#"
        listen = "127.0.0.1:0"
        frequency = 499
        max-cpu = "100%"
        window = "200ms"
        data-dir = "{}"
        label = {{ team = "core" }}
        watch = ["layer=^middle$"]
        "#,
        files.path("of-file")
    );
    let config = files.write("agent.toml", config);
    let [variable, flag] = ["of-variable", "of-flag"].map(|name| files.path(name));
    let variable = [("PILOTLIGHT_DATA_DIR", variable.as_str())];
    for (variables, flags, winner) in [
        (&variable[..], &["--data-dir", flag.as_str()][..], "of-flag"),
        (&variable[..], &[][..], "of-variable"),
        (&[][..], &[][..], "of-file"),
    ] {
        let before = files.names();
        let mut command = pilotlight();
        command.args(["agent", "-p", &chain.pid()]).args(flags).envs(variables.iter().copied());
        let agent = Agent::launch(command.env("PILOTLIGHT_CONFIG", &config));
        let made: Vec<_> =
            files.names().into_iter().filter(|name| !before.contains(name)).collect();
        assert_eq!(made, [winner]);

        let watched = "pilotlight_watched_cpu_seconds_total";
        agent.await_metrics(|metrics| metrics.sum(watched, &[r#"watch="layer""#]) > 0.0);
        assert!(agent.get("/api/v1/profile?group_by=team").text().contains("core;"));
    }
}

#[test]
fn config_takes_each_spelling_that_people_use() {
    for config in [
        "",
        "max-disk = \"2GiB\"\nretention = \"30d\"",
        "max_disk = 2000000000\nwindow = 5",
        "label = [\"team=core\", \"zone=a\"]",
        "[label]\nteam = \"core\"\n[watch]\ngc = \"^gc_.*\"",
        "threads = true\nno-inline = false",
        "\u{feff}# saved on Windows\r\nwindow = \"5s\"\r\n",
    ] {
        let output = check(config, &[]);
        assert!(output.status.success(), "{config:?}: {}", output.stderr);
    }
}

#[test]
fn bad_config_names_the_place_and_the_nearest_spelling() {
    for (line, wanted) in [
        ("retension = \"7d\"", &["retension", "retention"][..]),
        ("maxdisk = \"1GiB\"", &["maxdisk", "max-disk"]),
        ("retention = \"a fortnight\"", &["retention", "a fortnight", "7d"]),
        ("retention = 7d", &[]),
        ("max-disk = \"1KiB\"", &["max-disk", "MiB"]),
        ("watch = [\"gc=(\"]", &["watch"]),
        ("label = [\"team\"]", &["label", "="]),
    ] {
        let output = check(&format!("# The agent.\nwindow = \"5s\"\n{line}\n"), &[]);
        assert!(!output.status.success(), "{line} was accepted");
        for text in [&["error: ", "agent.toml", "line 3"], wanted].concat() {
            assert!(output.stderr.contains(text), "{line}: no `{text}` in:\n{}", output.stderr);
        }
    }
}

#[test]
fn missing_config_file_is_an_error() {
    let files = Scratch::new();
    let output = run(pilotlight().args(["agent", "--check-config", "--config", &files.path("no")]));
    assert!(!output.status.success());
    output.assert_explains(&files.path("no"));
}

#[test]
fn bad_variable_is_named_and_those_of_kubernetes_are_ignored() {
    let output = check("", &[("PILOTLIGHT_RETENTION", "a fortnight")]);
    assert!(!output.status.success());
    assert!(output.stderr.contains("PILOTLIGHT_RETENTION"), "{}", output.stderr);

    let of_a_service = [
        ("PILOTLIGHT_PORT", "tcp://127.0.0.1:7411"),
        ("PILOTLIGHT_SERVICE_HOST", "127.0.0.1"),
        ("PILOTLIGHT_PORT_7411_TCP_PROTO", "tcp"),
    ];
    check("", &of_a_service).assert_status(0);
}

#[test]
fn rule_in_a_variable_keeps_its_commas_within_braces() {
    for rules in [r#"{comm="a,b", comm!="c"}"#, r#"{comm="a"},{comm="b"}"#, "comm=a,comm=b\ncomm=c"]
    {
        check("", &[("PILOTLIGHT_EXCLUDE", rules)]).assert_status(0);
    }
}

#[test]
fn checking_the_config_writes_nothing() {
    let files = Scratch::new();
    check(&format!("data-dir = \"{}\"", files.path("data")), &[]).assert_status(0);
    assert_eq!(files.names(), [""; 0]);
}

#[test]
fn completions_offer_commands_and_options() {
    for shell in ["bash", "zsh", "fish"] {
        let output = run(pilotlight().args(["completions", shell]));
        assert!(output.assert_status(0).stdout.contains("fail-above"), "{shell}");
    }
    let files = Scratch::new();
    let script = files.write("script", run(pilotlight().args(["completions", "bash"])).stdout);
    let complete = r#"
        . "$0"; COMP_WORDS=(pilotlight "$@"); COMP_CWORD=$#
        _pilotlight pilotlight "${COMP_WORDS[$#]}" "${COMP_WORDS[$# - 1]}"
        echo "${COMPREPLY[@]}""#;
    for (typed, offer) in [(&["qu"][..], "query\n"), (&["agent", "--reten"], "--retention\n")] {
        let output = run(Command::new("bash").args(["-c", complete, &script]).args(typed));
        assert_eq!(output.assert_status(0).stdout, offer);
    }
}

#[test]
fn setting_that_would_be_altered_or_passed_over_is_refused() {
    let rule = r#"unit="vault.service""#;
    check("", &[("PILOTLIGHT_EXCLUDES", rule)]).assert_status(2).assert_explains("EXCLUDES");
    check("", &[("PILOTLIGHT_PORT", "tcp://127.0.0.1:7411")]).assert_status(0);

    let (files, pid) = (Scratch::new(), std::process::id().to_string());
    let check_bytes = |config: &[u8], label: &[u8]| {
        let mut command = pilotlight();
        command.args(["agent", "-p", &pid, "--check-config", "--config"]);
        run(command
            .arg(files.write("toml", config))
            .env("PILOTLIGHT_LABEL", OsStr::from_bytes(label)))
    };
    check_bytes(b"# Z\xfcrich\nwindow = '5s'", b"").assert_status(0);
    check_bytes(b"\nlabel = 'city=Z\xfcrich'", b"").assert_status(2).assert_explains("line 2");
    check_bytes(b"", b"city=Z\xfcrich").assert_status(2).assert_explains("PILOTLIGHT_LABEL");
}
