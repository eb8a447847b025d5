//! The headline workload: HTTP services in Java, Node, Python and Go under load, each of which
//! restarts once a minute, beside about twenty short processes a second.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::process::Process;
use crate::command::Checked;
use crate::{cargo, runtimes};

pub const SERVICE_LIFE: Duration = Duration::from_secs(60);
/// Each is started in the folder of [`build`], with a port.
const SERVICES: [&str; 4] =
    ["java -cp . com.shop.Shop", "node shop.js", "/usr/bin/python3 shop.py", "./shop"];
const SHORT_PROCESSES: &str = "while :; do ls -l /etc | sort | gzip; sleep 0.2; done";
/// A client rests this many times as long as it has waited, so the load suits the machine.
const REST: u32 = 3;
const MAX_CRASHES: usize = 5;

/// Puts the services' programs in `folder`.
pub fn build(folder: &Path) -> Result<()> {
    let script = r#"cp "$1/shop.js" "$1/shop.py" "$1/cart.py" .
        javac --release 17 -d . "$1/Shop.java"
        CGO_ENABLED=0 "$2/go" build "$1/shop.go""#;
    std::fs::create_dir_all(folder)?;
    let mut command = Command::new("sh");
    command.args(["-ec", script, "sh"]).current_dir(folder).env_remove("GOROOT");
    command.arg(cargo::workspace().join("profiler-user/tests/workloads"));
    command.arg(runtimes::newest_go()?).run()
}

/// Runs it for as long as `measure` takes. `shell` gives a shell in the folder of [`build`].
pub fn beside<T>(
    shell: impl Fn() -> Command + Sync,
    measure: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let start = |script: &str| Process::spawn(shell().args(["-c", script]));
    let (_short, is_over) = (start(SHORT_PROCESSES)?, AtomicBool::new(false));
    let keep_up = |service: &str, mut life: Duration| -> Result<()> {
        let mut crashes = 0;
        while !is_over.load(Ordering::Relaxed) {
            let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
            let process = start(&format!("exec {service} {}", address.port()))?;
            let (begun, mut has_answered) = (Instant::now(), false);
            while (begun.elapsed() < life || !has_answered) && !is_over.load(Ordering::Relaxed) {
                let asked = Instant::now();
                has_answered |= ask(address).is_ok();
                if !process.is_running() {
                    let why = process.finish().err().map(|error| error.to_string());
                    eprintln!("warning: `{service}` has ended early: {}", why.unwrap_or_default());
                    // Compilers that patch running code are not safe in an emulator.
                    crashes += 1;
                    ensure!(crashes <= MAX_CRASHES, "`{service}` keeps ending");
                    break;
                }
                sleep((REST * asked.elapsed()).clamp(Duration::from_millis(5), SERVICE_LIFE / 20));
            }
            life = SERVICE_LIFE;
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        // Their first lives differ, so that they take turns to restart.
        let keepers = Vec::from_iter(std::iter::zip(1.., SERVICES).map(|(turn, service)| {
            let life = SERVICE_LIFE * turn / SERVICES.len() as u32;
            scope.spawn(move || keep_up(service, life))
        }));
        let measured = measure();
        is_over.store(true, Ordering::Relaxed);
        keepers.into_iter().try_for_each(|keeper| keeper.join().expect("it does not panic"))?;
        measured
    })
}

pub fn ask(address: SocketAddr) -> std::io::Result<usize> {
    let mut stream = TcpStream::connect(address)?;
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    stream.read_to_end(&mut Vec::new())
}
