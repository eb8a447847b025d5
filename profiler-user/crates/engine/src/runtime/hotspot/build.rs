//! Tells from libjvm's file whether it is a HotSpot, and where its variables are.

use std::sync::{Arc, Once};

use object::{Object, ObjectSection};

use super::continuations;
use super::structs::{Exports, PREFIX, SYMBOLS};
use super::stub_names::LIST_SYMBOL;
use crate::runtime::image::Image;
use crate::runtime::kind::Recognized;

pub struct HotSpot {
    /// With its version, if it states one. That is only for people to read.
    pub name: String,
    /// In the file's own layout.
    pub variables: Variables,
    /// For a fault that shows only in a running JVM's tables.
    pub notice: Once,
}

#[derive(Clone, Copy, Default)]
pub struct Variables {
    pub exports: Exports,
    /// The others are absent when the file has no symbol table.
    pub stub_list: Option<u64>,
    pub continuations: continuations::Variables,
}

impl Variables {
    pub fn moved_by(mut self, bias: u64) -> Self {
        let local = self.stub_list.iter_mut().chain(self.continuations.iter_mut().flatten());
        for address in self.exports.iter_mut().chain(local) {
            *address = address.wrapping_add(bias);
        }
        self
    }
}

impl HotSpot {
    pub fn give_notice(&self, cause: &str) {
        self.notice.call_once(|| log::warn!("{} shows only native frames: {cause}", self.name));
    }
}

pub fn recognize(image: &Image) -> Option<Recognized> {
    image.symbol(&format!("{PREFIX}{}", SYMBOLS[0]))?;
    Some(examine(image).map(|build| Arc::new(build) as _))
}

fn examine(image: &Image) -> Result<HotSpot, String> {
    let constants = image.elf.section_by_name(".rodata").and_then(|section| section.data().ok());
    let name = match constants.and_then(major_version) {
        Some(major) => format!("HotSpot {major}"),
        None => "HotSpot".into(),
    };
    let mut exports = Exports::default();
    for (address, symbol) in exports.iter_mut().zip(SYMBOLS) {
        let symbol = format!("{PREFIX}{symbol}");
        *address = image.symbol(&symbol).ok_or(format!("{name} does not export {symbol}"))?.start.0;
    }
    let [stub_list] = image.local_addresses([LIST_SYMBOL]);
    let continuations = image.local_addresses(continuations::SYMBOLS);
    Ok(HotSpot {
        name,
        variables: Variables { exports, stub_list, continuations },
        notice: Once::new(),
    })
}

/// From the line that `java -Xinternalversion` prints. Up to JDK 8, the VM has a number of its own.
fn major_version(constants: &[u8]) -> Option<u32> {
    const LINE: &str =
        r"(?-u) VM \(([0-9]{1,3})[ -(*-~]{0,99}\) for linux-(?:[ -~]{0,99}? \(1\.([0-9])\.)?";
    let found = regex::bytes::Regex::new(LINE).ok()?.captures(constants)?;
    str::from_utf8(found.get(2).or(found.get(1))?.as_bytes()).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_is_that_of_java_and_not_of_the_vm() {
        for (line, expected) in [
            ("A VM (25.472-b08) for linux-amd64 JRE (B 8.90) (1.8.0_472-b08), built", Some(8)),
            ("A VM (25.0.2+10) for linux-amd64 JRE (25.0.2+10), built\0 (1.2.3)", Some(25)),
            ("A VM (28-ea+18) for linux-aarch64 JRE (28-ea+18), built", Some(28)),
            ("A VM () for linux-amd64", None),
        ] {
            assert_eq!(major_version(line.as_bytes()), expected, "{line}");
        }
    }
}
