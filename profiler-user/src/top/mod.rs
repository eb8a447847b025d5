//! The live table in the terminal. Profiles and keys come in; a screen goes out.

mod draw;
mod held_output;
mod recent;
mod rows;
mod screen;

use model::{EventId, Hiding, Profile};
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

pub use held_output::HeldOutput;
pub use recent::Recent;
pub use screen::Screen;

use rows::{Listing, Row, Table};

const PAGE_ROWS: isize = 15;

/// One step from the list of all functions towards a detail.
#[derive(Clone, Default)]
struct Place {
    listing: Listing,
    /// As its row names it.
    process: Option<String>,
    filter: String,
    /// The row under the cursor, which keeps it as the order changes. Until a key moves it, the first.
    chosen: Option<String>,
}

#[derive(Default)]
pub struct Top {
    title: String,
    hiding: Hiding,
    profile: Option<Profile>,
    /// Counted from the profile's main one.
    event: usize,
    place: Place,
    came_from: Vec<Place>,
    table: Table,
    sorts_by_total: bool,
    is_typing: bool,
    is_paused: bool,
    warning: Option<String>,
    needs_drawing: bool,
    was_quit: bool,
}

impl Top {
    pub fn new(title: String, hiding: Hiding) -> Self {
        Self { title, hiding, needs_drawing: true, ..Self::default() }
    }

    pub fn show(&mut self, mut profile: Profile) {
        if !self.is_paused {
            profile.hide(self.hiding);
            (self.profile, self.warning) = (Some(profile), None);
            self.list();
        }
    }

    pub fn warn(&mut self, warning: String) {
        (self.warning, self.needs_drawing) = (Some(warning), true);
    }

    pub fn was_quit(&self) -> bool {
        self.was_quit
    }

    fn shown(&self) -> Option<(&Profile, EventId)> {
        let profile = self.profile.as_ref()?;
        let index = (profile.main_event()?.index() + self.event) % profile.events().len();
        Some((profile, EventId(index as u32)))
    }

    fn list(&mut self) {
        let Place { listing, process, filter, .. } = &self.place;
        let table = self
            .shown()
            .map(|(profile, event)| Table::of(profile, event, listing, process.as_deref()));
        self.table = table.unwrap_or_default();
        let filter = filter.to_lowercase();
        self.table.rows.retain(|row| row.name.to_lowercase().contains(&filter));
        let by_total = self.sorts_by_total || *listing != Listing::Functions;
        let order = |row: &Row| if by_total { (row.total, row.own) } else { (row.own, row.total) };
        self.table.rows.sort_by(|a, b| order(b).cmp(&order(a)).then_with(|| a.name.cmp(&b.name)));
        self.needs_drawing = true;
    }

    fn cursor(&self) -> usize {
        let is_chosen = |row: &Row| Some(&row.name) == self.place.chosen.as_ref();
        self.table.rows.iter().position(is_chosen).unwrap_or(0)
    }

    fn move_cursor(&mut self, rows: isize) {
        let last = self.table.rows.len().saturating_sub(1);
        let row = self.table.rows.get(self.cursor().saturating_add_signed(rows).min(last));
        self.place.chosen = row.map(|row| row.name.clone());
    }

    fn go_to(&mut self, listing: Listing, process: Option<String>) {
        const MAX_STEPS: usize = 256;
        if self.came_from.len() == MAX_STEPS {
            self.came_from.remove(1);
        }
        let place = Place { listing, process, ..Place::default() };
        self.came_from.push(std::mem::replace(&mut self.place, place));
    }

    /// Opens the row under the cursor: a process's functions, or a function's `neighbours`.
    fn open(&mut self, neighbours: fn(String) -> Listing) {
        let Some(row) = self.table.rows.get(self.cursor()) else { return };
        let name = row.name.clone();
        match self.place.listing {
            Listing::Processes => self.go_to(Listing::Functions, Some(name)),
            _ => self.go_to(neighbours(name), self.place.process.clone()),
        }
    }

    fn press(&mut self, key: KeyEvent) {
        let (has_control, place) = (key.modifiers.contains(KeyModifiers::CONTROL), &mut self.place);
        match key.code {
            KeyCode::Char('c' | '\\' | '4') if has_control => self.was_quit = true,
            KeyCode::Up => self.move_cursor(-1),
            KeyCode::Down => self.move_cursor(1),
            KeyCode::PageUp => self.move_cursor(-PAGE_ROWS),
            KeyCode::PageDown => self.move_cursor(PAGE_ROWS),
            KeyCode::Home => place.chosen = None,
            KeyCode::End => self.move_cursor(isize::MAX),
            KeyCode::Esc if self.is_typing || !place.filter.is_empty() => {
                place.filter.clear();
                self.is_typing = false;
            }
            KeyCode::Enter if self.is_typing => self.is_typing = false,
            KeyCode::Backspace if self.is_typing => drop(place.filter.pop()),
            KeyCode::Char(letter) if self.is_typing && place.filter.len() < 200 => {
                place.filter.push(letter)
            }
            _ if self.is_typing => {}
            KeyCode::Char('q') => self.was_quit = true,
            KeyCode::Char('k') => self.move_cursor(-1),
            KeyCode::Char('j') => self.move_cursor(1),
            KeyCode::Char('/') => self.is_typing = true,
            KeyCode::Char(' ') => self.is_paused = !self.is_paused,
            KeyCode::Char('s') => self.sorts_by_total = !self.sorts_by_total,
            KeyCode::Char('e') => self.event += 1,
            KeyCode::Char('p') if place.listing != Listing::Processes => {
                self.go_to(Listing::Processes, None)
            }
            KeyCode::Enter => self.open(Listing::Callers),
            KeyCode::Char('c') => self.open(Listing::Callees),
            KeyCode::Esc | KeyCode::Backspace | KeyCode::Char('p') => {
                self.place = self.came_from.pop().unwrap_or_default()
            }
            _ => {}
        }
        self.list();
    }
}
