//! Lists the source before anything is copied, and refuses what cannot be.

use std::fs::{self, FileType, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ringtune_model::text;
use rustix::fs::{Mode, Stat, fchmod, fstat};

use crate::write::read_back::cannot_read;

/// The list is held in memory, at about 250 bytes an entry.
const MOST_ENTRIES: usize = 5_000_000;
/// How many refused entries an error names.
const MOST_NAMED: usize = 5;

/// A regular file or a folder.
pub struct Entry {
    /// Its path from the root, which is empty for the root itself.
    relative: PathBuf,
    pub metadata: Metadata,
}

impl Entry {
    pub fn under(&self, root: &Path) -> PathBuf {
        match self.relative.as_os_str().is_empty() {
            true => root.to_owned(),
            false => root.join(&self.relative),
        }
    }

    /// Whether `now` is of the same file, unchanged.
    pub fn matches(&self, now: &Stat) -> bool {
        let then = &self.metadata;
        (then.dev(), then.ino(), then.len()) == (now.st_dev, now.st_ino, now.st_size as u64)
            && (then.mtime(), then.mtime_nsec()) == (now.st_mtime, now.st_mtime_nsec as i64)
    }

    /// Copies the mode. A program's copy never runs as an owner or a group that it did not.
    pub fn give_mode_to(&self, copy: impl AsFd) -> io::Result<()> {
        let mut mode = Mode::from_raw_mode(self.metadata.mode());
        if self.metadata.is_file() && mode.intersects(Mode::SUID | Mode::SGID) {
            let owners = fstat(&copy)?;
            if owners.st_uid != self.metadata.uid() {
                mode -= Mode::SUID;
            }
            if owners.st_gid != self.metadata.gid() {
                mode -= Mode::SGID;
            }
        }
        Ok(fchmod(copy, mode)?)
    }
}

pub struct Survey {
    pub root: PathBuf,
    /// Both in order of their paths, so that a folder comes before what is in it.
    pub files: Vec<Entry>,
    pub folders: Vec<Entry>,
}

impl Survey {
    /// Follows `root` if it is a symbolic link, and none below it.
    pub fn of(root: &Path, stopped: &dyn Fn() -> bool) -> Result<Self> {
        let (mut files, mut folders, mut refused) = (Vec::new(), Vec::new(), Vec::new());
        let mut unseen = vec![Entry {
            relative: PathBuf::new(),
            metadata: fs::metadata(root).with_context(|| cannot_read(root))?,
        }];
        while let Some(entry) = unseen.pop() {
            ensure!(!stopped(), "stopped; nothing was copied");
            let path = entry.under(root);
            if entry.metadata.is_file() {
                files.push(entry);
            } else if entry.metadata.is_dir() {
                let room =
                    MOST_ENTRIES - files.len() - folders.len() - unseen.len() - refused.len();
                let mut inside = list(&entry, &path, room).with_context(|| cannot_read(&path))?;
                ensure!(
                    inside.len() < room,
                    "{} holds over {MOST_ENTRIES} files and folders; copy it in parts",
                    text::path(root)
                );
                inside.sort_by(|left, right| right.relative.cmp(&left.relative));
                unseen.append(&mut inside);
                folders.push(entry);
            } else {
                refused.push(format!(
                    "{} is {}",
                    text::path(&path),
                    kind(entry.metadata.file_type())
                ));
            }
        }
        if !refused.is_empty() {
            let more = refused.len().saturating_sub(MOST_NAMED);
            refused.truncate(MOST_NAMED);
            refused.extend((more > 0).then(|| format!("and {more} more")));
            bail!(
                "only regular files and folders can be copied, so nothing was; move these away, or use cp:\n  {}",
                refused.join("\n  ")
            );
        }
        Ok(Self {
            root: root.to_owned(),
            files,
            folders,
        })
    }

    /// The length of all files together.
    pub fn bytes(&self) -> u64 {
        (self.files.iter()).fold(0, |sum, file| sum.saturating_add(file.metadata.len()))
    }

    /// About how many of those bytes are not in holes.
    pub fn stored_bytes(&self) -> u64 {
        let stored = |file: &Entry| file.metadata.len().min(file.metadata.blocks() * 512);
        self.files.iter().map(stored).sum()
    }
}

fn list(folder: &Entry, path: &Path, most: usize) -> io::Result<Vec<Entry>> {
    let entries = fs::read_dir(path)?.take(most).map(|found| {
        let found = found?;
        Ok(Entry {
            relative: folder.relative.join(found.file_name()),
            metadata: found.metadata()?,
        })
    });
    entries.collect()
}

fn kind(kind: FileType) -> &'static str {
    match kind {
        _ if kind.is_symlink() => "a symbolic link",
        _ if kind.is_fifo() => "a FIFO",
        _ if kind.is_socket() => "a socket",
        _ => "a device",
    }
}
