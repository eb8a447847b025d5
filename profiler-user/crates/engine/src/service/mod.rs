//! What a process calls itself. How it was started comes in; a name and a version go out, and
//! nothing else of its arguments or its environment is kept.

mod declared;
mod identity;
mod language;
mod name;
mod python;
mod script;

pub use declared::{VARIABLES, published, thread_keys};
pub use identity::{Identity, Reading};
pub use language::is_interpreter;
pub use name::Service;
