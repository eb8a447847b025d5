//! HTTP: requests come in; profiles and metrics go out, to those who may see them.

mod access;
mod api;
mod connection;
mod live;
mod parameters;
mod peer;
mod refusal;
mod tls;

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::Response;
use axum::routing::get;
use axum::{Router, middleware};
use tokio::sync::Semaphore;

pub use access::{Access, read_token};
pub use api::header as answer_header;
pub use connection::{bind, serve};
pub use live::Live;
use refusal::Refusal;
pub use tls::load as load_tls;

use crate::export::Metrics;
use crate::history::History;

/// Queries that run at once. Each can hold a large answer in memory.
const MAX_QUERIES: usize = 2;

pub struct Agent {
    pub history: History,
    pub metrics: Arc<Metrics>,
    pub live: Live,
    pub access: Access,
    /// Labels that every answer is grouped by.
    pub group_by: Vec<String>,
}

struct Shared {
    agent: Agent,
    queries: Arc<Semaphore>,
}

type Served = State<Arc<Shared>>;

impl Agent {
    pub fn routes(self) -> Router {
        let shared =
            Arc::new(Shared { agent: self, queries: Arc::new(Semaphore::new(MAX_QUERIES)) });
        let profiles = Router::new()
            .route("/", get(api::flame_graph))
            .route("/api/v1/profile", get(api::profile))
            .route("/api/v1/diff", get(api::diff))
            .route("/api/v1/timeline", get(api::timeline))
            .route("/api/v1/labels", get(api::labels))
            .route("/api/v1/label/{name}/values", get(api::label_values))
            .route("/debug/pprof/profile", get(live::profile))
            .route_layer(middleware::from_fn_with_state(shared.clone(), access::guard_profiles));
        let metrics = get(metrics)
            .route_layer(middleware::from_fn_with_state(shared.clone(), access::guard_metrics));
        profiles
            .route("/metrics", metrics)
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(ready))
            .fallback(async || {
                Refusal::new(
                    StatusCode::NOT_FOUND,
                    "there is no such route; try /api/v1/profile or /metrics",
                )
            })
            .method_not_allowed_fallback(async || {
                Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "this route takes only GET")
            })
            .layer(middleware::map_response(with_safety_headers))
            .with_state(shared)
    }
}

async fn metrics(
    State(shared): Served,
) -> Result<([(header::HeaderName, &'static str); 1], String), Refusal> {
    Ok((
        [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
        shared.agent.metrics.render()?,
    ))
}

async fn ready(State(shared): Served) -> Result<&'static str, Refusal> {
    shared.agent.live.is_sampling().then_some("ok\n").ok_or_else(|| {
        Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "sampling has stopped or fallen behind")
    })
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
