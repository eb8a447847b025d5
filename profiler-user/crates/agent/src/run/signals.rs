//! The signals that ask a command to stop.

use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

pub struct StopSignals([unix::Signal; 3]);

impl StopSignals {
    /// From here on, these signals no longer end the process. Call it inside a runtime.
    pub fn catch() -> std::io::Result<Self> {
        std::sync::LazyLock::force(&WAS_STARTED_BY_NOHUP);
        Ok(Self([
            unix::signal(SignalKind::interrupt())?,
            unix::signal(SignalKind::terminate())?,
            unix::signal(SignalKind::hangup())?,
        ]))
    }

    pub async fn next(&mut self) -> Signal {
        let [interrupt, terminate, hangup] = &mut self.0;
        loop {
            tokio::select! {
                _ = interrupt.recv() => return Signal::INT,
                _ = terminate.recv() => return Signal::TERM,
                _ = hangup.recv() => if !*WAS_STARTED_BY_NOHUP { return Signal::HUP },
            }
        }
    }
}

static WAS_STARTED_BY_NOHUP: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
    let ignored = host::procfs::status_line("self", "SigIgn")
        .and_then(|mask| u64::from_str_radix(&mask, 16).ok());
    ignored.is_some_and(|mask| mask & 1 << (libc::SIGHUP - 1) != 0)
});
