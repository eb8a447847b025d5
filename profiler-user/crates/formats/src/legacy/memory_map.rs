//! Turns a process's addresses into frames, by the copy of `/proc/PID/maps` that ends its profile.

use anyhow::Result;
use foldhash::HashMap;
use model::{Backing, Frame, FrameId, FrameKind, Module, Profile, Region, StackId, UNKNOWN};

use crate::allowance::Allowance;
use crate::bare::{BareFrame, Parsed};
use crate::lines;

/// Its entries in the tables of addresses, frames, strings and bare frames.
const ADDRESS_BYTES: usize = 192;

pub struct Stacks {
    pub profile: Profile,
    bare: Vec<BareFrame>,
    /// By their starts.
    regions: Vec<Region>,
    known: HashMap<u64, FrameId>,
    allowance: Allowance,
}

impl Stacks {
    pub fn new(memory_map: &str, mut allowance: Allowance) -> Result<Self> {
        let mut regions = Vec::new();
        for (_, line) in lines::numbered(memory_map) {
            for region in host::procfs::parse_maps(line.trim().as_bytes()) {
                allowance.spend(2 * size_of::<Region>())?;
                regions.push(region);
            }
        }
        regions.sort_by_key(|region| region.start);
        let mut profile = Profile::default();
        if regions.is_empty() {
            let warning = "it does not end with a copy of /proc/PID/maps, so its addresses stay \
                           unnamed; it may be cut off, or list its mappings in another form";
            profile.warnings.push(warning.into());
        }
        Ok(Self { profile, bare: Vec::new(), regions, known: HashMap::default(), allowance })
    }

    /// `addresses` are leaf first, and each lies within its instruction.
    pub fn intern(&mut self, addresses: impl Iterator<Item = u64>) -> Result<StackId> {
        let mut frames = Vec::new();
        for address in addresses {
            self.allowance.spend(size_of::<FrameId>())?;
            frames.push(match self.known.get(&address) {
                Some(&known) => known,
                None => self.add_frame(address)?,
            });
        }
        frames.reverse();
        self.allowance.intern_stack(&mut self.profile, &frames)
    }

    fn add_frame(&mut self, address: u64) -> Result<FrameId> {
        let before = &self.regions[..self.regions.partition_point(|it| it.start.0 <= address)];
        let region = before.last().filter(|region| address < region.end.0);
        let offset = region.map_or(0, |it| (address - it.start.0).wrapping_add(it.offset.0));
        let (path, offset, inode) = match region.map(|region| &region.backing) {
            Some(Backing::File(file)) => (file.path.to_string_lossy(), offset, Some(file.inode)),
            Some(Backing::Vdso) => (engine::VDSO.into(), offset, None),
            _ => ("".into(), address, None),
        };
        self.allowance.spend(ADDRESS_BYTES + path.len())?;
        let file = path.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or(UNKNOWN);
        let profile = &mut self.profile;
        let (name, path) = (profile.intern(&format!("{file}+{offset:#x}")), profile.intern(&path));
        let module = profile.intern_module(Module { path, ..Module::default() });
        let frame =
            Frame { name, kind: FrameKind::Unnamed, module, address: offset, ..Frame::default() };
        let frame = profile.intern_frame(frame);
        self.bare.extend(inode.is_some().then_some(BareFrame { frame, inode }));
        self.known.insert(address, frame);
        Ok(frame)
    }

    pub fn finish(self) -> Parsed {
        Parsed { profile: self.profile, bare: self.bare, allowance: self.allowance }
    }
}
