//! History from running agents. A selection comes in; the answer of one, or the sum of many, goes out.

mod asking;
mod client;
mod finder;
mod fleet;
mod profiles;
mod remarks;
mod timelines;

pub use asking::Manner;
pub use client::parse_url;
pub use finder::{Finder, Prometheus};
pub use fleet::Fleet;
