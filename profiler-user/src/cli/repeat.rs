//! Runs a command again and again under one profiler.

use std::sync::Arc;

use anyhow::Result;

use super::launch::{Launch, Running};
use crate::capture::Marks;

pub struct Repeats {
    pub launches: Vec<Launch>,
    pub marks: Option<Arc<Marks>>,
}

impl Repeats {
    /// Gives nothing once there has been the last run.
    pub fn start_next(&mut self, announce: impl FnOnce()) -> Result<Option<Running>> {
        let Some(launch) = self.launches.pop() else { return Ok(None) };
        announce();
        launch.start(self.marks.clone()).map(Some)
    }
}
