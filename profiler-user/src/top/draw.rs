//! Lays out the screen. All text from profiled programs passes through [`printable`].

use model::FrameKind;
use model::text::{grouped, printable, seconds};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Row, Table, TableState};

use super::Top;
use super::rows::Listing;

const BAR_CELLS: usize = 10;
const KEYS: [(&str, &str); 8] = [
    ("q", "quit"),
    ("enter", "callers"),
    ("c", "callees"),
    ("p", "processes"),
    ("/", "filter"),
    ("s", "sort"),
    ("space", "pause"),
    ("esc", "back"),
];

pub fn draw(top: &Top, frame: &mut Frame, rows: &mut TableState) {
    let heights = [Constraint::Length(3), Constraint::Fill(1), Constraint::Length(1)];
    let [head, body, foot] = Layout::vertical(heights).areas(frame.area());
    frame.render_widget(Paragraph::new(vec![title(top), totals(top), heading(top)]), head);
    match nothing_to_list(top) {
        Some(reason) => frame.render_widget(Line::from(reason).dim(), body),
        None => table(top, frame, body, rows),
    }
    frame.render_widget(footer(top), foot);
}

fn title(top: &Top) -> Line<'static> {
    let state = if top.is_paused { " PAUSED ".black().on_yellow() } else { Span::raw("") };
    Line::from(vec!["pilotlight top ".bold(), format!("{} ", printable(&top.title)).into(), state])
}

fn totals(top: &Top) -> Line<'static> {
    if let Some(warning) = &top.warning {
        return Line::from(printable(warning).into_owned()).red();
    }
    let Some((profile, event)) = top.shown() else { return Line::default() };
    let (event, total) = (profile.event(event), top.table.total);
    let length_ns = profile.sampled_ns().unwrap_or(0).max(1) as f64;
    let cores = total.weight as f64 / length_ns;
    let rate =
        if event.is_cpu() { format!("{cores:.2} cores") } else { event.describe(total.weight) };
    Line::from(format!(
        "{}, last {}: {rate}, {} samples, {} lost, {:.1}% truncated",
        printable(&event.title(total)),
        seconds(length_ns / 1e9),
        grouped(total.samples),
        grouped(profile.lost),
        100.0 * top.table.truncated as f64 / total.weight.max(1) as f64,
    ))
    .dim()
}

fn heading(top: &Top) -> Line<'static> {
    let mut text = match &top.place.listing {
        Listing::Functions => "Functions".to_owned(),
        Listing::Processes => "Processes".to_owned(),
        Listing::Callers(function) => format!("Callers of {function}"),
        Listing::Callees(function) => format!("Callees of {function}"),
    };
    text.extend(top.place.process.iter().map(|process| format!(" in {process}")));
    if !top.place.filter.is_empty() {
        text += &format!(" that hold `{}`", top.place.filter);
    }
    Line::from(printable(&text).into_owned()).cyan()
}

fn nothing_to_list(top: &Top) -> Option<&'static str> {
    top.table.rows.is_empty().then_some(match () {
        () if top.profile.is_none() => "Sampling; the first table comes within a second.",
        () if top.table.total.samples == 0 => {
            "No samples: the target is idle. -e wall shows where it waits."
        }
        () if !top.place.filter.is_empty() => "No name holds that text. Esc clears the filter.",
        () => "There are none. Esc goes back.",
    })
}

fn table(top: &Top, frame: &mut Frame, area: Rect, state: &mut TableState) {
    let Some((profile, event)) = top.shown() else { return };
    let by_total = top.sorts_by_total || top.place.listing != Listing::Functions;
    let share = |weight: u64| weight as f64 / top.table.total.weight.max(1) as f64;
    let right = |text: String| Line::from(text).right_aligned();
    let rows = top.table.rows.iter().take(top.cursor() + usize::from(area.height)).map(|row| {
        let (weight, name) =
            (if by_total { row.total } else { row.own }, Line::from(printable(&row.name)));
        Row::new([
            right(format!("{:.1}%", 100.0 * share(row.own))),
            right(format!("{:.1}%", 100.0 * share(row.total))),
            right(profile.event(event).describe(weight)),
            Line::from(bar(share(weight))).yellow(),
            if row.name.ends_with(FrameKind::Kernel.suffix()) { name.magenta() } else { name },
        ])
    });
    let of_processes = top.place.listing == Listing::Processes;
    let (own, named) = if of_processes { ("user", "process") } else { ("self", "function") };
    let column =
        |name: &str, is_sorted| right(format!("{}{name}", if is_sorted { "▼" } else { "" }));
    let header = [
        column(own, !by_total),
        column("total", by_total),
        column("amount", false),
        Line::default(),
        named.into(),
    ];
    let fixed = [7, 7, 10, BAR_CELLS as u16].map(Constraint::Length);
    let table = Table::new(rows, fixed.into_iter().chain([Constraint::Fill(1)]))
        .header(Row::new(header).bold())
        .row_highlight_style(Style::new().reversed());
    state.select(Some(top.cursor()));
    frame.render_stateful_widget(table, area, state);
}

fn bar(share: f64) -> String {
    const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let eighths = (share.min(1.0) * 8.0 * BAR_CELLS as f64).round() as usize;
    "█".repeat(eighths / 8) + EIGHTHS[eighths % 8]
}

fn footer(top: &Top) -> Line<'static> {
    if top.is_typing {
        let typed = format!("filter: {}█", printable(&top.place.filter));
        return Line::from(vec![typed.into(), "  enter keeps it, esc clears it".dim()]);
    }
    let has_events = top.profile.as_ref().is_some_and(|profile| profile.events().len() > 1);
    let keys = KEYS.into_iter().chain(has_events.then_some(("e", "event")));
    keys.flat_map(|(key, action)| [key.bold(), format!(" {action} ").dim()]).collect()
}
