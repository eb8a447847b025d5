//! Tells from libjvm's file whether it is a HotSpot that we can read.

use std::sync::{Arc, Once};

use object::{Object, ObjectSection};

use super::streams::Coding;
use super::structs::{Exports, PREFIX, SYMBOLS};
use super::stub_names::LIST_SYMBOL;
use crate::runtime::image::Image;
use crate::runtime::kind::Recognized;

pub struct HotSpot {
    pub major: u32,
    pub coding: Coding,
    /// Compiled code is freed by a thread of its own, and not by the collector.
    pub has_sweeper: bool,
    /// In the file's own layout.
    pub exports: Exports,
    /// The same. Absent when the file has no symbol table.
    pub stub_list: Option<u64>,
    /// For a fault that shows only in a running JVM's tables.
    pub notice: Once,
}

impl HotSpot {
    pub fn give_notice(&self, cause: &str) {
        let major = self.major;
        self.notice.call_once(|| log::warn!("HotSpot {major} shows only native frames: {cause}"));
    }
}

pub fn recognize(image: &Image) -> Option<Recognized> {
    image.symbol(&format!("{PREFIX}{}", SYMBOLS[0]))?;
    Some(examine(image).map(|build| Arc::new(build) as _))
}

fn examine(image: &Image) -> Result<HotSpot, String> {
    if !cfg!(target_arch = "x86_64") {
        return Err("HotSpot is read only on x86-64".into());
    }
    let constants = image.elf.section_by_name(".rodata").and_then(|section| section.data().ok());
    let major = constants.and_then(major_version).ok_or("this JVM does not state its version")?;
    let (coding, has_sweeper) = match major {
        17 => (Coding::WithZeros, true),
        21 => (Coding::WithoutZeros, false),
        _ => return Err(format!("it is HotSpot {major}, and only 17 and 21 are known")),
    };
    let mut exports = Exports::default();
    for (address, name) in exports.iter_mut().zip(SYMBOLS) {
        let name = format!("{PREFIX}{name}");
        *address = image.symbol(&name).ok_or(format!("this JVM does not export {name}"))?.start.0;
    }
    let stub_list = image.local_symbol(LIST_SYMBOL).map(|list| list.start.0);
    Ok(HotSpot { major, coding, has_sweeper, exports, stub_list, notice: Once::new() })
}

/// From the line that `java -Xinternalversion` prints.
fn major_version(constants: &[u8]) -> Option<u32> {
    let line =
        regex::bytes::Regex::new(r"(?-u) VM \(([0-9]{1,3})[ -(*-~]{0,99}\) for linux-").ok()?;
    str::from_utf8(&line.captures(constants)?[1]).ok()?.parse().ok()
}
