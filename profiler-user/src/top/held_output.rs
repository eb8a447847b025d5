//! Holds back what we and our command print while the table has the terminal, and prints it afterwards.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;

const MAX_BYTES: usize = 1 << 20;
/// A child that outlives us keeps the pipe open.
const PATIENCE: Duration = Duration::from_millis(200);

#[derive(Default)]
struct Tail {
    bytes: VecDeque<u8>,
    dropped: usize,
}

pub struct HeldOutput {
    /// Each standard stream that was a terminal, and a copy of it.
    originals: Vec<(RawFd, OwnedFd)>,
    tail: Arc<Mutex<Tail>>,
    ended: mpsc::Receiver<()>,
}

fn redirect(stream: RawFd, to: BorrowedFd) -> io::Result<()> {
    // SAFETY: `stream` is a standard one, which nothing owns, and it stays open.
    (unsafe { libc::dup2(to.as_raw_fd(), stream) } >= 0)
        .then_some(())
        .ok_or_else(io::Error::last_os_error)
}

impl HeldOutput {
    /// A command that is started afterwards reads nothing from the terminal, whose keys are ours.
    pub fn start() -> io::Result<Self> {
        let ((mut reader, writer), nothing) = (io::pipe()?, File::open("/dev/null")?);
        let (tail, (at_end, ended)) = (Arc::new(Mutex::new(Tail::default())), mpsc::channel());
        let mut held = Self { originals: Vec::new(), tail: tail.clone(), ended };
        std::thread::spawn(move || {
            let mut chunk = [0; 8192];
            while let Ok(length @ 1..) = reader.read(&mut chunk) {
                let mut tail = tail.lock().unwrap_or_else(PoisonError::into_inner);
                tail.bytes.extend(&chunk[..length]);
                let excess = tail.bytes.len().saturating_sub(MAX_BYTES);
                tail.bytes.drain(..excess);
                tail.dropped += excess;
            }
            drop(at_end);
        });
        for (stream, to) in [
            (io::stdin().as_fd(), nothing.as_fd()),
            (io::stdout().as_fd(), writer.as_fd()),
            (io::stderr().as_fd(), writer.as_fd()),
        ] {
            if stream.is_terminal() {
                held.originals.push((stream.as_raw_fd(), stream.try_clone_to_owned()?));
                redirect(stream.as_raw_fd(), to)?;
            }
        }
        Ok(held)
    }

    /// What standard output was.
    pub(super) fn terminal(&self) -> io::Result<File> {
        let output = self.originals.iter().find(|(stream, _)| *stream == libc::STDOUT_FILENO);
        Ok(output.ok_or(io::ErrorKind::NotFound)?.1.try_clone()?.into())
    }
}

impl Drop for HeldOutput {
    fn drop(&mut self) {
        self.originals
            .iter()
            .for_each(|(stream, original)| drop(redirect(*stream, original.as_fd())));
        let _ = self.ended.recv_timeout(PATIENCE);
        let mut tail =
            std::mem::take(&mut *self.tail.lock().unwrap_or_else(PoisonError::into_inner));
        if tail.dropped > 0 {
            let dropped = model::text::size(tail.dropped as u64);
            log::warn!(
                "the first {dropped} of output are left out; redirect the command's to keep it all"
            );
        }
        let bytes = tail.bytes.make_contiguous();
        let _ = self.terminal().and_then(|mut terminal| terminal.write_all(bytes));
    }
}
