//! What a profile keys its samples by, and what they are worth.

use std::hash::{Hash, Hasher};

macro_rules! ids {
    ($($name:ident),+) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
        pub struct $name(pub u32);

        impl Hash for $name {
            fn hash<H: Hasher>(&self, state: &mut H) {
                state.write_u32(self.0);
            }

            /// Four at a time: finding stacks is most of a query.
            fn hash_slice<H: Hasher>(ids: &[Self], state: &mut H) {
                for four in ids.chunks(4) {
                    state.write_u128(four.iter().fold(0, |all, id| all << 32 | u128::from(id.0)));
                }
            }
        }

        impl $name {
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    )+};
}
ids!(StringId, ModuleId, FrameId, StackId, LabelsId, EventId);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SampleKey {
    pub event: EventId,
    pub labels: LabelsId,
    pub stack: StackId,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Value {
    /// 0 where a file does not say.
    pub samples: u64,
    /// What the samples stand for, in their event's [`Unit`].
    pub weight: u64,
}

impl std::ops::AddAssign for Value {
    fn add_assign(&mut self, other: Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.weight = self.weight.saturating_add(other.weight);
    }
}

impl std::iter::Sum for Value {
    fn sum<I: Iterator<Item = Self>>(values: I) -> Self {
        values.fold(Self::default(), |mut sum, value| {
            sum += value;
            sum
        })
    }
}
