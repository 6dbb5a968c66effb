//! The folders whose entries have changed. Each is held open, so it may be renamed or removed.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    fs, io,
    os::unix::fs::MetadataExt,
    path::Path,
};

use rustix::fs::{CWD, Mode, OFlags, openat};

use super::{
    WriteFile,
    file::{Identity, identity},
};
use crate::Error;

/// The most that are held open. Then they are synced ahead of the checkpoint.
const MOST_OPEN: usize = 64;
const FLAGS: OFlags = (OFlags::RDONLY.union(OFlags::DIRECTORY)).union(OFlags::CLOEXEC);

#[derive(Default)]
pub(super) struct Folders(BTreeMap<Identity, WriteFile>);

impl Folders {
    pub(super) fn is_full(&self) -> bool {
        self.0.len() >= MOST_OPEN
    }

    /// Adds the folder that holds `path`.
    pub(super) fn add(&mut self, path: &Path) -> io::Result<()> {
        let path = folder_of(path);
        if !self.0.contains_key(&identity(&fs::metadata(path)?)) {
            let folder = fs::File::from(openat(CWD, path, FLAGS, Mode::empty())?);
            let key = identity(&folder.metadata()?);
            self.0.insert(key, WriteFile::for_sync(folder, path));
        }
        Ok(())
    }

    /// What must be synced: each folder that still exists, and the ancestors of each that has moved
    /// or gone, since the way to its files has changed too.
    pub(super) fn to_sync(&self) -> Result<Vec<WriteFile>, Error> {
        let mut all = self.0.clone();
        for (&key, folder) in &self.0 {
            if !fs::metadata(folder.path()).is_ok_and(|now| identity(&now) == key) {
                add_ancestors(folder, key, &mut all).map_err(|error| Error::Open {
                    path: folder.path().join(".."),
                    error,
                })?;
            }
        }
        let exists = |folder: &WriteFile| match folder.0.file.metadata() {
            Ok(metadata) => metadata.nlink() > 0,
            Err(error) => !is_gone(&error),
        };
        Ok(all.into_values().filter(exists).collect())
    }
}

/// Goes up as far as the filesystem reaches, and this user may read.
fn add_ancestors(
    folder: &WriteFile,
    (device, _): Identity,
    all: &mut BTreeMap<Identity, WriteFile>,
) -> io::Result<()> {
    let (mut below, mut previous) = (folder.clone(), None);
    loop {
        let parent = match openat(&below, "..", FLAGS, Mode::empty()).map_err(io::Error::from) {
            Err(error) if is_gone(&error) || error.kind() == io::ErrorKind::PermissionDenied => {
                return Ok(());
            }
            opened => fs::File::from(opened?),
        };
        let key = identity(&parent.metadata()?);
        if key.0 != device || previous.replace(key) == Some(key) {
            return Ok(());
        }
        let path = below.path().join("..");
        below = match all.entry(key) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new.insert(WriteFile::for_sync(parent, &path)).clone(),
        };
    }
}

fn is_gone(error: &io::Error) -> bool {
    use io::ErrorKind::{NotFound, StaleNetworkFileHandle};
    matches!(error.kind(), NotFound | StaleNetworkFileHandle)
}

/// The folder that holds `path`.
pub(super) fn folder_of(path: &Path) -> &Path {
    let parent = path.parent().filter(|parent| *parent != Path::new(""));
    parent.unwrap_or(Path::new("."))
}
