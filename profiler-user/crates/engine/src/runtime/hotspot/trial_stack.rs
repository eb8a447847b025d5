//! The sample's stack, as code that is run on trial leaves it.

use super::frame::{Frame, Slot, Stuck};

/// A path that stores more than this is given up.
const MAX_STORES: usize = 128;
/// Further from the stack pointer, an address is not on the stack.
const NEAR_BYTES: u64 = 1 << 20;

pub type Value = Result<u64, Stuck>;
pub const UNKNOWN: Value = Err(Stuck::Unsure);

#[derive(Clone)]
pub struct TrialStack<'a> {
    pub frame: Frame<'a>,
    /// What has been written over it, by address.
    pub stores: Vec<(u64, Value)>,
}

impl<'a> TrialStack<'a> {
    pub fn of(frame: Frame<'a>) -> Self {
        Self { frame, stores: Vec::new() }
    }

    pub fn has_room(&self) -> bool {
        self.stores.len() < MAX_STORES
    }

    pub fn load(&self, address: Value) -> Value {
        let address = address?;
        match self.stores.iter().find(|(at, _)| *at == address) {
            Some(&(_, stored)) => stored,
            None => self.frame.load(Slot::FromSp(address.wrapping_sub(self.frame.sp) as i64)),
        }
    }

    pub fn store(&mut self, address: Value, value: Value) {
        if let Some(address) = address.ok().filter(|it| it.abs_diff(self.frame.sp) < NEAR_BYTES) {
            self.stores.retain(|(at, _)| *at != address);
            self.stores.push((address, value));
        }
    }
}
