//! Profiles come in; tables go out, as text for a terminal or an assistant, or as JSON.

mod calls;
mod changes;
mod functions;
mod lines;
mod naming;
mod threads;
mod timeline;
mod traces;
mod wakers;

pub use calls::Calls;
pub use changes::{changes, rising_lines};
pub use functions::{Layout, Sort, functions_json, functions_text, services, top_functions};
pub use lines::Annotated;
pub use naming::name;
pub use threads::{threads_json, threads_text};
pub use timeline::{deploy, timeline};
pub use traces::traces;
pub use wakers::wakers;
