//! `pilotlight top`, in a real terminal and in a pipe.

use crate::odd_names::odd_chain;
use crate::support::agent::{Agent, ROOM};
use crate::support::host::{binary, pilotlight};
use crate::support::process::run;
use crate::support::scratch::Scratch;
use crate::support::terminal::Terminal;
use crate::support::wait;
use crate::support::workload::{ENDLESS, start_chain, workload};

/// Runs `top`, and then says how it ended and whether the terminal's modes are as before.
fn top(arguments: &str) -> Terminal {
    Terminal::run(&format!(
        r#"echo before; modes=$(stty -g); {} top {arguments}
        echo "status $?, $([ "$modes" = "$(stty -g)" ] && echo restored || echo raw)""#,
        binary()
    ))
}

#[track_caller]
fn assert_restored(terminal: &Terminal, status: u8) -> String {
    let screen = terminal.await_screen(|screen| screen.contains("status "));
    assert!(screen.contains(&format!("status {status}, restored")) && screen.starts_with("before"));
    assert_eq!(terminal.ask(&["display", "-p", "#{alternate_on} #{cursor_flag}"]), "0 1\n");
    screen
}

/// The two percentages in the row that ends with `name`.
fn shares(screen: &str, name: &str) -> Option<[f64; 2]> {
    let row =
        screen.lines().find(|line| line.contains('%') && line.ends_with(&format!(" {name}")))?;
    let mut numbers = row.split_whitespace().map(|word| word.strip_suffix('%')?.parse().ok());
    Some([numbers.next()??, numbers.next()??])
}

fn is_hottest(screen: &str, name: &str) -> bool {
    shares(screen, name).is_some_and(|[own, _]| own > 80.0)
}

#[test]
fn keys_lead_to_totals_callers_callees_and_processes() {
    let chain = start_chain("chain");
    let terminal = top(&format!("{} -p {}", ROOM.join(" "), chain.pid()));
    let screen = terminal.await_screen(|screen| is_hottest(screen, "inner"));
    assert!(screen.lines().nth(4).unwrap().ends_with(" inner"));

    // A screen can be caught half drawn, so each wait is for all that it must show.
    terminal.press(&["s"]);
    terminal.await_screen(|screen| {
        screen.contains("▼total") && shares(screen, "outer") == Some([0.0, 100.0])
    });

    terminal.press(&["/", "m", "i", "d", "d", "l", "e", "Enter"]);
    terminal.await_screen(|screen| {
        let is_filtered = shares(screen, "middle").is_some() && shares(screen, "inner").is_none();
        is_filtered && screen.contains("`middle`") && screen.contains("quit")
    });
    for (key, heading, neighbour) in
        [("Enter", "Callers of middle", "outer"), ("c", "Callees of middle", "inner")]
    {
        terminal.press(&[key]);
        terminal.await_screen(|screen| {
            screen.contains(heading)
                && shares(screen, neighbour).is_some_and(|[_, all]| all == 100.0)
        });
        terminal.press(&["BSpace"]);
    }

    let process = format!("chain ({})", chain.pid());
    terminal.press(&["p"]);
    terminal.await_screen(|screen| shares(screen, &process).is_some_and(|[_, all]| all == 100.0));
    terminal.press(&["Enter"]);
    terminal.await_screen(|screen| screen.contains(&format!("Functions in {process}")));
    terminal.press(&["q"]);
    assert_restored(&terminal, 0);
}

#[test]
fn pause_holds_the_table_while_the_target_goes_idle() {
    let chain = start_chain("chain");
    let terminal = top(&format!("--over 1s -p {}", chain.pid()));
    terminal.await_screen(|screen| is_hottest(screen, "inner"));
    terminal.press(&["Space"]);
    let paused = terminal.await_screen(|screen| screen.contains("PAUSED"));
    chain.await_cpu_time(std::time::Duration::from_millis(1500));
    chain.signal(libc::SIGSTOP);
    assert_eq!(terminal.screen(), paused);
    terminal.press(&["Space"]);
    terminal.await_screen(|screen| screen.contains("the target is idle"));
}

#[test]
fn terminal_is_restored_however_top_ends() {
    let chain = start_chain("chain");
    for ending in ["C-c", "TERM", "QUIT"] {
        let terminal = top(&format!("-p {}", chain.pid()));
        terminal.await_screen(|screen| screen.contains("pilotlight top"));
        if ending == "C-c" {
            terminal.press(&[ending]);
        } else {
            let shell = terminal.ask(&["display", "-p", "#{pane_pid}"]);
            let kill = format!("kill -{ending} $(cat /proc/{0}/task/{0}/children)", shell.trim());
            run(std::process::Command::new("sh").args(["-c", &kill])).assert_status(0);
        }
        assert_restored(&terminal, 0);
    }
    assert!(assert_restored(&top("-p 4194303"), 1).contains("no such process"));
}

#[test]
fn top_ends_when_its_terminal_hangs_up_without_a_signal() {
    let (chain, files) = (start_chain("chain"), Scratch::new());
    let (pid, status) = (chain.pid(), files.path("status"));
    // The signal goes to the session's leader, which ignores it.
    let terminal =
        Terminal::run(&format!("trap '' HUP; {} top -p {pid}; echo $? > {status}", binary()));
    terminal.await_screen(|screen| is_hottest(screen, "inner"));
    drop(terminal);
    let written = || std::fs::read_to_string(&status).ok().filter(|text| text.ends_with('\n'));
    assert_eq!(wait::until_some("top to end", written), "1\n", "its last table has nowhere to go");
}

#[test]
fn output_of_a_command_comes_after_the_table_with_its_status() {
    let terminal = top(&format!("-- sh -c 'echo spoken; {} 400; exit 7'", workload("chain")));
    let screen = assert_restored(&terminal, 7);
    assert!(screen.contains("spoken") && is_hottest(&screen, "inner"));
}

#[test]
fn escapes_in_names_stay_text() {
    let files = Scratch::new();
    let script = files.write("script", odd_chain(&files));
    let terminal = top(&format!("-- sh {script} {ENDLESS}"));
    terminal.await_screen(|screen| {
        is_hottest(screen, "line break\u{fffd}[2J\u{fffd}") && screen.contains("pilotlight top")
    });
    terminal.press(&["p"]);
    terminal.await_screen(|screen| screen.contains("p;q \"r\" \u{fffd}\u{fffd}\\ ("));
    terminal.press(&["q"]);
    assert_restored(&terminal, 0);
}

#[test]
fn agent_is_followed_and_its_end_is_shown() {
    let chain = start_chain("chain");
    let agent = Agent::start(&["-F", "199", "--window", "500ms", "-p", &chain.pid()]);
    agent.await_profile(|profile| profile.total() >= 100);
    let terminal = top(&format!("--agent {}", agent.url()));
    terminal.await_screen(|screen| is_hottest(screen, "inner"));
    let piped = run(pilotlight().args(["top", "--agent", &agent.url()]));
    assert!(is_hottest(&piped.assert_status(0).stdout, "inner"), "{}", piped.stdout);

    agent.stop();
    terminal.await_screen(|screen| {
        screen.contains("cannot reach the agent") && is_hottest(screen, "inner")
    });
    terminal.press(&["q"]);
    assert_restored(&terminal, 0);
}

#[test]
fn pipe_gets_one_plain_table() {
    let piped = run(pilotlight().args(["top", "--", &workload("chain"), "400"]));
    let table = &piped.assert_status(0).stdout;
    assert!(is_hottest(table, "inner") && !table.contains('\x1b'), "{table}");
}
