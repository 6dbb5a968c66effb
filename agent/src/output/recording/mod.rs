//! Recordings: the frames of a live command, kept in a file that `replay` plays back.

mod early;
mod format;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

use std::path::{Path, PathBuf};

pub use reader::Recording;
pub use writer::{Recorder, SMALLEST_LIMIT_BYTES};

/// Where the older half of a rolling recording is kept: `FILE.1`.
fn older_half(path: &Path) -> PathBuf {
    path.with_added_extension("1")
}
