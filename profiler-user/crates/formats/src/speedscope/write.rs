//! speedscope's JSON, with one sampled profile for each event.

use std::io::{self, Write};

use model::{Profile, Unit};
use serde_json::json;

use crate::view::View;

pub fn write(profile: &Profile, view: &View, out: &mut dyn Write) -> io::Result<()> {
    let outline = |(id, event)| (id, event, profile.outline(id, &view.root_labels));
    let outlines: Vec<_> = profile.events().map(outline).collect();
    // Every outline of a profile has the same names.
    let names = outlines.iter().take(1).flat_map(|(.., outline)| &outline.names);
    let frames: Vec<_> =
        names.map(|(name, kind)| json!({ "name": format!("{name}{}", kind.suffix()) })).collect();
    let head = json!({
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "name": view.title,
        "exporter": concat!("pilotlight ", env!("CARGO_PKG_VERSION")),
        "activeProfileIndex": view.event.0,
        "shared": { "frames": frames },
    });

    #[derive(serde::Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Sampled<'a> {
        r#type: &'a str,
        name: String,
        unit: &'a str,
        start_value: u64,
        end_value: u64,
        samples: Vec<&'a [u32]>,
        weights: Vec<u64>,
    }
    #[derive(serde::Serialize)]
    struct File<'a> {
        #[serde(flatten)]
        head: serde_json::Value,
        profiles: Vec<Sampled<'a>>,
    }
    let profiles = outlines.iter().map(|(id, event, outline)| {
        let (samples, weights): (_, Vec<u64>) =
            outline.stacks.iter().map(|(stack, value)| (&**stack, value.weight)).unzip();
        let unit = if event.unit == Unit::Count { "none" } else { event.unit.name() };
        let end_value = weights.iter().fold(0, |sum, &weight| u64::saturating_add(sum, weight));
        let name = profile.event_title(*id);
        Sampled { r#type: "sampled", name, unit, start_value: 0, end_value, samples, weights }
    });
    Ok(serde_json::to_writer(out, &File { head, profiles: profiles.collect() })?)
}
