//! What every part needs to read the JVM on behalf of one sample.

use super::offsets::Offsets;
use super::peek::Peek;
use super::streams::Coding;
use super::tenancy::Moment;

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub peek: Peek<'a>,
    pub offsets: &'a Offsets,
    pub coding: Coding,
    pub moment: Moment,
}
