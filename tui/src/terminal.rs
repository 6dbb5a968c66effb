//! Takes over the terminal, and gives it back however the program ends.

use std::io::{self, BufWriter, Stdout};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once};
use std::time::Duration;
use std::{panic, thread};

use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::crossterm::terminal::{
    self as modes, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen,
};
use ratatui::crossterm::{cursor, execute, queue};

use crate::{Dashboard, Input};

/// Whether the terminal is in raw mode, on its alternate screen.
static TAKEN: AtomicBool = AtomicBool::new(false);

/// The terminal, while the dashboard has it.
pub struct Terminal {
    /// It is never dropped, since ratatui's own tidying panics on a terminal that has hung up.
    screen: std::mem::ManuallyDrop<ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>>,
    closed: Arc<AtomicBool>,
}

impl Terminal {
    /// Takes the terminal. Keys go to `deliver`, on a thread of their own, because reading them
    /// can block.
    pub fn open(deliver: impl Fn(Input) + Send + 'static) -> io::Result<Self> {
        static ON_PANIC: Once = Once::new();
        ON_PANIC.call_once(|| {
            let report = panic::take_hook();
            panic::set_hook(Box::new(move |panic| {
                Self::restore();
                report(panic);
            }));
        });
        let backend = CrosstermBackend::new(BufWriter::with_capacity(1 << 16, io::stdout()));
        let screen = std::mem::ManuallyDrop::new(ratatui::Terminal::new(backend)?);
        let terminal = Self {
            screen,
            closed: Arc::default(),
        };
        TAKEN.store(true, Ordering::SeqCst);
        modes::enable_raw_mode()?;
        execute!(
            io::stdout(),
            EnterAlternateScreen,
            cursor::Hide,
            Clear(ClearType::All)
        )?;
        let closed = Arc::clone(&terminal.closed);
        thread::Builder::new()
            .name("keys".into())
            .spawn(move || -> io::Result<()> {
                while !closed.load(Ordering::SeqCst) {
                    if event::poll(Duration::from_millis(200))? {
                        translate(event::read()?).into_iter().for_each(&deliver);
                    }
                }
                Ok(())
            })?;
        Ok(terminal)
    }

    /// Draws what has changed on the dashboard.
    pub fn draw(&mut self, dashboard: &mut Dashboard) -> io::Result<()> {
        if !TAKEN.load(Ordering::SeqCst) {
            return Err(io::Error::other("the terminal has been given back"));
        }
        if std::mem::take(&mut dashboard.soiled) {
            // Swapping in an empty buffer makes the next draw a whole one.
            queue!(self.screen.backend_mut(), Clear(ClearType::All))?;
            self.screen.swap_buffers();
        }
        self.screen
            .draw(|frame| frame.render_widget(dashboard, frame.area()))
            .map(drop)
    }

    /// Gives the terminal back, if it is taken. Any thread may call this.
    pub fn restore() {
        if TAKEN.swap(false, Ordering::SeqCst) {
            // A terminal that refuses has hung up, and there is nothing left to mend.
            let _ = modes::disable_raw_mode();
            let _ = execute!(io::stdout(), LeaveAlternateScreen, cursor::Show);
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.closed.store(true, Ordering::SeqCst);
        Self::restore();
    }
}

fn translate(event: Event) -> Option<Input> {
    if event.is_resize() {
        return Some(Input::Redraw);
    }
    let key = event.as_key_press_event()?;
    Some(match key.code {
        KeyCode::Char(letter) if key.modifiers.contains(KeyModifiers::CONTROL) => match letter {
            'c' | '\\' | '4' => Input::Interrupt,
            'l' => Input::Redraw,
            'h' => Input::Backspace,
            'j' => Input::Enter,
            _ => return None,
        },
        KeyCode::Char(letter) => Input::Char(letter),
        KeyCode::Enter => Input::Enter,
        KeyCode::Esc => Input::Escape,
        KeyCode::Backspace => Input::Backspace,
        KeyCode::Tab => Input::Tab,
        KeyCode::BackTab => Input::BackTab,
        KeyCode::Up => Input::Up,
        KeyCode::Down => Input::Down,
        KeyCode::Left => Input::Left,
        KeyCode::Right => Input::Right,
        KeyCode::PageUp => Input::PageUp,
        KeyCode::PageDown => Input::PageDown,
        KeyCode::Home => Input::Home,
        KeyCode::End => Input::End,
        _ => return None,
    })
}
