//! Reads any frame of a recording, by its number or its time.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ringtune_model::frame::Frame;
use rustix::fs::{Mode, OFlags};

use super::format::{self, Entry, Tail};
use super::{early, older_half};

/// A recording of at least one frame, with its older half if it has rolled.
#[derive(Debug, Default)]
pub struct Recording {
    files: Vec<File>,
    /// Each frame, and which of the files holds it.
    entries: Vec<(usize, Entry)>,
    flaws: Vec<String>,
}

impl Recording {
    /// Finds the frames. A file that is cut off or damaged gives those before the flaw.
    pub fn open(path: &Path) -> Result<Self> {
        let mut recording = Self::default();
        let older = older_half(path);
        if older.exists()
            && let Err(error) = recording.add(&older)
        {
            recording
                .flaws
                .push(format!("{older:?} is left out: {error:#}"));
        }
        // A writer that died in the middle of a roll leaves the older half alone.
        let mid_roll =
            !recording.entries.is_empty() && !path.metadata().is_ok_and(|file| file.len() > 0);
        if !mid_roll {
            recording
                .add(path)
                .with_context(|| format!("cannot play {path:?}"))?;
        }
        ensure!(
            !recording.entries.is_empty(),
            "cannot play {path:?}: it is cut off before its first frame"
        );
        Ok(recording)
    }

    fn add(&mut self, path: &Path) -> Result<()> {
        let file = open_regular(path)?;
        let index = format::index(&file)?;
        let flaw = match index.tail {
            Tail::Clean => None,
            Tail::Cut => Some("cut off"),
            Tail::Damaged => Some("damaged"),
        };
        self.flaws.extend(flaw.map(|flaw| {
            let frames = index.entries.len();
            format!(
                "{path:?} is {flaw} after frame {frames}, at byte {}; playing up to there",
                index.end
            )
        }));
        let number = self.files.len();
        self.entries
            .extend(index.entries.into_iter().map(|entry| (number, entry)));
        self.files.push(file);
        Ok(())
    }

    /// What is wrong with the files, in words for the user.
    pub fn flaws(&self) -> &[String] {
        &self.flaws
    }

    /// The number of the last frame; the first is 0.
    pub fn last(&self) -> usize {
        self.entries.len() - 1
    }

    /// When a frame was taken.
    pub fn unix_ms(&self, number: usize) -> u64 {
        self.entries[number].1.unix_ms
    }

    /// When the first frame and the last were taken.
    pub fn ends(&self) -> [u64; 2] {
        [0, self.last()].map(|number| self.unix_ms(number))
    }

    /// The first frame taken at or after a time, or else the last. The wall clock may have been
    /// set back during the recording, so this cannot be a binary search.
    pub fn find(&self, unix_ms: u64) -> usize {
        let later = self
            .entries
            .iter()
            .position(|(_, entry)| entry.unix_ms >= unix_ms);
        later.unwrap_or(self.last())
    }

    /// Reads a frame.
    pub fn frame(&self, number: usize) -> Result<Frame> {
        let (file, entry) = self.entries[number];
        let mut body = vec![0; entry.length as usize];
        self.files[file].read_exact_at(&mut body, entry.offset)?;
        let frame = format::decode(&body);
        let mut frame = frame.with_context(|| format!("frame {} is damaged", number + 1))?;
        early::upgrade(&mut frame);
        Ok(frame)
    }
}

/// Opens a file to read, without waiting on a FIFO.
pub fn open_regular(path: &Path) -> Result<File> {
    let flags = OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    ensure!(file.metadata()?.is_file(), "it is not a regular file");
    Ok(file)
}
