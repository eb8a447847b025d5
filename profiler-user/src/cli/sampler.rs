//! `pilotlight sampler`

use std::path::PathBuf;

use anyhow::Result;
use host::Account;

use super::output::Destination;

#[derive(clap::Args)]
#[command(
    after_help = "Start a service with LD_PRELOAD set to the file's full path, and the agent takes its heap."
)]
pub struct Arguments {
    /// Where to write it. Under this name, the agent finds it as soon as it is loaded
    #[arg(short, long, value_name = "FILE", default_value = engine::SAMPLER_NAME)]
    output: PathBuf,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let destination = Destination::check(&arguments.output, Account::behind_sudo().as_ref())?;
    destination.write(|out| out.write_all(&sampler::LIBRARY)).map(|()| 0)
}
