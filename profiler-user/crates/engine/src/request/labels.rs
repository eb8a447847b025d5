//! The labels of one request.

use std::sync::Arc;

use model::label;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Request(Vec<(Arc<str>, Box<str>)>);

impl Request {
    /// The first of two values for one name is kept.
    pub(super) fn add(&mut self, name: Arc<str>, value: Box<str>) {
        if !value.is_empty() && self.0.iter().all(|(known, _)| !label::is_same(known, &name)) {
            self.0.push((name, value));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }

    /// Leaves what many requests share.
    pub fn forget_ids(&mut self) {
        self.0.retain(|(name, _)| !label::is_request_id(name));
    }

    pub fn forget_values(&mut self) {
        self.0.iter_mut().for_each(|(_, value)| *value = label::OTHER.into());
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&*self.0) + self.0.iter().map(|(_, value)| value.len()).sum::<usize>()
    }
}
