//! What to run in the guest, and on what.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};

pub const DEFAULT_KERNEL: &str = "6.1";
pub struct Options {
    pub kernel: String,
    pub cpus: u32,
    pub memory: &'static str,
    pub timeout: Duration,
    pub files: Vec<PathBuf>,
    pub runtime: Option<String>,
    pub shell: Option<String>,
    pub filters: Vec<String>,
}

impl Options {
    pub fn parse(arguments: &[String]) -> Result<Self> {
        let mut options = Self {
            kernel: DEFAULT_KERNEL.to_owned(),
            cpus: 2,
            memory: "2G",
            timeout: Duration::from_secs(900),
            files: Vec::new(),
            runtime: None,
            shell: None,
            filters: Vec::new(),
        };
        let mut arguments = arguments.iter().cloned().peekable();
        while let Some(argument) = arguments.next() {
            let mut value =
                || arguments.next().with_context(|| format!("{argument} needs a value"));
            match argument.as_str() {
                "--kernel" => options.kernel = value()?,
                "--cpus" => options.cpus = value()?.parse().context("--cpus takes a number")?,
                "--timeout" => {
                    let seconds = value()?.parse().context("--timeout takes seconds")?;
                    options.timeout = Duration::from_secs(seconds);
                }
                // A runtime's files are there twice while the guest unpacks them.
                "--runtime" => (options.runtime, options.memory) = (Some(value()?), "4G"),
                "--shell" => options.shell = Some(value()?),
                "--file" => {
                    options.files.push(value()?.into());
                    while let Some(path) = arguments.next_if(|next| !next.starts_with("--")) {
                        options.files.push(path.into());
                    }
                }
                flag if flag.starts_with('-') => {
                    bail!("vm has no option {flag}\n  try: cargo xtask help")
                }
                _ => options.filters.push(argument),
            }
        }
        Ok(options)
    }
}
