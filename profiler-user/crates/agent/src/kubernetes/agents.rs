//! Lists the pods of the agents, for those who ask them all.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use kube::Api;
use kube::api::ListParams;
use model::problem;

use super::pod::Pod;
use super::watch::{client, innermost_cause};

const SELECTOR: &str = "app.kubernetes.io/name=pilotlight";

/// Each one's node, and its address if it is ready.
pub fn agent_pods(
    namespace: &str,
    patience: Duration,
) -> Result<Vec<(String, Option<SocketAddr>)>> {
    let list = async {
        let api = Api::<Pod>::namespaced(client().await?, namespace);
        let cause =
            match tokio::time::timeout(patience, api.list(&ListParams::default().labels(SELECTOR)))
                .await
            {
                Ok(Ok(pods)) => return Ok(pods.iter().map(Pod::node_and_address).collect()),
                Ok(Err(kube::Error::Api(status))) => status.message,
                Ok(Err(error)) => innermost_cause(&error),
                Err(_) => "the API server did not answer in time".into(),
            };
        let advice = "check the namespace, and that this account may list its pods";
        Err(problem(
            format!("cannot list the agents in the namespace {namespace}: {cause}"),
            advice,
        ))
    };
    // The caller may be inside a runtime that it blocks.
    let listing = std::thread::scope(|scope| scope.spawn(|| crate::run::block_on(list)).join());
    listing.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
