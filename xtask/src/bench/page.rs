//! The page on large profiles, against speedscope. web-tests/bench.js takes the times.

use anyhow::{Context, Result};
use serde_json::Value;

use super::report::Figure;
use super::setup::Bench;
use crate::command::Checked;
use crate::web;

pub fn measure(bench: &Bench) -> Result<Vec<Figure>> {
    web::install(web::Peers::Included)?;
    let printed = web::command("node")?.arg("bench.js").arg(&bench.pilotlight).read()?;
    let times: Value = serde_json::from_str(&printed)?;
    let series = |key: &str| -> Result<Vec<f64>> {
        let values = times[key].as_array().with_context(|| format!("bench.js gave no {key}"))?;
        Ok(values.iter().filter_map(Value::as_f64).collect())
    };
    let figure = |name, key| series(key).map(|values| Figure::new(name, "ms", values));
    let ratios = std::iter::zip(series("open_ms")?, series("speedscope_open_ms")?)
        .map(|(ours, theirs)| ours / theirs);
    Ok(vec![
        figure("100,000 stacks: draw", "draw_ms")?.at_most(1000.0),
        figure("100,000 stacks: zoom", "zoom_ms")?.at_most(50.0),
        figure("100,000 stacks: open", "open_ms")?,
        figure("100,000 stacks: open in speedscope", "speedscope_open_ms")?,
        Figure::new("open / speedscope", "times", ratios).at_most(1.0),
        figure("1,000,000 stacks: draw", "large_draw_ms")?,
        figure("1,000,000 stacks: zoom, with detail", "large_zoom_ms")?,
    ])
}
