//! What a recording says about itself. A file keeps this in its header, and a pipe in its first records.

use engine::{NATIVE, PROCESSORS, Processor};
use foldhash::HashMap;
use model::side_band::Fields;
use model::text::{shortened, until_nul};
use model::{Extras, KernelImage, without_deletion_mark};
use perf_event_open_sys::bindings as perf;

use super::attribute::{Attribute, flag};
use super::{
    BUILD_ID_BYTES, KERNEL, MISC_BUILD_ID_SIZE, RECORD_HEADER_BYTES, UPDATE_NAME, feature,
};

pub const MAX_ATTRIBUTES: usize = 4096;
const MAX_IDS: usize = 1 << 20;
const MAX_FILES: usize = 1 << 17;
const MAX_MODULES: usize = 4096;
const MAX_TEXT_BYTES: usize = 512;

#[derive(Default)]
pub struct Description {
    pub(super) attributes: Vec<Attribute>,
    /// An event has one ID for each CPU or thread on which it was opened.
    by_id: HashMap<u64, usize>,
    pub(super) build_ids: HashMap<std::path::PathBuf, Vec<u8>>,
    pub kernel: KernelImage,
    /// Empty if unknown.
    pub architecture: String,
    /// What to add to a sample's time to get Unix time.
    pub clock_offset_ns: Option<i64>,
    /// Its samples are in other files.
    pub(super) is_part_of_directory: bool,
}

fn text(bytes: &[u8]) -> String {
    shortened(&String::from_utf8_lossy(until_nul(bytes)), MAX_TEXT_BYTES).into()
}

fn string(fields: &mut Fields) -> Option<String> {
    let length = fields.u32()?;
    fields.bytes(length as usize).map(text)
}

impl Description {
    /// Absent for one that we cannot unwind.
    pub fn processor(&self) -> Option<&'static dyn Processor> {
        match &*self.architecture {
            "" => Some(NATIVE),
            name => PROCESSORS.into_iter().find(|processor| processor.abi().name == name),
        }
    }

    /// What its samples hold beside their stacks.
    pub fn extras(&self) -> Extras {
        let abi = self.processor().unwrap_or(NATIVE).abi();
        let sampled =
            || self.attributes.iter().filter(|one| !one.is_dummy()).map(|one| one.extras(abi));
        Extras {
            interrupted_registers: sampled().all(|extras| extras.interrupted_registers),
            user_registers: sampled().all(|extras| extras.user_registers),
            stack_bytes: sampled().map(|extras| extras.stack_bytes).max().unwrap_or(0),
        }
    }

    pub(super) fn add_attribute(&mut self, attribute: &[u8], ids: &[u8]) {
        let index = self.attributes.len();
        if index < MAX_ATTRIBUTES {
            let ids = ids.as_chunks().0.iter().take(MAX_IDS - self.by_id.len());
            self.by_id.extend(ids.map(|&id| (u64::from_le_bytes(id), index)));
            self.attributes.push(Attribute::parse(attribute));
        }
    }

    pub(super) fn update_event(&mut self, mut fields: Fields) -> Option<()> {
        let (kind, id) = (fields.u64()?, fields.u64()?);
        if let (UPDATE_NAME, Some(&index)) = (kind, self.by_id.get(&id)) {
            self.attributes[index].name = text(fields.0);
        }
        Some(())
    }

    pub(super) fn add_feature(&mut self, number: u64, mut fields: Fields) -> Option<()> {
        match number {
            feature::BUILD_IDS => {
                while !fields.0.is_empty() {
                    let (_kind, misc, size) = (fields.u32()?, fields.u16()?, fields.u16()?);
                    let body = fields.bytes(usize::from(size).checked_sub(RECORD_HEADER_BYTES)?)?;
                    self.add_build_id(misc.into(), Fields(body))?;
                }
            }
            feature::RELEASE => self.kernel.release = string(&mut fields)?,
            feature::ARCHITECTURE => self.architecture = string(&mut fields)?,
            feature::EVENT_NAMES => {
                let (count, attribute_bytes) = (fields.u32()?, fields.u32()?);
                for attribute in self.attributes.iter_mut().take(count as usize) {
                    fields.bytes(attribute_bytes as usize)?;
                    let ids = fields.u32()?;
                    attribute.name = string(&mut fields)?;
                    fields.bytes(8 * ids as usize)?;
                }
            }
            feature::DIRECTORY => self.is_part_of_directory = true,
            feature::CLOCK => {
                let (_version, _clock) = (fields.u32()?, fields.u32()?);
                self.clock_offset_ns = Some(fields.u64()?.wrapping_sub(fields.u64()?) as i64);
            }
            _ => {}
        }
        Some(())
    }

    pub(super) fn add_build_id(&mut self, misc: u32, mut fields: Fields) -> Option<()> {
        let (_machine, id) = (fields.u32()?, fields.bytes(BUILD_ID_BYTES + 4)?);
        let length = if misc & MISC_BUILD_ID_SIZE == 0 { u8::MAX } else { id[BUILD_ID_BYTES] };
        let (id, name) = (id[..BUILD_ID_BYTES.min(length.into())].to_vec(), until_nul(fields.0));
        match misc & perf::PERF_RECORD_MISC_CPUMODE_MASK {
            perf::PERF_RECORD_MISC_USER if self.build_ids.len() < MAX_FILES => {
                self.build_ids.insert(without_deletion_mark(name), id);
            }
            // The kernel goes by the path of its vmlinux where perf found one.
            perf::PERF_RECORD_MISC_KERNEL
                if name == KERNEL.as_bytes() || text(name).contains("/vmlinux") =>
            {
                self.kernel.build_id = id
            }
            _ => {}
        }
        Some(())
    }

    /// The kernel's own mapping is named after a symbol, whose address stands in for the offset.
    pub(super) fn add_kernel_mapping(
        &mut self,
        name: &[u8],
        range: std::ops::Range<u64>,
        offset: u64,
        build_id: &[u8],
    ) {
        let (name, kernel) = (text(name), &mut self.kernel);
        if let Some(anchor) = name.strip_prefix(KERNEL) {
            (kernel.anchor, kernel.anchor_address, kernel.code) = (anchor.into(), offset, range);
            if !build_id.is_empty() {
                kernel.build_id = build_id.into();
            }
        } else if kernel.modules.len() < MAX_MODULES {
            let file = name.rsplit('/').next().unwrap_or_default().trim_matches(['[', ']']);
            let module = file.split(".ko").next().unwrap_or_default().replace('-', "_");
            kernel.modules.push((module, range));
        }
    }

    /// The index of a sample's attribute. All events keep their ID in the same place.
    pub(super) fn attribute_of_sample(&self, body: &[u8]) -> Option<usize> {
        let first = self.attributes.first()?;
        let before_id = perf::PERF_SAMPLE_IP
            | perf::PERF_SAMPLE_TID
            | perf::PERF_SAMPLE_TIME
            | perf::PERF_SAMPLE_ADDR;
        let position = match () {
            () if self.attributes.len() == 1 => return Some(0),
            () if first.has(perf::PERF_SAMPLE_IDENTIFIER) => 0,
            () if first.has(perf::PERF_SAMPLE_ID) => first.count(before_id),
            () => return Some(0),
        };
        self.by_id.get(&Fields(body.get(8 * position..)?).u64()?).copied()
    }

    /// The time at the end of any other record of the kernel's.
    pub(super) fn time_of(&self, body: &[u8]) -> Option<u64> {
        let from_end =
            |words: usize| Fields(&body[body.len().checked_sub(8 * (words + 1))?..]).u64();
        let first = self.attributes.first().filter(|first| first.is_set(flag::SAMPLE_ID_ALL))?;
        let after_id = perf::PERF_SAMPLE_STREAM_ID | perf::PERF_SAMPLE_CPU;
        let id = match () {
            () if first.has(perf::PERF_SAMPLE_IDENTIFIER) => from_end(0),
            () if first.has(perf::PERF_SAMPLE_ID) => from_end(first.count(after_id)),
            () => None,
        };
        // Records that perf makes up have no ID, and the layout of the first event.
        let attribute =
            id.and_then(|id| self.by_id.get(&id)).map_or(first, |&at| &self.attributes[at]);
        let after_time = after_id | perf::PERF_SAMPLE_ID | perf::PERF_SAMPLE_IDENTIFIER;
        let has_time = attribute.has(perf::PERF_SAMPLE_TIME);
        if has_time { from_end(attribute.count(after_time)) } else { None }
    }
}
