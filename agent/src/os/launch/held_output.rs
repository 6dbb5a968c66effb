//! Keeps a command's output while the dashboard has the terminal.

use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ringtune_model::text;
use rustix::fs::{AtFlags, CWD, linkat};

use crate::os::saving::give_to_sudo_user;
use crate::os::stderr::note;

/// A file with no name, so that nothing is left however this process ends.
pub struct HeldOutput(File);

impl HeldOutput {
    pub fn new() -> Result<Self> {
        let file = tempfile::tempfile();
        let file = file.context("cannot make a file for the command's output; try --plain")?;
        Ok(Self(file))
    }

    pub fn file(&self) -> &File {
        &self.0
    }

    /// Shows all that a command printed before it ended.
    pub fn show(mut self) {
        // With nowhere to show it, the report still matters.
        let _ = (self.0.rewind()).and_then(|()| io::copy(&mut self.0, &mut io::stderr()));
    }

    /// Names the file, since the process `pid` goes on printing to it.
    pub fn leave_to(self, pid: u32) {
        match self.name() {
            Ok(path) => note(&format!("its output is in {}", text::path(&path))),
            Err(error) => note(&format!(
                "its output cannot be kept ({error}); until it ends, it is in /proc/{pid}/fd/1"
            )),
        }
    }

    fn name(&self) -> io::Result<PathBuf> {
        rustix::fs::fchmod(&self.0, 0o600.into())?;
        let own = format!("/proc/self/fd/{}", self.0.as_raw_fd());
        let link = |path: &Path| Ok(linkat(CWD, &own, CWD, path, AtFlags::SYMLINK_FOLLOW)?);
        let named = tempfile::Builder::new()
            .prefix("ringtune-output-")
            .make(link)?;
        give_to_sudo_user(&self.0, &tempfile::env::temp_dir());
        Ok(named.into_temp_path().keep()?)
    }
}
