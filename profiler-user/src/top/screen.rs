//! The terminal while `top` has it. Dropping this gives it back as it was.

use std::fs::File;
use std::io::{self, BufWriter};
use std::time::Duration;

use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event, KeyEventKind};
use ratatui::crossterm::{cursor, execute, terminal};
use ratatui::widgets::TableState;
use rustix::event::{PollFd, PollFlags, Timespec};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::held_output::HeldOutput;
use super::{Top, draw};

pub struct Screen {
    terminal: Terminal<CrosstermBackend<BufWriter<File>>>,
    device: File,
    rows: TableState,
    /// By default it would end us with the terminal still raw.
    quit_signal: Signal,
}

impl Screen {
    /// Call it inside a runtime.
    pub fn enter(held: &HeldOutput) -> io::Result<Self> {
        let terminal = Terminal::new(CrosstermBackend::new(BufWriter::new(held.terminal()?)))?;
        let quit_signal = signal(SignalKind::quit())?;
        let mut screen =
            Self { terminal, device: held.terminal()?, rows: TableState::default(), quit_signal };
        terminal::enable_raw_mode()?;
        execute!(screen.terminal.backend_mut(), terminal::EnterAlternateScreen)?;
        Ok(screen)
    }

    /// Takes the keys that wait, and draws what changed. Returns whether to go on.
    pub fn attend(&mut self, top: &mut Top) -> bool {
        let mut context = std::task::Context::from_waker(std::task::Waker::noop());
        top.was_quit |= self.quit_signal.poll_recv(&mut context).is_ready();
        self.update(top).is_ok() && !top.was_quit
    }

    /// crossterm would read a terminal that has hung up for ever.
    fn has_event(&self) -> io::Result<bool> {
        let mut watched = [PollFd::new(&self.device, PollFlags::empty())];
        let has_hung_up = rustix::event::poll(&mut watched, Some(&Timespec::default())) == Ok(1);
        if has_hung_up {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        event::poll(Duration::ZERO)
    }

    fn update(&mut self, top: &mut Top) -> io::Result<()> {
        while self.has_event()? {
            match event::read()? {
                Event::Key(key) if key.kind != KeyEventKind::Release => top.press(key),
                _ => top.needs_drawing = true,
            }
        }
        if std::mem::take(&mut top.needs_drawing) {
            self.terminal.draw(|frame| draw::draw(top, frame, &mut self.rows))?;
        }
        Ok(())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = execute!(self.terminal.backend_mut(), terminal::LeaveAlternateScreen, cursor::Show);
        let _ = terminal::disable_raw_mode();
    }
}
