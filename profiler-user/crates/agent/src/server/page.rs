//! The web page, and the routes that only it needs.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::header;
use axum::response::{Html, IntoResponse, Redirect};
use formats::html::Page;
use formats::{CallsOf, Lens, Tree, View};
use model::{End, Hiding, KeptLabels, Profile, user_regex};

use super::api::{Reply, answer, compare, select, title};
use super::parameters::Parameters;
use super::refusal::{Outcome, Refusal};
use super::shared::{Served, Shared};
use crate::history::Answer;

const DEFAULT_NODES: u64 = 50_000;
const MAX_NODES: u64 = 500_000;
const MAX_THROUGH: usize = 64;

pub async fn page() -> Outcome {
    let Page { html, policy } = Page::bare().map_err(anyhow::Error::from)?;
    let policy = format!("{policy}; frame-ancestors 'none'");
    let headers =
        [(header::CONTENT_SECURITY_POLICY, &*policy), (header::REFERRER_POLICY, "no-referrer")];
    Ok((headers, Html(html)).into_response())
}

pub(super) async fn about(State(shared): Served) -> Outcome<Json<serde_json::Value>> {
    let (mode, files) =
        shared.history.files().map_or(("agent", Vec::new()), |it| ("view", it.events()));
    let (files, file_events): (Vec<_>, Vec<_>) = files.into_iter().unzip();
    let host = tokio::task::spawn_blocking(move || shared.history.subject());
    let (version, host) = (env!("CARGO_PKG_VERSION"), host.await.map_err(anyhow::Error::from)?);
    Ok(Json(
        serde_json::json!({ "mode": mode, "version": version, "host": host, "files": files, "file_events": file_events }),
    ))
}

/// Where the links of one host's alerts and dashboards lead. It is relative, for a proxy that adds a prefix.
pub(super) async fn of_host(Path(host): Path<String>, parameters: Parameters) -> Outcome<Redirect> {
    Ok(Redirect::temporary(&format!("../../?{}", parameters.of_host(&host)?)))
}

pub(super) async fn tree(State(shared): Served, parameters: Parameters) -> Outcome {
    let lens = Lens {
        max_nodes: parameters.number("max_nodes", 1..=MAX_NODES)?.unwrap_or(DEFAULT_NODES) as usize,
        cut: if parameters.is_on("inverted")? { End::Root } else { End::Leaf },
        hides_kernel: parameters.is_on("hide_kernel")?,
        through: parameters.all("through").map(Into::into).collect(),
        search: parameters.parsed("search", |pattern| user_regex(&format!("(?i){pattern}")))?,
        calls: parameters.get("function").map_or(CallsOf::None, |it| CallsOf::Function(it.into())),
        ..Lens::default()
    };
    if lens.through.len() > MAX_THROUGH {
        return Err(Refusal::bad_request("through: give at most 64 functions"));
    }
    answer(shared, move |shared| tree_reply(shared, &parameters, lens)).await
}

fn tree_reply(shared: &Shared, parameters: &Parameters, lens: Lens) -> Outcome<Reply> {
    let described = |mut tree: Tree, drawn: &Profile, answer: &Answer| {
        // The page then asks again for each zoom, search and chosen function.
        tree.is_pruned |= shared.history.heeds_details()
            && drawn.main_event().is_some_and(|event| drawn.pruned_share(event) > 0.0);
        tree.warnings = answer.warnings.clone();
        tree.sampled_seconds = answer.sampled_ns as f64 / 1e9;
        Reply::json(tree)
    };
    if parameters.has_baseline() {
        let (difference, outline, view) = compare(shared, parameters)?;
        let mut both = difference.with_base();
        both.span = outline.profile.span;
        let mut tree = Tree::of(&both, &view, &lens, Some(&difference.comparison));
        let baseline = difference.sides()[0].span;
        tree.baseline_since_ms = baseline.map(|span| span.start_ns / 1_000_000);
        tree.baseline_until_ms = baseline.map(|span| span.end_ns / 1_000_000);
        return described(tree, &both, &outline);
    }
    // One file is read where it lies: a copy of a large one would slow every zoom.
    let filter = parameters.selection("", KeptLabels::All)?.filter;
    if let (Some(files), None) = (shared.history.files(), parameters.get("focus"))
        && let [(_, file)] = &files.matching(&filter.matchers)[..]
        && let Some(event) = filter.event.map_or(file.main_event(), |name| file.event_named(&name))
    {
        let view =
            View { event, ..View::of(file, title(shared, parameters), &parameters.group_by()?) };
        let notes = file.wait_notes(event);
        let file = &file.hiding(Hiding { kernel: false, ..parameters.hiding()? });
        let lens = Lens { matchers: filter.matchers, ..lens };
        let mut tree = Tree::of(file, &view, &lens, None);
        tree.warnings.extend(notes);
        return Reply::json(tree);
    }
    let (answer, view) = select(shared, parameters, false)?;
    described(Tree::of(&answer.profile, &view, &lens, None), &answer.profile, &answer)
}
