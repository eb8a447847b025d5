//! Files by identity. A mapping or a path in a process's view comes in; a handle to that very file goes out.

mod descriptor;
mod locate;
mod remote;
mod stamp;
mod walk;

pub use descriptor::{descriptor_path, in_memory, open_for_reading};
pub use locate::{Whereabouts, find_again, find_mapped, open_own, open_within};
pub use remote::is_remote;
pub use stamp::{Found, Stamp};
pub use walk::{handle_within, open_as_seen_by, own_stamp};
