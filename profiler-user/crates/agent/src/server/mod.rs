//! HTTP: requests come in; profiles and metrics go out, to those who may see them.

mod access;
mod api;
mod connection;
mod guards;
mod live;
mod page;
mod parameters;
mod peer;
mod refusal;
mod scrapes;
mod shared;
mod upload;

use std::path::PathBuf;
use std::sync::Arc;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router, middleware};
use formats::SourceFinder;
use host::random;
use tokio::sync::Semaphore;

pub use access::{Access, read_token};
pub use api::answer_header;
pub use connection::{bind, serve};
pub use live::Live;
pub use scrapes::Closed;

use crate::export::{Functions, Metrics};
use crate::history::{Files, History, Past};
use refusal::{Outcome, Refusal};
use shared::Shared;

/// A random number for each run of an agent, by which a client knows it under another name.
pub const IDENTITY_HEADER: &str = "pilotlight-agent";

/// Queries that run at once. Each can hold a large answer in memory.
const MAX_QUERIES: usize = 2;
/// A page opens with three, which mostly wait for agents.
const MAX_QUERIES_OF_FLEET: usize = 3;

pub struct Agent {
    pub history: History,
    pub metrics: Arc<Metrics>,
    pub live: Live,
    pub closed: Closed,
    pub access: Access,
    /// Labels that every answer is grouped by.
    pub group_by: Vec<String>,
    /// The only places that it serves source from.
    pub source_roots: Vec<PathBuf>,
}

/// What `view` serves.
pub struct Viewing {
    pub viewed: Viewed,
    pub sources: SourceFinder,
    pub access: Access,
}

pub enum Viewed {
    Files(Arc<Files>),
    Fleet(Box<dyn Past>),
}

type Routes = Router<Arc<Shared>>;

impl Shared {
    fn new(
        history: Box<dyn Past>,
        max_queries: usize,
        access: Access,
        group_by: Vec<String>,
        sources: SourceFinder,
    ) -> Arc<Self> {
        Arc::new(Self {
            history,
            access,
            group_by,
            sources,
            queries: Arc::new(Semaphore::new(max_queries)),
        })
    }

    /// Adds what every server has. `guarded` routes show profiles.
    fn routes(self: Arc<Self>, guarded: Routes, others: Routes) -> Router {
        guarded
            .route("/", get(page::page))
            .route("/api/v1/about", get(page::about))
            .route("/api/v1/tree", get(page::tree))
            .route("/api/v1/profile", get(api::profile))
            .route("/api/v1/diff", get(api::diff))
            .route("/api/v1/source", get(api::source))
            .route("/api/v1/timeline", get(api::timeline))
            .route("/api/v1/traces", get(api::traces))
            .route("/api/v1/targets", get(scrapes::targets))
            .route("/api/v1/labels", get(api::labels))
            .route("/api/v1/label/{name}/values", get(api::label_values))
            .route_layer(middleware::from_fn_with_state(self.clone(), guards::guard_profiles))
            .merge(others)
            .route("/hosts/{host}/", get(page::of_host))
            .route("/healthz", get("ok\n"))
            .fallback(async || {
                let message = "there is no such route; try / or /api/v1/profile";
                Refusal::new(StatusCode::NOT_FOUND, message)
            })
            .method_not_allowed_fallback(async || {
                let message =
                    "this route takes another method; all but /api/v1/files take only GET";
                Refusal::new(StatusCode::METHOD_NOT_ALLOWED, message)
            })
            .layer(middleware::map_response(with_safety_headers))
            .with_state(self)
    }
}

impl Agent {
    pub fn routes(self) -> Router {
        let sources = SourceFinder { roots: self.source_roots, follows_profile: false };
        let shared =
            Shared::new(Box::new(self.history), MAX_QUERIES, self.access, self.group_by, sources);
        let live = Extension(Arc::new(self.live));
        let metrics = get(metrics)
            .route_layer(Extension(self.metrics))
            .route_layer(middleware::from_fn_with_state(shared.clone(), guards::guard_metrics));
        let routes = shared.routes(
            Router::new()
                .route("/debug/pprof/profile", get(live::profile).layer(live.clone()))
                .route(
                    "/debug/pprof/recent/{event}",
                    get(scrapes::recent).layer(Extension(Arc::new(self.closed))),
                ),
            Router::new().route("/metrics", metrics).route("/readyz", get(live::ready).layer(live)),
        );
        let identity = HeaderValue::from(u64::from_ne_bytes(random::bytes()));
        routes.layer(middleware::map_response(move |response: Response| {
            std::future::ready(([(IDENTITY_HEADER, identity.clone())], response))
        }))
    }
}

impl Viewing {
    pub fn routes(self) -> Router {
        let Self { viewed, mut sources, access } = self;
        let (history, queries, own): (Box<dyn Past>, _, _) = match viewed {
            Viewed::Files(files) => {
                let upload = post(upload::add_file).layer(Extension(files.clone()));
                (
                    Box::new(History::Files(files)),
                    MAX_QUERIES,
                    Router::new().route("/api/v1/files", upload),
                )
            }
            Viewed::Fleet(fleet) => {
                // The paths in a profile are another host's word.
                sources.follows_profile = false;
                (fleet, MAX_QUERIES_OF_FLEET, Router::new())
            }
        };
        Shared::new(history, queries, access, Vec::new(), sources).routes(own, Router::new())
    }
}

/// What an agent serves while another still has its data folder.
pub fn standing_by(live: Live) -> Router {
    let later = async || {
        Refusal::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "this agent is about to take over from another",
        )
    };
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(live::ready).layer(Extension(Arc::new(live))))
        .fallback(later)
        .layer(middleware::map_response(async |response: Response| {
            ([(header::CONNECTION, "close")], response)
        }))
}

async fn metrics(
    Extension(metrics): Extension<Arc<Metrics>>,
    Extension(functions): Extension<Functions>,
) -> Outcome<impl IntoResponse> {
    let headers = [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    Ok((headers, metrics.render(functions)?))
}

async fn with_safety_headers(mut response: Response) -> Response {
    // A flame graph carries its own script, which the sandbox keeps away from this origin.
    const POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; frame-ancestors 'none'; sandbox allow-scripts allow-modals";
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
