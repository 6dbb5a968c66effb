//! What goes into the dashboard from the keyboard, and what it asks for in return.

use ringtune_model::frame::Command;

/// A key that was pressed, or a reason to draw again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are those on the keys")]
pub enum Input {
    Char(char),
    Enter,
    Escape,
    Backspace,
    Tab,
    BackTab,
    Up,
    Down,
    Left,
    Right,
    PageUp,
    PageDown,
    Home,
    End,
    /// Ctrl-C.
    Interrupt,
    /// The terminal has a new size, or the user pressed Ctrl-L.
    Redraw,
}

/// What the user wants of the program behind the dashboard.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Something for the running command to do.
    Command(Command),
    /// A move within a recording.
    Transport(Transport),
    /// What SIGINT would do.
    Interrupt,
}

/// The controls of a replay.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Transport {
    /// Pause, or play on.
    Pause,
    /// Pause, and move by this many frames.
    Step(isize),
    /// Move by this many seconds.
    Skip(i64),
    /// Pause, and go to the frame of this number.
    Show(usize),
    /// Go to the time that the user typed.
    GoTo(String),
    /// Double the speed.
    Faster,
    /// Halve it.
    Slower,
}
