//! The control socket's name in the filesystem.

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ringtune_model::text;
use uring_engine::wire::Channel;

use crate::os::memory::Unfinished;

/// Removes the socket's name when it is dropped.
pub struct SocketName {
    path: PathBuf,
    _unfinished: Unfinished,
}

impl Drop for SocketName {
    fn drop(&mut self) {
        // If it stays, the next agent finds it stale and replaces it.
        let _ = fs::remove_file(&self.path);
    }
}

/// Checks that `path` is free, or holds only the socket of an agent that has died.
pub fn check_socket(path: &Path) -> Result<()> {
    let Ok(found) = fs::symlink_metadata(path) else {
        return Ok(());
    };
    let shown = text::path(path);
    ensure!(
        found.file_type().is_socket(),
        "{shown} exists and is not a socket; choose another path with --socket"
    );
    match Channel::connect(path, Duration::from_millis(500), 0).and_then(|channel| channel.peer()) {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Ok(()),
        Ok(peer) => bail!(
            "another agent (pid {}) is listening at {shown}; stop it, or choose another path with --socket",
            peer.pid
        ),
        Err(error) => bail!(
            "another agent may be listening at {shown} ({error}); stop it, or choose another path with --socket"
        ),
    }
}

/// Listens at `path`. Anyone may connect, since it is the peer that is checked.
pub fn listen(path: &Path) -> Result<(UnixListener, SocketName)> {
    check_socket(path)?;
    let _ = fs::remove_file(path);
    let cannot = || {
        format!(
            "cannot listen at {} (run with sudo, or choose --socket)",
            text::path(path)
        )
    };
    let listener = UnixListener::bind(path).with_context(cannot)?;
    let name = SocketName {
        path: path.into(),
        _unfinished: Unfinished::new(path),
    };
    fs::set_permissions(path, Permissions::from_mode(0o666)).with_context(cannot)?;
    Ok((listener, name))
}
