//! HTTP: requests come in; profiles and metrics go out, to those who may see them.

mod connection;
mod peer;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};

pub use connection::{bind, serve};
use peer::Peer;

use crate::export::metrics::Metrics;
use crate::format::{Format, View};
use crate::pipeline::Viewer;
use crate::profile::Profile;

/// The last windows.
#[derive(Default)]
pub struct Recent(VecDeque<Profile>);

impl Recent {
    pub fn push(&mut self, window: Profile) {
        self.0.push_back(window);
        while self.0.len() > 90 || self.0.iter().map(Profile::heap_bytes).sum::<usize>() > 64 << 20
        {
            self.0.pop_front();
        }
    }
}

pub struct Agent {
    pub metrics: Arc<Metrics>,
    pub recent: Arc<Mutex<Recent>>,
    pub viewer: Viewer,
    pub root_labels: Vec<String>,
}

impl Agent {
    pub fn routes(self) -> Router {
        Router::new()
            .route("/healthz", get("ok\n"))
            .route("/readyz", get("ok\n"))
            .route(
                "/metrics",
                get(async |State(agent): State<Arc<Agent>>| {
                    agent.metrics.render().unwrap_or_default()
                }),
            )
            .route("/api/v1/profile", get(profile))
            .with_state(Arc::new(self))
    }
}

async fn profile(
    State(agent): State<Arc<Agent>>,
    Extension(peer): Extension<Arc<Peer>>,
    Query(query): Query<std::collections::HashMap<String, String>>,
) -> Response {
    let refuse =
        |status, error: &str| (status, Json(serde_json::json!({ "error": error }))).into_response();
    if !peer.user().await.is_some_and(|uid| uid == 0 || uid == rustix::process::geteuid().as_raw())
    {
        return refuse(StatusCode::FORBIDDEN, "profiles are for root");
    }
    let Ok(format) = <Format as clap::ValueEnum>::from_str(
        query.get("format").map_or("folded", |format| format),
        true,
    ) else {
        return refuse(StatusCode::BAD_REQUEST, "unknown format");
    };
    let mut profile = agent.viewer.open_window(Duration::from_secs(5)).unwrap_or_default();
    agent
        .recent
        .lock()
        .iter()
        .flat_map(|recent| &recent.0)
        .for_each(|window| profile.merge(window));
    let mut body = Vec::new();
    let _ = format.write(
        &profile,
        &View { root_labels: agent.root_labels.clone(), ..View::default() },
        &mut body,
    );
    ([(header::CONTENT_TYPE, format.content_type())], body).into_response()
}
