//! History from running agents. A selection comes in; the answer of one, or the sum of several, goes out.

mod client;
mod fleet;

pub use client::{Remote, parse_url};
pub use fleet::Fleet;
