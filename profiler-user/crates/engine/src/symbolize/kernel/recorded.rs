//! Finds a kallsyms that belongs to a recording's kernel, and moves it to where that kernel was.

use std::ops::Range;
use std::path::{Path, PathBuf};

use model::KernelImage;

use super::table::Table;
use crate::binary::is_same_build;

#[derive(Clone, Default)]
pub struct RecordedKernel {
    pub image: KernelImage,
    /// A kallsyms that the user vouches for.
    pub given: Option<PathBuf>,
    /// perf's copy, which is filed under the build ID.
    pub cached: Option<PathBuf>,
}

impl RecordedKernel {
    pub(super) fn table(&self) -> Table {
        let read = |path: &Path| std::fs::read_to_string(path).ok();
        let from_file = |path: &Path| relocated(&read(path)?, &self.image);
        let of_running = || {
            let text = read("/proc/kallsyms".as_ref())?;
            is_running(&self.image, &text).then(|| relocated(&text, &self.image))?
        };
        let table = match &self.given {
            Some(path) => from_file(path),
            None => self.cached.as_deref().and_then(from_file).or_else(of_running),
        };
        table.unwrap_or_else(|| {
            log::warn!(
                "kernel frames are unnamed, as no kallsyms with addresses belongs to the recording; \
                 copy /proc/kallsyms as root on the recorded machine, and give it as --kallsyms FILE"
            );
            Table::default()
        })
    }
}

/// Without a build ID, the size of the kernel's code has to tell one build from another.
fn is_running(image: &KernelImage, kallsyms: &str) -> bool {
    let running = running_identity();
    if !image.build_id.is_empty() {
        return is_same_build(&running.build_id, &image.build_id);
    }
    let size_up_to =
        |end| address_of(kallsyms, end)?.checked_sub(address_of(kallsyms, &image.anchor)?);
    let size = image.code.end.wrapping_sub(image.code.start);
    (image.release.is_empty() || image.release == running.release)
        && ["_etext", "_edata"].into_iter().any(|end| size_up_to(end) == Some(size))
}

/// Each symbol's address, name and module.
fn symbols(kallsyms: &str) -> impl Iterator<Item = (u64, &str, Option<&str>)> {
    kallsyms.lines().filter_map(|line| {
        let mut fields = line.split_ascii_whitespace();
        let address =
            u64::from_str_radix(fields.next()?, 16).ok().filter(|&address| address != 0)?;
        Some((address, fields.nth(1)?, fields.next().map(|module| module.trim_matches(['[', ']']))))
    })
}

fn address_of(kallsyms: &str, wanted: &str) -> Option<u64> {
    symbols(kallsyms).find(|(_, name, _)| *name == wanted).map(|(address, ..)| address)
}

/// Each boot puts the kernel, and each of its modules, somewhere else.
fn relocated(kallsyms: &str, image: &KernelImage) -> Option<Table> {
    let shift = match image.anchor_address {
        0 => 0,
        recorded => recorded.wrapping_sub(address_of(kallsyms, &image.anchor)?),
    };
    let mut table = Table::parse(kallsyms.as_bytes(), &[]);
    table.others = if shift == 0 { unmoved_modules(kallsyms, image) } else { Vec::new() };
    if shift != 0 {
        let core = table.core.clone();
        let symbols = table.starts.iter().zip(&table.name_offsets);
        let in_core = symbols.filter(|(start, _)| core.contains(start));
        (table.starts, table.name_offsets) =
            in_core.map(|(start, name)| (start.wrapping_add(shift), *name)).unzip();
        table.core = core.start.wrapping_add(shift)..core.end.wrapping_add(shift);
    }
    (!table.starts.is_empty()).then_some(table)
}

fn unmoved_modules(kallsyms: &str, image: &KernelImage) -> Vec<Range<u64>> {
    const PAGE_BYTES: u64 = 4096;
    let mut firsts = foldhash::HashMap::<&str, Vec<u64>>::default();
    if !image.modules.is_empty() {
        for (address, _, module) in symbols(kallsyms) {
            let Some(module) = module else { continue };
            firsts.entry(module).or_default().push(address);
        }
    }
    let is_unmoved = |(name, range): &&(String, Range<u64>)| {
        let inside =
            firsts.get(&**name).into_iter().flatten().filter(|start| range.contains(start));
        inside.min().is_some_and(|first| first - range.start < PAGE_BYTES)
    };
    image.modules.iter().filter(is_unmoved).map(|(_, range)| range.clone()).collect()
}

fn build_id_in(mut notes: &[u8]) -> Option<&[u8]> {
    loop {
        let mut word = || Some(u32::from_ne_bytes(notes.split_off(..4)?.try_into().ok()?));
        let (name_bytes, value_bytes, kind) = (word()? as usize, word()? as usize, word()?);
        let name = notes.split_off(..name_bytes.next_multiple_of(4))?;
        let value = notes.split_off(..value_bytes.next_multiple_of(4))?;
        if name == b"GNU\0" && kind == object::elf::NT_GNU_BUILD_ID {
            return value.get(..value_bytes);
        }
    }
}

fn running_identity() -> KernelImage {
    let notes = std::fs::read("/sys/kernel/notes").unwrap_or_default();
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let build_id = build_id_in(&notes).unwrap_or_default().into();
    KernelImage { build_id, release, ..KernelImage::default() }
}

/// The kernel that runs here. Its addresses are 0 where it hides them.
pub fn running_kernel() -> KernelImage {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let kallsyms = read("/proc/kallsyms");
    let [start, end] = ["_text", "_etext"].map(|name| address_of(&kallsyms, name).unwrap_or(0));
    KernelImage {
        anchor: "_text".into(),
        anchor_address: start,
        code: start..end,
        modules: super::table::parse_modules(&read("/proc/modules")),
        ..running_identity()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KALLSYMS: &str = "1000 T _text\n1000 T _stext\n1100 T read\n2000 T _etext\n\
                            8000 t fuse_read\t[fuse]\n9000 t xfs_read\t[xfs]\n\
                            c000 t bpf_prog_later\t[bpf]\n";

    fn booted_at(anchor_address: u64) -> KernelImage {
        let modules = vec![("fuse".into(), 0x8000..0x9000), ("btrfs".into(), 0x9000..0xa000)];
        KernelImage { anchor: "_text".into(), anchor_address, modules, ..KernelImage::default() }
    }

    #[test]
    fn names_move_with_the_kernel_and_only_unmoved_modules_keep_theirs() {
        let cases = [
            (0x1000, 0x1180, Some("read")),
            (0x1000, 0x8010, Some("fuse_read")),
            (0x1000, 0x9010, None),
            (0x1000, 0xc010, None),
            (0x5000, 0x5180, Some("read")),
            (0x5000, 0x1180, None),
            (0x5000, 0x8010, None),
        ];
        for (boot, address, name) in cases {
            let table = relocated(KALLSYMS, &booted_at(boot)).unwrap();
            assert_eq!(table.name(address), name, "{address:#x} of a kernel at {boot:#x}");
        }
    }

    #[test]
    fn another_build_is_not_the_running_kernel() {
        let same_size = KernelImage { code: 0x5000..0x6000, ..booted_at(0x5000) };
        assert!(is_running(&same_size, KALLSYMS));
        for other in [
            KernelImage { build_id: b"another".into(), ..same_size.clone() },
            KernelImage { release: "2.6.32".into(), ..same_size.clone() },
            KernelImage { code: 0x5000..0x6010, ..same_size },
        ] {
            assert!(!is_running(&other, KALLSYMS), "{other:?}");
        }
    }
}
