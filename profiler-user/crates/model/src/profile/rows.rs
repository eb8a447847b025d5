//! The value of each sample key, in the order in which the keys were first added.

use foldhash::HashMap;

use super::sample::{SampleKey, Value};

#[derive(Clone, Debug, Default)]
pub(super) struct Rows {
    all: Vec<(SampleKey, Value)>,
    /// Most stacks have one row, which is then found with no hashing.
    first_of_stack: Vec<Option<u32>>,
    others: HashMap<SampleKey, u32>,
}

impl Rows {
    pub fn add(&mut self, key: SampleKey, value: Value) {
        if key.stack.index() >= self.first_of_stack.len() {
            self.first_of_stack.resize(key.stack.index() + 1, None);
        }
        let next = self.all.len() as u32;
        let mut row = *self.first_of_stack[key.stack.index()].get_or_insert(next);
        if row != next && self.all[row as usize].0 != key {
            row = *self.others.entry(key).or_insert(next);
        }
        match self.all.get_mut(row as usize) {
            Some((_, sum)) => *sum += value,
            None => self.all.push((key, value)),
        }
    }

    pub fn all(&self) -> &[(SampleKey, Value)] {
        &self.all
    }

    pub fn take(&mut self) -> Vec<(SampleKey, Value)> {
        std::mem::take(self).all
    }
}

#[cfg(test)]
mod tests {
    use indexmap::IndexMap;
    use proptest::prelude::*;

    use super::*;
    use crate::{EventId, LabelsId, StackId};

    proptest! {
        #[test]
        fn rows_are_the_sums_by_key_in_order_of_arrival(added: Vec<([u8; 3], u16)>) {
            let (mut rows, mut expected) = (Rows::default(), IndexMap::<_, Value>::new());
            for (ids, weight) in added {
                let [event, labels, stack] = ids.map(|id| u32::from(id % 3));
                let key = SampleKey { event: EventId(event), labels: LabelsId(labels), stack: StackId(7 * stack) };
                let value = Value { samples: 1, weight: weight.into() };
                rows.add(key, value);
                *expected.entry(key).or_default() += value;
            }
            prop_assert_eq!(rows.take(), Vec::from_iter(expected));
        }
    }
}
