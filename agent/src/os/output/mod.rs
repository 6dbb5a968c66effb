//! Output never destroys: every option that writes a file gets its [`Destination`] here.

mod access;
mod claims;
mod kind;

use std::fs::{self, File, Metadata, Permissions};
use std::io::{ErrorKind, Seek, SeekFrom, Write};
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ringtune_model::text;
use rustix::fs::{Access, Mode, OFlags};
use rustix::io::FdFlags;
use tempfile::NamedTempFile;

pub use access::{copy_access, give_to_sudo_user};
pub use claims::{claim, spare};
pub use kind::Kind;

use super::memory::Unfinished;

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
        claim(option, path)?;
        Self::new(path, kind)
    }

    /// A `path` that ringtune chose itself.
    pub fn new(path: &Path, kind: Kind) -> Result<Self> {
        let destination = Self {
            path: path.into(),
            kind,
        };
        let rehearse = || match destination.examine()? {
            Found::Nothing => destination.draft(None, false).map(drop),
            // A recording is continued where it is.
            Found::Earlier(old) if kind != Kind::Recording => {
                destination.draft(Some(&old), false).map(drop)
            }
            _ => Ok(()),
        };
        rehearse().with_context(|| destination.failure())?;
        Ok(destination)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether there is an earlier output here, with something in it.
    pub fn holds_earlier(&self) -> bool {
        matches!(self.examine(), Ok(Found::Earlier(old)) if old.metadata().is_ok_and(|old| old.len() > 0))
    }

    /// Opens it if it is a pipe, a device or a descriptor. A FIFO waits for its reader.
    pub fn stream(&self) -> Result<Option<File>> {
        let stream = self.examine().and_then(|found| match found {
            Found::Nothing | Found::Earlier(_) => Ok(None),
            Found::Stream => self.open_stream().map(Some),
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
            Found::Stream => Ok(self.open_stream()?.write_all(contents)?),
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
                    "it exists and is not a ringtune {}, so it is left as it is; choose another name",
                    self.kind.name()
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

    fn open_stream(&self) -> Result<File> {
        let flags = OFlags::WRONLY | OFlags::NOCTTY | OFlags::CLOEXEC;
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
            Some(old) => copy_access(old, draft.as_file()).context(
                "its owner and permissions cannot be kept; remove it, or choose another name",
            )?,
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
