//! Works out what decoding a message would allocate, before any of it is.

use anyhow::Result;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use super::proto::{Function, Label, Line, Location, Mapping, Sample, ValueType};
use crate::allowance::Allowance;

/// A list that grows by doubling can take twice the size of its items.
const SLACK: usize = 2;

/// Each field's tag and, if it has a length, its contents. It ends at damage, which decoding reports.
fn fields(mut bytes: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    std::iter::from_fn(move || {
        let (tag, wire_type) = decode_key(&mut bytes).ok()?;
        if wire_type != WireType::LengthDelimited {
            skip_field(wire_type, tag, &mut bytes, DecodeContext::default()).ok()?;
            return Some((tag, &[][..]));
        }
        let length = usize::try_from(decode_varint(&mut bytes).ok()?).ok()?;
        Some((tag, bytes.split_off(..length)?))
    })
}

/// Of one number, or of several that are packed, each in a byte or more.
fn size_of_numbers(packed: &[u8]) -> usize {
    size_of::<u64>() * packed.iter().filter(|&&byte| byte < 0x80).count().max(1)
}

/// The tags are those of [`super::proto`].
pub fn charge(profile: &[u8], allowance: &mut Allowance) -> Result<()> {
    let mut spend = |bytes: usize| allowance.spend(SLACK * bytes);
    for (tag, contents) in fields(profile) {
        match tag {
            1 => spend(size_of::<ValueType>())?,
            2 => {
                spend(size_of::<Sample>())?;
                fields(contents).try_for_each(|(tag, contents)| {
                    spend(if tag == 3 { size_of::<Label>() } else { size_of_numbers(contents) })
                })?;
            }
            3 => spend(size_of::<Mapping>())?,
            4 => {
                spend(size_of::<Location>())?;
                fields(contents).try_for_each(|_| spend(size_of::<Line>()))?;
            }
            5 => spend(size_of::<Function>())?,
            6 => spend(size_of::<Vec<u8>>() + contents.len())?,
            _ => spend(size_of_numbers(contents))?,
        }
    }
    Ok(())
}
