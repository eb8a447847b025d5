//! How the rest of the agent reaches a pushing thread.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

#[derive(Default)]
struct State {
    has_rung: bool,
    is_closed: bool,
}

#[derive(Default)]
pub struct Bell {
    state: Mutex<State>,
    change: Condvar,
}

impl Bell {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn ring(&self) {
        self.state().has_rung = true;
        self.change.notify_one();
    }

    pub fn close(&self) {
        self.state().is_closed = true;
        self.change.notify_one();
    }

    pub fn is_closed(&self) -> bool {
        self.state().is_closed
    }

    /// Returns once it has rung or is closed.
    pub fn wait(&self) {
        let state = self.change.wait_while(self.state(), |it| !it.has_rung && !it.is_closed);
        state.unwrap_or_else(PoisonError::into_inner).has_rung = false;
    }

    /// Only closing cuts it short.
    pub fn pause(&self, length: Duration) {
        drop(self.change.wait_timeout_while(self.state(), length, |it| !it.is_closed));
    }
}
