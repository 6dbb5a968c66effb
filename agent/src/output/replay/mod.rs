//! Shows a recording on the dashboard, or as lines and a report.

pub mod player;
pub mod span;
pub mod summary;
mod tally;
mod text;
