//! The web page as one document: bare for a server to send, or with a profile inside.

use std::io::{self, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use model::{Comparison, Profile};
use serde::{Deserialize, Serialize};

use crate::pprof;
use crate::tree::{CallsOf, Lens, Tree};
use crate::view::View;

const INDEX: &str = include_str!("../web/index.html");
const STYLE: &str = include_str!("../web/style.css");
const MODULES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/web_modules.rs"));
const EMBEDDED_START: &str = r#"<script type="application/json" id="embedded">"#;
const MAX_EMBEDDED_NODES: usize = 300_000;

/// A document, and the policy that lets only its own script and style work.
pub struct Page {
    pub html: String,
    pub policy: String,
}

impl Page {
    /// It asks its server for profiles.
    pub fn bare() -> io::Result<Self> {
        Self::holding("")
    }

    fn holding(element: &str) -> io::Result<Self> {
        let nonce = model::text::hex(&host::random::bytes::<16>());
        let policy = format!(
            "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; \
             connect-src 'self'; img-src data: blob:; base-uri 'none'; form-action 'none'"
        );
        // A module inherits its importer's nonce. It has no folder, so it imports by bare names.
        let imports = serde_json::Map::from_iter(MODULES.iter().map(|(name, source)| {
            let source = BASE64_STANDARD.encode(source.replace("from \"./", "from \""));
            (name.to_string(), format!("data:text/javascript;charset=utf-8;base64,{source}").into())
        }));
        let imports = serde_json::json!({ "imports": imports });
        let head = format!(
            r#"<meta http-equiv="Content-Security-Policy" content="{policy}">
<style nonce="{nonce}">{STYLE}</style>
<script type="importmap" nonce="{nonce}">{imports}</script>
{element}<script type="module" nonce="{nonce}">import "main.js";</script>"#
        );
        Ok(Self { html: INDEX.replacen("<!--head-->", &head, 1), policy })
    }
}

#[derive(Serialize)]
struct Embedded<'a> {
    version: &'static str,
    trees: Vec<Tree<'a>>,
    /// The same with a runtime's frames charged to scripts; empty if it has none.
    charged_trees: Vec<Tree<'a>>,
    pprof: String,
}

/// With a comparison, the profile holds both sides, as [`Tree::of`] takes them.
pub type Shown<'a> = (&'a Profile, Option<&'a Comparison>);

fn trees<'a>((profile, comparison): Shown<'a>, view: &View) -> Vec<Tree<'a>> {
    let lens = Lens {
        max_nodes: MAX_EMBEDDED_NODES,
        keeps_labels: true,
        calls: CallsOf::AllIfPruned,
        ..Lens::default()
    };
    let others = profile.events().map(|(event, _)| event).filter(|&event| event != view.event);
    ([view.event].into_iter().chain(others))
        .map(|event| Tree::of(profile, &View { event, ..view.clone() }, &lens, comparison))
        .collect()
}

/// `charged` is the first view, where a runtime's frames make that differ from the whole.
pub fn write(
    whole: Shown,
    charged: Option<Shown>,
    view: &View,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (view, (profile, comparison)) =
        (&View { has_runtime: charged.is_some(), ..view.clone() }, whole);
    let (trees, charged_trees) =
        (trees(whole, view), charged.map_or_else(Vec::new, |it| trees(it, view)));
    let mut packed = Vec::new();
    match comparison {
        Some(comparison) => pprof::write_difference(profile, view, comparison.scale, &mut packed)?,
        None => pprof::write(profile, view, &mut packed)?,
    }
    let pprof = BASE64_STANDARD.encode(packed);
    let embedded = Embedded { version: env!("CARGO_PKG_VERSION"), trees, charged_trees, pprof };
    // With no `<`, nothing in a name can end the element or open a comment.
    let json = serde_json::to_string(&embedded)?.replace('<', r"\u003c");
    let element = format!("{EMBEDDED_START}{json}</script>\n");
    out.write_all(Page::holding(&element)?.html.as_bytes())
}

/// The gzipped pprof inside a page that [`write`] wrote.
pub fn packed_profile(page: &str) -> Option<Vec<u8>> {
    #[derive(Deserialize)]
    struct Packed<'a> {
        pprof: &'a str,
    }
    let json = page.split_once(EMBEDDED_START)?.1.split_once('<')?.0;
    BASE64_STANDARD.decode(serde_json::from_str::<Packed>(json).ok()?.pprof).ok()
}
