//! Flame graphs, drawn by inferno.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::io::{self, Write};

use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{self, Options, TextTruncateDirection};
use model::text::{grouped, printable};
use model::{Comparison, FrameKind, Profile};

use crate::folded;
use crate::view::View;

/// inferno drops this ending from what it draws. With an ending on every frame, sorting keeps each
/// frame's lines together, and a name that ends in a number is not taken for a count.
const PLAIN_ENDING: &str = "_[w]";

const SEARCH: &str = include_str!("../web/search.js");
const CONTROLS: &str = include_str!("../web/svg/controls.js");

const BACKGROUND: Color = Color { r: 0xfb, g: 0xfa, b: 0xf8 };
const NOISE: &str = "rgb(232,232,232)";
const GREW: &str = "rgb(255,150,150)";
const SHRANK: &str = "rgb(150,150,255)";
/// Narrower boxes are left out. A zoom keeps finer ones, down to a limit on the file's size.
const MIN_WIDTH_PERCENT: f64 = 0.02;
const LEAST_ZOOM_SHARE: f64 = 0.02;
const NOTE_CHARACTERS: usize = 140;
const NOTE_PX: usize = 16;

pub fn frame_text(name: &str, kind: FrameKind) -> String {
    let text =
        folded::frame_text(name, kind) + if kind.suffix().is_empty() { PLAIN_ENDING } else { "" };
    // inferno takes a line that starts like this for a comment.
    text.replacen("# ", "#\u{a0}", 1)
}

/// One hue for each kind of frame, and one shade for each name.
fn colour(name: &str, kind: FrameKind) -> Color {
    let (from, to): ([u8; 3], [u8; 3]) = match kind {
        FrameKind::Native => ([0xf2, 0x8e, 0x5c], [0xfa, 0xc8, 0x5e]),
        FrameKind::Inlined => ([0xf9, 0xd9, 0xb4], [0xfc, 0xe9, 0xb8]),
        FrameKind::Kernel => ([0x7f, 0xb2, 0xe5], [0xa9, 0xd2, 0xee]),
        FrameKind::Jit => ([0x7c, 0xc7, 0x8f], [0xb0, 0xdf, 0x94]),
        FrameKind::Interpreted => ([0xbc, 0x9f, 0xe0], [0xdb, 0xb9, 0xe8]),
        FrameKind::Unnamed => ([0xcf, 0xb9, 0xa8], [0xdf, 0xd0, 0xc0]),
        FrameKind::Marker => ([0xc9, 0xcd, 0xd4], [0xd9, 0xdc, 0xe1]),
    };
    let shade = (foldhash::quality::FixedState::default().hash_one(name) % 256) as i32;
    let [r, g, b] = std::array::from_fn(|index| {
        (i32::from(from[index]) + (i32::from(to[index]) - i32::from(from[index])) * shade / 255)
            as u8
    });
    Color { r, g, b }
}

pub fn write(profile: &Profile, view: &View, out: &mut dyn Write) -> io::Result<()> {
    let stacks = folded::lines(profile, view, frame_text).into_iter();
    let lines: Vec<_> = stacks.map(|(stack, number)| format!("{stack} {number}")).collect();
    let mut palette = PaletteMap::default();
    let frames = profile.frames().map(|frame| (profile.string(frame.name), frame.kind));
    let roots = profile.label_sets().flat_map(|labels| {
        view.root_labels.iter().filter_map(move |name| profile.label(labels, name))
    });
    for (name, kind) in roots.map(|name| (name, FrameKind::Marker)).chain(frames) {
        palette.insert(frame_text(name, kind), colour(name, kind));
    }
    palette.insert("", colour("", FrameKind::Marker));
    let mut options = options(&view.title, &subtitle(profile, view));
    let event = profile.events().nth(view.event.index());
    options.count_name = event.map_or("samples", |(_, event)| event.noun()).into();
    options.palette_map = Some(&mut palette);
    out.write_all(draw(options, &lines, view, &notes(&profile.warnings))?.as_bytes())
}

/// What a differential graph is drawn from.
pub struct Sides<'a> {
    /// `stack before after`
    pub lines: Vec<String>,
    pub noun: &'a str,
    pub subtitle: String,
    pub warnings: Vec<String>,
    pub comparison: &'a Comparison,
}

/// inferno colours every change of a self value. Only those that are beyond noise keep their colour.
pub fn write_difference(sides: &Sides, view: &View, out: &mut dyn Write) -> io::Result<()> {
    let mut options = options(&view.title, &sides.subtitle);
    options.count_name = sides.noun.into();
    let key =
        "Widths are after. Red grew and blue shrank, in the function itself and beyond noise.";
    let notes = [vec![key.into()], notes(&sides.warnings)].concat();
    let graph = draw(options, &sides.lines, view, &notes)?;
    let real: BTreeMap<_, _> = (sides.comparison.functions.iter())
        .filter(|change| change.self_significant)
        .map(|change| {
            let name = change.name.strip_suffix(FrameKind::Kernel.suffix()).unwrap_or(&change.name);
            let colour = if change.after_self > change.before_self { GREW } else { SHRANK };
            (escaped(&drawn_name(name)), colour)
        })
        .collect();
    let boxes = regex::Regex::new(r#"(<title>([^<]*) \([^<(]*</title><rect [^>]*?fill=")([^"]*)"#);
    let graph = boxes.map_err(io::Error::other)?.replace_all(&graph, |parts: &regex::Captures| {
        let fill = match real.get(&parts[2]) {
            None => NOISE,
            // There inferno takes the outermost callers for what was running.
            Some(colour) if view.shape.is_inverted => colour,
            Some(_) => &parts[3],
        };
        format!("{}{fill}", &parts[1])
    });
    out.write_all(graph.as_bytes())
}

fn options<'a>(title: &str, subtitle: &str) -> Options<'a> {
    let mut options = Options::default();
    options.title = printable(if title.is_empty() { "Flame graph" } else { title }).into();
    options.subtitle = Some(printable(subtitle).into());
    options.bgcolors = Some(BackgroundColor::Flat(BACKGROUND));
    options.text_truncate_direction = TextTruncateDirection::Right;
    options
}

fn drawn_name(name: &str) -> String {
    let mut text = frame_text(name, FrameKind::Native);
    text.truncate(text.len() - PLAIN_ENDING.len());
    text
}

/// As inferno writes text.
fn escaped(text: &str) -> String {
    let entities =
        [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('\'', "&apos;"), ('"', "&quot;")];
    entities
        .iter()
        .fold(printable(text).into(), |text: String, (sign, entity)| text.replace(*sign, entity))
}

fn draw(
    mut options: Options,
    lines: &[String],
    view: &View,
    notes: &[String],
) -> io::Result<String> {
    let weight = |line: &String| line.rsplit(' ').next()?.parse::<f64>().ok();
    let total: f64 = lines.iter().filter_map(weight).sum();
    if total == 0.0 {
        let text = r#"<text x="50%" y="50%" text-anchor="middle" font-family="sans-serif">No samples fell in this profile.</text>"#;
        return Ok(format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"100%\" height=\"120\">{text}</svg>\n"
        ));
    }
    let zoom = Vec::from_iter(view.shape.zoom.iter().map(|(name, kind)| frame_text(name, *kind)))
        .join(";");
    let inside: f64 = lines.iter().filter(|line| line.starts_with(&zoom)).filter_map(weight).sum();
    options.min_width = MIN_WIDTH_PERCENT * (inside / total).max(LEAST_ZOOM_SHARE);
    let is_omitted = |weight: f64| weight > 0.0 && 100.0 * weight / total < options.min_width;
    let opening = serde_json::json!({
        "zoom": Vec::from_iter(view.shape.zoom.iter().map(|(name, _)| drawn_name(name))),
        "search": printable(&view.shape.search),
        "omitsBoxes": lines.iter().filter_map(weight).any(is_omitted),
        "background": BACKGROUND.to_string(),
    });
    let script = format!("const opening = {opening};\n{}{CONTROLS}", SEARCH.replace("export ", ""));

    let mut drawn = Vec::new();
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut drawn)?;
    let graph = String::from_utf8(drawn).map_err(io::Error::other)?;
    with_foot(&graph, notes, &script).ok_or_else(|| io::Error::other("the graph has no height"))
}

/// Makes room under a graph for rows of notes, and adds them and a script.
fn with_foot(graph: &str, rows: &[String], script: &str) -> Option<String> {
    let height: usize = graph.split_once(" height=\"")?.1.split_once('"')?.0.parse().ok()?;
    let notes: String = (rows.iter().zip(0..))
        .map(|(row, index)| {
            let y = height + NOTE_PX / 4 + index * NOTE_PX;
            format!(r#"<text x="10" y="{y}">{}</text>"#, escaped(row))
        })
        .collect();
    let (head, rest) = graph.strip_suffix("</svg>")?.split_once(r#"<text id="title""#)?;
    let taller = height + rows.len() * NOTE_PX;
    let head = (head.replace(&format!(" height=\"{height}\""), &format!(" height=\"{taller}\"")))
        .replacen(&format!(" {height}\""), &format!(" {taller}\""), 1);
    let script = script.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    Some(format!(
        r#"{head}<text id="title"{rest}<g id="notes">{notes}</g><script>{script}</script></svg>"#
    ))
}

/// Warnings in rows that fit.
fn notes(warnings: &[String]) -> Vec<String> {
    let mut rows = Vec::<String>::new();
    for warning in warnings {
        rows.push("Warning:".into());
        for word in warning.split_whitespace() {
            match rows.last_mut() {
                Some(row) if row.len() + word.len() < NOTE_CHARACTERS => row.extend([" ", word]),
                _ => rows.push(word.into()),
            }
        }
    }
    rows
}

fn subtitle(profile: &Profile, view: &View) -> String {
    let Some((id, event)) = profile.events().nth(view.event.index()) else { return String::new() };
    let (samples, mut parts) = (profile.total(id).samples, Vec::new());
    if !event.is_bare() {
        parts.push(profile.event_title(id));
    }
    parts.extend(profile.span.map(|span| span.to_string()));
    if profile.has_uncounted_loss || event.is_bare() {
        parts.push(format!("{} samples", grouped(samples)));
    } else if samples > 0 {
        parts.push(format!("{} samples, {} lost", grouped(samples), grouped(profile.lost)));
    }
    parts.join(" · ")
}
