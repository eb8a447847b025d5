//! The API server. Its events come in; the facts about this node's pods, or the list of agents, go out.

mod agents;
mod pod;
mod watch;

pub use agents::agent_pods;
pub use pod::pod_label_name;
pub use watch::Watch;
