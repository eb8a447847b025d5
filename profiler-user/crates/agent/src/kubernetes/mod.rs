//! The pods of this node. The API server's events come in; the facts about each pod go out.

mod pod;
mod watch;

pub use pod::pod_label_name;
pub use watch::Watch;
