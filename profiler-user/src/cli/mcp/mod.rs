//! `pilotlight mcp`: a Model Context Protocol server on standard input and output.

mod server;
mod tools;

use std::path::PathBuf;

use anyhow::Result;
use model::usage;
use rmcp::ServiceExt;

use super::agents::LISTS;
use super::files;
use super::frames::{SourceRoots, TableFrames};
use super::recordings::Recordings;
use super::source::Source;
use server::Server;
use tools::Tools;

#[derive(clap::Args)]
#[command(
    after_help = "Its tools only read: services, top_functions, callers, diff and hot_lines."
)]
pub struct Arguments {
    /// Answer from these profiles, and not from history
    #[arg(value_name = "FILE", conflicts_with_all = ["data_dir", LISTS])]
    files: Vec<PathBuf>,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    recordings: Recordings,
    #[command(flatten)]
    frames: TableFrames,
    #[command(flatten)]
    sources: SourceRoots,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let Arguments { files, source, recordings, frames, sources } = arguments;
    if files.iter().any(|path| path.as_os_str() == "-") {
        return Err(usage("standard input carries the protocol", "name a file"));
    }
    let files = (!files.is_empty()).then(|| files::read_apart(&files, &recordings)).transpose()?;
    let tools = Tools { files, source, hiding: frames.hiding(), sources: sources.finder() };
    agent::block_on(async {
        Server::new(tools)
            .serve((tokio::io::stdin(), tokio::io::stdout()))
            .await?
            .waiting()
            .await?;
        Ok(0)
    })
}
