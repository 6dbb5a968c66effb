//! Output never destroys: every option that writes a file gets its [`Destination`] here.

mod claims;
mod kind;

use std::fs::{self, File, Metadata, Permissions};
use std::io::{ErrorKind, Seek, SeekFrom, Write};
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use ringtune_model::text;
use rustix::fs::{Access, Mode, OFlags};
use rustix::io::{Errno, FdFlags};
use tempfile::NamedTempFile;

pub use claims::{claim, spare};
pub use kind::Kind;

use super::memory::Unfinished;

/// How long a FIFO that is needed from the start may be without a reader.
const READER_WAIT: Duration = Duration::from_secs(2);

/// A path that may take output of one kind.
#[derive(Clone, Debug)]
pub struct Destination {
    path: PathBuf,
    kind: Kind,
}

/// What is at a path that may be written.
enum Found {
    Nothing,
    /// An empty file, or an earlier output of the same kind.
    Earlier(File),
    /// A pipe or a character device.
    Stream,
    /// A descriptor that this process was started with, as `/dev/stderr` names one.
    Inherited(File),
}

impl Destination {
    /// The `path` that the user gave to `option`. Call it before any work. It is refused if it
    /// holds anything else, if another option names it, or if it was given to [`spare`].
    pub fn of_option(option: &'static str, path: &Path, kind: Kind) -> Result<Self> {
        let destination = Self::new(path.into(), kind);
        let found = destination
            .examine()
            .with_context(|| destination.failure())?;
        claim(option, path)?;
        let rehearsal = match found {
            // A recording is written in place, and opened at once.
            _ if kind == Kind::Recording => Ok(()),
            Found::Nothing => destination.draft(None, false).map(drop),
            Found::Earlier(old) => destination.draft(Some(&old), false).map(drop),
            _ => Ok(()),
        };
        rehearsal.with_context(|| destination.failure())?;
        Ok(destination)
    }

    /// A `path` that ringtune chose itself, which is judged only when it is saved.
    pub fn new(path: PathBuf, kind: Kind) -> Self {
        Self { path, kind }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether there is an earlier output here, with something in it.
    pub fn holds_earlier(&self) -> bool {
        matches!(self.examine(), Ok(Found::Earlier(old)) if old.metadata().is_ok_and(|old| old.len() > 0))
    }

    /// Opens it if it is a pipe, a device or a descriptor, for output that comes during the work.
    pub fn stream(&self) -> Result<Option<File>> {
        let stream = self.examine().and_then(|found| match found {
            Found::Nothing | Found::Earlier(_) => Ok(None),
            Found::Stream => self.open_stream_soon().map(Some),
            Found::Inherited(file) => Ok(Some(file)),
        });
        stream.with_context(|| self.failure())
    }

    /// Writes `contents`: to a file, whole or not at all. The path is judged again, since anything
    /// may have been put there during the work.
    pub fn save(&self, contents: &[u8]) -> Result<()> {
        let saved = self.examine().and_then(|found| match found {
            Found::Nothing => self.replace(None, contents),
            Found::Earlier(old) => self.replace(Some(&old), contents),
            Found::Stream => Ok(self.open_stream(OFlags::empty())?.write_all(contents)?),
            Found::Inherited(mut file) => Ok(file.write_all(contents)?),
        });
        saved.with_context(|| self.failure())
    }

    /// The one decision on whether a path may be written.
    fn examine(&self) -> Result<Found> {
        if let Some(number) = descriptor_named(&self.path) {
            return inherited(number).map(Found::Inherited);
        }
        let entry = match fs::symlink_metadata(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let name = self.path.as_os_str().as_encoded_bytes();
                ensure!(
                    !(name.is_empty() || name.ends_with(b"/") || name.ends_with(b"/.")),
                    "it is not a file's name; give one"
                );
                return Ok(Found::Nothing);
            }
            entry => entry?,
        };
        // Another user's link could lead root to any device.
        let may_follow = [0, rustix::process::geteuid().as_raw()].contains(&entry.uid());
        let leads_to_stream = || fs::metadata(&self.path).is_ok_and(|end| is_stream(&end));
        let found = match entry.file_type() {
            _ if is_stream(&entry) => Found::Stream,
            kind if kind.is_symlink() && may_follow && leads_to_stream() => Found::Stream,
            kind if kind.is_symlink() => bail!("it is a symbolic link; name the file itself"),
            kind if kind.is_block_device() => {
                bail!("it is a block device, whose data would be lost; choose another name")
            }
            kind if kind.is_file() => {
                let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
                let old = File::from(rustix::fs::open(&self.path, flags, Mode::empty())?);
                ensure!(
                    old.metadata()?.len() == 0 || self.kind.recognises(&old, &self.path),
                    "it exists and is not {}, so it is left as it is; choose another name",
                    self.kind.earlier()
                );
                Found::Earlier(old)
            }
            _ => bail!("it is not a regular file; choose another name"),
        };
        ensure!(
            !entry.permissions().readonly()
                && rustix::fs::access(&self.path, Access::WRITE_OK).is_ok(),
            "it may not be written to; choose another name"
        );
        Ok(found)
    }

    /// A FIFO that nobody reads must not keep the work from starting for ever.
    fn open_stream_soon(&self) -> Result<File> {
        let asked = Instant::now();
        loop {
            match self.open_stream(OFlags::NONBLOCK) {
                Err(error) if error.downcast_ref() == Some(&Errno::NXIO) => ensure!(
                    asked.elapsed() < READER_WAIT,
                    "it is not a regular file, and nothing reads from it; start its reader first"
                ),
                opened => {
                    let file = opened?;
                    rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
                    return Ok(file);
                }
            }
            thread::sleep(Duration::from_millis(10));
        }
    }

    fn open_stream(&self, flags: OFlags) -> Result<File> {
        let flags = flags | OFlags::WRONLY | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(&self.path, flags, Mode::empty())?);
        ensure!(
            is_stream(&file.metadata()?),
            "it is no longer a pipe or device"
        );
        Ok(file)
    }

    fn replace(&self, old: Option<&File>, contents: &[u8]) -> Result<()> {
        let mut draft = self.draft(old, self.kind.is_private(contents))?;
        let _unfinished = Unfinished::new(draft.path());
        draft.as_file_mut().write_all(contents)?;
        draft.as_file().sync_all()?;
        // The sync can take seconds, in which the path can change hands once more.
        let placed = match self.examine()? {
            Found::Earlier(_) if old.is_some() => draft.persist(&self.path),
            _ => draft.persist_noclobber(&self.path),
        };
        placed.map_err(|failure| failure.error)?;
        // A folder that may be written to but not read cannot be synced.
        Ok(File::open(folder(&self.path)).map_or(Ok(()), |folder| folder.sync_all())?)
    }

    /// An empty file beside the path, which is never more open than the output is to be.
    fn draft(&self, old: Option<&File>, private: bool) -> Result<NamedTempFile> {
        let mode = if private || old.is_some() {
            0o600
        } else {
            0o666
        };
        let made = tempfile::Builder::new()
            .prefix(".ringtune-")
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(folder(&self.path));
        let draft = match made {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("its folder does not exist; create that first")
            }
            made => made.context("its folder cannot be written to")?,
        };
        match old {
            Some(old) => text::copy_access(old, draft.as_file())
                .context("its permissions cannot be kept; remove it, or choose another name")?,
            None if private => give_to_sudo_user(draft.as_file(), folder(&self.path)),
            None => {}
        }
        Ok(draft)
    }

    fn failure(&self) -> String {
        let (kind, path) = (self.kind.name(), text::path(&self.path));
        format!("cannot save the {kind} as {path}")
    }
}

/// Whether `path` is a name for this process's standard output.
pub fn is_stdout(path: &Path) -> bool {
    descriptor_named(path) == Some(1)
}

/// The folder that holds `path`.
pub fn folder(path: &Path) -> &Path {
    let parent = path.parent().filter(|parent| *parent != Path::new(""));
    parent.unwrap_or(Path::new("."))
}

/// Lets the user behind sudo read a private file, where they could have made one themselves.
pub fn give_to_sudo_user(file: &File, folder: &Path) {
    let user = env::var("SUDO_UID").ok().and_then(|id| id.parse().ok());
    let is_theirs = |folder: Metadata| Some(folder.uid()) == user || folder.mode() & 0o002 != 0;
    if user.is_some() && fs::metadata(folder).is_ok_and(is_theirs) {
        // If that is refused the file stays ours, and as private.
        let _ = fchown(file, user, None);
    }
}

fn is_stream(found: &Metadata) -> bool {
    found.file_type().is_fifo() || found.file_type().is_char_device()
}

fn descriptor_named(path: &Path) -> Option<RawFd> {
    match path.to_str()? {
        "/dev/stdout" => Some(1),
        "/dev/stderr" => Some(2),
        name => {
            let folders = ["/dev/fd/", "/proc/self/fd/"];
            let number = folders.iter().find_map(|folder| name.strip_prefix(folder));
            number?.parse().ok().filter(|number| *number >= 0)
        }
    }
}

/// A copy of a descriptor, placed after whatever its file holds. Opening its name again would
/// write over what has gone through it already.
#[expect(unsafe_code, reason = "a descriptor that is known only by its number")]
fn inherited(number: RawFd) -> Result<File> {
    // SAFETY: it is only asked for its flags until those show that it was inherited, and nothing
    // in this process closes such a descriptor.
    let descriptor = unsafe { BorrowedFd::borrow_raw(number) };
    ensure!(
        rustix::io::fcntl_getfd(descriptor).is_ok_and(|flags| !flags.contains(FdFlags::CLOEXEC))
            && rustix::fs::fcntl_getfl(descriptor)?.intersects(OFlags::WRONLY | OFlags::RDWR),
        "descriptor {number} is not open for writing; redirect it, or name a file"
    );
    let mut file = File::from(descriptor.try_clone_to_owned()?);
    if file.metadata()?.is_file() {
        file.seek(SeekFrom::End(0))?;
    }
    Ok(file)
}
