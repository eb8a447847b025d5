//! The agent: a run whose windows go to the store, the metrics and the back ends, beside a server.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use engine::Outlets;
use host::procfs::host_name;
use model::Counts;
use tokio_rustls::TlsAcceptor;

use crate::budget::LOOKING;
use crate::config::Config;
use crate::export::{Backend, CpuTotals, Metrics, Pushers};
use crate::handover::{Inlet, store_when_free};
use crate::history::{Archive, History};
use crate::kubernetes;
use crate::run::{Run, StopSignals};
use crate::server::{self, Access, Agent, Closed, Live};
use crate::store::{Limits, Store};

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7411";
/// How often to look whether the targets and our own threads still live.
const TICK: Duration = Duration::from_secs(1);
/// How long the last window may take to reach a disk that does not answer.
const FLUSH_TIME: Duration = Duration::from_secs(10);

pub struct Service {
    pub sampling: Config,
    pub window: Duration,
    pub data_dir: PathBuf,
    pub limits: Limits,
    /// It waits for the folder, if another agent has that.
    pub takes_over: bool,
    pub totals: CpuTotals,
    pub backends: Vec<Backend>,
    /// Where the scope's pods come from.
    pub node: Option<Node>,
    pub listen: String,
    /// Where people reach it, if not where it listens.
    pub external_url: Option<String>,
    pub access: Access,
    pub tls: Option<Arc<rustls::ServerConfig>>,
    /// Labels that every answer is grouped by.
    pub group_by: Vec<String>,
    /// The only places that it serves source from.
    pub source_roots: Vec<PathBuf>,
}

pub struct Node {
    pub name: String,
    /// The keys of the pods' own labels that samples get too.
    pub pod_labels: Vec<String>,
}

impl Service {
    /// Returns the exit status. `say` gets what the operator should read. Call it inside a runtime.
    pub async fn run(mut self, say: fn(&str)) -> Result<u8> {
        let listener = server::bind(&self.listen).await?;
        let address = listener.local_addr()?;
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        self.sampling.check()?;
        let counts = Arc::new(Counts::default());
        let pods = self.sampling.engine.scope.as_ref().and_then(|scope| scope.pods.clone());
        if let Some((node, pods)) = self.node.zip(pods) {
            let watch = kubernetes::Watch::configure(node.name, node.pod_labels).await?;
            tokio::spawn(watch.run(pods, counts.clone()));
        }
        let is_awaited = self.takes_over && Store::is_in_use(&self.data_dir);
        let store = (!is_awaited).then(|| Store::open(&self.data_dir, self.limits)).transpose()?;
        counts.storage.limit_bytes.set(self.limits.max_bytes);
        let fixed =
            Vec::from_iter(self.sampling.engine.fixed_labels.iter().map(|(name, _)| name.clone()));
        let (inlet, tls) = (Arc::new(Inlet::default()), self.tls.map(TlsAcceptor::from));
        let closing = inlet.clone();
        self.sampling.engine.window = Some(self.window);
        let outlets = Outlets {
            streams: Vec::new(),
            on_close: Some(Box::new(move |window| closing.add(window))),
        };
        let run = Run::start(self.sampling, outlets, counts.clone())?;
        let mut store = match store {
            Some(store) => store,
            None => {
                let mut signals = StopSignals::catch()?;
                say(&format!(
                    "standing by on {scheme}://{address} until {} is free",
                    self.data_dir.display()
                ));
                tokio::select! {
                    store = store_when_free(&self.data_dir, self.limits) => store?,
                    () = server::serve(&listener, server::standing_by(Live::new(run.viewer())), tls.clone()) => return Ok(0),
                    _ = signals.next() => return Ok(0),
                }
            }
        };

        self.backends.iter().for_each(|backend| say(&format!("pushing to {}", backend.url)));
        let pushers = Pushers::start(self.backends, &self.data_dir, self.window, &fixed)?;
        let url = self.external_url.unwrap_or_else(|| own_url(scheme, address));
        let metrics = Metrics::new(counts.clone(), self.totals, url);
        let metrics =
            Arc::new(metrics.with_pushes(pushers.counts()).with_incidents(store.incidents()));
        let stored_until_ns =
            store.usage().extent.filter(|_| is_awaited).map(|extent| extent.end_ns);
        let taken_over_ns = stored_until_ns.map(|ns| ns.min(host::clock::unix_ns()));
        let archive = Arc::new(Archive::new(&self.data_dir, counts, taken_over_ns));
        let (totals, keeper) = (metrics.clone(), archive.clone());
        inlet.connect(Box::new(move |window| {
            if keeper.is_own(&window) {
                totals.add_window(&window);
                keeper.add(Arc::new(window));
            }
        }));
        let (writer, wake_pushers) = (archive.clone(), pushers.waker());
        let writing = tokio::task::spawn_blocking(move || {
            // Unlike the runtime's other threads, this one counts toward the budget.
            LOOKING.stop();
            writer.run(&mut store, wake_pushers);
            store
        });

        if !address.ip().is_loopback() && self.access.token.is_some() && tls.is_none() {
            log::warn!(
                "the token and profiles cross the network in the clear; add --tls-cert and --tls-key"
            );
        }
        let agent = Agent {
            history: History::Agent { archive: archive.clone(), viewer: run.viewer() },
            metrics,
            live: Live::new(run.viewer()),
            closed: Closed { archive: archive.clone(), window: self.window },
            access: self.access,
            group_by: self.group_by,
            source_roots: self.source_roots,
        };
        let serving =
            tokio::spawn(async move { server::serve(&listener, agent.routes(), tls).await });
        say(&format!("listening on {scheme}://{address}"));

        let (last_window, ender) = run.until_end(Some(TICK), || !writing.is_finished()).await?;
        anyhow::ensure!(
            !writing.is_finished(),
            "the store's thread failed; please report the message above as a bug"
        );
        serving.abort();
        inlet.add(last_window);
        archive.close();
        // The folder stays locked while we push, or the next agent would send the same windows.
        let store = tokio::time::timeout(FLUSH_TIME, writing).await;
        if store.is_err() {
            log::warn!("the disk did not take the last window in time");
        }
        let last_push = tokio::task::spawn_blocking(move || pushers.finish());
        let status = ender.status().await;
        last_push.await?;
        Ok(status)
    }
}

fn own_url(scheme: &str, address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        format!("{scheme}://{}:{}", host_name(), address.port())
    } else {
        format!("{scheme}://{address}")
    }
}
