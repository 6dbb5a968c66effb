//! ringtune's terminal dashboard.
//!
//! A [`Dashboard`] takes frames and [`Input`], draws itself as a ratatui widget and answers with
//! [`Action`]s. It reads no clock and touches no kernel. A [`Terminal`] puts it on the screen.

mod adjust;
mod clock;
mod dashboard;
mod history;
mod input;
mod keys;
mod past;
mod terminal;
mod theme;
mod timeline;
mod trails;
mod view;
mod widget;

pub use clock::Clock;
pub use dashboard::{Dashboard, Playback};
pub use input::{Action, Input, Transport};
pub use terminal::Terminal;
pub use timeline::Timeline;
