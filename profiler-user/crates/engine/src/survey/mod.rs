//! Threads that are off the CPU, read from outside. The kernel's passes over all threads come in;
//! samples go out, each of a thread that did not run while it was read. Nothing is ever stopped.

mod files;
mod outbox;
mod pace;
mod post;
mod prober;
mod tasks;
mod thread;

pub use files::{FileBoard, LoadedFile};
pub use outbox::Outbox;
pub use pace::{Pace, Spending};
pub use post::{Post, Seen, Surveyor, Watch};
pub use prober::{Handler, Planted, ProbePoint, Prober};
pub use tasks::look_at_tasks;
pub use thread::{Attached, introduction, read_thread, subject_of};
