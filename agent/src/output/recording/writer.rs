//! Appends frames to a recording, and keeps it within its size limit.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ringtune_model::frame::Frame;
use ringtune_model::text;
use rustix::fs::OFlags;

use super::format::{self, HEADER, Tail};
use super::older_half;
use super::reader::open_regular;
use crate::os::limits;
use crate::os::saving::{self, Destination, Kind};

/// Below this, a busy frame would not fit in half of the limit.
pub const SMALLEST_LIMIT_BYTES: u64 = 64 << 10;

/// An open recording. When the file reaches half of the limit it becomes `FILE.1`, in place of
/// the half before it, and a new file begins.
#[derive(Debug)]
pub struct Recorder {
    path: PathBuf,
    limit_bytes: u64,
    /// Absent when a roll could not make the new file.
    current: Option<Half>,
    /// A pipe or device, which takes every frame and has no halves.
    stream: Option<File>,
    /// Whether `path` was made by this recorder.
    is_new: bool,
    missed: u64,
}

#[derive(Debug)]
struct Half {
    file: File,
    end: u64,
}

impl Recorder {
    /// Records to where `--record` says, which may be a pipe or a device.
    pub fn of_option(path: &Path, limit_bytes: u64) -> Result<Self> {
        let destination = Destination::of_option("--record", path, Kind::Recording)?;
        let Some(mut stream) = destination.stream()? else {
            saving::claim("--record", &older_half(path))?;
            return Self::open(path, limit_bytes);
        };
        stream
            .write_all(HEADER)
            .with_context(|| format!("cannot record to {path:?}"))?;
        Ok(Self {
            path: path.into(),
            limit_bytes,
            current: None,
            stream: Some(stream),
            is_new: false,
            missed: 0,
        })
    }

    /// Starts a recording, or goes on with the one at `path`. Any other file is refused.
    pub fn open(path: &Path, limit_bytes: u64) -> Result<Self> {
        let is_new = fs::symlink_metadata(path).is_err();
        let current = check_older_half(path)
            .and_then(|()| Half::open(path))
            .with_context(|| format!("cannot record to {path:?}"))?;
        Ok(Self {
            path: path.into(),
            limit_bytes,
            current: Some(current),
            stream: None,
            is_new,
            missed: 0,
        })
    }

    /// Records a frame. A failure, such as a full disk, loses that frame and nothing else.
    /// Returns a line for the user when recording stops, and when it resumes.
    pub fn record(&mut self, frame: &Frame) -> Option<String> {
        match self.append(frame) {
            Ok(()) => {
                let missed = std::mem::take(&mut self.missed);
                (missed > 0).then(|| format!("recording again; frames missed: {missed}"))
            }
            Err(error) => {
                self.missed += 1;
                (self.missed == 1).then(|| {
                    format!(
                        "cannot record to {:?}: {}; trying again at each frame",
                        self.path,
                        limits::explain(error)
                    )
                })
            }
        }
    }

    /// Removes the recording, if this recorder began it.
    pub fn remove_if_new(&self) {
        if self.is_new
            && self
                .current
                .as_ref()
                .is_some_and(|half| half.is_at(&self.path))
        {
            let _ = fs::remove_file(&self.path);
        }
    }

    fn append(&mut self, frame: &Frame) -> Result<()> {
        let record = format::encode(frame)?;
        if let Some(stream) = &mut self.stream {
            return Ok(stream.write_all(&record)?);
        }
        let fits = |end: u64| end + record.len() as u64 <= self.limit_bytes / 2;
        ensure!(
            fits(HEADER.len() as u64),
            "one frame is over half of the size limit; raise the limit"
        );
        if let Some(full) = self.current.as_ref().filter(|half| !fits(half.end)) {
            // If it was moved away, whatever has its name now is not ours to rename.
            if full.is_at(&self.path) {
                check_older_half(&self.path)?;
                fs::rename(&self.path, older_half(&self.path))?;
            }
            self.current = None;
        }
        let half = match self.current.take() {
            Some(half) => half,
            None => Half::open(&self.path)?,
        };
        Ok(self.current.insert(half).append(&record)?)
    }
}

impl Drop for Recorder {
    /// A command that fails before its first frame leaves no empty recording behind.
    fn drop(&mut self) {
        if self.current.as_ref().is_some_and(|half| half.end == 0) {
            self.remove_if_new();
        }
    }
}

impl Half {
    fn open(path: &Path) -> Result<Self> {
        let found = fs::symlink_metadata(path).ok();
        ensure!(
            found.as_ref().is_none_or(fs::Metadata::is_file),
            "it is not a regular file; give a file's name"
        );
        let flags =
            OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(path, flags, 0o600.into())?);
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another ringtune is recording to it"),
            // A filesystem without locks can still hold a recording.
            Ok(()) | Err(TryLockError::Error(_)) => {}
        }
        if found.is_none() {
            match open_regular(&older_half(path)) {
                // A new half is as open as the one before it. If that is refused, it stays private.
                Ok(older) => drop(text::copy_access(&older, &file)),
                Err(_) => saving::give_to_sudo_user(&file, saving::folder(path)),
            }
        }
        if file.metadata()?.len() == 0 {
            return Ok(Self { file, end: 0 });
        }
        let index = format::index(&file).context("it exists and is left as it is")?;
        ensure!(
            index.tail != Tail::Damaged,
            "it is damaged at byte {}; move it away or choose another name",
            index.end
        );
        file.set_len(index.end)?;
        Ok(Self {
            file,
            end: index.end,
        })
    }

    fn is_at(&self, path: &Path) -> bool {
        let identity = |found: fs::Metadata| (found.dev(), found.ino());
        self.file.metadata().map(identity).ok() == fs::symlink_metadata(path).map(identity).ok()
    }

    /// Writes a whole record or none of it. The header goes with the first, so that a disk that
    /// is full at the start is no different from one that fills later.
    fn append(&mut self, record: &[u8]) -> io::Result<()> {
        let header: &[u8] = if self.end == 0 { HEADER } else { &[] };
        let bytes = [header, record].concat();
        let written = self.file.write_all_at(&bytes, self.end);
        match written {
            Ok(()) => self.end += bytes.len() as u64,
            Err(_) => self.file.set_len(self.end)?,
        }
        written
    }
}

/// Rolling replaces `FILE.1`, which is only right if that is a recording.
fn check_older_half(path: &Path) -> Result<()> {
    let older = older_half(path);
    if fs::symlink_metadata(&older).is_err() {
        return Ok(());
    }
    open_regular(&older)
        .and_then(format::check_header)
        .with_context(|| format!("{older:?} is in the way of the recording's older half"))
}
