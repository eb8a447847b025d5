//! The agent on a binary with 1 GiB of DWARF, which it must name from the symbol table.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

use super::agent::{Agent, BUDGET_MEBIBYTES};
use super::process::Process;
use super::report::Figure;
use super::setup::Bench;
use crate::gcc;

const DEBUG_INFO_BYTES: u64 = 1 << 30;

pub fn measure(bench: &Bench) -> Result<Vec<Figure>> {
    let program = bench.folder.join("large");
    gcc::compile("profiler-user/tests/workloads/deep.c", &["-g"], &program)?;
    pad_debug_info(&program)?;

    let agent = Agent::start(bench, "large-debug-info", &[])?;
    let work = Process::spawn(agent.cgroup.command(&program).args(["1", "10000"]))?;
    let peak = agent.peak_mebibytes(Duration::from_secs(10))?;
    work.finish()?;
    let named = agent.share(";main;descend;bottom")?;
    Ok(vec![
        Figure::one("peak memory", "MiB", peak).at_most(BUDGET_MEBIBYTES),
        Figure::one("samples with true names", "%", named).at_least(98.0),
        Figure::one("samples lost", "", agent.metric("pilotlight_samples_lost_total")?)
            .at_most(0.0),
    ])
}

/// Moves `.debug_info` to the end of a 64-bit ELF file, and lets it run on into a hole.
fn pad_debug_info(program: &Path) -> Result<()> {
    let elf = fs::read(program)?;
    let number = |at: usize, width: usize| {
        elf[at..at + width].iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte))
    };
    let (e_shoff, e_shnum, e_shstrndx) = (number(0x28, 8), number(0x3c, 2), number(0x3e, 2));
    let (sh_offset, sh_size) = (0x18, 0x20);
    let header = |index| e_shoff + index * 64;
    let names = number(header(e_shstrndx) + sh_offset, 8);
    let mut headers = (0..e_shnum).map(header);
    let section = headers.find(|&at| elf[names + number(at, 4)..].starts_with(b".debug_info\0"));
    let section = section.context("the compiler wrote no .debug_info")?;

    let end = elf.len() as u64;
    let file = File::options().write(true).open(program)?;
    file.write_all_at(&elf[number(section + sh_offset, 8)..][..number(section + sh_size, 8)], end)?;
    file.write_all_at(&end.to_le_bytes(), (section + sh_offset) as u64)?;
    file.write_all_at(&DEBUG_INFO_BYTES.to_le_bytes(), (section + sh_size) as u64)?;
    Ok(file.set_len(end + DEBUG_INFO_BYTES)?)
}
