//! The styles. They use the terminal's own palette and background, so they suit light and dark
//! alike, and each colour only repeats what a word or a symbol already says.

use ratatui::style::{Color, Style};

pub const PLAIN: Style = Style::new();
pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dim();
pub const CHOSEN: Style = Style::new().reversed();
/// A key to press.
pub const KEY: Style = Style::new().fg(Color::Cyan).bold();

pub const THROUGHPUT: Style = Style::new().fg(Color::Green);
pub const DEPTH: Style = Style::new().fg(Color::Blue);
pub const SIZE: Style = Style::new().fg(Color::Cyan);
pub const TIME: Style = Style::new().fg(Color::Magenta);
pub const TUNER: Style = Style::new().fg(Color::Yellow);

pub const GOOD: Style = Style::new().fg(Color::Green);
pub const WARNING: Style = Style::new().fg(Color::Yellow);
pub const BAD: Style = Style::new().fg(Color::Red);
