//! A real terminal: tmux, with a server of its own.

use std::os::unix::net::UnixStream;
use std::process::Command;

use super::host::forget_sudo;
use super::process::{Process, run};
use super::scratch::Scratch;
use super::wait;

pub struct Terminal {
    _server: Process,
    files: Scratch,
}

impl Terminal {
    /// Runs a shell script on a screen of 110 by 30, which stays after the script has ended.
    pub fn run(script: &str) -> Self {
        let files = Scratch::new();
        let mut server = Command::new("tmux");
        forget_sudo(&mut server).args(["-u", "-f", "/dev/null", "-S", &files.path("socket"), "-D"]);
        let terminal = Self { _server: Process::spawn(&mut server), files };
        // A client that is refused starts another server, which would outlive the test.
        wait::until("tmux to listen", || {
            UnixStream::connect(terminal.files.path("socket")).is_ok()
        });
        let script = terminal.files.write("script", format!("{script}\nread -r _"));
        terminal.ask(&["new-session", "-d", "-x", "110", "-y", "30", "sh", &script]);
        terminal
    }

    pub fn ask(&self, arguments: &[&str]) -> String {
        let mut client = Command::new("tmux");
        let answer = run(client.args(["-u", "-S", &self.files.path("socket")]).args(arguments));
        answer.assert_status(0);
        answer.stdout
    }

    /// Takes tmux's names of keys.
    pub fn press(&self, keys: &[&str]) {
        self.ask(&[&["send-keys"], keys].concat());
    }

    pub fn screen(&self) -> String {
        self.ask(&["capture-pane", "-p"])
    }

    #[track_caller]
    pub fn await_screen(&self, condition: impl Fn(&str) -> bool) -> String {
        wait::until_some("the screen to change", || {
            Some(self.screen()).filter(|screen| condition(screen))
        })
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the screen:\n{}", self.screen());
        }
    }
}
