//! Lists this node's pods, and follows their changes for ever.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use engine::Pods;
use futures_util::StreamExt;
use host::random;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Config};
use model::{Counts, problem};

use super::pod::Pod;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct Watch {
    api: Api<Pod>,
    node: String,
    chosen_labels: Vec<String>,
}

/// From `KUBECONFIG` or `~/.kube/config`, or else the pod's service account. It connects later.
pub(super) async fn client() -> Result<Client> {
    // The library's own errors quote the file, with its credentials.
    let refusal = |cause| {
        let advice = "run in a pod that has a service account, or set KUBECONFIG to a file that kubectl accepts";
        problem(format!("cannot use Kubernetes: {cause}"), advice)
    };
    let config = Config::infer().await;
    let config =
        config.map_err(|_| refusal("there is no readable kubeconfig or service account"))?;
    let client = Client::try_from(config);
    client.map_err(|_| refusal("the certificates or credentials are not usable"))
}

pub(super) fn innermost_cause(error: &dyn std::error::Error) -> String {
    let last = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    model::text::shortened(&last.to_string(), 200).into()
}

impl Watch {
    pub async fn configure(node: String, chosen_labels: Vec<String>) -> Result<Self> {
        Ok(Self { api: Api::all(client().await?), node, chosen_labels })
    }

    pub async fn run(self, pods: Arc<Pods>, counts: Arc<Counts>) {
        let of_node = watcher::Config::default().fields(&format!("spec.nodeName={}", self.node));
        // The server's cache answers this without reading every pod of the cluster from etcd.
        let mut events = Box::pin(watcher::watcher(self.api, of_node.any_semantic()));
        let (mut listed, mut pause, mut complaint) =
            (foldhash::HashSet::default(), FIRST_PAUSE, None);
        let update =
            |pod: Pod, is_gone| pods.update(pod.uid(), pod.facts(&self.chosen_labels), is_gone);
        while let Some(event) = events.next().await {
            let running = match event {
                Ok(Event::Init) => {
                    listed.clear();
                    continue;
                }
                Ok(Event::InitApply(pod)) => {
                    listed.insert(pod.uid());
                    update(pod, false)
                }
                Ok(Event::InitDone) if listed.is_empty() => {
                    log::warn!(
                        "Kubernetes has no pod on a node called `{}`; check --node-name",
                        self.node
                    );
                    pods.end_all_but(&listed)
                }
                Ok(Event::InitDone) => pods.end_all_but(&listed),
                Ok(Event::Apply(pod)) => update(pod, false),
                Ok(Event::Delete(pod)) => update(pod, true),
                Err(error) => {
                    if let Some(cause) = in_words(&error) {
                        counts.pod_watch_failures.add(1);
                        if complaint.replace(cause.clone()).as_ref() != Some(&cause) {
                            log::warn!(
                                "cannot watch pods: {cause}; pods that start meanwhile get no stacks"
                            );
                        }
                    }
                    // Agents that lost the server together should not all come back together.
                    tokio::time::sleep(pause.mul_f64(0.5 + random::fraction() / 2.0)).await;
                    pause = LONGEST_PAUSE.min(2 * pause);
                    continue;
                }
            };
            counts.pods.set(running as u64);
            pause = FIRST_PAUSE;
            if complaint.take().is_some() {
                log::warn!("pods are being watched again");
            }
        }
    }
}

/// Absent for a watch that has merely grown old.
fn in_words(error: &watcher::Error) -> Option<String> {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    let status = match error {
        WatchError(status)
        | InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status)) => status,
        _ => return Some(innermost_cause(error)),
    };
    match status.code {
        401 => Some("the API server does not accept our credentials".into()),
        403 => Some("we may not list and watch pods, which deploy/kubernetes grants".into()),
        410 => None,
        _ => Some(model::text::shortened(&status.message, 200).into()),
    }
}
