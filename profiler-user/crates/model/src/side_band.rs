//! Parses perf's records about processes, as `linux/perf_event.h` lays them out.

use perf_event_open_sys::bindings as perf;

use crate::address::{FileOffset, KernelAddress, ProcessAddress};
use crate::raw::{Backing, Body, KernelChange, Record, Region};
use crate::text::until_nul;

/// Takes fields from the front of a record.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N)?.try_into().ok()
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }
}

/// A record of our own side-band event, which ends with its time.
pub fn parse_live(record: &[u8]) -> Option<Record> {
    let (record, time) = record.split_last_chunk()?;
    let mut fields = Fields(record);
    let (kind, misc, _size) = (fields.u32()?, fields.u16()?, fields.u16()?);
    Some(Record { time_ns: u64::from_le_bytes(*time), body: parse(kind, misc.into(), fields)? })
}

/// Gives nothing for records that do not change what a process has mapped.
pub fn parse(kind: u32, misc: u32, mut fields: Fields) -> Option<Body> {
    match kind {
        perf::PERF_RECORD_MMAP2 => {
            let (pid, tid, start, length, offset) =
                (fields.u32()?, fields.u32()?, fields.u64()?, fields.u64()?, fields.u64()?);
            let (device, inode, generation) =
                ((fields.u32()?, fields.u32()?), fields.u64()?, fields.u64()?);
            let (_protection, _flags) = (fields.u32()?, fields.u32()?);
            let backing = Backing::named(until_nul(fields.0), device, inode, generation);
            let (start, end) = (ProcessAddress(start), ProcessAddress(start.checked_add(length)?));
            let region = Region { start, end, offset: FileOffset(offset), backing };
            Some(Body::Mapped { pid, tid, region })
        }
        perf::PERF_RECORD_COMM if misc & perf::PERF_RECORD_MISC_COMM_EXEC != 0 => {
            Some(Body::Exec { pid: fields.u32()? })
        }
        perf::PERF_RECORD_FORK => {
            let (child, parent, _tid, parent_tid) =
                (fields.u32()?, fields.u32()?, fields.u32()?, fields.u32()?);
            (child != parent).then_some(Body::Forked { parent, parent_tid, child })
        }
        perf::PERF_RECORD_EXIT => {
            let (pid, _parent, tid) = (fields.u32()?, fields.u32()?, fields.u32()?);
            Some(Body::ThreadEnded { pid, tid })
        }
        perf::PERF_RECORD_KSYMBOL => {
            const UNREGISTER: u16 = 1;
            let (start, length, _kind, flags) =
                (KernelAddress(fields.u64()?), fields.u32()?.into(), fields.u16()?, fields.u16()?);
            let name = String::from_utf8_lossy(until_nul(fields.0)).into_owned();
            Some(Body::Kernel(if flags & UNREGISTER == 0 {
                KernelChange::Added { start, length, name }
            } else {
                KernelChange::Removed { start }
            }))
        }
        _ => None,
    }
}
