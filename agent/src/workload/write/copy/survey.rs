//! Lists the source before anything is copied, and refuses what cannot be.

use std::collections::HashMap;
use std::fs::{self, FileType, Metadata};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ringtune_model::text;
use rustix::fs::{Stat, lstat, stat};
use rustix::io::Errno;

use crate::workload::write::read_back::cannot_read;

/// The list is held in memory, at about 250 bytes an entry.
const MOST_ENTRIES: usize = 5_000_000;
/// How many refused entries an error names.
const MOST_NAMED: usize = 5;

/// Two changes within a tick of the kernel's clock may get the same time.
const CLOCK_TICK: Duration = Duration::from_millis(20);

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

    /// Whether `now` is of the same file.
    pub fn is(&self, now: &Stat) -> bool {
        (self.metadata.dev(), self.metadata.ino()) == (now.st_dev, now.st_ino)
    }

    /// Whether it is also unchanged. No program can put the change time back.
    pub fn matches(&self, now: &Stat) -> bool {
        let then = &self.metadata;
        self.is(now)
            && then.len() == now.st_size as u64
            && (then.mtime(), then.mtime_nsec()) == (now.st_mtime, now.st_mtime_nsec as i64)
            && (then.ctime(), then.ctime_nsec()) == (now.st_ctime, now.st_ctime_nsec as i64)
    }

    fn changed_lately(&self, now: Duration) -> bool {
        let seconds = self.metadata.ctime().max(0) as u64;
        now.abs_diff(Duration::new(seconds, self.metadata.ctime_nsec() as u32)) < CLOCK_TICK
    }
}

pub struct Survey {
    pub root: PathBuf,
    /// Both in order of their paths, so that a folder comes before what is in it.
    pub files: Vec<Entry>,
    pub folders: Vec<Entry>,
    /// For each of `files` that is a further name of an earlier one, the index of that one.
    pub links: HashMap<usize, usize>,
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
            bail!(
                "only regular files and folders can be copied, so nothing was; move these away, or use cp:\n  {}",
                first_few(refused)
            );
        }
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        if files
            .iter()
            .chain(&folders)
            .any(|entry| entry.changed_lately(now))
        {
            std::thread::sleep(CLOCK_TICK);
        }
        Ok(Self {
            root: root.to_owned(),
            links: links(&files),
            files,
            folders,
        })
    }

    /// The files whose bytes are copied: one name of each.
    pub fn originals(&self) -> impl Iterator<Item = &Entry> {
        let all = self.files.iter().enumerate();
        all.filter_map(|(index, file)| (!self.links.contains_key(&index)).then_some(file))
    }

    /// Looks at all of the source again, and names what has been changed, removed or added.
    pub fn require_unchanged(&self, stopped: &dyn Fn() -> bool) -> Result<()> {
        let (mut changes, mut folder_changes) = (Vec::new(), Vec::new());
        for entry in self.files.iter().chain(&self.folders) {
            ensure!(!stopped(), "stopped");
            let path = entry.under(&self.root);
            let now = match path == self.root {
                true => stat(&path),
                false => lstat(&path),
            };
            let now = match now {
                Err(Errno::NOENT | Errno::NOTDIR) => {
                    changes.push(format!("{} was removed", text::path(&path)));
                    continue;
                }
                now => now.with_context(|| cannot_read(&path))?,
            };
            if entry.metadata.is_dir() && entry.is(&now) {
                for found in fs::read_dir(&path).with_context(|| cannot_read(&path))? {
                    let found = found.with_context(|| cannot_read(&path))?;
                    if !self.has(&entry.relative.join(found.file_name())) {
                        changes.push(format!("{} was added", text::path(&found.path())));
                    }
                }
            }
            if !entry.matches(&now) {
                match entry.metadata.is_dir() {
                    true => folder_changes.push(changed(&path)),
                    false => changes.push(changed(&path)),
                }
            }
        }
        // A folder changes with its entries, which say more.
        let changes = if changes.is_empty() {
            folder_changes
        } else {
            changes
        };
        match changes.is_empty() {
            true => Ok(()),
            false => Err(unsteady(changes)),
        }
    }

    fn has(&self, relative: &Path) -> bool {
        let order = |entry: &Entry| entry.relative.as_path().cmp(relative);
        (self.files.binary_search_by(order))
            .or_else(|_| self.folders.binary_search_by(order))
            .is_ok()
    }

    /// The length of all files together.
    pub fn bytes(&self) -> u64 {
        (self.files.iter()).fold(0, |sum, file| sum.saturating_add(file.metadata.len()))
    }

    /// About how many of those bytes are not in holes.
    pub fn stored_bytes(&self) -> u64 {
        let stored = |file: &Entry| file.metadata.len().min(file.metadata.blocks() * 512);
        self.originals().map(stored).sum()
    }
}

pub fn changed(path: &Path) -> String {
    format!("{} changed during the copy", text::path(path))
}

/// The error for a source that did not keep still.
pub fn unsteady(changes: Vec<String>) -> anyhow::Error {
    anyhow!(
        "{}; stop what writes to the source, and try again",
        first_few(changes)
    )
}

fn first_few(mut lines: Vec<String>) -> String {
    let more = lines.len().saturating_sub(MOST_NAMED);
    lines.truncate(MOST_NAMED);
    lines.extend((more > 0).then(|| format!("and {more} more")));
    lines.join("\n  ")
}

fn links(files: &[Entry]) -> HashMap<usize, usize> {
    let mut firsts = HashMap::new();
    let linked =
        (files.iter().map(|file| &file.metadata).enumerate()).filter(|(_, file)| file.nlink() > 1);
    linked
        .map(|(index, file)| {
            (
                index,
                *firsts.entry((file.dev(), file.ino())).or_insert(index),
            )
        })
        .filter(|(index, first)| index != first)
        .collect()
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
