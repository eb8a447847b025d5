//! The `till` workloads: a service with one planted wait and an idle pool, in each language.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::time::Duration;

use super::process::Process;
use super::scratch::Scratch;
use super::workload::{build_in, workload};

pub const LANGUAGES: [&str; 4] = ["c", "java", "python", "go"];

/// A mode, its function, and the reason for which that waits.
pub const FAULTS: [[&str; 3]; 3] = [
    ["lock", "debit", "lock"],
    ["downstream", "fetch_quote", "network"],
    ["disk", "save_receipt", "disk"],
];

pub struct Tills {
    /// A file system that is slow to sync. It is mounted where only it can see, and goes with it.
    disk: Process,
    folder: Scratch,
    downstream: u16,
}

impl Tills {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let downstream = listener.local_addr().unwrap().port();
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                std::thread::spawn(move || {
                    while client.read_exact(&mut [0]).is_ok() {
                        std::thread::sleep(Duration::from_millis(60));
                        let _ = client.write_all(b"!");
                    }
                });
            }
        });
        let (folder, daemon) = (Scratch::new(), workload("hanging"));
        std::fs::create_dir(folder.path("disk")).unwrap();
        let disk = Process::spawn(Command::new("unshare").args([
            "--mount",
            &daemon,
            &folder.path("disk"),
            &daemon,
        ]));
        disk.await_output("stdout", "ready");
        Self { disk, folder, downstream }
    }

    /// Builds the program if it is not built yet.
    pub fn command(&self, language: &str, mode: &str, seconds: f64) -> Vec<String> {
        let folder = self.folder.folder();
        let (script, program) = match language {
            "c" => ("", workload("till")),
            "java" => (
                "[ -e Till.class ] || javac -d . $SOURCES/Till.java",
                format!("java -cp {folder} Till"),
            ),
            "python" => ("cp $SOURCES/till.py .", format!("/usr/bin/python3 {folder}/till.py")),
            _ => ("[ -e till ] || go build -o till $SOURCES/till.go", format!("{folder}/till")),
        };
        build_in(folder, script);
        let place = if mode == "downstream" {
            self.downstream.to_string()
        } else {
            format!("/proc/{}/root{folder}/disk/receipts", self.disk.pid())
        };
        format!("{program} {mode} {seconds} {place}").split(' ').map(String::from).collect()
    }
}
