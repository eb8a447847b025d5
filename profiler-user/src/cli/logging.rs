//! Messages go to standard error, around the progress line.

use std::io::Write;
use std::sync::LazyLock;

use indicatif::MultiProgress;
use log::{Level, LevelFilter, Log, Metadata, Record};

pub static TERMINAL: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

struct Logger;

pub fn start(verbosity: u8) {
    let _ = log::set_logger(&Logger);
    let levels = [LevelFilter::Warn, LevelFilter::Info, LevelFilter::Debug, LevelFilter::Trace];
    log::set_max_level(levels[usize::from(verbosity).min(levels.len() - 1)]);
}

/// Unlike `eprintln!`, this survives a closed standard error.
pub fn say(text: &str) {
    TERMINAL.suspend(|| drop(std::io::stderr().write_all(format!("{text}\n").as_bytes())));
}

fn is_from_bpf(metadata: &Metadata) -> bool {
    metadata.target().starts_with("programs")
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("pilotlight") || is_from_bpf(metadata)
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let prefix = match record.level() {
            _ if is_from_bpf(record.metadata()) => "bpf",
            Level::Error => "error",
            Level::Warn => "warning",
            Level::Info => "note",
            Level::Debug | Level::Trace => "debug",
        };
        say(&format!("{prefix}: {}", model::text::printable(&record.args().to_string())));
    }

    fn flush(&self) {}
}
