//! Addresses that a profile gives with no names, and their naming from the binaries on this machine.

use std::collections::BTreeMap;

use anyhow::Result;
use engine::{Evidence, FileNames, Search};
use foldhash::HashMap;
use model::{FileOffset, Frame, FrameId, Importer, Module, ModuleId, Profile, SampleKey};

use crate::allowance::Allowance;

/// Each may take as long as reading its DWARF.
const MAX_FILES: usize = 1024;
/// Of files that stay unnamed, and of those that are listed in one warning.
const MAX_MENTIONS: usize = 5;

/// A frame whose address is an offset in its module's file.
pub struct BareFrame {
    pub frame: FrameId,
    /// The file's, in formats that have no build IDs.
    pub inode: Option<u64>,
}

/// What a file says by itself. Reading it opens no other.
pub struct Parsed {
    pub profile: Profile,
    pub bare: Vec<BareFrame>,
    /// What is left of it. Inlined functions make stacks longer.
    pub allowance: Allowance,
}

impl From<Profile> for Parsed {
    fn from(profile: Profile) -> Self {
        Self { profile, bare: Vec::new(), allowance: Allowance::for_file(0) }
    }
}

pub struct Naming<'a> {
    pub search: &'a Search,
    pub inlined_frames: bool,
    /// When the profile was written, if that is known.
    pub written_ns: Option<i64>,
}

impl Parsed {
    /// Opens the paths that the profile names, so it is not for a file that someone else has sent.
    pub fn named(self, naming: &Naming) -> Result<Profile> {
        let Self { profile, bare, allowance } = self;
        if bare.is_empty() {
            return Ok(profile);
        }
        let mut by_file = BTreeMap::<(ModuleId, Option<u64>), Vec<FrameId>>::new();
        for BareFrame { frame, inode } in bare {
            by_file.entry((profile.frame(frame).module, inode)).or_default().push(frame);
        }
        let (mut named, mut replacements) = (profile.emptied(), HashMap::default());
        let (mut refusals, mut unproven) = (Vec::new(), Vec::new());
        if by_file.len() > MAX_FILES {
            refusals.push("addresses are named in its first 1,024 binaries only".into());
        }
        for ((module, inode), frames) in by_file.into_iter().take(MAX_FILES) {
            let Module { path, build_id } = *profile.module(module);
            let [path, build_id] = [path, build_id].map(|id| profile.string(id));
            let evidence = match inode {
                Some(inode) => Evidence::Inode { inode, written_ns: naming.written_ns },
                None if build_id.is_empty() => Evidence::None,
                None => Evidence::BuildId(build_id),
            };
            match FileNames::open(path.as_ref(), evidence, naming.search, naming.inlined_frames) {
                Ok(mut file) => {
                    unproven.extend(build_id.is_empty().then_some(path));
                    let [path, build_id] = [path, build_id].map(|text| named.intern(text));
                    let module = named.intern_module(Module { path, build_id });
                    for id in frames {
                        let offset = FileOffset(profile.frame(id).address);
                        let found = frames_at(&mut file, offset, module, &mut named);
                        replacements.extend(found.map(|frames| (id, frames)));
                    }
                }
                Err(refusal) => refusals.push(refusal),
            }
        }
        named.warnings.extend(unproven_warning(&unproven));
        named.warnings.extend(refusals.into_iter().take(MAX_MENTIONS));
        copy_samples(&profile, &replacements, allowance, &mut named)?;
        Ok(named)
    }
}

fn frames_at(
    file: &mut FileNames,
    offset: FileOffset,
    module: ModuleId,
    profile: &mut Profile,
) -> Option<Vec<FrameId>> {
    let (address, symbols) = file.at(offset)?;
    let base = Frame { module, address: address.0, ..Frame::default() };
    let frames = symbols.iter().map(|symbol| {
        let name = profile.intern(&symbol.name);
        let file = profile.intern(symbol.file.as_deref().unwrap_or_default());
        let linkage_name = profile.intern(symbol.linkage_name.as_deref().unwrap_or_default());
        let (line, start_line, discriminator) =
            (symbol.line, symbol.start_line, symbol.discriminator);
        let named = Frame { name, kind: symbol.kind, linkage_name, ..base };
        profile.intern_frame(Frame { file, line, start_line, discriminator, ..named })
    });
    Some(frames.collect())
}

fn unproven_warning(paths: &[&str]) -> Option<String> {
    let (listed, others) = paths.split_at(paths.len().min(MAX_MENTIONS));
    let others = if others.is_empty() { "".into() } else { format!(" and {} more", others.len()) };
    (!listed.is_empty()).then(|| {
        format!(
            "no build ID proves that the files which named its addresses are those that ran; the \
             names are wrong if one is another build: {}{others}",
            listed.join(", ")
        )
    })
}

fn copy_samples(
    source: &Profile,
    replacements: &HashMap<FrameId, Vec<FrameId>>,
    mut allowance: Allowance,
    into: &mut Profile,
) -> Result<()> {
    let (mut importer, mut stacks) = (Importer::new(source), vec![None; source.stack_count()]);
    let mut frames = Vec::new();
    for (key, value) in source.samples() {
        let stack = match stacks[key.stack.index()] {
            Some(known) => known,
            None => {
                frames.clear();
                for id in source.stack(key.stack) {
                    let Some(named) = replacements.get(id) else {
                        frames.push(importer.frame(into, *id));
                        continue;
                    };
                    for &frame in named {
                        allowance.spend_on_frame(into.string(into.frame(frame).name))?;
                        frames.push(frame);
                    }
                }
                *stacks[key.stack.index()].insert(into.intern_stack(&frames))
            }
        };
        let labels = importer.labels(into, key.labels);
        into.add(SampleKey { stack, labels, ..key }, value);
    }
    Ok(())
}
