//! What a user meets: the dashboard on a real terminal, plain lines, recordings and installing.

mod dashboard;
mod install;
mod limits;
mod output;
mod recording;
mod replay;
mod signals;
mod terminal;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use ringtune_tests::product::{noise_file, program, scratch};
use ringtune_tests::tmux::Tmux;
use tempfile::TempDir;

/// A scratch folder, and a small file in it to read.
fn data() -> (TempDir, PathBuf) {
    let folder = scratch();
    let path = folder.path().join("data");
    noise_file(&path, 8 << 20, 1);
    (folder, path)
}

/// `ringtune` on an 80x24 terminal in `folder`, with these variables set.
fn on_terminal(folder: &Path, variables: &[&str], arguments: &[&str]) -> Tmux {
    let ringtune = program("ringtune");
    let mut words: Vec<&dyn AsRef<OsStr>> = vec![&"env", &"-C", &folder, &"TZ=UTC"];
    words.extend(variables.iter().map(|word| word as &dyn AsRef<OsStr>));
    words.push(&ringtune);
    words.extend(arguments.iter().map(|word| word as &dyn AsRef<OsStr>));
    Tmux::start(80, 24, &words)
}

/// The dashboard of a `run` that reads [`data`] until it is stopped.
fn running(folder: &TempDir, variables: &[&str], options: &[&str]) -> Tmux {
    let arguments = [&["run", "data", "--duration", "5m"], options].concat();
    let tmux = on_terminal(folder.path(), variables, &arguments);
    tmux.wait_for("throughput");
    tmux
}
