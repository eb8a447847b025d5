//! Reads a profile from a file of any format that we know, told apart by its contents.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::Result;
use model::{Profile, in_words, problem};

use crate::allowance::Allowance;
use crate::bare::Parsed;
use crate::folded::{self, FORMATS};
use crate::legacy::{gperftools_cpu, gperftools_heap, jemalloc};
use crate::{cpuprofile, html, json, perf_script, pprof, speedscope, unread};

/// Packed or unpacked.
pub const MAX_INPUT_BYTES: u64 = 256 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// `-` is standard input.
pub fn open(path: &Path) -> Result<File> {
    // Opening it again by name would need the permission of whoever made the pipe.
    let standard_input = || std::io::stdin().as_fd().try_clone_to_owned().map(File::from);
    if path == "-" { standard_input() } else { File::open(path) }.map_err(unreadable)
}

pub fn unreadable(error: std::io::Error) -> anyhow::Error {
    problem(in_words(&error), "check the path, and that you may read it")
}

/// `start` is what has been read of `file`.
pub(crate) fn read(start: &[u8], file: File) -> Result<Parsed> {
    if file.metadata()?.len() > MAX_INPUT_BYTES {
        return Err(too_large());
    }
    parse_file(&read_within_limit(start.chain(file)).map_err(unreadable)?.ok_or_else(too_large)?)
}

fn read_within_limit(source: impl Read) -> std::io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    source.take(MAX_INPUT_BYTES + 1).read_to_end(&mut bytes)?;
    Ok((bytes.len() as u64 <= MAX_INPUT_BYTES).then_some(bytes))
}

fn too_large() -> anyhow::Error {
    let cause = "it is larger than the limit of 256 MiB, packed or unpacked";
    problem(cause, "split it, or record a shorter time")
}

/// Bare addresses stay bare.
pub fn parse(bytes: &[u8]) -> Result<Profile> {
    Ok(parse_file(bytes)?.profile)
}

/// Packed pprof that another host has sent. It takes at most eight times `max_unpacked_bytes`.
pub fn parse_pprof(packed: &[u8], max_unpacked_bytes: usize) -> Result<Profile> {
    let (mut bytes, unpacker) = (Vec::new(), flate2::read::MultiGzDecoder::new(packed));
    unpacker.take(max_unpacked_bytes as u64 + 1).read_to_end(&mut bytes)?;
    anyhow::ensure!(bytes.len() <= max_unpacked_bytes, "it is too large");
    let allowance = Allowance::for_file(packed.len()).at_most(8 * max_unpacked_bytes);
    Ok(pprof::read(&bytes, allowance)?.profile)
}

fn parse_file(bytes: &[u8]) -> Result<Parsed> {
    let allowance = Allowance::for_file(bytes.len());
    if !bytes.starts_with(&GZIP_MAGIC) {
        return parse_unpacked(bytes, allowance);
    }
    parse_unpacked(&unpacked(bytes)?, allowance)
}

fn unpacked(bytes: &[u8]) -> Result<Vec<u8>> {
    let unpacked = read_within_limit(flate2::read::MultiGzDecoder::new(bytes));
    let unpacked = unpacked.map_err(|error| {
        problem(format!("its gzip data is damaged or cut off: {error}"), "copy or record it again")
    })?;
    unpacked.ok_or_else(too_large)
}

fn parse_unpacked(bytes: &[u8], mut allowance: Allowance) -> Result<Parsed> {
    // They are held, and gone through several times.
    allowance.spend(2 * bytes.len())?;
    if gperftools_cpu::is_profile(bytes) {
        return gperftools_cpu::read(bytes, allowance);
    }
    if pprof::is_pprof(bytes) {
        return pprof::read(bytes, allowance);
    }
    let text = model::text::decode(bytes);
    if text.contains('\0') || unread::has_binary_magic(bytes) {
        return Err(unread::binary(bytes));
    }
    parse_text(&text, allowance)
}

fn parse_text(text: &str, allowance: Allowance) -> Result<Parsed> {
    let start = text.trim_start().chars().take(16).collect::<String>().to_lowercase();
    if start.starts_with("<!doctype html") || start.starts_with("<html") {
        let empty = || problem("it is a web page with none of our profiles inside", FORMATS);
        return pprof::read(&unpacked(&html::packed_profile(text).ok_or_else(empty)?)?, allowance);
    }
    if gperftools_heap::is_profile(text) {
        return gperftools_heap::read(text, allowance);
    }
    if jemalloc::is_profile(text) {
        return jemalloc::read(text, allowance);
    }
    let profile = if json::is_object(text) {
        match json::kind(text)? {
            json::Kind::Speedscope => speedscope::read(text, allowance),
            json::Kind::CpuProfile => cpuprofile::read(text, allowance),
            json::Kind::Other => Err(unread::json(text)),
        }
    } else if let Some(refusal) = unread::text(text) {
        Err(refusal)
    } else if perf_script::is_perf_script(text) {
        perf_script::read(text, allowance)
    } else {
        folded::read(text, allowance)
    };
    profile.map(Parsed::from)
}

/// Merges profiles from files. Folded stacks say nothing of their event, so they stay one of their own.
pub fn merge(profiles: Vec<Profile>) -> Profile {
    let sum = profiles.into_iter().reduce(|mut merged, profile| {
        merged.merge(&profile);
        merged
    });
    let mut merged = sum.unwrap_or_default();
    merged.tell_namesakes_apart();
    merged
}
