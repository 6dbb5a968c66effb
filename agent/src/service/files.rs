//! The files through which programs find the agent: its socket, the policy file and the library.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ringtune_model::text;
use rustix::fs::OFlags;
use uring_engine::wire::Channel;

use super::trust;
use crate::os::memory::Unfinished;
use crate::steer::library::LIBRARY;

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

/// Makes the folder of the socket and the policy file. Any that is sticky will do, such as /tmp.
pub fn make_socket_folder(folder: &Path) -> Result<()> {
    make_folder(folder).context("the socket's folder")
}

/// Makes the state folder, in which nobody else may even add a file.
pub fn make_state_folder(folder: &Path) -> Result<()> {
    make_folder(folder)
        .and_then(|()| trust::check_contents(folder))
        .context("the state folder")
}

/// Makes a folder, and any above it, that every user can pass through, whatever the umask.
/// One that another user could replace is refused.
fn make_folder(folder: &Path) -> Result<()> {
    trust::check_path(folder)?;
    let missing: Vec<_> = folder
        .ancestors()
        .take_while(|above| !above.exists())
        .collect();
    let open_up = |made: &&Path| fs::set_permissions(made, Permissions::from_mode(0o755));
    DirBuilder::new()
        .recursive(true)
        .mode(0o755)
        .create(folder)
        .and_then(|()| missing.iter().try_for_each(open_up))
        .with_context(|| {
            format!(
                "cannot make the folder {} (run with sudo, or choose --socket and --state)",
                text::path(folder)
            )
        })?;
    // In a sticky folder, another user may have been quicker.
    trust::check_path(folder)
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

/// Opens the policy file. It is never replaced, as programs keep it mapped while agents come and go.
pub fn open_policy(path: &Path) -> Result<File> {
    let open = || {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::NONBLOCK;
        let file = File::from(rustix::fs::open(
            path,
            flags | OFlags::CLOEXEC,
            0o644.into(),
        )?);
        let found = file.metadata()?;
        let ours = found.is_file()
            && found.nlink() == 1
            && found.uid() == rustix::process::geteuid().as_raw();
        ensure!(
            ours && holds_a_policy(&file)?,
            "another file is there; move it away"
        );
        file.set_permissions(Permissions::from_mode(0o644))?;
        Ok(file)
    };
    open().with_context(|| format!("cannot keep the policy in {}", text::path(path)))
}

/// Whether a file is new, or starts as an agent leaves it: with zeros, or its mark if it was killed.
fn holds_a_policy(file: &File) -> Result<bool> {
    let mut mark = Vec::new();
    file.take(6).read_to_end(&mut mark)?;
    Ok(matches!(&mark[..], b"" | b"rtbord" | [0, 0, 0, 0, 0, 0])
        && file.metadata()?.len() < 1 << 20)
}

/// Saves the steering library, unless it is there. Programs that run an older one keep it.
pub fn install_library(path: &Path) -> Result<()> {
    let install = || {
        let mut found = Vec::new();
        if path.is_file() {
            File::open(path)?.take(1 << 20).read_to_end(&mut found)?;
        }
        if found != LIBRARY {
            let older = found.windows(15).any(|bytes| bytes == b"RINGTUNE_POLICY");
            ensure!(
                found.is_empty() || older,
                "another file is there; move it away"
            );
            text::save(path, LIBRARY)?;
            fs::set_permissions(path, Permissions::from_mode(0o644))?;
        }
        let noexec = rustix::fs::statvfs(path)?
            .f_flag
            .contains(rustix::fs::StatVfsMountFlags::NOEXEC);
        ensure!(
            !noexec,
            "its filesystem is mounted noexec; choose another folder with --state"
        );
        let splits = path
            .as_os_str()
            .as_encoded_bytes()
            .iter()
            .any(|byte| *byte == b':' || byte.is_ascii_whitespace());
        ensure!(
            !splits,
            "LD_PRELOAD takes no space or colon; choose another folder with --state"
        );
        Ok(())
    };
    install().with_context(|| format!("cannot offer the steering library as {}", text::path(path)))
}
