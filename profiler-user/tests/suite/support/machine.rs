//! A whole Debian machine in QEMU, with systemd. It reaches nothing but the one port that it is given.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};

use super::process::Process;
use super::scratch::Scratch;
use super::workload::build_in;

/// It is emulated.
const PATIENCE: Duration = Duration::from_secs(420);
/// Where it finds that port.
pub const GATE: &str = "10.0.2.97";

/// A file that `cargo xtask machine` has made.
pub fn prepared(name: &str) -> String {
    let path = format!("{}/../target/machine/{name}", env!("CARGO_MANIFEST_DIR"));
    assert!(std::path::Path::new(&path).exists(), "there is no {path}\n  try: cargo xtask machine");
    path
}

pub struct Machine {
    qemu: Process,
    port: u16,
    files: Scratch,
}

impl Machine {
    /// `script` fills a folder, which the machine has as /opt. `gate` is what its port 443 leads to.
    pub fn boot(script: &str, cpus: u32, gate: Option<(&str, u16)>) -> Self {
        let files = Scratch::new();
        files.write("console", "");
        build_in(
            files.folder(),
            &format!(
                "mkdir opt; (cd opt; {script}); mke2fs -q -t ext4 -d opt opt.disk 2G; rm -r opt"
            ),
        );
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let gate = gate
            .map(|(host, port)| format!(",guestfwd=tcp:{GATE}:443-cmd:busybox nc {host} {port}"));
        let network = format!(
            "user,model=virtio-net-pci,restrict=on,ipv6=off,net=10.0.0.0/16,host=10.0.2.2,dns=10.0.2.3,hostfwd=tcp:127.0.0.1:{port}-10.0.2.15:22{}",
            gate.unwrap_or_default()
        );
        let options = "-nodefaults -display none -accel tcg,thread=multi -cpu qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt -m 4G -serial file:console";
        let arguments = "root=/dev/vda rw console=ttyS0 loglevel=5 oops=panic mitigations=off tsc=reliable net.ifnames=0";
        let qemu = Process::spawn(
            Command::new("qemu-system-x86_64")
                .current_dir(files.folder())
                .args(options.split(' '))
                .args(["-smp", &cpus.to_string()])
                .args([
                    "-kernel",
                    &prepared("vmlinuz"),
                    "-initrd",
                    &prepared("initrd"),
                    "-append",
                    arguments,
                ])
                .args([
                    "-drive",
                    &format!("file={},format=raw,if=virtio,snapshot=on", prepared("disk")),
                ])
                .args([
                    "-drive",
                    "file=opt.disk,format=raw,if=virtio,readonly=on",
                    "-nic",
                    &network,
                ]),
        );
        let machine = Self { qemu, port, files };
        machine.until("test -e /opt/lost+found");
        machine
    }

    /// Its output, or that and its status if it fails.
    pub fn attempt(&self, script: &str) -> Result<String, String> {
        let mut output = Vec::new();
        let mut converse = || {
            let mut stream = TcpStream::connect(("127.0.0.1", self.port))?;
            stream.set_read_timeout(Some(PATIENCE))?;
            stream.write_all(script.as_bytes())?;
            stream.shutdown(Shutdown::Write)?;
            stream.read_to_end(&mut output)
        };
        let _ = converse();
        let output = String::from_utf8_lossy(&output);
        output.strip_suffix("\nstatus 0").map(Into::into).ok_or_else(|| output.to_string())
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        self.attempt(script).unwrap_or_else(|output| self.fail(script, &output))
    }

    /// Repeats it until it succeeds.
    #[track_caller]
    pub fn until(&self, script: &str) -> String {
        self.until_ok(script, || self.attempt(script))
    }

    #[track_caller]
    pub fn until_ok<T>(&self, what: &str, mut attempt: impl FnMut() -> Result<T, String>) -> T {
        let start = Instant::now();
        loop {
            match attempt() {
                Ok(result) => return result,
                Err(last) if start.elapsed() > PATIENCE || self.has_died() => {
                    self.fail(what, &last)
                }
                Err(_) => std::thread::sleep(Duration::from_secs(3)),
            }
        }
    }

    fn has_died(&self) -> bool {
        self.qemu.has_ended() || self.files.read("console").contains("Kernel panic")
    }

    #[track_caller]
    fn fail(&self, what: &str, output: &str) -> ! {
        let logs = self
            .attempt("journalctl -n 30 | cut -c -400; tail -n 20 /var/log/pods/*/*/*.log || true");
        let console = self.files.read("console");
        let last = Vec::from_iter(console.lines().rev().take(15));
        panic!("{what}\n{output}\n{}\n{}", logs.unwrap_or_default(), last.join("\n"));
    }

    pub fn reboot(&self) {
        let boot = self.run("cat /proc/sys/kernel/random/boot_id");
        let _ = self.attempt("systemctl reboot");
        self.until(&format!("test $(cat /proc/sys/kernel/random/boot_id) != {}", boot.trim()));
    }
}
