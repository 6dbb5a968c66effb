//! Appends frames to a recording, and keeps it within its size limit.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ringtune_model::frame::Frame;

use super::format::{self, HEADER, Tail};
use super::older_half;
use super::reader::open_regular;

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
    missed: u64,
}

#[derive(Debug)]
struct Half {
    file: File,
    end: u64,
}

impl Recorder {
    /// Starts a recording, or goes on with the one at `path`. Any other file is refused.
    pub fn open(path: &Path, limit_bytes: u64) -> Result<Self> {
        let current = check_older_half(path)
            .and_then(|()| Half::open(path))
            .with_context(|| format!("cannot record to {path:?}"))?;
        Ok(Self {
            path: path.into(),
            limit_bytes,
            current: Some(current),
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
                        "cannot record to {:?}: {error:#}; trying again at each frame",
                        self.path
                    )
                })
            }
        }
    }

    fn append(&mut self, frame: &Frame) -> Result<()> {
        let record = format::encode(frame)?;
        let fits = |end: u64| end + record.len() as u64 <= self.limit_bytes / 2;
        ensure!(
            fits(HEADER.len() as u64),
            "one frame is over half of the size limit; raise the limit"
        );
        if self.current.as_ref().is_some_and(|half| !fits(half.end)) {
            check_older_half(&self.path)?;
            match fs::rename(&self.path, older_half(&self.path)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
                _ => self.current = None,
            }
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
        if self
            .current
            .as_ref()
            .is_some_and(|half| half.end <= HEADER.len() as u64)
        {
            let _ = fs::remove_file(&self.path);
        }
    }
}

impl Half {
    fn open(path: &Path) -> Result<Self> {
        if let Ok(found) = fs::symlink_metadata(path) {
            ensure!(
                found.is_file(),
                "it is not a regular file; give a file's name"
            );
        }
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o640)
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
            .open(path)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another ringtune is recording to it"),
            // A filesystem without locks can still hold a recording.
            Ok(()) | Err(TryLockError::Error(_)) => {}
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
