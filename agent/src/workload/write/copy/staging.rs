//! The hidden folder in which a copy is made, so that it gets its name only once it is whole.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, bail, ensure};
use ringtune_model::text;
use rustix::fs::{CWD, Mode, OFlags, RenameFlags, fstat, open, renameat_with};
use rustix::io::Errno;
use tempfile::TempDir;

use super::attributes::{self, Attributes};
use super::survey::{Entry, Survey, changed, unsteady};
use crate::os::memory::Unfinished;
use crate::workload::write::read_back::cannot_read;

/// Until the copy is whole, only its maker may look at it.
const PRIVATE: u32 = 0o700;

/// Dropping it removes whatever has not been published.
pub struct Staging<'a> {
    survey: &'a Survey,
    destination: &'a Path,
    parent: &'a Path,
    /// What becomes the destination: the hidden folder itself, or one file in it.
    pub root: PathBuf,
    /// Whether the folders have begun to get their owners and modes.
    given_away: AtomicBool,
    hidden: TempDir,
    _unfinished: Unfinished,
}

impl<'a> Staging<'a> {
    /// Checks the destination, and makes the hidden folder beside it.
    pub fn new(survey: &'a Survey, destination: &'a Path) -> Result<Self> {
        let name = text::path(destination);
        let cannot = || format!("cannot create {name}");
        match destination.symlink_metadata() {
            Ok(_) => bail!(
                "{name} exists, and copy never overwrites; give the full name of a new file or folder"
            ),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error).with_context(cannot),
        }
        let is_file = survey.folders.is_empty();
        ensure!(
            !is_file || !destination.as_os_str().as_encoded_bytes().ends_with(b"/"),
            "{name} names a folder, but the source is a file; give the new file's full name"
        );
        let leaf = destination.file_name().with_context(cannot)?;
        let parent = destination
            .parent()
            .filter(|parent| *parent != Path::new(""));
        let parent = parent.unwrap_or(Path::new("."));
        let home = fs::metadata(parent).with_context(cannot)?;
        let is_home = |folder: &Entry| {
            (folder.metadata.dev(), folder.metadata.ino()) == (home.dev(), home.ino())
        };
        ensure!(
            !survey.folders.iter().any(is_home),
            "{name} is inside the source, which copy never changes; give a name outside it"
        );
        let mut hidden = tempfile::Builder::new();
        hidden
            .prefix(".ringtune-partial-")
            .permissions(Permissions::from_mode(PRIVATE));
        let hidden = hidden.tempdir_in(parent).with_context(cannot)?;
        attributes::make_plain(hidden.path()).with_context(cannot)?;
        Ok(Self {
            _unfinished: Unfinished::new(hidden.path()),
            survey,
            destination,
            parent,
            root: match is_file {
                true => hidden.path().join(leaf),
                false => hidden.path().to_owned(),
            },
            given_away: AtomicBool::new(false),
            hidden,
        })
    }

    pub fn make_folders(&self) -> Result<()> {
        self.survey.folders.iter().skip(1).try_for_each(|folder| {
            let path = folder.under(&self.root);
            let made = DirBuilder::new().mode(PRIVATE).create(&path);
            made.with_context(|| format!("cannot create {}", text::path(&path)))
        })
    }

    /// Makes the hard links, gives the folders their attributes, and syncs them. The files must be
    /// whole and synced.
    pub fn finish(&self, attributes: &Attributes, stopped: &dyn Fn() -> bool) -> Result<()> {
        let Survey {
            files,
            folders,
            links,
            root,
        } = self.survey;
        for (&link, &first) in links {
            let [link, first] = [link, first].map(|index| files[index].under(&self.root));
            fs::hard_link(&first, &link).with_context(|| {
                let [link, first] = [&link, &first].map(|path| text::path(path));
                format!("cannot keep {link} as a hard link to {first}")
            })?;
        }
        self.given_away.store(true, Relaxed);
        // Inner folders come first: a mode may shut its own maker out, and the last lets others in.
        for folder in folders.iter().rev() {
            ensure!(!stopped(), "stopped");
            let (from, to) = (folder.under(root), folder.under(&self.root));
            let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
            let source = open(&from, flags, Mode::empty()).with_context(|| cannot_read(&from))?;
            let is_same = fstat(&source).is_ok_and(|now| folder.is(&now));
            ensure!(is_same, unsteady(vec![changed(&from)]));
            let cannot_sync = || format!("cannot sync {}", text::path(&to));
            let copy = File::open(&to).with_context(cannot_sync)?;
            attributes.copy(&folder.metadata, &source, &copy, &from)?;
            copy.sync_all().with_context(cannot_sync)?;
        }
        Ok(())
    }

    /// Gives the copy its name, durably.
    pub fn publish(mut self) -> Result<()> {
        let name = text::path(self.destination);
        self.rename()
            .with_context(|| format!("cannot name the copy {name}"))?;
        self.hidden.disable_cleanup(true);
        let tidied = match self.survey.folders.is_empty() {
            true => fs::remove_dir_all(self.hidden.path()),
            false => Ok(()),
        };
        let synced = tidied.and_then(|()| File::open(self.parent)?.sync_all());
        synced.with_context(|| format!("{name} is whole, but its name may not survive a power cut"))
    }

    fn rename(&self) -> io::Result<()> {
        match renameat_with(
            CWD,
            &self.root,
            CWD,
            self.destination,
            RenameFlags::NOREPLACE,
        ) {
            // Some filesystems lack the flag. A link never replaces anything, and a folder's
            // rename replaces only a folder that is empty.
            Err(Errno::INVAL) if self.survey.folders.is_empty() => {
                fs::hard_link(&self.root, self.destination)
            }
            Err(Errno::INVAL) => fs::rename(&self.root, self.destination),
            renamed => Ok(renamed?),
        }
    }

    /// Makes an error speak of the destination, since the hidden folder is gone when it is read.
    pub fn rename_in(&self, error: anyhow::Error) -> anyhow::Error {
        let [hidden, named] = [&self.root, self.destination].map(text::path);
        let cause = format!("{error:#}").replace(&hidden, named.trim_end_matches('/'));
        anyhow::anyhow!("{cause}. Nothing was copied")
    }
}

impl Drop for Staging<'_> {
    fn drop(&mut self) {
        // A folder that has its final mode already may not let its files be removed. Root needs no
        // permission, and must not follow paths through folders that it has given away.
        if self.hidden.path().exists() && !rustix::process::geteuid().is_root() {
            for folder in &self.survey.folders {
                let path = folder.under(&self.root);
                if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                    let _ = fs::set_permissions(path, Permissions::from_mode(PRIVATE));
                }
            }
        }
        // This needs no descriptor, however deep the tree. `hidden` removes what it leaves.
        if self.hidden.path().exists() && !self.given_away.load(Relaxed) {
            for file in &self.survey.files {
                let _ = fs::remove_file(file.under(&self.root));
            }
            for folder in self.survey.folders.iter().rev() {
                let _ = fs::remove_dir(folder.under(&self.root));
            }
        }
    }
}
