//! The styles. Text and background are the terminal's own. The colours are mid-tones from the
//! 256-colour cube, because the first sixteen differ from theme to theme and their yellow vanishes
//! on white. Each colour only repeats what a word, a symbol or a height already says.

use ratatui::style::{Color, Style};

const fn ink(index: u8) -> Style {
    Style::new().fg(Color::Indexed(index))
}

pub const PLAIN: Style = Style::new();
pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dim();
pub const CHOSEN: Style = Style::new().reversed();
/// A key to press.
pub const KEY: Style = ink(33).bold();

pub const THROUGHPUT: Style = ink(35);
pub const DEPTH: Style = ink(69);
pub const SIZE: Style = ink(31);
pub const TIME: Style = ink(134);
pub const TAIL: Style = ink(168);
/// I/O that went round io_uring.
pub const OUTSIDE: Style = ink(102).dim();
pub const TUNER: Style = ink(172);

pub const GOOD: Style = ink(35);
pub const WARNING: Style = ink(166);
pub const BAD: Style = ink(196);

/// The throughput chart, from its foot to its top.
pub const RISING: [Style; 5] = [ink(32), ink(31), ink(30), ink(36), ink(35)];
/// The heat map, from cool to hot.
pub const HEAT: [Style; 4] = [ink(69), ink(30), ink(172), ink(203)];
