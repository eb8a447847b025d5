//! Writes the unwind tables' BPF maps.

use anyhow::Result;
use aya::maps::{Array, HashMap, Map, MapData};
use engine::TableWriter;
use model::ProcessKey;
use pilotlight_ebpf::table::{Block, Piece, PieceKey, ProcessRanges};

/// Lets aya carry a type that is plain data by bytemuck's word.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Plain<T>(pub T);

// SAFETY: `bytemuck::Pod` promises all that `aya::Pod` asks for.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

pub struct TableMaps {
    processes: HashMap<MapData, Plain<ProcessKey>, Plain<ProcessRanges>>,
    pieces: HashMap<MapData, Plain<PieceKey>, Plain<Piece>>,
    blocks: Array<MapData, Plain<Block>>,
}

impl TableMaps {
    pub fn new(processes: Map, pieces: Map, blocks: Map) -> Result<Self> {
        Ok(Self {
            processes: processes.try_into()?,
            pieces: pieces.try_into()?,
            blocks: blocks.try_into()?,
        })
    }
}

pub fn write<K: bytemuck::Pod, V: bytemuck::Pod>(
    map: &mut HashMap<MapData, Plain<K>, Plain<V>>,
    key: K,
    value: Option<&V>,
) -> bool {
    match value {
        Some(value) => map.insert(Plain(key), Plain(*value), 0).is_ok(),
        None => map.remove(&Plain(key)).is_ok(),
    }
}

impl TableWriter for TableMaps {
    fn blocks(&self) -> u16 {
        self.blocks.len() as u16
    }

    fn write_block(&mut self, index: u16, block: &Block) -> bool {
        self.blocks.set(index.into(), Plain(*block), 0).is_ok()
    }

    fn write_piece(&mut self, key: PieceKey, piece: Option<&Piece>) -> bool {
        write(&mut self.pieces, key, piece)
    }

    fn write_process(&mut self, key: ProcessKey, ranges: Option<&ProcessRanges>) -> bool {
        write(&mut self.processes, key, ranges)
    }
}
