//! Lets an agent start beside the one that it replaces, so that an update leaves no gap. It samples at
//! once, and keeps its last windows until the other has stopped and freed the data folder.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use model::Profile;

use crate::store::{Limits, Store};

/// The other agent frees the folder within 15 s of its last sample.
const KEPT_NS: u64 = 20 * model::SECOND_NS;
const POLL: Duration = Duration::from_millis(100);

type Outlet = Box<dyn Fn(Profile) + Send>;

/// Where windows go when they close.
#[derive(Default)]
pub struct Inlet(Mutex<(VecDeque<Profile>, Option<Outlet>)>);

impl Inlet {
    pub fn add(&self, window: Profile) {
        match &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            (_, Some(outlet)) => outlet(window),
            (kept, None) => {
                let end_ns = |window: &Profile| window.span.map_or(0, |span| span.end_ns);
                kept.retain(|older| end_ns(older).abs_diff(end_ns(&window)) <= KEPT_NS);
                kept.push_back(window);
            }
        }
    }

    pub fn connect(&self, outlet: Outlet) {
        let mut inner = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        inner.0.drain(..).for_each(&outlet);
        inner.1 = Some(outlet);
    }
}

pub async fn store_when_free(folder: &Path, limits: Limits) -> Result<Store> {
    while Store::is_in_use(folder) {
        tokio::time::sleep(POLL).await;
    }
    Store::open(folder, limits)
}
