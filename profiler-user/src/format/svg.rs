//! Flame graphs, drawn by inferno.

use std::hash::BuildHasher;
use std::io::{self, Write};

use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{self, Options, TextTruncateDirection};

use super::{View, folded};
use crate::profile::{FrameKind, Profile};
use crate::text::{grouped, printable};

/// inferno drops this ending from what it draws. With an ending on every frame, sorting keeps each
/// frame's lines together, and a name that ends in a number is not taken for a count.
const PLAIN_ENDING: &str = "_[w]";

/// The top of a tall graph is a few thin spikes, and would open as a nearly blank page.
const SCROLL_TO_BASE: &str = r#"<script>addEventListener("load", () => scrollTo(0, 1e9))</script>"#;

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
    let lines: Vec<_> = folded::lines(profile, view, frame_text)
        .into_iter()
        .map(|(stack, number)| format!("{stack} {number}"))
        .collect();
    let mut palette = PaletteMap::default();
    let frames = profile.frames().map(|frame| (profile.string(frame.name), frame.kind));
    let roots = profile.label_sets().flat_map(|labels| {
        view.root_labels.iter().filter_map(move |name| profile.label(labels, name))
    });
    for (name, kind) in roots.map(|name| (name, FrameKind::Marker)).chain(frames) {
        palette.insert(frame_text(name, kind), colour(name, kind));
    }
    palette.insert("", colour("", FrameKind::Marker));
    let mut options = options(&view.title, subtitle(profile, view));
    options.count_name = profile
        .events()
        .nth(view.event.index())
        .map_or("samples", |(_, event)| event.noun())
        .into();
    options.palette_map = Some(&mut palette);
    draw(&mut options, &lines, out)
}

pub fn options<'a>(title: &str, subtitle: String) -> Options<'a> {
    let mut options = Options::default();
    options.title = printable(if title.is_empty() { "Flame graph" } else { title }).into();
    options.subtitle = Some(printable(&subtitle).into());
    options.bgcolors = Some(BackgroundColor::Flat(Color { r: 0xfb, g: 0xfa, b: 0xf8 }));
    options.text_truncate_direction = TextTruncateDirection::Right;
    options.min_width = 0.02;
    options
}

pub fn draw(options: &mut Options, lines: &[String], out: &mut dyn Write) -> io::Result<()> {
    if lines.is_empty() {
        let text = r#"<text x="50%" y="50%" text-anchor="middle" font-family="sans-serif">No samples fell in this profile.</text>"#;
        return writeln!(
            out,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="100%" height="120">{text}</svg>"#
        );
    }
    let mut drawn = Vec::new();
    flamegraph::from_lines(options, lines.iter().map(String::as_str), &mut drawn)?;
    let (graph, end) = drawn.split_at(drawn.iter().rposition(|&byte| byte == b'<').unwrap_or(0));
    [graph, SCROLL_TO_BASE.as_bytes(), end].into_iter().try_for_each(|part| out.write_all(part))
}

fn subtitle(profile: &Profile, view: &View) -> String {
    let mut parts = Vec::from_iter(
        profile.events().nth(view.event.index()).map(|(id, _)| profile.event_title(id)),
    );
    parts.extend(profile.span.map(|span| span.to_string()));
    let total = profile.total(view.event);
    if total.samples > 0 || total.weight == 0 {
        parts.push(format!("{} samples, {} lost", grouped(total.samples), grouped(profile.lost)));
    }
    parts.join(" · ")
}
